// Package rdmasim is an RDMA fabric in memory, for tests. It injects faults from
// a seed, and records every misuse of the interface and every object left alive.
// Run it in a testing/synctest bubble, where its delays cost no time.
//
// Three things make a seed repeat a run. Each object draws from a random stream of its
// own. Each fabric is the [sched.World] of the code that uses it, and so supplies that code's
// timers and random numbers. And after [Network.Serialize], only one goroutine runs at a time.
package rdmasim

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/rdma"
)

// Faults holds the chance of each fault, from 0 to 1. The zero value is a
// perfect fabric on which data moves inside the call that posts it.
type Faults struct {
	// Delay is the most that an event or a work request is late. Different ids and queue pairs overtake each other.
	Delay time.Duration
	// Tick, if set, rounds delays up to its multiples, so that many goroutines wake at the same instant.
	Tick         time.Duration
	DropEvent    float64
	RepeatEvent  float64
	ReorderEvent float64           // an event falls behind later ones of its id
	StrayEvent   float64           // an event is followed by one of any type and status
	FailCall     float64           // any call that is not a destroy
	FailRequest  float64           // a work request ends in an error, such as no receive buffer
	Corrupt      func(data []byte) // changes what an RDMA WRITE has landed
	LoseWrite    func() bool       // says that an RDMA WRITE succeeds without landing, as if a hostile peer had left it out
}

// Network is a fabric with one device for each address.
type Network struct {
	seed      uint64
	scheduler *scheduler // nil unless the network is serialized

	// mu guards these fields, and those of all the network's objects. Unexported methods need it held, unless they take it.
	mu         sync.Mutex
	root       stream // the parent of all fabrics
	trace      io.Writer
	faults     Faults
	profile    Profile
	link       *Link
	adapters   map[netip.Addr]*adapter
	byKey      map[rdma.DeviceKey]*adapter
	ports      map[netip.AddrPort]*id // listeners
	live       map[string]int
	violations []error
	lastNumber uint32 // of devices and queue pairs
	lastSerial uint32 // of all objects
	calls      uint64
	commands   int
	dropNext   *rdma.EventType
	losesRTUs  bool
}

// adapter is one life of a device.
type adapter struct {
	key      rdma.DeviceKey
	ids      []*id     // each knows its index
	contexts []*device // that are open
	removed  bool
	silent   bool
	largest  int // see SetLargest
	loss     float64

	pinnable     *int // bytes, or nil without a limit
	failingWaits int  // of its completion channels
}

// New returns a network without devices.
func New(seed uint64) *Network {
	return &Network{
		seed: seed, root: newStream(seed, "network"), live: map[string]int{},
		adapters: map[netip.Addr]*adapter{}, byKey: map[rdma.DeviceKey]*adapter{}, ports: map[netip.AddrPort]*id{},
	}
}

// SetFaults changes the faults from now on.
func (n *Network) SetFaults(f Faults) {
	n.locked(func() { n.faults = f })
}

// AddDevice plugs in a device with the given address.
func (n *Network) AddDevice(addr netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	key := rdma.DeviceKey{Name: fmt.Sprint("sim", n.number())}
	n.adapters[addr] = &adapter{key: key}
	n.byKey[key] = n.adapters[addr]
}

// MoveAddress puts addr on the device that has the address beside.
func (n *Network) MoveAddress(addr, beside netip.Addr) {
	n.locked(func() { n.adapters[addr] = n.adapters[beside] })
}

// FailOver moves addr to the device that has the address beside, as a bond does whose hardware address changes. Its ids are told.
func (n *Network) FailOver(addr, beside netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, i := range n.adapters[addr].ids {
		if i.local.Addr() == addr {
			i.deliver(rdma.CMEvent{Type: rdma.AddrChange}, 0)
		}
	}
	n.adapters[addr] = n.adapters[beside]
}

// LoseRTUs has the last packet of each handshake lost from now on, so that only the dialer is established.
func (n *Network) LoseRTUs() {
	n.locked(func() { n.losesRTUs = true })
}

