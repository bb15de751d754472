package testnet

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// Rig is one node on fake drivers, in virtual time. The test plays all its peers, and sees each message that the node sends.
// A method that does something to the node returns when the node and the peers have reacted.
type Rig struct {
	*lnet.Node
	// Resumes counts the calls of [lnd.Driver.Resume].
	Resumes atomic.Int32
	// AcksKeepAlives is what the drivers of tcp nets say of a keepalive.
	AcksKeepAlives atomic.Bool

	t   *testing.T
	log *observer.ObservedLogs

	mu           sync.Mutex
	drivers      map[nid.NID]*FakeDriver
	behaviours   map[nid.NID]Behaviour
	descriptions map[nid.NID][]byte
	sent         []Sent
	resets       map[nid.NID][]error
	timeouts     map[nid.NID]int
}

// RigPartitions is the number of a rig's partitions.
const RigPartitions = 3

// ErrBroken is the cause that [Rig.Break] gives. It is also why a NID that [Refuses] cannot be connected, or if it is the node's, started.
var ErrBroken = errors.New("broken by the test")

// OnRig runs test on a node that has some NIDs, after any changes to its configuration.
func OnRig(t *testing.T, nids []nid.NID, test func(*testing.T, *Rig), changes ...func(*lnet.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		core, log := observer.New(zap.DebugLevel)
		r := &Rig{
			t: t, log: log, drivers: map[nid.NID]*FakeDriver{}, behaviours: map[nid.NID]Behaviour{},
			descriptions: map[nid.NID][]byte{}, resets: map[nid.NID][]error{}, timeouts: map[nid.NID]int{},
		}
		config := lnet.Config{Tunables: lnet.DefaultTunables()}
		for _, id := range nids {
			config.Interfaces = append(config.Interfaces, lnet.InterfaceOf(id))
		}
		fakes := func(e *netif.Env) { e.NewDriver = r.newDriver }
		r.Node = start(t, config, changes, fakes, lnet.WithPartitions(RigPartitions), lnet.WithLogger(zap.New(core)), lnet.WithLatencies())
		r.Settle()
		test(t, r)
	})
}

// OnRails is [OnRig] for [RailsA], connected to a Multi-Rail peer at [RailsB]. A rule gives the first rail all the traffic.
func OnRails(t *testing.T, test func(*testing.T, *Rig), changes ...func(*lnet.Config)) {
	t.Helper()
	OnRig(t, RailsA, func(t *testing.T, r *Rig) {
		r.Describe(MultiRail(RailsB...))
		for range 2 { // the first has the peer discovered, and the second its standby connected
			r.Send(RailsB[0], lnet.PutOptions{Ack: true})
			Sleep(time.Second)
		}
		r.Forget()
		test(t, r)
	}, append([]func(*lnet.Config){Rules(lnet.Rule{Source: NIDPattern("o2ib")})}, changes...)...)
}

func (r *Rig) newDriver(id nid.NID, host lnd.Host) (lnd.Driver, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.behaviours[id] == Refuses {
		return nil, ErrBroken
	}
	r.drivers[id] = &FakeDriver{
		Host: host, NID: id, rig: r, playing: make(chan struct{}, 1), held: map[nid.NID][]*lnd.Message{}, receivers: map[nid.NID]lnd.Receiver{},
	}
	if id.Net().Type == nid.TCP {
		return fakeTCP{r.drivers[id]}, nil
	}
	return r.drivers[id], nil
}

// Driver returns the latest driver of the node's NID, or for a peer's NID that of the node's first on the same net.
func (r *Rig) Driver(id nid.NID) *FakeDriver {
	own := r.NIDs()
	r.mu.Lock()
	defer r.mu.Unlock()
	if d := r.drivers[id]; d != nil {
		return d
	}
	return r.drivers[own[slices.IndexFunc(own, func(local nid.NID) bool { return local.Net() == id.Net() })]]
}

// Sleep lets virtual time pass, and waits for what happens at its end.
func Sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Settle lets a few messages go to and fro. That takes much less than a tick of the node's clock.
func (*Rig) Settle() { Sleep(5 * FakeDelay) }

