package engine

import (
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// LocalNI is a local network interface (NI), and the [lnd.Host] of its driver.
type LocalNI struct {
	netstate.Local
	// Driver is set before the interface is in a topology.
	Driver lnd.Driver

	engine      *Engine
	ready       chan struct{}
	linkless    *lane             // for the messages that have no link
	shares      []*interfaceShare // by partition, each guarded by its mutex
	sideUpReply atomic.Pointer[[]byte]

	// Only the clock's goroutine touches these: see reclaimCredit.
	reclaimed      int
	reclaimedSince time.Duration
}

// NewInterface returns an interface without a driver. Peers that connect to it wait until [LocalNI.Ready].
func (e *Engine) NewInterface(id nid.NID) *LocalNI {
	ni := &LocalNI{engine: e, ready: make(chan struct{}), shares: make([]*interfaceShare, len(e.partitions))}
	ni.NID, ni.Host = id, ni
	ni.Configure(netstate.LocalSettings{Priorities: netstate.Priorities{Net: -1, NID: -1}})
	ni.linkless = ni.newLane(nil, 0, e.partitions[0])
	return ni
}

// Ready says that the interface is in the topology, or never will be.
func (ni *LocalNI) Ready() { close(ni.ready) }

func (ni *LocalNI) awaitReady() {
	select {
	case <-ni.ready:
	default:
		sched.Block(ni.engine.config.World, func() { <-ni.ready })
	}
}

// Allow implements [lnd.Host].
func (ni *LocalNI) Allow(claimed nid.NID, from netip.Addr) bool {
	ni.awaitReady()
	t := ni.engine.Topology()
	return t.Local(ni.NID) == &ni.Local && t.Allows(claimed) && t.Allows(nid.FromAddr(from, ni.NID.Net()))
}

// Place implements [lnd.Host].
func (ni *LocalNI) Place(peer wire.Process, n int) (partition int, r lnd.Receiver) {
	link := ni.linkTo(peer.NID)
	if link == nil {
		return 0, ni.linkless
	}
	l := ni.engine.laneAt(link, n)
	return l.partition.index, l
}

// linkTo returns the link to a neighbour, whom it makes known if need be. It is nil if the peer table is full.
func (ni *LocalNI) linkTo(id nid.NID) *netstate.Link {
	remote, err := ni.engine.Peers.Get(id)
	if err != nil {
		ni.LimitReached(PeerTableLimit, id)
		return nil
	}
	return ni.engine.Peers.Link(remote, &ni.Local)
}

// renewed returns the lane that takes l's place, if l has no link or its peer has been deleted since it connected.
func (l *lane) renewed(from nid.NID) *lane {
	if link := l.ni.linkTo(from); link != nil {
		return l.ni.engine.laneAt(link, l.index)
	}
	return l.ni.linkless
}

// Connected implements [lnd.Host].
func (ni *LocalNI) Connected(peer wire.Process, incarnation uint64) {
	link := ni.linkTo(peer.NID)
	if link == nil {
		return
	}
	link.Remote.MarkConnected()
	ni.engine.progress(link)
	var isNews bool
	if peer.IsUser() {
		isNews = link.Remote.State.Users.Add(peer.PID)
	} else {
		ni.engine.laneAt(link, 0).hear()
		isNews = ni.engine.restore(link, incarnation)
	}
	if isNews {
		ni.engine.notify(Notice{Subject: Subject{Kind: Connected, Link: link}, Process: peer})
	}
}

// restore marks a link as connected, and reports whether it was not, or its peer has restarted.
func (e *Engine) restore(link *netstate.Link, incarnation uint64) (isNews bool) {
	state := &link.Remote.State
	earlier := state.Incarnation.Swap(incarnation)
	if earlier != 0 && earlier != incarnation {
		state.Discovered.Store(false) // it may have come back with other NIDs
	}
	was := e.Observe(link, netstate.Connect)
	return !was.Connected() || earlier != incarnation
}

// Disconnected implements [lnd.Host]. No answer can come over a lost connection, so those who wait for one move or fail now.
func (ni *LocalNI) Disconnected(peer wire.Process, cause error) {
	e := ni.engine
	if violation := lnd.ViolationOf(cause); violation != "" {
		e.partitions[0].count(func(s *Stats) { increment(&s.Violations, violation, 1) })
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
	cause = explainRemoval(link, cause)
	if peer.IsUser() { // those come and go, and are not the node at that NID
		remote.State.Users.Remove(peer.PID)
	} else {
		e.lose(link, cause)
	}
	failWaiters(link, cause, func(w *waiter) bool { return w.pid == peer.PID })
}

// LinkChanged implements [lnd.Host].
func (ni *LocalNI) LinkChanged(down error) {
	ni.DriverDown.Store(down)
	ni.engine.notify(Notice{Subject: Subject{Kind: InterfaceChanged, Local: &ni.Local}})
}

// LimitReached implements [lnd.LimitRecorder].
func (ni *LocalNI) LimitReached(limit lnd.Limit, peer nid.NID) {
	ni.engine.limitReached(limit, peer)
}
