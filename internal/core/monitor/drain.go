package monitor

import (
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/netstate"
)

const (
	// quietTime is how long nothing must have come through a router before it counts as drained.
	quietTime = time.Second
	drainPoll = quietTime / 4
	// maxDrainPeriods bounds the forwarding after routing is turned off, in check periods. It is the kernel's bound.
	maxDrainPeriods = 3
)

// RoutingInfo is a snapshot of a node's work as a router.
type RoutingInfo struct {
	// Routing is the setting, which is what peers are told.
	Routing bool `json:"routing"`
	// Forwarding says that messages for other nodes are still passed on.
	Forwarding bool `json:"forwarding"`
	// Drained says that routing is off, the peers know it, and nothing has come through for a second.
	Drained bool `json:"drained"`
	// InTransit is the number of messages in the router.
	InTransit int `json:"in_transit"`
	// Senders, during a drain, is the number of neighbours that have sent through the router in the last second.
	Senders int `json:"senders"`
	// Untold, during a drain, is the number of the router's users that have yet to learn of it.
	Untold int `json:"untold"`
}

// drain is the state of a router that has been turned off, and still forwards.
type drain struct {
	timer       sched.Timer
	began, busy time.Duration // on the engine's clock; busy is the last look that found traffic
	arrivals    uint64        // at that look
}

// checkPeriod is the longest time that a client with our settings takes to see a change in its gateway.
func (m *Monitor) checkPeriod() time.Duration {
	t := &m.Engine.Topology().Tunables
	return t.RouterCheckInterval + t.RouterPingTimeout
}

// followRouting starts a drain when routing is turned off, and ends it when routing is turned on.
func (m *Monitor) followRouting(routing bool) {
	switch {
	case routing && m.drain != nil:
		stopTimer(&m.drain.timer)
		m.drain = nil
	case !routing && m.settings.Routing:
		now := m.Engine.Clock.Read()
		m.drain = &drain{began: now, busy: now}
		m.log.Info("routing is off: forwarding goes on until the peers have left")
		m.after(&m.drain.timer, drainPoll, m.pollDrain)
	}
}

// pollDrain ends the forwarding once nothing has come for a whole check period.
func (m *Monitor) pollDrain() {
	d, now := m.drain, m.Engine.Clock.Read()
	m.lookAtTransits(now)
	if period := m.checkPeriod(); now-d.busy < period && now-d.began < maxDrainPeriods*period {
		m.after(&d.timer, drainPoll, m.pollDrain)
		return
	}
	m.drain = nil
	m.publish(m.settings, m.Engine.Topology().Routes)
	m.log.Info("forwarding has stopped")
}

// lookAtTransits returns the number of messages in the router.
func (m *Monitor) lookAtTransits(now time.Duration) int {
	arrivals, inTransit := m.Engine.Transits()
	if d := m.drain; d != nil && (inTransit > 0 || arrivals != d.arrivals) {
		d.busy, d.arrivals = now, arrivals
	}
	return inTransit
}

// Routing says how far a router has come in leaving service.
func (m *Monitor) Routing() (info RoutingInfo) {
	m.do(func() {
		t, now := m.Engine.Topology(), m.Engine.Clock.Read()
		info = RoutingInfo{Routing: t.Routing, Forwarding: t.Forwarding, InTransit: m.lookAtTransits(now)}
		info.Drained = !t.Forwarding && info.InTransit == 0
		if d := m.drain; d != nil {
			info.Senders, info.Untold = m.countSenders(now)
			info.Drained = info.Untold == 0 && now-d.busy >= quietTime
		}
	})
	return info
}

// countSenders counts the neighbours that have just sent through this node, and those that have done so at some time and may not know of the drain.
func (m *Monitor) countSenders(now time.Duration) (active, untold int) {
	for p := range m.Engine.Peers.All() {
		var last, described time.Duration
		connected := false
		for _, rail := range p.NIs {
			last = max(last, time.Duration(rail.State.Relayed.Load()))
			described = max(described, time.Duration(rail.State.Described.Load()))
			connected = connected || rail.State.Works()
		}
		if last == 0 {
			continue
		}
		if now-last < quietTime {
			active++
		}
		if connected && described <= m.drain.began && now-m.drain.began < m.timeToHear(p) {
			untold++
		}
	}
	return active, untold
}

// timeToHear is how long a sound peer may take to learn of a change. One that takes longer is sick, and holds no drain up.
func (m *Monitor) timeToHear(p *netstate.Peer) time.Duration {
	if netstate.IsMultiRail(p.NIs[0]) {
		return m.Engine.Topology().Tunables.PathTimeout // it gets a push
	}
	return m.checkPeriod()
}
