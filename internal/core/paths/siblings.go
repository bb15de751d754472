package paths

import (
	"iter"

	"github.com/lnetd/lnetd/internal/core/netstate"
)

// Siblings yields the links that could carry l's traffic: the others to its node, and
// for a gateway those to other gateways that answer. Some may be yielded more than once.
func (t *Topology) Siblings(l *netstate.Link) iter.Seq[*netstate.Link] {
	return func(yield func(*netstate.Link) bool) {
		if netstate.IsMultiRail(l.Remote) && !yieldLinks(l.Remote, l, yield) {
			return
		}
		for g := range t.Routes.substitutes(t.Routes.GatewayOf(l.Remote)) {
			if !yieldLinks(g.Remote, l, yield) {
				return
			}
		}
	}
}

// Standbys yields the other links to l's node that are to be kept ready while l carries traffic.
func (t *Topology) Standbys(l *netstate.Link) iter.Seq[*netstate.Link] {
	return func(yield func(*netstate.Link) bool) {
		if netstate.IsMultiRail(l.Remote) || t.Routes.GatewayOf(l.Remote) != nil {
			yieldLinks(l.Remote, l, yield)
		}
	}
}

// yieldLinks yields all usable links to r's node but one, and reports whether to go on.
func yieldLinks(r *netstate.Remote, except *netstate.Link, yield func(*netstate.Link) bool) bool {
	for _, rail := range netstate.Rails(r) {
		for _, l := range rail.State.Links() {
			usable := l != except && !l.OffSubnet.Load()
			if usable && !yield(l) {
				return false
			}
		}
	}
	return true
}

// substitutes yields the other gateways that answer, and whose route to one of g's nets is up.
func (rs *Routes) substitutes(g *Gateway) iter.Seq[*Gateway] {
	return func(yield func(*Gateway) bool) {
		if g == nil {
			return
		}
		for _, own := range g.Routes {
			net := rs.byNet[own.Net]
			if net.alive.Load() == 0 {
				continue
			}
			for _, r := range net.routes {
				serves := r.Via != g && r.Down.Load() == nil && r.Via.Report().IsAlive()
				if serves && !yield(r.Via) {
					return
				}
			}
		}
	}
}

// Alternative returns a sibling that works now and is not suspect, or nil.
func (t *Topology) Alternative(l *netstate.Link) *netstate.Link {
	for other := range t.Siblings(l) {
		if other.IsResponsive() {
			return other
		}
	}
	return nil
}

// HasSibling reports whether any link could carry l's traffic.
func (t *Topology) HasSibling(l *netstate.Link) bool {
	for range t.Siblings(l) {
		return true
	}
	return false
}
