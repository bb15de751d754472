package monitor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// gatewayCheck is the state of the pings of one gateway.
type gatewayCheck struct {
	timer  sched.Timer             // for the next check, or the end of the one under way
	gap    time.Duration           // between checks while a route is down; it doubles
	cancel context.CancelCauseFunc // set while a check is under way
	again  bool                    // there has been news since that began

	// For drains: see reliance.go.
	stated  netstate.Reliance // by the latest check
	offAt   time.Duration     // when the gateway was found to have turned routing off
	confirm sched.Timer
}

// watchGateways follows a change of the routes, and returns the gateways that are to be checked now. One whose routes are the same is left alone.
func (m *Monitor) watchGateways(old *paths.Routes, retuned bool) (changed []nid.NID) {
	routes := m.Engine.Topology().Routes
	for _, g := range old.Gateways {
		if id := g.Remote.NID; routes.Gateway(id) == nil {
			m.stopCheck(m.gateways[id])
			delete(m.gateways, id)
			m.notifyFormerGateway(g)
		}
	}
	sameRoute := func(a, b *paths.RouteState) bool { return a.Route == b.Route }
	for _, g := range routes.Gateways {
		id := g.Remote.NID
		earlier := old.Gateway(id)
		if earlier == nil {
			m.gateways[id] = new(gatewayCheck)
		}
		if earlier == nil || retuned || !slices.EqualFunc(earlier.Routes, g.Routes, sameRoute) {
			changed = append(changed, id)
		}
	}
	return changed
}

func (m *Monitor) stopCheck(c *gatewayCheck) {
	m.stopTimer(&c.timer)
	m.stopTimer(&c.confirm)
	if c.cancel != nil {
		c.cancel(nil)
	}
}

// checkGateway runs discovery on a gateway. A kernel router needs the ping too: it reports a net as down if no node pings it there.
func (m *Monitor) checkGateway(id nid.NID) {
	c := m.gateways[id]
	if c.cancel != nil {
		c.again = true
		return
	}
	to := id
	if path, err := m.Engine.Choose(paths.Request{To: id, AnySource: true}); err == nil && path.To.Net() == id.Net() {
		to = path.To
	}
	ctx, cancel := context.WithCancelCause(m.life)
	c.cancel, c.again = cancel, false
	timeout := m.Engine.Topology().Tunables.RouterPingTimeout
	m.after(&c.timer, timeout, func() { cancel(fmt.Errorf("the gateway %v gave no answer in %v", id, timeout)) })
	reliance := m.relianceOn(m.Engine.Topology().Routes.Gateway(id))
	c.stated = reliance
	m.startTask(func() {
		defer cancel(nil)
		ping, err := m.discover(ctx, to, nid.NID{}, reliance)
		m.post(func() {
			if m.gateways[id] == c {
				m.gatewayChecked(id, ping, err)
			}
		})
	})
}

func (m *Monitor) gatewayChecked(id nid.NID, ping *wire.Ping, err error) {
	t, c := m.Engine.Topology(), m.gateways[id]
	g := t.Routes.Gateway(id)
	if err != nil {
		ping = g.Report().Ping
	}
	m.judge(g, paths.Report{Ping: ping, Failure: err})
	interval := t.Tunables.RouterCheckInterval
	c.gap = min(max(2*c.gap, firstGap), interval)
	if !slices.ContainsFunc(g.Routes, func(r *paths.RouteState) bool { return r.Down.Load() != nil }) {
		c.gap = 0
	}
	c.cancel = nil
	if c.again {
		m.checkGateway(id)
	} else {
		m.after(&c.timer, cmp.Or(c.gap, interval), func() { m.checkGateway(id) })
	}
}

func (m *Monitor) judge(g *paths.Gateway, report paths.Report) {
	t, was := m.Engine.Topology(), g.Report()
	for _, r := range t.Routes.Judge(g, report, &t.Tunables) {
		net, gateway := zap.Stringer("net", r.Net), zap.Stringer("gateway", r.Gateway)
		if down := r.Down.Load(); down != nil {
			m.log.Warn("route down", net, gateway, zap.Error(down))
		} else {
			m.log.Info("route up", net, gateway)
		}
		m.restateReliance(r.Net)
	}
	if was.Ping != nil && !was.IsRoutingOff() && report.IsRoutingOff() {
		m.confirmDrain(g)
	}
	for _, r := range g.Routes {
		_, wasUp := was.Side(r.Net)
		if _, isUp := report.Side(r.Net); isUp && !wasUp {
			m.retestSoon(r)
		}
	}
}

// gatewayDescribed takes in a description that has not come from a check, if the NID is that of a gateway that has answered one.
func (m *Monitor) gatewayDescribed(id nid.NID, ping *wire.Ping) {
	if g := m.Engine.Topology().Routes.Gateway(id); g != nil && g.Report().Ping != nil {
		m.judge(g, paths.Report{Ping: ping, Failure: g.Report().Failure})
	}
}

// gatewayLinkLost takes a gateway's routes down if that was its last link.
func (m *Monitor) gatewayLinkLost(l *netstate.Link, cause error) {
	g := m.Engine.Topology().Routes.GatewayOf(l.Remote)
	if g == nil {
		return
	}
	if g.FindLink((*netstate.Link).Works) == nil {
		m.judge(g, paths.Report{Ping: g.Report().Ping, Failure: cause})
	}
	m.checkGateway(g.Remote.NID)
}

// IsRoutingOff reports whether a gateway's latest answer says that it does not route.
func (m *Monitor) IsRoutingOff(gateway nid.NID) bool {
	g := m.Engine.Topology().Routes.Gateway(gateway)
	return g != nil && g.Report().IsRoutingOff()
}
