package paths

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/base/bit"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// Route leads to a remote net through a gateway on a local one.
type Route struct {
	Net     nid.Net `json:"net"`
	Gateway nid.NID `json:"gateway"`
	// Hops is 1 to 255, or 0 for unset, which counts as 1. Of routes of one priority, the shortest is used.
	Hops int `json:"hop"`
	// Priority ranks the routes to a net: the lowest that is up is used.
	Priority uint32 `json:"priority"`
}

// compareTiers orders routes as they are tried: by priority, then by hops.
func (r *Route) compareTiers(other *Route) int {
	return cmp.Or(cmp.Compare(r.Priority, other.Priority), cmp.Compare(max(r.Hops, 1), max(other.Hops, 1)))
}

// ErrCut is wrapped by a [RouteState.Cut].
var ErrCut = errors.New("pings through it are lost")

// RouteState leads to a remote net.
type RouteState struct {
	Route
	Via  *Gateway
	Down netstate.Cause
	// Cut is set while pings through the gateway do not reach the net. The next [Routes.Judge] then takes the route down.
	Cut netstate.Cause
	// wasLastHop says that the gateway has listed an interface on the net. Only Judge changes it.
	wasLastHop bool
}

// Gateway is a router that routes lead through.
type Gateway struct {
	Remote *netstate.Remote
	Routes []*RouteState
	report atomic.Pointer[Report]
}

// Report is what the checks of a gateway have found.
type Report struct {
	Ping    *wire.Ping // its latest answer; nil before the first
	Failure error      // why it cannot be reached
}

// Report returns the latest findings.
func (g *Gateway) Report() Report { return *g.report.Load() }

// IsRoutingOff reports whether the gateway's latest answer says that it does not route, as in a drain.
func (r Report) IsRoutingOff() bool {
	return r.Ping != nil && r.Ping.Features&wire.FeatureNoRouting != 0
}

// IsAlive reports whether the gateway has answered its latest check.
func (r Report) IsAlive() bool { return r.Ping != nil && r.Failure == nil }

func (r Report) lists(id nid.NID) bool {
	return r.Ping != nil && slices.ContainsFunc(r.Ping.NIs, func(ni wire.PingNI) bool { return ni.NID == id })
}

// Side says whether the gateway lists an interface on a net, and whether one is up.
func (r Report) Side(net nid.Net) (listed, up bool) {
	if r.Ping == nil {
		return false, false
	}
	for _, ni := range r.Ping.NIs {
		if ni.NID.Net() == net {
			listed = true
			up = up || ni.Up
		}
	}
	return listed, up
}

// verdict returns why a route is down, or nil.
func (r Report) verdict(route *RouteState, t *Tunables) error {
	if r.Failure != nil {
		return r.Failure
	}
	if r.Ping == nil && t.CheckRoutersBeforeUse {
		return fmt.Errorf("the gateway %v has not answered yet", route.Gateway)
	}
	if r.Ping == nil {
		return nil
	}
	_, nearUp := r.Side(route.Gateway.Net())
	farListed, farUp := r.Side(route.Net)
	lastHop := farListed || route.Hops == 1
	switch {
	case r.IsRoutingOff():
		return fmt.Errorf("the gateway %v has routing off", route.Gateway)
	case !nearUp:
		return fmt.Errorf("the gateway %v reports its side on %v down", route.Gateway, route.Gateway.Net())
	case t.AvoidAsymmetricRouterFailure && lastHop && !farUp:
		return fmt.Errorf("the gateway %v has no interface up on %v", route.Gateway, route.Net)
	case t.AvoidAsymmetricRouterFailure && route.wasLastHop && !farListed && route.Hops == 0:
		return fmt.Errorf("the gateway %v no longer has its interface on %v; if it now leads there through other routers, give the route its hops", route.Gateway, route.Net)
	}
	return route.Cut.Load()
}

// Routes is the routing table. Its shape never changes. Its verdicts do, each on its own,
// so that news of one gateway costs only that gateway's routes.
type Routes struct {
	All      []*RouteState // in the order of the configuration
	Gateways []*Gateway    // likewise
	byNID    map[nid.NID]*Gateway
	byNet    map[nid.Net]*remoteNet
	farSides sync.Map // from a nid.NID on a remote net to the *Gateway that has listed it
}

type remoteNet struct {
	routes []*RouteState // by tier
	alive  atomic.Int32  // how many of their gateways answer
}

// NewRoutes builds a table. The gateways that the earlier table has keep their reports.
func NewRoutes(specs []Route, earlier *Routes, directory *netstate.Directory, t *Tunables) (*Routes, error) {
	table := &Routes{byNID: map[nid.NID]*Gateway{}, byNet: map[nid.Net]*remoteNet{}}
	for _, spec := range specs {
		g, err := table.addGateway(spec.Gateway, directory)
		if err != nil {
			return nil, fmt.Errorf("the route to %v via %v: %w", spec.Net, spec.Gateway, err)
		}
		if table.byNet[spec.Net] == nil {
			table.byNet[spec.Net] = new(remoteNet)
		}
		r, net := &RouteState{Route: spec, Via: g}, table.byNet[spec.Net]
		g.Routes = append(g.Routes, r)
		net.routes = append(net.routes, r)
		table.All = append(table.All, r)
	}
	for _, net := range table.byNet {
		slices.SortStableFunc(net.routes, func(a, b *RouteState) int { return a.compareTiers(&b.Route) })
	}
	for _, g := range table.Gateways {
		var report Report
		if old := earlier.Gateway(g.Remote.NID); old != nil {
			report = old.Report()
			g.inherit(old)
		}
		table.Judge(g, report, t)
	}
	return table, nil
}

