package lnet

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// wish is what a message asks of its path.
type wish struct {
	to     nid.NID
	source nid.NID // if set, the only local NID to use
	exact  bool    // no other NID of the peer will do
	// anySource frees it from the one source that a peer without Multi-Rail must see.
	anySource bool
	quiet     bool  // it is no reason to connect standbys
	answers   bool  // the peer waits for it
	avoid     *link // it has just failed there
}

// path is the way that a message takes.
type path struct {
	ni       *netIf
	link     *link   // nil on loopback
	peer     *peerNI // the destination; nil on loopback, or if it is beyond a gateway and unknown
	from, to nid.NID
}

// hop returns the neighbour that takes a message for a process.
func (p *path) hop(pid uint32) Process {
	if p.link == nil || p.link.peer.NID == p.to {
		return Process{NID: p.to, PID: pid}
	}
	return Process{NID: p.link.peer.NID, PID: lnd.DefaultPID}
}

// The criteria of path choice, in order.
const (
	byState = iota // up, then connected: nothing waits for a handshake while a standby is there
	byGatewayRule
	byRoutePriority
	byHops
	byHealth
	byPeerNetPriority
	byLocalNetPriority
	byLocalPriority
	byPeerPriority
	bySourceRule
	byTransport
	// Paths that are equal so far share the traffic.
	byNamed
	byPeerCredits
	byLocalCredits
	byAnswersAwaited
	byTurn
	criteria
)

// merit scores a path. Greater is better, and the first difference decides.
type merit [criteria]int64

