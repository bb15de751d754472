package paths

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/lnetd/lnetd/internal/base/bit"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// Request is what a message asks of its path.
type Request struct {
	To     nid.NID
	Source nid.NID // if set, the only local NID to use
	Exact  bool    // no other NID of the peer will do
	// AnySource frees the message from the one source that a peer without Multi-Rail must see.
	AnySource bool
	// IsPing lets a message for one of the node's own NIDs go through its driver, which tests the listener.
	IsPing bool
	Answer bool           // the peer waits for the message
	Avoid  *netstate.Link // the message has just failed there
	// Via is the link by which the request for an answer came. Of equal gateways that one is taken, so that an exchange needs only one.
	Via *netstate.Link
	// OnlyVia makes Via the only link to use. It leads to a gateway, which needs no route.
	OnlyVia bool
}

func (r *Request) permits(l *netstate.Link) bool {
	return l != r.Avoid && (!r.Source.IsValid() || l.Local.NID == r.Source)
}

// Path is the way that a message takes.
type Path struct {
	Link     *netstate.Link   // nil on loopback
	Peer     *netstate.Remote // the destination; nil on loopback, or if it is beyond a gateway and unknown
	From, To nid.NID
	// Rotation is the [netstate.Link.Rotation] that puts the link behind its equals.
	Rotation uint64
	// PeerRotation, unless it is 0, does the same for the NID of a peer beyond a gateway.
	PeerRotation uint64
	// Sticky says that the peer is not Multi-Rail, and must see this source from now on.
	Sticky bool
}

// Hop returns the neighbour that takes a message for a process.
func (p *Path) Hop(pid uint32) wire.Process {
	if p.Link == nil || p.Link.Remote.NID == p.To {
		return wire.Process{NID: p.To, PID: pid}
	}
	return wire.Process{NID: p.Link.Remote.NID, PID: wire.DefaultPID}
}

// Choose fills a blank p with a path to another node. named is the entry of the request's NID, or nil. A net that we share with the peer beats any route.
func (t *Topology) Choose(p *Path, r *Request, named *netstate.Remote) (err error) {
	if r.OnlyVia {
		*p, err = t.forced(r)
		return err
	}

	sticky := named != nil && !r.AnySource && !r.Source.IsValid() && !netstate.IsMultiRail(named)
	if sticky {
		if source := named.State.Source.Load(); source != nil && !source.Removed.Load() {
			held := *r
			held.Source = source.NID
			r = &held
		}
	}
	if named == nil || !p.setDirect(r, named) {
		if *p, err = t.routed(r, named); err != nil {
			return err
		}
		p.Peer = cmp.Or(p.Peer, named)
	}
	p.From, p.Sticky = p.Link.Local.NID, sticky

	if down := p.Link.Local.Down(); down != nil && (!r.Answer || !mayOutlastFlap(p.Link)) {
		return &lnd.ConnError{Peer: r.To, Stage: lnd.StageLocal, Err: down, Advice: "see 'ip link' and 'rdma link'"}
	}
	return nil
}

func (t *Topology) forced(r *Request) (Path, error) {
	if r.Avoid == r.Via {
		return Path{}, t.noPath(r, nil)
	}
	if g := t.Routes.withFarSide(r.To); g != nil && g == t.Routes.GatewayOf(r.Via.Remote) { // see throughGateway
		return Path{Link: r.Via, Peer: r.Via.Remote, From: r.Via.Local.NID, To: r.Via.Remote.NID}, nil
	}
	return Path{Link: r.Via, From: r.Via.Local.NID, To: r.To}, nil
}

// mayOutlastFlap reports whether the connection of an interface that is down can work again when it returns.
func mayOutlastFlap(l *netstate.Link) bool {
	return l.Status().Connected() && !l.Local.Removed.Load() && l.Local.DriverDown.Load() == nil
}

// setDirect sets the best path to a neighbour, and reports whether there is one.
func (p *Path) setDirect(r *Request, named *netstate.Remote) bool {
	rails := []*netstate.Remote{named}
	if !r.Exact {
		rails = netstate.Rails(named)
	}
	if links := named.State.Links(); len(rails) == 1 && len(links) == 1 && r.permits(links[0]) {
		p.Link, p.Peer, p.To, p.Rotation = links[0], named, named.NID, 1
		return true
	}
	var sel selector
	for _, rail := range rails {
		for _, l := range rail.State.Links() {
			if r.permits(l) {
				s := scoreLink(l, r.To)
				sel.offer(l, &s)
			}
		}
	}
	if sel.best == nil {
		return false
	}
	p.Link, p.Peer, p.To, p.Rotation = sel.best, sel.best.Remote, sel.best.Remote.NID, sel.lastRotation+1
	return true
}

