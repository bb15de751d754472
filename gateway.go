package lnet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/worker"
	"github.com/lnetd/lnetd/nid"
)

// gateway is a router that routes lead through. A goroutine pings it. The node's mutex guards it.
type gateway struct {
	nid     nid.NID
	routes  []*route
	reply   *PingReply // the latest; nil before the first
	failure error      // why it cannot be reached
	wake    chan struct{}
	stop    context.CancelFunc
}

type route struct {
	Route
	gateway *gateway
	down    error
}

// RouteInfo is a snapshot of a route.
type RouteInfo struct {
	Route
	Up          bool   `json:"up"`
	DownBecause string `json:"down_because,omitempty"`
	// SingleHop says that the gateway has an interface on the remote net.
	SingleHop bool `json:"single_hop"`
}

// Routes describes the routes, in the order of the configuration.
func (n *Node) Routes() (list []RouteInfo) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, r := range n.routeList {
		listed, _ := r.gateway.isOn(r.Net)
		list = append(list, RouteInfo{r.Route, r.down == nil, errorText(r.down), listed})
	}
	return list
}

func (g *gateway) checkSoon() { worker.Signal(g.wake) }

func (g *gateway) has(id nid.NID) bool {
	return g.reply != nil && slices.ContainsFunc(g.reply.NIs, func(ni PingNI) bool { return ni.NID == id })
}

// isOn says whether the gateway lists an interface on a net, and whether one is up.
func (g *gateway) isOn(net nid.Net) (listed, up bool) {
	if g.reply != nil {
		for _, ni := range g.reply.NIs {
			if ni.NID.Net() == net {
				listed, up = true, up || ni.Up
			}
		}
	}
	return listed, up
}

// verdict returns why a route is down, or nil.
func (r *route) verdict(t *Tunables) error {
	g := r.gateway
	_, nearUp := g.isOn(g.nid.Net())
	farListed, farUp := g.isOn(r.Net)
	switch {
	case g.failure != nil:
		return g.failure
	case g.reply == nil && t.CheckRoutersBeforeUse:
		return fmt.Errorf("the gateway %v has not answered yet", g.nid)
	case g.reply == nil:
	case !g.reply.Router:
		return fmt.Errorf("the gateway %v has routing off", g.nid)
	case !nearUp:
		return fmt.Errorf("the gateway %v reports its side on %v down", g.nid, g.nid.Net())
	case t.AvoidAsymmetricRouterFailure && !farUp && (farListed || r.Hops == 1):
		return fmt.Errorf("the gateway %v has no interface up on %v", g.nid, r.Net)
	}
	return nil
}

// judgeLocked brings a gateway's routes up to date, and reports whether all are up.
func (n *Node) judgeLocked(g *gateway) (allUp bool) {
	allUp = true
	for _, r := range g.routes {
		was, down := r.down, r.verdict(n.config.Tunables)
		r.down, allUp = down, allUp && down == nil
		if fields := []zap.Field{zap.Stringer("net", r.Net), zap.Stringer("gateway", g.nid), zap.Error(down)}; was == nil && down != nil {
			n.later.Post(func() { n.log.Warn("route down", fields...) })
		} else if was != nil && down == nil {
			n.later.Post(func() { n.log.Info("route up", fields...) })
		}
	}
	return allUp
}

// setRoutesLocked makes the routes those of the configuration. Gateways that stay keep their state.
func (n *Node) setRoutesLocked() {
	old := n.gateways
	n.gateways, n.routes, n.routeList = map[nid.NID]*gateway{}, map[nid.Net][]*route{}, nil
	for _, config := range n.config.Routes {
		g := n.gateways[config.Gateway]
		if g == nil {
			if g = old[config.Gateway]; g == nil {
				g = n.newGatewayLocked(config.Gateway)
			}
			g.routes, n.gateways[g.nid] = nil, g
			delete(old, g.nid)
		}
		r := &route{Route: config, gateway: g}
		r.down = r.verdict(n.config.Tunables)
		g.routes, n.routes[r.Net], n.routeList = append(g.routes, r), append(n.routes[r.Net], r), append(n.routeList, r)
	}
	for _, g := range old {
		g.stop()
	}
	for _, g := range n.gateways {
		if g.reply != nil || g.failure != nil {
			g.checkSoon() // its interval or its nets may have changed
		}
	}
}

