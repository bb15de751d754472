package monitor

import (
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/core/netstate"
)

// ageingPeriod is the time between two looks for idle peers and pools, and the least for which a removed peer's links are kept.
const ageingPeriod = 10 * time.Second

func (m *Monitor) isGateway(r *netstate.Remote) bool {
	return m.Engine.Topology().Routes.Gateway(r.NID) != nil
}

// scheduleAgeing has what is no longer used freed, period after period. The work grows with the peer table, so it is not the loop's.
func (m *Monitor) scheduleAgeing() {
	m.after(&m.ageing, ageingPeriod, func() {
		m.forgetGoneLinks()
		m.startTask(func() {
			m.age()
			m.post(m.scheduleAgeing)
		})
	})
}

func (m *Monitor) age() {
	e := m.Engine
	now := e.Clock.Read()
	e.Peers.Expire(now, m.isGateway)
	e.Peers.Age(m.isGateway)
	if err := e.Pools.Age(now); err != nil {
		m.log.Warn("cannot free the router's buffers", zap.Error(err))
	}
}