// routed returns the best path through a gateway. The NIDs of a Multi-Rail peer that are equally good are used in rotation.
func (t *Topology) routed(r *Request, named *netstate.Remote) (Path, error) {
	if named == nil || r.Exact || len(netstate.Rails(named)) == 1 {
		return t.throughGateway(r, r.To)
	}
	var (
		best         Path
		bestScore    score
		lastRotation uint64
	)
	for _, rail := range netstate.Rails(named) {
		if len(t.Routes.To(rail.NID.Net())) == 0 {
			continue
		}
		p, err := t.throughGateway(r, rail.NID)
		if err != nil {
			continue
		}
		p.Peer = rail
		s := scoreDestination(rail, &p, r.To)
		lastRotation = max(lastRotation, rail.State.Rotation.Load())
		if best.Link == nil || slices.Compare(s[:], bestScore[:]) > 0 {
			best, bestScore = p, s
		}
	}
	if best.Link == nil {
		return t.throughGateway(r, r.To)
	}
	best.PeerRotation = lastRotation + 1
	return best, nil
}

func (t *Topology) throughGateway(r *Request, to nid.NID) (Path, error) {
	// A gateway rejects a message for its own NID on another net, so address its NID on our net instead.
	if g := t.Routes.withFarSide(to); g != nil {
		var p Path
		if p.setDirect(&Request{To: g.Remote.NID, Source: r.Source, Avoid: r.Avoid, Exact: true}, g.Remote) {
			return p, nil
		}
	}
	var (
		sel     selector
		refusal error
		routes  = t.Routes.To(to.Net())
		ruled   = t.Rules.nameGateways()
	)
	for i, route := range routes {
		sound := sel.score[byState] == soundState && sel.score[byRouteState] == 1
		if sound && !ruled && route.compareTiers(&routes[i-1].Route) != 0 {
			break // no later tier can win
		}
		// Only its own word rules a gateway out. One that pings have failed to reach or to pass is tried last, and may be back.
		if down := route.Down.Load(); down != nil && route.Via.Report().Failure == nil && !errors.Is(down, ErrCut) {
			refusal = cmp.Or(refusal, down)
			continue
		}
		t.offerRoute(&sel, r, route, to)
	}
	if sel.best == nil {
		return Path{}, t.noPath(r, refusal)
	}
	return Path{Link: sel.best, To: to, Rotation: sel.lastRotation + 1}, nil
}

func (t *Topology) offerRoute(sel *selector, r *Request, route *RouteState, to nid.NID) {
	for _, rail := range netstate.Rails(route.Via.Remote) {
		for _, l := range rail.State.Links() {
			if rail.NID.Net() != route.Gateway.Net() || !r.permits(l) {
				continue
			}
			s := scoreLink(l, route.Gateway)
			s.addRoute(route)
			s[byRouteState] = bit.Of(route.Down.Load() == nil)
			s[byGatewayRule] = bit.Of(t.Rules.prefersGateway(to, route.Gateway))
			s[byNamed] += bit.Of(l == r.Via)
			sel.offer(l, &s)
		}
	}
}

func (t *Topology) noPath(r *Request, refusal error) error {
	e := &lnd.ConnError{Peer: r.To, Stage: lnd.StageLocal}
	switch net := r.To.Net(); {
	case refusal != nil:
		e.Stage = lnd.StageRoute
		e.Err = fmt.Errorf("no route to %v is up: %w", net, refusal)
		e.Advice = "see 'lnetd route show --json'"
	case r.Source.IsValid():
		e.Err = fmt.Errorf("the source %v is not this node's NID on %v", r.Source, net)
		e.Advice = fmt.Sprintf("choose among %v", t.NIDs())
	default:
		e.Err = fmt.Errorf("this node has no interface for it on %v, only %v", net, t.NIDs())
		e.Advice = "add that network to the node, or a route to it"
	}
	return e
}
