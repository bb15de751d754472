// Package rdmasim is an RDMA fabric in memory, for tests. It injects faults from
// a seed, and records every misuse of the interface and every object left alive.
// Run it in a testing/synctest bubble, where its delays cost no time.
package rdmasim

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/rdma"
)

// Faults holds the chance of each fault, from 0 to 1. The zero value is a
// perfect fabric on which data moves inside the call that posts it.
type Faults struct {
	// Delay is the most that an event or a work request is late. Different ids and queue pairs overtake each other.
	Delay        time.Duration
	DropEvent    float64
	RepeatEvent  float64
	ReorderEvent float64           // it falls behind later ones of its own id
	StrayEvent   float64           // one of any type and status follows it
	FailCall     float64           // any call that is not a destroy
	FailRequest  float64           // a work request ends in an error, such as no receive buffer
	Corrupt      func(data []byte) // changes what an RDMA WRITE has landed
	LoseWrite    func() bool       // says that an RDMA WRITE succeeds without landing, as if a hostile peer had left it out
}

// Network is a fabric with one device for each address.
type Network struct {
	mu         sync.Mutex
	random     *rand.Rand
	faults     Faults
	adapters   map[netip.Addr]*adapter
	byKey      map[rdma.DeviceKey]*adapter
	ports      map[netip.AddrPort]*id // listeners
	live       map[string]int
	violations []error
	lastNumber uint32
	calls      uint64
	dropNext   *rdma.EventType
}

// adapter is one life of a device.
type adapter struct {
	key     rdma.DeviceKey
	info    rdma.DeviceInfo
	ids     []*id
	opened  int
	removed bool
	silent  bool
}

// New returns a network without devices.
func New(seed uint64) *Network {
	return &Network{
		random: rand.New(rand.NewPCG(seed, 0)), live: map[string]int{},
		adapters: map[netip.Addr]*adapter{}, byKey: map[rdma.DeviceKey]*adapter{}, ports: map[netip.AddrPort]*id{},
	}
}

// SetFaults changes the faults from now on.
func (n *Network) SetFaults(f Faults) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults = f
}

// AddDevice plugs in a device with the given address, and with memory windows.
func (n *Network) AddDevice(addr netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	key := rdma.DeviceKey{Present: true, Index: n.number()}
	n.adapters[addr] = &adapter{key: key, info: rdma.DeviceInfo{Name: fmt.Sprint("sim", key.Index), Windows: true, MaxCQEntries: 1<<22 - 1, MaxQPEntries: 16384}}
	n.byKey[key] = n.adapters[addr]
}

// MoveAddress puts addr on the device that has another.
func (n *Network) MoveAddress(addr, beside netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.adapters[addr] = n.adapters[beside]
}

// RemoveDevice unplugs a device. The result reports whether its last user has closed it, which a kernel waits for.
func (n *Network) RemoveDevice(addr netip.Addr) (released func() bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	a := n.adapters[addr]
	delete(n.adapters, addr)
	a.removed = true
	for _, i := range a.ids {
		i.deliver(rdma.Event{Type: rdma.DeviceRemoval}, 0)
	}
	return func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return a.opened == 0
	}
}

// SetSilent has a device lose every packet, in and out, without a word to anyone.
func (n *Network) SetSilent(addr netip.Addr, silent bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.adapters[addr].silent = silent
}

// Inject delivers an event to every id on a device that is not a listener.
func (n *Network) Inject(addr netip.Addr, e rdma.Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, i := range n.adapters[addr].ids {
		if i.state != listening {
			i.deliver(e, 0)
		}
	}
}

// DropNext loses the next event of a type.
func (n *Network) DropNext(kind rdma.EventType) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dropNext = &kind
}

// Calls returns how many posts and polls have been made.
func (n *Network) Calls() uint64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.calls
}

// Live returns how many objects of a kind exist: "id", "queue pair", "registration" and so on.
func (n *Network) Live(kind string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.live[kind]
}

// Check reports every misuse so far, and every object that is still alive.
func (n *Network) Check() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	errs := slices.Clone(n.violations)
	for _, kind := range slices.Sorted(maps.Keys(n.live)) {
		if n.live[kind] != 0 {
			errs = append(errs, fmt.Errorf("%d of kind %q still alive", n.live[kind], kind))
		}
	}
	return errors.Join(errs...)
}

// The rest of the package runs under the network's mutex, unless it takes that.

func (n *Network) number() uint32 {
	n.lastNumber++
	return n.lastNumber
}

func (n *Network) chance(p float64) bool { return p > 0 && n.random.Float64() < p }

func (n *Network) violate(what string) error {
	err := errors.New(what)
	n.violations = append(n.violations, err)
	return err
}

// object is the part of everything that can be destroyed.
type object struct {
	net       *Network
	kind      string
	destroyed bool
}

func (n *Network) newObject(kind string) object {
	n.live[kind]++
	return object{net: n, kind: kind}
}

func (o *object) exists() error {
	if o.destroyed {
		return o.net.violate("use of a destroyed " + o.kind)
	}
	return nil
}

// usable is exists for a call that may fail at random.
func (o *object) usable() error {
	if o.net.chance(o.net.faults.FailCall) {
		return errors.Join(o.exists(), syscall.EIO)
	}
	return o.exists()
}

func (o *object) destroy() error {
	if err := o.exists(); err != nil {
		return err
	}
	o.destroyed = true
	o.net.live[o.kind]--
	return nil
}

func (n *Network) delay() time.Duration {
	if n.faults.Delay == 0 {
		return 0
	}
	return time.Duration(n.random.Int64N(int64(n.faults.Delay))) + 1
}

// after runs f under the mutex. In a bubble, time moves only when all else is
// blocked, so actions at distinct instants happen in an order that the seed decides.
func (n *Network) after(d time.Duration, f func()) {
	if d <= 0 {
		f()
		return
	}
	time.AfterFunc(d, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		f()
	})
}