func (n *Node) newGatewayLocked(id nid.NID) *gateway {
	ctx, stop := context.WithCancel(n.life)
	g := &gateway{nid: id, wake: make(chan struct{}, 1), stop: stop}
	n.background.Go(func() {
		for gap := time.Duration(0); ; {
			allUp, interval := n.checkGateway(ctx, g)
			if gap = min(max(2*gap, firstGap), interval); allUp {
				gap = 0
			}
			select {
			case <-ctx.Done():
				return
			case <-g.wake:
			case <-time.After(cmp.Or(gap, interval)):
			}
		}
	})
	return g
}

// checkGateway runs discovery on a gateway. A kernel router needs that too: it turns off a side that nobody pings.
func (n *Node) checkGateway(ctx context.Context, g *gateway) (allUp bool, interval time.Duration) {
	n.mu.Lock()
	t, to := n.config.Tunables, g.nid
	if p, err := n.chooseLocked(wish{to: g.nid, anySource: true}); err == nil && p.to.Net() == g.nid.Net() {
		to = p.to
	}
	n.mu.Unlock()
	asking, cancel := context.WithTimeoutCause(ctx, t.RouterPingTimeout, fmt.Errorf("the gateway %v gave no answer in %v", g.nid, t.RouterPingTimeout))
	defer cancel()
	reply, err := n.Discover(asking, to, PingOptions{})
	n.mu.Lock()
	defer n.mu.Unlock()
	if ctx.Err() != nil || errors.Is(err, ErrClosed) {
		return false, t.RouterCheckInterval
	}
	if g.failure = err; err == nil {
		g.reply = &reply
	}
	return n.judgeLocked(g), t.RouterCheckInterval
}

// gatewayLocked returns the gateway that a NID belongs to, or nil.
func (n *Node) gatewayLocked(p *peerNI) *gateway {
	if len(n.gateways) == 0 {
		return nil
	}
	g := n.gateways[p.NID]
	for _, rail := range railsOf(p) {
		if g == nil && rail.NID.Net() == p.NID.Net() {
			g = n.gateways[rail.NID]
		}
	}
	return g
}

// otherGatewaysLocked lists the gateways that reach a net that p's node reaches.
func (n *Node) otherGatewaysLocked(p *peerNI) (others []nid.NID) {
	if g := n.gatewayLocked(p); g != nil {
		for _, own := range g.routes {
			for _, r := range n.routes[own.Net] {
				if r.gateway != g && (r.down == nil || r.gateway.failure != nil) && !slices.Contains(others, r.Gateway) {
					others = append(others, r.Gateway)
				}
			}
		}
	}
	return others
}

// gatewayLostLocked follows the loss of a link to a gateway. A peer beyond it chooses its own way back,
// so the answer to a request that went through another gateway may have been in this one.
func (n *Node) gatewayLostLocked(g *gateway, l *link, cause error) {
	g.checkSoon()
	var stranded []*descriptor
	for other := range n.siblingsLocked(l) {
		if other.works() && other.peer.NID.Net() == g.nid.Net() && n.gatewayLocked(other.peer) == g {
			return
		}
		for _, d := range other.waiters {
			if d.kind == EventDetached && slices.ContainsFunc(g.routes, func(r *route) bool { return r.Net == d.from.NID.Net() }) {
				stranded = append(stranded, d)
			}
		}
	}
	g.failure = cause
	n.judgeLocked(g)
	for _, d := range stranded {
		n.answerLostLocked(d, l, cause)
	}
}

// isRouteBackLocked reports whether a route leads to a net through the node that p belongs to.
func (n *Node) isRouteBackLocked(net nid.Net, p *peerNI) bool {
	return slices.ContainsFunc(n.routes[net], func(r *route) bool { return n.peers.Same(r.Gateway, p.NID) })
}