func (rs *Routes) addGateway(id nid.NID, directory *netstate.Directory) (*Gateway, error) {
	if g := rs.byNID[id]; g != nil {
		return g, nil
	}
	remote, err := directory.Get(id)
	if err != nil {
		return nil, err
	}
	g := &Gateway{Remote: remote}
	g.report.Store(new(Report))
	rs.byNID[id] = g
	rs.Gateways = append(rs.Gateways, g)
	return g, nil
}

// Judge records a gateway's report, and returns the routes that have gone down or come up. Calls must not overlap.
func (rs *Routes) Judge(g *Gateway, report Report, t *Tunables) (changed []*RouteState) {
	was := g.report.Swap(&report)
	for _, r := range g.Routes {
		isListed, _ := report.Side(r.Net)
		r.wasLastHop = r.wasLastHop || isListed
		down := report.verdict(r, t)
		if (down == nil) != (r.Down.Load() == nil) {
			changed = append(changed, r)
		}
		r.Down.Store(down)
		rs.byNet[r.Net].alive.Add(int32(bit.Of(report.IsAlive()) - bit.Of(was.IsAlive())))
	}
	if was.Ping != nil {
		for _, ni := range was.Ping.NIs {
			if !report.lists(ni.NID) {
				rs.farSides.CompareAndDelete(ni.NID, g)
			}
		}
	}
	if report.Ping != nil {
		for _, ni := range report.Ping.NIs {
			if g.Reaches(ni.NID.Net()) {
				rs.farSides.Store(ni.NID, g)
			}
		}
	}
	return changed
}

// inherit keeps what is known of the routes that the gateway had in an earlier table.
func (g *Gateway) inherit(old *Gateway) {
	earlier := make(map[nid.Net]*RouteState, len(old.Routes))
	for _, r := range old.Routes {
		earlier[r.Net] = r
	}
	for _, r := range g.Routes {
		if was := earlier[r.Net]; was != nil {
			r.wasLastHop = was.wasLastHop
			r.Cut.Store(was.Cut.Load())
		}
	}
}

// LeadsNowhere reports whether the gateway could not reach the route's net even with routing on. It must not overlap [Routes.Judge].
func (r *RouteState) LeadsNowhere() bool {
	_, isUp := r.Via.Report().Side(r.Net)
	return r.Cut.Load() != nil || (r.wasLastHop && !isUp && r.Hops <= 1)
}

// RouteTo returns the gateway's route to a net, or nil. A nil gateway has none.
func (g *Gateway) RouteTo(net nid.Net) *RouteState {
	if g == nil {
		return nil
	}
	if i := slices.IndexFunc(g.Routes, func(r *RouteState) bool { return r.Net == net }); i >= 0 {
		return g.Routes[i]
	}
	return nil
}

// Reaches reports whether one of the gateway's routes leads to a net.
func (g *Gateway) Reaches(net nid.Net) bool { return g.RouteTo(net) != nil }

// Gateway returns the gateway that routes name by a NID, or nil.
func (rs *Routes) Gateway(id nid.NID) *Gateway { return rs.byNID[id] }

// GatewayOf returns the gateway that a NID belongs to, or nil.
func (rs *Routes) GatewayOf(r *netstate.Remote) *Gateway {
	if len(rs.byNID) == 0 {
		return nil
	}
	if g := rs.byNID[r.NID]; g != nil {
		return g
	}
	for _, rail := range netstate.Rails(r) {
		if g := rs.byNID[rail.NID]; g != nil && rail.NID.Net() == r.NID.Net() {
			return g
		}
	}
	return nil
}

// LeadsThrough reports whether a route leads to a net through the node that a NID belongs to.
func (rs *Routes) LeadsThrough(net nid.Net, r *netstate.Remote) bool {
	p := r.Peer()
	return p != nil && slices.ContainsFunc(p.NIs, func(ni *netstate.Remote) bool {
		return rs.byNID[ni.NID].Reaches(net)
	})
}

// To returns the routes to a net, by tier. Callers only read the list.
func (rs *Routes) To(net nid.Net) []*RouteState {
	if remote := rs.byNet[net]; remote != nil {
		return remote.routes
	}
	return nil
}

// withFarSide returns the gateway that has a NID on one of its remote nets, or nil.
func (rs *Routes) withFarSide(id nid.NID) *Gateway {
	value, _ := rs.farSides.Load(id)
	g, _ := value.(*Gateway)
	return g
}

// Links yields the links to the gateway's NIDs on the near net.
func (g *Gateway) Links() iter.Seq[*netstate.Link] {
	return func(yield func(*netstate.Link) bool) {
		for _, rail := range netstate.Rails(g.Remote) {
			for _, l := range rail.State.Links() {
				if rail.NID.Net() == g.Remote.NID.Net() && !yield(l) {
					return
				}
			}
		}
	}
}

// FindLink returns the first of those links that passes a test, or nil.
func (g *Gateway) FindLink(test func(*netstate.Link) bool) *netstate.Link {
	for l := range g.Links() {
		if test(l) {
			return l
		}
	}
	return nil
}
