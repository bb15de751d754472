package rdmasim

import (
	"slices"
	"syscall"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/rdma"
)

// keyShift leaves a key's low byte to the binds of a window.
const keyShift = 8

// messageSize is the most that one LNet message carries.
const messageSize = 1 << 20

type device struct {
	object
	adapter *adapter
	objects int      // that must be destroyed before the device closes
	memory  []memory // by key; the slots are recycled at once, as a device's are
	free    []uint32

	events container.Ring[asyncEvent]
	wake   chan struct{}
	turn   sched.Turn // of the goroutine in WatchEvents
}

// memory is a registration or a window.
type memory struct {
	live, window bool
	key          uint32
	bytes        []byte
	access       rdma.Access
	boundTo      *qp    // of a window
	parent       uint32 // its registration
	binds        int    // of a registration
}

func (f *fabric) OpenDevice(key rdma.DeviceKey) (rdma.Device, error) {
	f.net.mu.Lock()
	defer f.net.mu.Unlock()
	if err := f.usable(); err != nil {
		return nil, err
	}
	if a := f.net.byKey[key]; a != nil && !a.removed {
		d := &device{object: f.newChild("device"), adapter: a, memory: make([]memory, 1), turn: f.net.newTurn(), wake: make(chan struct{}, 1)}
		a.contexts = append(a.contexts, d)
		return d, nil
	}
	return nil, syscall.ENODEV
}

func (d *device) Close() error {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	d.adapter.contexts = slices.DeleteFunc(d.adapter.contexts, func(other *device) bool { return other == d })
	sched.Signal(d.wake)
	return d.destroyUnused(d.objects, "a device closed before its objects")
}

func (d *device) add(kind string, m memory) (slot, key uint32, err error) {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	if wait := d.net.profile.PinTime; wait > 0 && len(m.bytes) > messageSize {
		d.net.sleep(wait, nil)
	}
	if err := d.usable(); err != nil {
		return 0, 0, err
	}
	if m.window && d.net.profile.NoWindows {
		return 0, 0, syscall.EOPNOTSUPP
	}
	if left := d.adapter.pinnable; left != nil {
		if len(m.bytes) > *left {
			return 0, 0, syscall.ENOMEM
		}
		*left -= len(m.bytes)
	}
	if n := len(d.free); n > 0 {
		slot, d.free = d.free[n-1], d.free[:n-1]
	} else {
		slot = uint32(len(d.memory))
		d.memory = append(d.memory, memory{})
	}
	m.live, m.key = true, slot<<keyShift|(d.memory[slot].key+1)&0xFF
	d.memory[slot] = m
	d.objects++
	d.net.live[kind]++
	if m.window {
		d.net.commands += d.net.profile.WindowCommands
	} else {
		d.net.commands += d.net.profile.RegisterCommands
	}
	return slot, m.key, nil
}

func (d *device) remove(kind string, slot uintptr) error {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	if wait := d.net.profile.DeregisterTime; wait > 0 {
		d.net.sleep(wait, nil)
	}
	m := &d.memory[slot]
	switch {
	case !m.live || d.destroyed:
		return d.net.violate("use of a destroyed " + kind)
	case m.binds > 0:
		return d.net.violate("memory deregistered under a bound window")
	}
	d.unbind(m)
	if left := d.adapter.pinnable; left != nil {
		*left += len(m.bytes)
	}
	*m = memory{key: m.key}
	d.free = append(d.free, uint32(slot))
	d.objects--
	d.net.live[kind]--
	return nil
}

func (d *device) unbind(window *memory) {
	if window.boundTo != nil {
		window.boundTo.binds--
		d.memory[window.parent].binds--
		window.boundTo, window.bytes = nil, nil
	}
}

func (d *device) Register(b []byte, access rdma.Access) (rdma.MR, error) {
	slot, key, err := d.add("registration", memory{bytes: b, access: access})
	return rdma.MR{Handle: uintptr(slot), LKey: key, RKey: key}, err
}

func (d *device) Deregister(mr rdma.MR) error { return d.remove("registration", mr.Handle) }

func (d *device) NewWindow() (rdma.Window, error) {
	slot, key, err := d.add("window", memory{window: true, access: rdma.RemoteWrite})
	return rdma.Window{Handle: uintptr(slot), Key: key}, err
}

func (d *device) FreeWindow(w rdma.Window) error { return d.remove("window", w.Handle) }

// reach returns the bytes that a key opens to q, or nil.
func (d *device) reach(q *qp, key uint32, addr uint64, length uint32, access rdma.Access) []byte {
	if int(key>>keyShift) >= len(d.memory) {
		return nil
	}
	m := &d.memory[key>>keyShift]
	offset := addr - rdma.Addr(m.bytes)
	size := uint64(len(m.bytes))
	permitted := m.live && m.key == key && m.access&access == access
	boundElsewhere := m.window && m.boundTo != q
	inBounds := offset <= size && uint64(length) <= size-offset
	if !permitted || boundElsewhere || !inBounds {
		return nil
	}
	return m.bytes[offset:][:length]
}

type cq struct {
	object
	device  *device
	size    int
	pairs   int
	overran bool
	entries container.Ring[rdma.Completion]
	wake    chan struct{}
	turn    sched.Turn // of the goroutine in Watch
}

// NewCQ implements [rdma.Device]. A simulated device has no interrupts, so all vectors are alike.
func (d *device) NewCQ(entries, _ int) (rdma.CQ, error) {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	if err := d.usable(); err != nil {
		return nil, err
	}
	d.objects++
	return &cq{object: d.newChild("completion queue"), device: d, size: entries, turn: d.net.newTurn(), wake: make(chan struct{}, 1)}, nil
}

func (c *cq) add(wc rdma.Completion) {
	if c.overran {
		return
	}
	if c.entries.Len() >= c.size {
		_ = c.net.violate("a completion queue overran")
	}
	c.entries.Push(wc)
	sched.Signal(c.wake)
}

func (c *cq) Poll(into []rdma.Completion) (n int, err error) {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	c.net.calls++
	if err := c.exists(); err != nil {
		return 0, err
	}
	if c.chance(c.net.faults.FailCall / 16) { // there are many polls
		c.record("a poll fails")
		return 0, syscall.EIO
	}
	for ; n < len(into) && c.entries.Len() > 0; n++ {
		into[n], _ = c.entries.Pop()
	}
	return n, nil
}

func (c *cq) Watch(drain func() bool) error {
	for {
		c.turn.Wait()
		if !drain() {
			return nil
		}
		if c.waitFails() {
			return syscall.EIO
		}
		<-c.wake
	}
}

func (c *cq) waitFails() bool {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	a := c.device.adapter
	if a.failingWaits == 0 {
		return false
	}
	a.failingWaits--
	return true
}

func (c *cq) Wake() { sched.Signal(c.wake) }

func (c *cq) Destroy() error {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	c.device.objects--
	return c.destroyUnused(c.pairs, "a completion queue destroyed before its queue pairs")
}
