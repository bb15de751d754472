package engine

import (
	"errors"
	"fmt"

	"github.com/lnetd/lnetd/internal/list"
	"github.com/lnetd/lnetd/internal/paths"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/peers"
)

// markedError adds a sentinel to an error, and leaves its text alone.
type markedError struct {
	error
	mark error
}

func (e markedError) Unwrap() []error { return []error{e.error, e.mark} }

// markLost adds [ErrPathLost] to a link's failure, if that is true.
func (e *Engine) markLost(link *peers.Link, err error) error {
	if _, lost := errors.AsType[*lnd.ConnError](err); lost && e.Topology().Alternative(link) != nil {
		return markedError{err, ErrPathLost}
	}
	return err
}

// reword corrects a driver that was closed with its interface, and takes that for the node's end.
func reword(link *peers.Link, cause error) error {
	if link.Local.Removed.Load() && errors.Is(cause, lnd.ErrClosed) {
		return &lnd.ConnError{Peer: link.Remote.NID, Stage: lnd.StageLocal, Err: fmt.Errorf("%v: %w", link.Local.NID, peers.ErrRemoved)}
	}
	return cause
}

// otherPath finds where a message that has been resent so often can go in the place of a link.
func (e *Engine) otherPath(r paths.Request, failed *peers.Link, resends int) (paths.Path, bool) {
	t := &e.Topology().Tunables
	if failed == nil || e.closed.Load() || resends >= t.Retries || t.HealthSensitivity == 0 {
		return paths.Path{}, false
	}
	r.Avoid = failed
	path, err := e.Choose(r)
	return path, err == nil && path.Link != nil && !path.Link.OffSubnet.Load()
}

// takeTurn records that a message which had a choice goes over a path. Now and then it also looks whether the standbys are ready.
func (e *Engine) takeTurn(path *paths.Path, m *outbound) {
	link := path.Link
	if link.Turn.Load() != path.Turn {
		link.Turn.Store(path.Turn)
	}
	if link.Displaced.Load() && link.Status().Connected && link.Displaced.CompareAndSwap(true, false) {
		m.lane.partition.count(func(s *Stats) { s.Failbacks++ })
		e.notifyOf(FailedBack, link)
	}
	if !m.looksAround {
		return
	}
	for standby := range e.Topology().Standbys(link) {
		if standby.Degraded() && standby.NextPing.Load() == nil && standby.Local.Down() == nil {
			e.notifyOf(Degraded, standby)
		}
	}
}

// noteFirstContact has a peer discovered in the background. That holds no message back: a peer answers from the NID that was addressed.
func (e *Engine) noteFirstContact(path *paths.Path) {
	known := path.Peer != nil && path.Peer.State.Discovered.Load()
	if known || !e.Topology().Discovers() {
		return
	}
	peer, err := e.Peers.Get(path.To)
	if err != nil || peer.State.Discovered.Swap(true) {
		return
	}
	if !peers.IsMultiRail(peer) {
		peer.State.Source.CompareAndSwap(nil, path.Link.Local)
	}
	e.notify(Notice{Subject: Subject{Kind: FirstContact, Link: path.Link, Peer: peer}})
}

// lose takes a link out of use, moves what is queued for it, and has it mended.
func (e *Engine) lose(link *peers.Link, cause error) {
	worked := link.Lose(cause, e.config.World.Now()).Connected
	if e.closed.Load() {
		return
	}
	t := e.Topology()
	if t.Alternative(link) != nil {
		if worked {
			e.charge(link, classify(link.Local, lnd.Result{Err: cause}), cause)
		}
		for _, l := range lanesOf(link) {
			e.later.Post(l.(*lane).recallQueued)
		}
		e.notifyOf(Degraded, link)
	}
	if g := t.Routes.GatewayOf(link.Remote); g != nil && worked {
		e.notify(Notice{Subject: Subject{Kind: Lost, Link: link}, Cause: cause})
		failAnswersThrough(t, g, link, cause)
	}
}

// recallQueued takes back the messages that wait for a lost link while another works, so that they are resent or fail now.
func (l *lane) recallQueued() {
	p, status := l.partition, l.link.Status()
	if status.Failure == nil || p.engine.Topology().Alternative(l.link) == nil {
		return
	}
	missed := false
	list.Walk(&l.outbound, &p.mu, func(m *outbound) (*outbound, bool) {
		older := m.losses != status.Losses && !m.ended
		m.pinned = m.pinned || older
		return m, older
	}, func(m *outbound) { missed = !m.withdraw(status.Failure) || missed })
	if missed { // it may only have been between two queues, so the next turn looks again
		p.mu.Lock()
		defer p.mu.Unlock()
		p.deadlines.SetLocked(&l.watch, l, 0)
	}
}

// lostMeanwhile returns why the message's link was lost since the message was made, if another link works.
func (m *outbound) lostMeanwhile() error {
	link := m.lane.link
	if link == nil {
		return nil
	}
	status := link.Status()
	if status.Losses == m.losses || m.lane.partition.engine.Topology().Alternative(link) == nil {
		return nil
	}
	return status.Failure
}

// failWaiters resends or fails the operations and buffers that wait for an answer over a link, and that picks accepts.
func failWaiters(link *peers.Link, cause error, picks func(*waiter) bool) {
	for _, each := range lanesOf(link) {
		l := each.(*lane)
		list.Walk(&l.waiters, &l.partition.mu,
			func(w *waiter) (Handle, bool) { return w.handle, picks(w) },
			func(h Handle) { h.subject.answerLost(h.id, l, cause) })
	}
}

func allWaiters(*waiter) bool { return true }

// failAnswersThrough follows the loss of a link to a gateway. A peer beyond it chooses its own way back,
// so the answer to a request that went through another gateway may have been in this one.
func failAnswersThrough(t *paths.Topology, g *paths.Gateway, lost *peers.Link, cause error) {
	if g.IsConnected() {
		return
	}
	seen := map[*peers.Link]bool{}
	for other := range t.Siblings(lost) {
		if !seen[other] {
			seen[other] = true
			failWaiters(other, markedError{cause, ErrPathLost}, func(w *waiter) bool { return g.Reaches(w.net) })
		}
	}
}

// Abandon gives up a link that its driver still believes in, if there is another.
// Without one the connection is kept, since it may outlast the fault.
func (e *Engine) Abandon(link *peers.Link, cause error) {
	unused := link.OffSubnet.Load() && !link.Status().Connected
	if unused || e.Topology().Alternative(link) == nil {
		return
	}
	e.lose(link, &lnd.ConnError{Peer: link.Remote.NID, Stage: lnd.StageEstablished, Err: cause})
	reset(link, cause)
}

func reset(link *peers.Link, cause error) {
	link.Local.Host.(*Interface).Driver.Reset(lnd.Process{NID: link.Remote.NID, PID: lnd.DefaultPID}, cause)
}

// DropRail ends the links to a NID that its node no longer has. Those who wait there can try the node's other NIDs.
func DropRail(rail *peers.Remote, cause error) {
	lost := markedError{&lnd.ConnError{Peer: rail.NID, Stage: lnd.StageEstablished, Err: cause}, ErrPathLost}
	for _, link := range rail.State.Links() {
		failWaiters(link, lost, allWaiters)
		reset(link, cause)
	}
}

// DropOrphan moves the traffic off a link whose interface has been removed.
func (e *Engine) DropOrphan(link *peers.Link) {
	if lanesOf(link) == nil {
		return
	}
	cause := reword(link, lnd.ErrClosed)
	e.lose(link, cause)
	failWaiters(link, cause, allWaiters)
	e.keepTraffic(link)
}
