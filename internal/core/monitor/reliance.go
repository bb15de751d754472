package monitor

// A router cannot see whether its users have another way. So each check of a gateway states whether this node does,
// and a gateway is checked again when that changes.

import (
	"slices"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/nid"
)

// confirmAfter leaves the other gateways time to answer, before a draining one is told whether they work.
const confirmAfter = 2 * sched.Tick

// relianceOn returns whether g is this node's only route to some net. If g is draining, another gateway counts only if it has been heard since the drain began.
func (m *Monitor) relianceOn(g *paths.Gateway) netstate.Reliance {
	isHeard := func(l *netstate.Link) bool { return l.Heard.Time() >= m.gateways[g.Remote.NID].offAt-sched.Tick }
	serves := func(r *paths.RouteState) bool {
		return r.Via != g && r.Down.Load() == nil && (!g.Report().IsRoutingOff() || r.Via.FindLink(isHeard) != nil)
	}
	for _, own := range g.Routes {
		if !own.LeadsNowhere() && !slices.ContainsFunc(m.Engine.Topology().Routes.To(own.Net), serves) {
			return netstate.OnlyRoute
		}
	}
	return netstate.OtherRoutes
}

// restateReliance updates a net's gateways after one of its routes has changed. If more than two routes are up, no gateway is or was the only one.
func (m *Monitor) restateReliance(net nid.Net) {
	routes, up := m.Engine.Topology().Routes.To(net), 0
	for _, r := range routes {
		if r.Down.Load() == nil {
			up++
		}
		if up > 2 {
			return
		}
	}
	for _, r := range routes {
		m.restate(r.Via)
	}
}

func (m *Monitor) restate(g *paths.Gateway) {
	if g.Report().IsAlive() && m.gateways[g.Remote.NID].stated != m.relianceOn(g) {
		m.checkSoon(g.Remote.NID)
	}
}

// confirmDrain pings other gateways, and then tells the draining one that this node has left it, or cannot.
func (m *Monitor) confirmDrain(g *paths.Gateway) {
	m.gateways[g.Remote.NID].offAt = m.Engine.Clock.Read()
	for _, own := range g.Routes {
		pinged := 0
		for _, r := range m.Engine.Topology().Routes.To(own.Net) {
			if l := r.Via.FindLink((*netstate.Link).Works); l != nil && r.Down.Load() == nil && pinged < maxLinksAtOnce {
				m.probe(l)
				pinged++
			}
		}
	}
	m.checkSoon(g.Remote.NID)
}

func (m *Monitor) checkSoon(gateway nid.NID) {
	m.after(&m.gateways[gateway].confirm, confirmAfter, func() { m.checkGateway(gateway) })
}

// notifyFormerGateway tells a former gateway that no route leads through it any more. If that is lost, the gateway forgets within a check period.
func (m *Monitor) notifyFormerGateway(g *paths.Gateway) {
	if l := g.FindLink((*netstate.Link).Works); l != nil {
		request := pingRequest(l.Remote.NID, l.Local.NID)
		request.Reliance, request.Timeout = netstate.NoRoute, m.Engine.Topology().Tunables.PathTimeout
		_, _ = m.Engine.Start(request, nil, func(engine.Event) {})
	}
}