func score(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

// meritOf scores a link for a message to a NID.
func meritOf(l *link, named nid.NID) (m merit) {
	ni, s := l.ni, &l.peer.State
	for _, good := range [...]bool{ni.downLocked() == nil, !l.offSubnet, !s.reportedDown, l.connected, l.failure == nil} {
		m[byState] = m[byState]<<1 | score(good)
	}
	m[byHealth] = -int64(ni.health.lost + s.health.lost)
	m[byPeerNetPriority], m[byPeerPriority] = s.priorities.Net.merit(), s.priorities.NID.merit()
	m[byLocalNetPriority], m[byLocalPriority] = ni.priorities.Net.merit(), ni.priorities.NID.merit()
	m[bySourceRule] = score(l.preferred)
	// Unless rules rank the nets, the other transport is only a fallback: tcp would slow o2ib's traffic down.
	m[byTransport] = score(ni.nid.Net().Type == named.Net().Type || ni.priorities.Net >= 0 || s.priorities.Net >= 0)
	m[byNamed] = score(!l.connected && l.peer.NID == named)
	m[byPeerCredits] = int64(s.budget.Level().Available - s.budget.Level().Max)
	m[byLocalCredits] = int64(min(ni.budget.Level().Available, 0))
	m[byAnswersAwaited], m[byTurn] = -int64(len(l.waiters)), -int64(l.turn)
	return m
}

// contest finds the best of the links that it is offered.
type contest struct {
	node  *Node
	wish  wish
	arms  bool // the losers are standbys, to be made ready
	best  *link
	merit merit
}

func (c *contest) offer(l *link, m *merit) {
	if l == c.wish.avoid || c.wish.source.IsValid() && l.ni.nid != c.wish.source {
		return
	}
	loser := l
	if c.best == nil || slices.Compare(m[:], c.merit[:]) > 0 {
		loser, c.best, c.merit = c.best, l, *m
	}
	if c.arms && loser != nil {
		c.node.armLocked(loser)
	}
}

// isLocalLocked reports whether a NID means this node. A probe only borrows its NID from the node that has it.
func (n *Node) isLocalLocked(id nid.NID) bool {
	return id == nid.Loopback() || n.pid == lnd.DefaultPID && n.localLocked(id) != nil
}

// Source returns the local NID from which a request to a NID would be sent now.
func (n *Node) Source(to nid.NID) (nid.NID, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p, err := n.chooseLocked(wish{to: to, exact: true, anySource: true})
	if err != nil {
		p, err = n.chooseLocked(wish{to: to, anySource: true})
	}
	return p.from, err
}

// chooseLocked picks a path. A net that we share with the peer beats any route.
func (n *Node) chooseLocked(w wish) (p path, err error) {
	if n.isLocalLocked(w.to) {
		return path{ni: n.loopback, from: w.to, to: w.to}, nil
	}
	if p.peer = n.peers.Find(w.to); p.peer == nil && n.hasNetLocked(w.to.Net()) {
		if p.peer, err = n.peers.Get(w.to); err != nil {
			return p, err
		}
	}
	sticks := p.peer != nil && !w.anySource && !w.source.IsValid() && !isMultiRail(p.peer)
	if p.to = w.to; p.peer != nil {
		if n.linksLocked(p.peer); sticks && p.peer.State.source != nil {
			w.source = p.peer.State.source.nid
		}
		if p.link = n.directLocked(&w, p.peer); p.link != nil {
			p.peer, p.to = p.link.peer, p.link.peer.NID
		}
	}
	if p.link == nil {
		if p.link, p.to, err = n.viaGatewayLocked(&w, p.peer); err != nil {
			return p, err
		}
	}
	if p.ni, p.from = p.link.ni, p.link.ni.nid; p.ni.downLocked() != nil && (!w.answers || !p.link.mayOutlast()) {
		return p, &ConnError{Peer: w.to, Stage: lnd.StageLocal, Err: p.ni.downLocked(), Advice: "see 'ip link' and 'rdma link'"}
	}
	if way := p.link.shortcut.Load(); way != nil {
		way.Prefetch()
	}
	if sticks {
		p.peer.State.source = p.ni
	}
	return p, nil
}

// directLocked returns the best link to a neighbour, or nil.
func (n *Node) directLocked(w *wish, named *peerNI) *link {
	rails := named.State.alone[:]
	if !w.exact {
		rails = railsOf(named)
	}
	if links := named.State.links; len(rails) == 1 && len(links) == 1 && w.avoid == nil && (!w.source.IsValid() || w.source == links[0].ni.nid) {
		return links[0]
	}
	c := contest{node: n, wish: *w, arms: !w.exact && !w.quiet && isMultiRail(named)}
	for _, rail := range rails {
		for _, l := range n.linksLocked(rail) {
			m := meritOf(l, w.to)
			c.offer(l, &m)
		}
	}
	return c.best
}

// viaGatewayLocked returns the best link to a gateway, and the NID to put in the header.
func (n *Node) viaGatewayLocked(w *wish, named *peerNI) (*link, nid.NID, error) {
	l, to, err := n.routeLocked(w, w.to)
	if named == nil || w.exact || err == nil && !named.State.reportedDown {
		return l, to, err
	}
	for _, rail := range railsOf(named) {
		if other, otherTo, otherErr := n.routeLocked(w, rail.NID); otherErr == nil && !rail.State.reportedDown {
			return other, otherTo, nil
		}
	}
	return l, to, err
}

func (n *Node) routeLocked(w *wish, to nid.NID) (*link, nid.NID, error) {
	c := contest{node: n, wish: *w, arms: true}
	var refusal error
	for _, r := range n.routes[to.Net()] {
		gateway, err := n.peers.Get(r.Gateway)
		if r.gateway.has(to) && err == nil { // it would take a message for its far side as an error
			if l := n.directLocked(&wish{to: r.Gateway, source: w.source, avoid: w.avoid, exact: true}, gateway); l != nil {
				return l, r.Gateway, nil
			}
		}
		// A gateway that only could not be reached is tried last, and may be back.
		if err != nil || r.down != nil && r.gateway.failure == nil {
			refusal = cmp.Or(refusal, err, r.down)
			continue
		}
		for _, rail := range railsOf(gateway) {
			for _, l := range n.linksLocked(rail) {
				if rail.NID.Net() != r.Gateway.Net() {
					break
				}
				m := meritOf(l, r.Gateway)
				m[byState] = m[byState]<<1 | score(r.down == nil)
				m[byGatewayRule] = score(prefersGateway(n.config.Rules, to, r.Gateway))
				m[byRoutePriority], m[byHops], m[byTransport] = -int64(r.Priority), -int64(max(r.Hops, 1)), 0
				c.offer(l, &m)
			}
		}
	}
	if c.best == nil {
		return nil, to, n.noPathLocked(w, refusal)
	}
	return c.best, to, nil
}

func (n *Node) noPathLocked(w *wish, refusal error) error {
	e := &ConnError{Peer: w.to, Stage: lnd.StageLocal}
	switch net := w.to.Net(); {
	case refusal != nil:
		e.Stage, e.Err, e.Advice = lnd.StageRoute, fmt.Errorf("no route to %v is up: %w", net, refusal), "see 'lnetd route show --json'"
	case w.source.IsValid():
		e.Err, e.Advice = fmt.Errorf("the source %v is not this node's NID on %v", w.source, net), fmt.Sprintf("choose among %v", n.nidsLocked())
	default:
		e.Err, e.Advice = fmt.Errorf("this node has no interface for it on %v, only %v", net, n.nidsLocked()), "add that network to the node, or a route to it"
	}
	return e
}