// Process returns the kernel's process at a NID.
func Process(id nid.NID) wire.Process { return wire.Process{NID: id, PID: wire.DefaultPID} }

// Set changes what some NIDs do, also with the messages that wait for them.
func (r *Rig) Set(b Behaviour, nids ...nid.NID) {
	r.mu.Lock()
	for _, id := range nids {
		r.behaviours[id] = b
		for _, d := range r.drivers {
			d.later(func() { d.serve(id) })
		}
	}
	r.mu.Unlock()
	r.Settle()
}

// SetTimeouts sets how many timeouts in a row one of the sockets to a tcp NID has had.
func (r *Rig) SetTimeouts(id nid.NID, count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timeouts[id] = count
}

func (r *Rig) behaviourOf(id nid.NID) Behaviour {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.behaviours[id]
}

// Describe sets the answer to a ping of any NID in a description. Without one, a NID is a node of its own that lacks Multi-Rail.
func (r *Rig) Describe(p wire.Ping) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, ni := range p.NIs {
		r.descriptions[ni.NID] = p.Bytes()
	}
}

func (r *Rig) descriptionOf(id nid.NID) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.descriptions[id]; known != nil {
		return known
	}
	plain := Router(id)
	plain.Features = wire.FeatureNIStatus | wire.FeatureNoRouting
	return plain.Bytes()
}

// Router describes a Multi-Rail router whose interfaces are all up.
func Router(nids ...nid.NID) wire.Ping {
	p := wire.Ping{Features: wire.FeatureNIStatus | wire.FeatureMultiRail | wire.FeatureDiscovery, PID: wire.DefaultPID, Sequence: 1}
	for _, id := range nids {
		p.NIs = append(p.NIs, wire.PingNI{NID: id, Up: true})
	}
	return p
}

// MultiRail describes a Multi-Rail node that is no router.
func MultiRail(nids ...nid.NID) wire.Ping {
	p := Router(nids...)
	p.Features |= wire.FeatureNoRouting
	return p
}

// Connect has some NIDs connect to the node.
func (r *Rig) Connect(nids ...nid.NID) {
	for _, id := range nids {
		d := r.Driver(id)
		d.play(func() { d.connect(id) })
	}
	r.Settle()
}

// Break ends a NID's connection, and fails the messages that wait for it.
func (r *Rig) Break(id nid.NID) {
	d := r.Driver(id)
	d.play(func() { d.lose(id, ErrBroken) })
	r.Settle()
}

// Held returns the messages that wait in the driver for a NID.
func (r *Rig) Held(id nid.NID) []*lnd.Message {
	d := r.Driver(id)
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(d.held[id])
}

// Finish gives the messages that wait for a NID back to the node, and leaves the connection alone.
func (r *Rig) Finish(id nid.NID, result lnd.Result) { r.FinishFrom(r.Driver(id).NID, id, result) }

// FinishFrom is Finish at one of the node's NIDs.
func (r *Rig) FinishFrom(own, id nid.NID, result lnd.Result) {
	lnd.Finish(r.Driver(own).takeHeld(id), result)
	r.Settle()
}

// FinishIn is Finish with success, in a batch.
func (r *Rig) FinishIn(batch *lnd.Batch, id nid.NID) {
	for _, m := range r.Driver(id).takeHeld(id) {
		m.Owner.Done(lnd.Result{}, batch)
	}
}

// Receiver returns what takes the arrivals from a NID, which connects if it has not.
func (r *Rig) Receiver(hop nid.NID) (receiver lnd.Receiver) {
	d := r.Driver(hop)
	d.play(func() { receiver = d.connect(hop) })
	return receiver
}

// Begin offers a header that comes through a neighbour. Unless the node drops it, the test must finish the message.
func (r *Rig) Begin(hop nid.NID, h wire.Header) *lnd.Message {
	r.t.Helper()
	m, err := r.Receiver(hop).Receive(&lnd.Arrival{From: Process(hop), Header: &h})
	Must(r.t, err)
	return m
}

