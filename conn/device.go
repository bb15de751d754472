package conn

import (
	"fmt"
	"syscall"

	"github.com/lnetd/lnetd/internal/base/quirks"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/rdma"
)

// Device is an open device. It stays open exactly as long as an id is bound to
// it: the kernel cannot finish a removal before it closes, and tells only ids.
type Device struct {
	rdma.Device
	key    rdma.DeviceKey
	quirks quirks.Quirks

	// Only the loop touches these.
	conns    map[uint32]*Conn // by queue pair, until they are closed
	handlers []func(rdma.AsyncEvent)

	// Guarded by the manager's mutex.
	users   int
	removed bool
	failure error // see FailDevice

	cleanups []func() error // appended to by users, read after the last has gone
}

// OnClose has cleanup called before the device closes, to free what the user
// keeps on it. Call it from [Handler.Prepare].
func (d *Device) OnClose(cleanup func() error) { d.cleanups = append(d.cleanups, cleanup) }

// acquire runs on the loop, so only one goroutine ever opens devices.
func (m *Manager) acquire(key rdma.DeviceKey) (*Device, error) {
	if key == (rdma.DeviceKey{}) {
		return nil, fmt.Errorf("no RDMA device has this address: %w", syscall.ENODEV)
	}
	if d, err := m.acquireOpen(key); d != nil || err != nil {
		return d, err
	}
	opened, err := m.fabric.OpenDevice(key) // slow, so not under the mutex that Dial needs
	if err != nil {
		return nil, err
	}
	info := opened.Info()
	d := &Device{
		Device: opened, key: key, users: 1, conns: map[uint32]*Conn{},
		quirks: info.Quirks(),
	}
	sched.Go(m.world, &m.goroutines, func() { m.watchDevice(d) })
	m.mu.Lock()
	defer m.mu.Unlock()
	m.devices[key] = d
	return d, nil
}

// acquireOpen adds a user to a device that is open already. It returns nil if the device is not.
func (m *Manager) acquireOpen(key rdma.DeviceKey) (*Device, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	d := m.devices[key]
	if d == nil {
		return nil, nil
	}
	if d.removed {
		return nil, ErrDeviceRemoved
	}
	if d.failure != nil {
		return nil, d.failure
	}
	d.users++
	return d, nil
}

// release runs on the reaper.
func (m *Manager) release(d *Device) {
	if d == nil {
		return
	}
	m.mu.Lock()
	d.users--
	last := d.users == 0
	if last {
		delete(m.devices, d.key)
	}
	m.mu.Unlock()
	if last {
		for _, cleanup := range d.cleanups {
			m.report(cleanup())
		}
		m.report(d.Close())
	}
}

// remove drains a device on the first news of its removal, without waiting for each id's own event.
func (m *Manager) remove(d *Device) {
	if d == nil || d.removed {
		return
	}
	m.mu.Lock()
	d.removed = true
	m.mu.Unlock()
	m.endListeners(d, ErrDeviceRemoved)
	for _, c := range oldestFirst(m.conns) {
		if c.device == d {
			c.step(removed, rdma.CMEvent{})
		}
	}
}

// FailDevice ends the listeners and connections of a device that no longer works. The device then
// closes, and the next listener or connection opens it afresh. It never blocks.
func (m *Manager) FailDevice(d *Device, cause error) {
	m.loop.Post(func() {
		m.mu.Lock()
		isNews := d.users > 0 && d.failure == nil
		d.failure = cause
		m.mu.Unlock()
		if !isNews {
			return
		}
		m.endListeners(d, cause)
		for _, c := range oldestFirst(m.conns) {
			if c.device == d {
				c.Fail(cause)
			}
		}
		m.reportOutage(cause)
	})
}

func (m *Manager) endListeners(d *Device, cause error) {
	for _, l := range oldestFirst(m.listeners) {
		if l.device == d {
			l.end(cause)
		}
	}
}
