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
	// Drained says that routing is off, its users know it, none is stranded, and nothing has come through for a second.
	Drained bool `json:"drained"`
	// InTransit is the number of messages in the router.
	InTransit int `json:"in_transit"`
	// Senders, during a drain, is the number of neighbours that have sent through the router in the last second.
	Senders int `json:"senders"`
	// Untold, during a drain, is the number of the router's users that have not checked their gateway since it began.
	// A push is not enough: some releases acknowledge it, and change their routes only at their own next check.
	Untold int `json:"untold"`
	// Stranded is the number of users that say that they have no other route to one of their nets.
	Stranded int `json:"stranded"`
	// Unvouched is the number of users that do not say whether they have another route, as stock nodes do not.
	Unvouched int `json:"unvouched"`
}

// drain is the state of a router that has been turned off, and still forwards.
type drain struct {
	timer       sched.Timer
	began, busy time.Duration // on the engine's clock; busy is the last look that found traffic
	arrivals    uint64        // at that look
}

// followRouting starts a drain when routing is turned off, and ends it when routing is turned on.
func (m *Monitor) followRouting(routing bool) {
	switch {
	case routing && m.drain != nil:
		m.stopTimer(&m.drain.timer)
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
	if period := m.Engine.Topology().CheckPeriod(); now-d.busy < period && now-d.began < maxDrainPeriods*period {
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
		if t.Forwarding {
			m.countUsers(&info, now)
		}
		if d := m.drain; d != nil {
			info.Drained = info.Untold+info.Stranded == 0 && now-d.busy >= quietTime
		}
	})
	return info
}

// user is what a router knows of a neighbour that may send through it.
type user struct {
	relayed, pinged time.Duration
	reliance        netstate.Reliance
	isConnected     bool
}

// userOf forgets a reliance that is older than a check period.
func userOf(p *netstate.Peer, oldest time.Duration) (u user) {
	for _, rail := range p.NIs {
		s := &rail.State
		u.relayed = max(u.relayed, s.Relayed.Time())
		u.isConnected = u.isConnected || s.Works()
		if stated := netstate.Reliance(s.Reliance.Load()); stated != netstate.Unstated && s.Pinged.Time() > oldest {
			if u.reliance == netstate.Unstated || s.Pinged.Time() > u.pinged {
				u.reliance, u.pinged = stated, s.Pinged.Time()
			}
		} else if u.reliance == netstate.Unstated {
			u.pinged = max(u.pinged, s.Pinged.Time())
		}
	}
	return u
}

// countUsers counts the neighbours that have sent through this node, or say that they have a route through it.
// One that takes longer than a check period to learn of a drain is sick, and does not hold the drain up.
func (m *Monitor) countUsers(info *RoutingInfo, now time.Duration) {
	d, oldest := m.drain, now-m.Engine.Topology().CheckPeriod()
	for p := range m.Engine.Peers.All() {
		u := userOf(p, oldest)
		if d != nil && u.relayed != 0 && now-u.relayed < quietTime {
			info.Senders++
		}
		switch {
		case !u.isConnected, u.reliance == netstate.NoRoute, u.reliance == netstate.Unstated && u.relayed == 0:
			continue
		case u.reliance == netstate.Unstated:
			info.Unvouched++
		case u.reliance == netstate.OnlyRoute:
			info.Stranded++
		}
		if d != nil && u.pinged <= d.began && d.began > oldest {
			info.Untold++
		}
	}
}
