package engine

import (
	"errors"
	"slices"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/lnd"
)

// Failure is one of LNet's classes of failed message. Package lnet describes each value.
type Failure string

// The classes of failed message.
const (
	LocalInterrupt Failure = "local_interrupt"
	LocalDropped   Failure = "local_dropped"
	LocalAborted   Failure = "local_aborted"
	LocalNoRoute   Failure = "local_no_route"
	LocalTimeout   Failure = "local_timeout"
	RemoteDropped  Failure = "remote_dropped"
	LocalError     Failure = "local_error"
	RemoteError    Failure = "remote_error"
	RemoteTimeout  Failure = "remote_timeout"
	NetworkTimeout Failure = "network_timeout"
)

// failures lists the classes as [netstate.Health] numbers them.
var failures = [len(netstate.Health{}.Failures)]Failure{
	LocalError, RemoteError, RemoteTimeout, NetworkTimeout,
	LocalInterrupt, LocalDropped, LocalAborted, LocalNoRoute, LocalTimeout, RemoteDropped,
}

// isUndelivered reports whether a message that has failed so has surely not been delivered.
func (f Failure) isUndelivered() bool {
	return f != LocalError && f != RemoteError && f != RemoteTimeout && f != NetworkTimeout
}

// blames says which end of a link a failure counts against.
func (f Failure) blames() (local, remote bool) {
	remote = f == RemoteDropped || f == RemoteError || f == RemoteTimeout
	return !remote, remote || f == NetworkTimeout
}

func classify(local *netstate.Local, result lnd.Result) Failure {
	err := result.Err
	if injected, ok := errors.AsType[injectedError](err); ok {
		return injected.class
	}
	lost, isLost := errors.AsType[*lnd.ConnError](err)
	down, timedOut := local.Down() != nil, errors.Is(err, ErrTimeout)
	switch {
	case errors.Is(err, ErrCanceled), errors.Is(err, lnd.ErrClosed):
		return LocalAborted
	case errors.Is(err, errFrozenHop):
		return RemoteDropped
	case down && result.Unsent:
		return LocalNoRoute
	case down:
		return LocalError
	case timedOut && result.Unsent && !isLost:
		return LocalTimeout
	case timedOut && !result.Unsent:
		return NetworkTimeout
	case isLost && lost.Stage == lnd.StageLocal:
		return LocalDropped
	case isLost && result.Unsent:
		return RemoteDropped
	case result.Unsent:
		return LocalError
	}
	return RemoteError
}

// blamesPath reports whether another path might have done better.
func blamesPath(err error) bool {
	_, lost := errors.AsType[*lnd.ConnError](err)
	_, injected := errors.AsType[injectedError](err)
	return lost || injected || errors.Is(err, ErrTimeout)
}

// blame books a message if it has failed, and changes its error to what the caller should see. A probe tests one pair of NIDs.
func (m *message) blame(result *lnd.Result, probe bool) {
	if result.Err != nil {
		result.Err = m.bookFailure(*result, probe)
	}
}

func (m *message) bookFailure(result lnd.Result, probe bool) error {
	if errors.Is(result.Err, errMoved) {
		return result.Err
	}
	p, link := m.lane.partition, m.lane.link
	if link != nil {
		result.Err = explainRemoval(link, result.Err)
	}
	class, err := classify(&m.lane.ni.Local, result), result.Err
	p.mu.Lock()
	increment(&p.stats.Failures, class, 1)
	aborted := m.aborted
	p.mu.Unlock()
	if link == nil {
		return err
	}
	record(link, class)
	abortedByUs := aborted != nil && !errors.Is(err, ErrTimeout)
	if abortedByUs && errors.Is(aborted, ErrPathLost) {
		return aborted
	}
	if !blamesPath(err) || abortedByUs || m.Hop.IsUser() {
		return err
	}
	// A pair of NIDs that cannot reach each other says nothing of the peer's, if others reach that.
	if !probe || !slices.ContainsFunc(link.Remote.State.Links(), (*netstate.Link).Works) {
		p.engine.charge(link, class, err)
	}
	return p.engine.wrapPathLost(link, err)
}

func record(link *netstate.Link, class Failure) {
	health := &link.Local.Health
	if _, remote := class.blames(); remote {
		health = &link.Remote.State.Health
	}
	health.Failures[slices.Index(failures[:], class)].Add(1)
}

// charge lowers the health of what a failure points to, so that traffic goes
// elsewhere until pings have shown it sound. A peer's only NID keeps its health.
func (e *Engine) charge(link *netstate.Link, class Failure, cause error) {
	t := e.Topology()
	_, isInjected := errors.AsType[injectedError](cause)
	other, isToSelf := t.Alternative(link), t.IsSelf(link.Remote.NID)
	steers := other != nil && !isToSelf
	cost := t.Tunables.HealthSensitivity
	local, remote := class.blames()
	// A peer that is gone altogether must not move the others' traffic off an interface. With only one, none can move.
	if local && (steers || isInjected || isToSelf || len(t.Locals) == 1) {
		link.Local.Health.Add(-cost)
		e.notify(Notice{Subject: Subject{Kind: HealthChanged, Local: link.Local}})
	}
	if remote && (steers || (isInjected && !isToSelf && t.HasSibling(link))) {
		link.Remote.State.Health.Add(-cost)
		e.notifyOf(Degraded, link)
	}
	if !steers {
		return
	}
	hadTraffic, losesTraffic := link.Rotation.Load() != 0, cost > 0 || !link.Status().Connected()
	if hadTraffic && losesTraffic && !e.Observe(link, netstate.Failover).Displaced {
		e.laneAt(link, 0).partition.count(func(s *Stats) { s.Failovers++ })
		e.notify(Notice{Subject: Subject{Kind: FailedOver, Link: link}, Other: other, Cause: cause})
	}
	e.notifyOf(Degraded, link)
}

// progressBytes is the payload above which a finished transfer shows that the peer is taking or sending data.
const progressBytes = 8 << 10

// noteSuccess gives health back for a message. Only one that was received shows that the peer is there.
func (m *message) noteSuccess(received, heard bool) {
	if !m.isWithNode() {
		return
	}
	if m.lane.lacksHealth() {
		m.lane.heal(received)
	}
	if heard || len(m.Data) > progressBytes {
		m.lane.hear()
	}
}

func (l *lane) lacksHealth() bool {
	local := l.link.Local
	return !local.Health.IsFull() || local.HealthExhausted.Load() || !l.link.Remote.State.Health.IsFull()
}

func (l *lane) heal(received bool) {
	t, remote := l.partition.engine.Topology(), l.link.Remote
	gain := t.Tunables.HealthSensitivity
	l.link.Local.Health.Add(gain)
	if l.link.Local.HealthExhausted.Load() && gain > 0 {
		l.partition.engine.notify(Notice{Subject: Subject{Kind: HealthChanged, Local: l.link.Local}})
	}
	if !received || remote.State.Health.Value() == netstate.MaxHealth {
		return
	}
	if t.Routing || t.Routes.GatewayOf(remote) != nil {
		gain = netstate.MaxHealth
	}
	remote.State.Health.Add(gain)
}

// CountFailures returns the failures that a record of health has counted, by class. It is nil if there are none.
func CountFailures(h *netstate.Health) (counts map[Failure]uint64) {
	for i, class := range failures {
		if count := h.Failures[i].Load(); count > 0 {
			increment(&counts, class, count)
		}
	}
	return counts
}
