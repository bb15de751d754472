package monitor

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// sides is the state of a router's sides: the nets that it joins. Every client pings its gateways, so a net on which no ping arrives is
// cut off, even if its carrier is up. The router reports that net as down, and the clients on the other nets then take another router.
type sides struct {
	timer    sched.Timer
	since    map[nid.Net]time.Duration // when the node began to route there
	unpinged map[nid.Net]bool
}

// checkSides finds the nets that have had no ping for a check period. The caller then calls describeSelf, to tell the peers.
func (m *Monitor) checkSides() {
	t, s, now := m.Engine.Topology(), &m.sides, m.Engine.Clock.Read()
	if !t.Routing {
		stopTimer(&s.timer)
		s.since, s.unpinged = nil, nil
		m.markSides()
		return
	}
	since, unpinged, next := map[nid.Net]time.Duration{}, map[nid.Net]bool{}, m.checkPeriod()
	for _, local := range t.Locals {
		net := local.NID.Net()
		if _, seen := since[net]; seen {
			continue
		}
		since[net] = now
		if earlier, routed := s.since[net]; routed {
			since[net] = earlier
		}
		left := max(since[net], m.lastPing(net)) + m.checkPeriod() - now
		unpinged[net] = left <= 0
		if left > 0 {
			next = min(next, left)
		}
		m.logSide(net, unpinged[net])
	}
	s.since, s.unpinged = since, unpinged
	m.markSides()
	m.after(&s.timer, next, m.reviewSides)
}

func (m *Monitor) markSides() {
	for _, local := range m.Engine.Topology().Locals {
		local.Unpinged.Store(m.sides.unpinged[local.NID.Net()])
	}
}

func (m *Monitor) reviewSides() {
	m.checkSides()
	m.describeSelf()
}

func (m *Monitor) lastPing(net nid.Net) (last time.Duration) {
	for _, local := range m.Engine.Topology().Locals {
		if local.NID.Net() == net {
			last = max(last, local.Pinged.Time())
		}
	}
	return last
}

func (m *Monitor) logSide(net nid.Net, unpinged bool) {
	switch was := m.sides.unpinged[net]; {
	case unpinged && !was:
		m.log.Warn("reporting a net as down: no node has pinged this router there", zap.Stringer("net", net), zap.Duration("for", m.checkPeriod()))
	case was && !unpinged:
		m.log.Info("reporting a net as up: a node has pinged this router there", zap.Stringer("net", net))
	}
}

// prepareRevivals gives each interface on an unpinged net its revival: an answer to pings that shows the net as up.
// The first ping brings the net back. If its answer said "down", the sender would avoid this router until its next ping.
func (m *Monitor) prepareRevivals(self wire.Ping) {
	locals := m.Engine.Topology().Locals
	for _, local := range locals {
		ni, net := local.Host.(*engine.LocalNI), local.NID.Net()
		if !m.sides.unpinged[net] {
			ni.SetRevival(nil)
			continue
		}
		revived := self
		revived.NIs = slices.Clone(self.NIs)
		for i, other := range locals {
			if other.NID.Net() == net {
				revived.NIs[i].Up = other.Down() == nil && !other.HealthExhausted.Load()
			}
		}
		ni.SetRevival(revived.Bytes())
	}
}
