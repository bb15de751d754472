package engine

import (
	"errors"
	"fmt"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// markedError adds a sentinel to an error, and leaves its text alone.
type markedError struct {
	error
	mark error
}

func (e markedError) Unwrap() []error { return []error{e.error, e.mark} }

// wrapPathLost adds [ErrPathLost] to a connection error if another link works, so that the caller knows a retry can succeed.
func (e *Engine) wrapPathLost(link *netstate.Link, err error) error {
	if _, lost := errors.AsType[*lnd.ConnError](err); lost && e.Topology().Alternative(link) != nil {
		return markedError{err, ErrPathLost}
	}
	return err
}

// explainRemoval replaces the ErrClosed of a removed interface's driver, which a caller would take to mean that the whole node has closed.
func explainRemoval(link *netstate.Link, cause error) error {
	if link.Local.Removed.Load() && errors.Is(cause, lnd.ErrClosed) {
		return &lnd.ConnError{Peer: link.Remote.NID, Stage: lnd.StageLocal, Err: fmt.Errorf("%v: %w", link.Local.NID, netstate.ErrRemoved)}
	}
	return cause
}

// mayResend reports whether a message may be resent again, given its number of resends so far.
func (e *Engine) mayResend(resends int) bool {
	t := &e.Topology().Tunables
	return !e.closed.Load() && resends < t.Retries && t.HealthSensitivity > 0
}

// otherPath chooses a path for a resend, if one is allowed. It avoids the link failed, which may be nil.
func (e *Engine) otherPath(r paths.Request, failed *netstate.Link, resends int) (paths.Path, bool) {
	if !e.mayResend(resends) {
		return paths.Path{}, false
	}
	r.Avoid = failed
	path, err := e.Choose(r)
	return path, err == nil && path.Link != nil && !path.Link.OffSubnet.Load()
}

// recordChoice follows the choice of a path for m: it advances the rotation among equal paths, and counts a failback.
// Once a tick, it also asks the monitor to ping the degraded standbys, which are the other links to the same node.
func (e *Engine) recordChoice(path *paths.Path, m *outbound) {
	link := path.Link
	if link.Rotation.Load() != path.Rotation {
		link.Rotation.Store(path.Rotation)
	}
	if status := link.Status(); status.Displaced && status.Connected() && e.Observe(link, netstate.Failback).Displaced {
		m.lane.partition.count(func(s *Stats) { s.Failbacks++ })
		e.notifyOf(FailedBack, link)
	}
	if path.PeerRotation != 0 {
		path.Peer.State.Rotation.Store(path.PeerRotation)
	}
	if !m.checkStandbys {
		return
	}
	for standby := range e.Topology().Standbys(link) {
		if standby.Degraded() && standby.NextPing.Load() == nil && standby.Local.Down() == nil {
			e.notifyOf(Degraded, standby)
		}
	}
}

// noteFirstContact asks the monitor to discover a new peer. Messages need not wait, since a peer answers from the NID that was addressed.
func (e *Engine) noteFirstContact(path *paths.Path) {
	known := path.Peer != nil && path.Peer.State.Discovered.Load()
	if known || !e.Topology().Discovers() {
		return
	}
	peer, err := e.Peers.Get(path.To)
	if err != nil || peer.State.Discovered.Swap(true) {
		return
	}
	if !netstate.IsMultiRail(peer) {
		peer.State.Source.CompareAndSwap(nil, path.Link.Local)
	}
	e.notify(Notice{Subject: Subject{Kind: FirstContact, Link: path.Link, Peer: peer}})
}

// Observe steps a link's state machine, and returns the earlier status.
func (e *Engine) Observe(link *netstate.Link, kind netstate.ObservationKind) *netstate.Status {
	return link.Observe(netstate.Observation{Kind: kind}, e.Clock.Read())
}

// lose marks a link as lost and takes back its queued messages. If another link works, it asks the monitor to reconnect this one.
func (e *Engine) lose(link *netstate.Link, cause error) {
	link.Remote.State.LastFailure.Store(&netstate.Failure{Cause: cause, Time: e.config.World.Now()})
	worked := link.Observe(netstate.LossBy(cause), e.Clock.Read()).Connected()
	if e.closed.Load() {
		return
	}
	t := e.Topology()
	if t.Alternative(link) != nil {
		if worked {
			e.charge(link, classify(link.Local, lnd.Result{Err: cause}), cause)
		}
		e.notifyOf(Degraded, link)
	}
	for _, l := range lanesOf(link) {
		e.later.Post(l.(*lane).recallQueued)
	}
	if g := t.Routes.GatewayOf(link.Remote); g != nil && worked {
		e.notify(Notice{Subject: Subject{Kind: Lost, Link: link}, Cause: cause})
		failAnswersThrough(t, g, link, markedError{cause, ErrPathLost}, allWaiters)
	}
}

// shouldRecallQueue reports whether the messages queued for a lost link are taken back instead of waiting for a new connection.
// They are if an attempt to connect has failed, or if another link works.
func (e *Engine) shouldRecallQueue(link *netstate.Link, status *netstate.Status) bool {
	return status.Failure != nil && (status.Phase == netstate.Unreachable || e.Topology().Alternative(link) != nil)
}

// recallQueued takes back the messages that waited for a link when it was lost, so that they are resent or fail together.
func (l *lane) recallQueued() {
	p, status := l.partition, l.link.Status()
	p.mu.Lock()
	isDone := l.recalled == status.Losses
	p.mu.Unlock()
	if isDone || !p.engine.shouldRecallQueue(l.link, status) {
		return
	}
	missed := false
	container.Walk(&l.outbound, &p.mu, func(m *outbound) (*outbound, bool) {
		older := m.losses < status.Losses && !m.ended && m.isWithNode()
		m.noRecycle = m.noRecycle || older
		return m, older
	}, func(m *outbound) { missed = !m.withdraw(status.Failure) || missed })
	if missed {
		return // a message may have been between two queues, so the lane tries again at the next tick
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l.recalled = status.Losses
}

// lostMeanwhile is for a message whose link was lost after the message was made. It returns the link's failure, or nil if the message is to wait for a new connection.
// A request whose caller retries never waits: its peer may have restarted, and a stock node would hold it and its credit for ever.
func (m *outbound) lostMeanwhile() error {
	if !m.isWithNode() {
		return nil
	}
	status := m.lane.link.Status()
	mayWait := m.resendClass != callerRetries && !m.lane.partition.engine.shouldRecallQueue(m.lane.link, status)
	if mayWait {
		return nil
	}
	return status.Failure
}

// failWaiters resends or fails the operations and buffers that await an answer over a link. picks selects among them.
func failWaiters(link *netstate.Link, cause error, picks func(*waiter) bool) {
	for _, each := range lanesOf(link) {
		l := each.(*lane)
		container.Walk(&l.waiters, &l.partition.mu,
			func(w *waiter) (Handle, bool) { return w.handle, picks(w) },
			func(h Handle) { h.subject.answerLost(h.id, l, cause) })
	}
}

func allWaiters(*waiter) bool { return true }

// failAnswersThrough fails the buffers that await an answer from beyond gateway g, once no link to g answers. It covers the requests
// sent through other gateways: a remote peer chooses its own route back, so its answer may have been lost in g.
func failAnswersThrough(t *paths.Topology, g *paths.Gateway, lost *netstate.Link, cause error, picks func(*waiter) bool) {
	if g.FindLink((*netstate.Link).IsResponsive) != nil {
		return
	}
	seen := map[*netstate.Link]bool{}
	for other := range t.Siblings(lost) {
		if !seen[other] {
			seen[other] = true
			failWaiters(other, cause, func(w *waiter) bool { return w.isBuffer() && g.Reaches(w.to.Net()) && picks(w) })
		}
	}
}

// AbandonRoute resends or fails what awaits an answer from a net through a gateway that cannot reach that net.
func AbandonRoute(route *paths.RouteState, cause error) {
	lost := markedError{&lnd.ConnError{Peer: route.Gateway, Stage: lnd.StageEstablished, Err: cause}, ErrPathLost}
	for link := range route.Via.Links() {
		failWaiters(link, lost, func(w *waiter) bool { return w.to.Net() == route.Net && w.resendClass != pingOrPush })
	}
}

// Abandon marks a link as lost and resets its connections, although its driver has reported no failure.
// It does so only if another link works. Otherwise the connections stay, since they may outlast the fault.
func (e *Engine) Abandon(link *netstate.Link, cause error) {
	unused := link.OffSubnet.Load() && !link.Status().Connected()
	if unused || e.Topology().Alternative(link) == nil {
		return
	}
	e.lose(link, &lnd.ConnError{Peer: link.Remote.NID, Stage: lnd.StageEstablished, Err: cause})
	reset(link, cause)
}

func reset(link *netstate.Link, cause error) {
	link.Local.Host.(*LocalNI).Driver.Reset(wire.Process{NID: link.Remote.NID, PID: wire.DefaultPID}, cause)
}

// DropRail ends the links to a NID that its node no longer has. Operations that wait on them get ErrPathLost, so they can try its other NIDs.
func DropRail(rail *netstate.Remote, cause error) {
	lost := markedError{&lnd.ConnError{Peer: rail.NID, Stage: lnd.StageEstablished, Err: cause}, ErrPathLost}
	for _, link := range rail.State.Links() {
		failWaiters(link, lost, allWaiters)
		reset(link, cause)
	}
}

// DropOrphan moves the traffic off a link whose interface has been removed.
func (e *Engine) DropOrphan(link *netstate.Link) {
	if lanesOf(link) == nil {
		return
	}
	cause := explainRemoval(link, lnd.ErrClosed)
	e.lose(link, cause)
	failWaiters(link, cause, allWaiters)
	e.keepTraffic(link)
}
