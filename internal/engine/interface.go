package engine

import (
	"errors"
	"net/netip"
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/world"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

// Interface is a local interface, and the [lnd.Host] of its driver.
type Interface struct {
	peers.Local
	// Driver is set before the interface is in a topology.
	Driver lnd.Driver

	engine   *Engine
	ready    chan struct{}
	linkless *lane      // for the messages that have no link
	traffic  []*Traffic // by partition, each guarded by its mutex
	revival  atomic.Pointer[[]byte]
}

// NewInterface returns an interface without a driver. Peers that connect to it wait until [Interface.Ready].
func (e *Engine) NewInterface(id nid.NID) *Interface {
	ni := &Interface{engine: e, ready: make(chan struct{}), traffic: make([]*Traffic, len(e.partitions))}
	ni.NID, ni.Host = id, ni
	ni.Configure(peers.LocalSettings{Priorities: peers.Priorities{Net: -1, NID: -1}})
	ni.Credits.Spread(len(e.partitions))
	ni.linkless = ni.newLane(nil, 0, e.partitions[0])
	return ni
}

// Ready says that the interface is in the topology, or never will be.
func (ni *Interface) Ready() { close(ni.ready) }

func (ni *Interface) awaitReady() {
	select {
	case <-ni.ready:
	default:
		turn := world.NewTurn(ni.engine.config.World)
		<-ni.ready
		turn.Wait()
	}
}

// Allow implements [lnd.Host].
func (ni *Interface) Allow(claimed nid.NID, from netip.Addr) bool {
	ni.awaitReady()
	t := ni.engine.Topology()
	return t.Local(ni.NID) == &ni.Local && t.Allows(claimed) && t.Allows(nid.FromAddr(from, ni.NID.Net()))
}

// Place implements [lnd.Partitioned].
func (ni *Interface) Place(peer lnd.Process, n int) (partition int, way lnd.Way) {
	link := ni.linkTo(peer.NID)
	if link == nil {
		return 0, nil
	}
	l := ni.engine.laneAt(link, n)
	return l.partition.index, l
}

// linkTo returns the link to a neighbour, whom it makes known if need be. It is nil if the peer table is full.
func (ni *Interface) linkTo(id nid.NID) *peers.Link {
	remote, err := ni.engine.Peers.Get(id)
	if err != nil {
		ni.LimitReached(PeerTableLimit, id)
		return nil
	}
	return ni.engine.Peers.Link(remote, &ni.Local)
}

// laneOf returns the lane of an arrival. That is the way, unless its peer has been deleted since it connected.
func (ni *Interface) laneOf(from nid.NID, way lnd.Way) *lane {
	l, placed := way.(*lane)
	if placed && l.link.Remote.Peer() != nil {
		return l
	}
	link := ni.linkTo(from)
	if link == nil {
		return ni.linkless
	}
	if placed {
		return ni.engine.laneAt(link, l.index)
	}
	return ni.engine.laneAt(link, 0)
}

// Connected implements [lnd.Host]. The way comes from Place.
func (ni *Interface) Connected(peer lnd.Process, incarnation uint64) lnd.Way {
	link := ni.linkTo(peer.NID)
	if link == nil {
		return nil
	}
	link.Remote.State.Vouch()
	link.Progressed.Advance(ni.engine.Clock.Now())
	var isNews bool
	if peer.IsUser() {
		isNews = !link.Remote.State.Visited.Swap(true)
	} else {
		ni.engine.laneAt(link, 0).hear()
		isNews = restore(link, incarnation)
	}
	if isNews {
		ni.engine.notify(Notice{Subject: Subject{Kind: Connected, Link: link}, Process: peer})
	}
	return nil
}

// restore marks a link as connected, and reports whether it was not, or its peer has restarted.
func restore(link *peers.Link, incarnation uint64) (isNews bool) {
	state := &link.Remote.State
	earlier := state.Incarnation.Swap(incarnation)
	if earlier != 0 && earlier != incarnation {
		state.Discovered.Store(false) // it may have come back with other NIDs
	}
	was := link.Status()
	for !link.Restore(was) {
		was = link.Status()
	}
	return !was.Connected || earlier != incarnation
}

// Disconnected implements [lnd.Host]. No answer can come over a lost connection, so those who wait for one move or fail now.
func (ni *Interface) Disconnected(peer lnd.Process, cause error) {
	e := ni.engine
	if broken, ok := errors.AsType[*lnd.ProtocolError](cause); ok {
		e.partitions[0].count(func(s *Stats) { increment(&s.Violations, broken.Violation, 1) })
	}
	remote := e.Peers.Entry(peer.NID)
	if remote == nil {
		return
	}
	link := remote.State.LinkFrom(&ni.Local)
	if link == nil {
		return // its interface has been removed, which has dealt with it
	}
	if !errors.Is(cause, lnd.ErrClosed) {
		e.notify(Notice{Subject: Subject{Kind: Disconnected, Link: link}, Process: peer, Cause: cause})
	}
	cause = reword(link, cause)
	if peer.IsUser() { // those come and go, and are not the node at that NID
		remote.State.Visited.Store(false)
	} else {
		e.lose(link, cause)
	}
	failWaiters(link, cause, func(w *waiter) bool { return w.pid == peer.PID })
}

// LinkChanged implements [lnd.Host].
func (ni *Interface) LinkChanged(down error) {
	ni.DriverDown.Store(down)
	ni.engine.notify(Notice{Subject: Subject{Kind: InterfaceChanged, Local: &ni.Local}})
}

// LimitReached implements [lnd.LimitRecorder].
func (ni *Interface) LimitReached(limit lnd.Limit, peer nid.NID) {
	ni.engine.limitReached(limit, peer)
}