// Deliver has a whole message arrive through a neighbour, and reports whether the node has taken a payload's place for it.
func (r *Rig) Deliver(hop nid.NID, h wire.Header, payload ...byte) bool {
	r.t.Helper()
	m := r.Begin(hop, h)
	if m != nil {
		copy(m.Data, payload)
		m.Owner.Done(lnd.Result{}, nil)
	}
	r.Settle()
	return m != nil
}

// DeliverWhole offers a message together with its payload, and reports whether the node has dealt with it at once.
func (r *Rig) DeliverWhole(hop nid.NID, h wire.Header, payload ...byte) bool {
	r.t.Helper()
	m, err := r.Receiver(hop).Receive(&lnd.Arrival{From: Process(hop), Header: &h, Whole: true, Payload: payload})
	Must(r.t, err)
	if m != nil {
		copy(m.Data, payload)
		m.Owner.Done(lnd.Result{}, nil)
	}
	r.Settle()
	return m == nil
}

// Push has the node at a NID describe itself.
func (r *Rig) Push(from nid.NID, p wire.Ping) {
	r.t.Helper()
	r.Describe(p)
	h := Message(wire.Put, from, r.Driver(from).NID, len(p.Bytes()))
	h.Portal, h.MatchBits = wire.PingPortal, wire.PingMatchBits
	r.Deliver(from, h, p.Bytes()...)
}

// Message returns the header of a PUT or GET on [Portal] that asks for a response.
func Message(kind wire.Type, from, to nid.NID, size int) wire.Header {
	h := wire.Header{Type: kind, Src: Process(from), Dst: Process(to), Portal: Portal, Handle: wire.Handle{Instance: 1, Object: 1}}
	if kind == wire.Get {
		h.Count = uint32(size)
	} else {
		h.Length = uint32(size)
	}
	return h
}

// PingFrom returns the header of a ping.
func PingFrom(from, to nid.NID) wire.Header {
	h := Message(wire.Get, from, to, wire.MaxPingSize)
	h.Portal, h.MatchBits = wire.PingPortal, wire.PingMatchBits
	return h
}

// Forget empties the rig's records of what the node has sent, reset and logged, and zeroes the node's counters.
func (r *Rig) Forget() {
	r.ResetStats()
	r.log.TakeAll()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sent = nil
	clear(r.resets)
}

func (r *Rig) sentTo(hop nid.NID, picks func(*Sent) bool) []Sent {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.sent), func(s Sent) bool { return s.Hop.NID != hop || !picks(&s) })
}

func (s *Sent) isControl(kind wire.Type) bool { return s.Type == kind && s.Portal == wire.PingPortal }

// Sent returns the messages that the node has sent to a neighbour, without its pings and pushes.
func (r *Rig) Sent(hop nid.NID) []Sent {
	return r.sentTo(hop, func(s *Sent) bool { return !s.isControl(wire.Get) && !s.isControl(wire.Put) })
}

// Pings returns those that the node has sent to a neighbour.
func (r *Rig) Pings(hop nid.NID) []Sent {
	return r.sentTo(hop, func(s *Sent) bool { return s.isControl(wire.Get) })
}

// Pushes returns those that the node has sent to a neighbour.
func (r *Rig) Pushes(hop nid.NID) []Sent {
	return r.sentTo(hop, func(s *Sent) bool { return s.isControl(wire.Put) })
}

// Resets returns the causes with which the node has closed its connections to a NID.
func (r *Rig) Resets(hop nid.NID) []error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.resets[hop])
}

// Logged counts the lines of the node's log that have some words.
func (r *Rig) Logged(words string) int { return r.log.FilterMessageSnippet(words).Len() }

// NI describes a peer's NID. It is zero if the node does not know that.
func (r *Rig) NI(id nid.NID) lnet.PeerNIInfo {
	p, _ := r.Peer(id)
	for _, ni := range p.NIs {
		if ni.NID == id {
			return ni
		}
	}
	return lnet.PeerNIInfo{}
}