// Paths returns the path of each id on a device: its listeners, and its ends of connections.
func (n *Network) Paths(addr netip.Addr) (paths []rdma.Path) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, i := range n.adapters[addr].ids {
		paths = append(paths, *cmp.Or(i.path, new(rdma.DefaultPath())))
	}
	return paths
}

// RemoveDevice unplugs a device. The result reports whether its last user has closed it, which a kernel waits for.
func (n *Network) RemoveDevice(addr netip.Addr) (released func() bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	a := n.adapters[addr]
	delete(n.adapters, addr)
	a.removed = true
	for _, i := range a.ids {
		i.deliver(rdma.CMEvent{Type: rdma.DeviceRemoval}, 0)
	}
	return func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return len(a.contexts) == 0
	}
}

// SetSilent has a device lose every packet, in and out, and raise no event about it.
func (n *Network) SetSilent(addr netip.Addr, silent bool) {
	n.locked(func() { n.adapters[addr].silent = silent })
}

// SetLargest has a device lose every request of more than so many bytes that is sent to it, as a switch port with a small MTU does. 0 is no limit.
func (n *Network) SetLargest(addr netip.Addr, bytes int) {
	n.locked(func() { n.adapters[addr].largest = bytes })
}

// SetLoss has a device lose a share of the requests that are sent to it. Each is sent again after a timeout.
func (n *Network) SetLoss(addr netip.Addr, chance float64) {
	n.locked(func() { n.adapters[addr].loss = chance })
}

// LimitPinning lets some devices together register that many more bytes, as RLIMIT_MEMLOCK does for a process's.
func (n *Network) LimitPinning(bytes int, addrs ...netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, addr := range addrs {
		n.adapters[addr].pinnable = &bytes
	}
}

// FailEventReads has the next count reads of CM events fail, on the fabric that has a device's oldest id.
// The result changes the count.
func (n *Network) FailEventReads(addr netip.Addr, count int) (change func(count int)) {
	n.mu.Lock()
	f := n.adapters[addr].ids[0].fabric
	n.mu.Unlock()
	change = func(count int) {
		n.mu.Lock()
		defer n.mu.Unlock()
		f.failingReads = count
		sched.Signal(f.wake)
	}
	change(count)
	return change
}

// FailCompletionWaits has the next count waits on a device's completion channels fail.
func (n *Network) FailCompletionWaits(addr netip.Addr, count int) {
	n.locked(func() { n.adapters[addr].failingWaits = count })
}

// Inject delivers an event to every id on a device that is not a listener.
func (n *Network) Inject(addr netip.Addr, e rdma.CMEvent) {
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
	n.locked(func() { n.dropNext = &kind })
}

// SetTrace has a line written to w for each CM event, work request and completion, with its time.
func (n *Network) SetTrace(w io.Writer) {
	n.locked(func() { n.trace = w })
}

// Trace adds a line of the caller's to the trace, if there is one.
func (n *Network) Trace(line string) {
	n.locked(func() { n.record(line) })
}

// Calls returns how many posts and polls have been made.
func (n *Network) Calls() uint64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.calls
}

// Commands returns how many commands to their firmware the devices have had for registrations and windows.
func (n *Network) Commands() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.commands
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

func (n *Network) record(line string) {
	if n.trace != nil {
		_, _ = fmt.Fprintln(n.trace, time.Now().UTC().Format("15:04:05.000000000"), line) // a trace is only an aid
	}
}

func (n *Network) number() uint32 {
	n.lastNumber++
	return n.lastNumber
}

func (n *Network) violate(what string) error {
	err := errors.New(what)
	n.violations = append(n.violations, err)
	return err
}

func (n *Network) locked(action func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	action()
}

// after runs action under the mutex, once delay has passed.
func (n *Network) after(delay time.Duration, action func()) {
	if delay <= 0 {
		action()
		return
	}
	locked := func() { n.locked(action) }
	if n.scheduler == nil {
		time.AfterFunc(delay, locked)
		return
	}
	n.scheduler.after(delay, locked)
}
