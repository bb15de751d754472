package monitor

// An interface that has lost health regains it with each message that succeeds. Where nothing else
// is sent, it pings its own NID, as the kernel's does. At 0 it is reported down, but stays in use.

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/nid"
)

// recovery is the state of an interface's pings of itself.
type recovery struct {
	timer   sched.Timer
	gap     time.Duration
	pinging bool
	// failures picks the next ping's source, so that one bad path does not keep the interface sick.
	failures int
}

// healthChanged follows a loss of an interface's health, or its return from 0.
func (m *Monitor) healthChanged(local *netstate.Local, isByHand bool) {
	if m.Engine.Topology().Local(local.NID) != local {
		return
	}
	// One frozen peer can use up the health of an interface over which all others work.
	isExhausted := local.Health.Value() == 0 && (isByHand || local.HealthExhausted.Load() || !slices.ContainsFunc(m.linksFrom(local), m.provesInterface))
	if local.HealthExhausted.Swap(isExhausted) != isExhausted {
		m.log.Warn("an interface's health has changed what peers are told", zap.Stringer("ni", local.NID), zap.Bool("down", isExhausted))
		m.describeSelf()
	}
	r := m.recoveries[local]
	if r == nil {
		r = &recovery{gap: firstGap}
		m.recoveries[local] = r
	}
	if isByHand {
		m.stopTimer(&r.timer)
		r.gap = firstGap
	}
	if r.timer == nil && !r.pinging {
		m.after(&r.timer, r.gap, func() { m.pingSelf(local, r) })
	}
}

func (m *Monitor) isToSelf(l *netstate.Link) bool { return m.Engine.Topology().IsSelf(l.Remote.NID) }

func (m *Monitor) provesInterface(l *netstate.Link) bool { return l.IsResponsive() && !m.isToSelf(l) }

// isTestedByPeers reports whether pings of a peer are under way on an interface. They say more of it than its own would.
func (m *Monitor) isTestedByPeers(local *netstate.Local) bool {
	for l, w := range m.pings {
		if l.Local == local && (w.timer != nil || w.probe != nil) {
			return true
		}
	}
	return false
}

func (m *Monitor) pingSelf(local *netstate.Local, r *recovery) {
	t := m.Engine.Topology()
	isOver := local.Health.Value() == netstate.MaxHealth || t.Tunables.HealthSensitivity == 0
	if isOver || local.Removed.Load() {
		delete(m.recoveries, local)
		return
	}
	if local.Down() != nil || m.isTestedByPeers(local) {
		m.after(&r.timer, r.gap, func() { m.pingSelf(local, r) })
		return
	}
	before := local.Health.Value()
	request := pingRequest(local.NID, sourceFor(t, local, r.failures))
	request.SkipsCredits = true
	handler := func(e engine.Event) { m.post(func() { m.pingedSelf(local, r, before, e.Err) }) }
	r.pinging = true
	local.Health.Pings.Add(1)
	if _, err := m.Engine.Start(request, nil, handler); err != nil {
		handler(engine.Event{Err: err})
	}
}

// sourceFor picks a ping's source in rotation: the interface itself first, and then the others on its net.
func sourceFor(t *paths.Topology, local *netstate.Local, attempt int) nid.NID {
	sources := []nid.NID{local.NID}
	for _, other := range t.Locals {
		if other != local && other.NID.Net() == local.NID.Net() && other.Down() == nil {
			sources = append(sources, other.NID)
		}
	}
	return sources[attempt%len(sources)]
}

func (m *Monitor) pingedSelf(local *netstate.Local, r *recovery, before int, err error) {
	t := &m.Engine.Topology().Tunables
	r.pinging, r.gap = false, min(2*r.gap, t.MaxRecoveryInterval)
	if err == nil {
		r.gap = firstGap
	} else {
		r.failures++
	}
	if tookLoopback := err == nil && local.Health.Value() == before; tookLoopback {
		local.Health.Add(t.HealthSensitivity)
	}
	m.healthChanged(local, false)
}
