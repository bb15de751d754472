package lnet

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/lnd"
)

// link is a local interface paired with a neighbour's NID: the first hop of a path.
// A driver's connections between the two are one link. The node's mutex guards it.
type link struct {
	ni   *netIf
	peer *peerNI

	offSubnet bool // another local interface is on the peer's subnet, and this one is not
	preferred bool // by a rule

	connected   bool
	failure     error  // why it was lost, until it works again
	losses      uint32 // tells a message whether that happened in its time
	lostAt      time.Time
	waiters     []*descriptor  // for an answer over it
	firstWaiter [1]*descriptor // their room, until they outgrow that

	shortcut lnd.Shortcut

	turn      uint64 // when it was last chosen
	displaced bool   // traffic has moved off it

	standby standby
	silence silence
}

// newLink makes a peer NID's first link inside its state, so that the two come into the cache together.
func newLink(ni *netIf, p *peerNI) *link {
	l := &p.State.firstLink
	if l.ni != nil {
		l = new(link)
	}
	l.ni, l.peer, l.waiters = ni, p, l.firstWaiter[:0]
	return l
}

func (l *link) works() bool { return l.connected && l.ni.downLocked() == nil }

// mayOutlast reports whether the connection of an interface that is down can work again when it returns.
func (l *link) mayOutlast() bool { return l.connected && !l.ni.removed && l.ni.driverDown == nil }

// linksLocked returns a peer NID's links, brought up to date with the interfaces and rules.
func (n *Node) linksLocked(p *peerNI) []*link {
	s := &p.State
	if s.layout == n.layout {
		return s.links
	}
	s.layout = n.layout
	s.links = slices.DeleteFunc(slices.Clone(s.links), func(l *link) bool { return l.ni.removed })
	for _, ni := range n.nis {
		if ni.nid.Net() == p.NID.Net() && ni.nid.IsLarge() == p.NID.IsLarge() && linkOn(s.links, ni) == nil {
			s.links = append(s.links, newLink(ni, p))
		}
	}
	if len(s.links) == 1 && s.links[0] == &s.firstLink {
		s.links = s.onlyFirst[:]
	}
	onSubnet := func(l *link) bool { return l.ni.subnet.Contains(p.NID.Addr()) }
	for _, l := range s.links {
		l.offSubnet = !onSubnet(l) && slices.ContainsFunc(s.links, onSubnet)
		l.preferred = prefersSource(n.config.Rules, p.NID, l.ni.nid)
	}
	if len(s.links) > 0 {
		s.budget.Resize(s.links[0].ni.config.PeerCredits)
		if s.transit != nil {
			s.transit.resize(&s.links[0].ni.config, n.config.Buffers)
		}
	}
	if s.source != nil && s.source.removed {
		s.source = nil
	}
	s.priorities = peerPriorities(n.config.Rules, p.NID)
	return s.links
}

func linkOn(links []*link, ni *netIf) *link {
	for _, l := range links {
		if l.ni == ni {
			return l
		}
	}
	return nil
}

// linkLocked returns the link over which ni has heard from a peer NID.
func (ni *netIf) linkLocked(p *peerNI) *link {
	l := linkOn(ni.node.linksLocked(p), ni)
	if l == nil { // an interface on its way out, or a peer of the other address family
		l = newLink(ni, p)
		if p.State.budget.Resize(ni.config.PeerCredits); !ni.removed {
			p.State.links = append(p.State.links, l)
		}
	}
	return l
}

// isMultiRail reports whether a peer can take messages from any of our NIDs, at any of its own.
func isMultiRail(p *peerNI) bool {
	peer := p.Peer()
	return peer != nil && peer.MultiRail && (peer.Configured || p.State.knowsUs)
}

// railsOf returns the NIDs at which p's node may be addressed.
func railsOf(p *peerNI) []*peerNI {
	if isMultiRail(p) {
		return p.Peer().NIs
	}
	return p.State.alone[:]
}

// siblingsLocked yields the links that could carry l's traffic: the peer's others, and for a gateway those to other gateways.
func (n *Node) siblingsLocked(l *link) iter.Seq[*link] {
	return func(yield func(*link) bool) {
		each := func(p *peerNI) bool {
			for _, rail := range railsOf(p) {
				for _, other := range n.linksLocked(rail) {
					if other != l && !other.offSubnet && !yield(other) {
						return false
					}
				}
			}
			return true
		}
		if isMultiRail(l.peer) && !each(l.peer) {
			return
		}
		for _, id := range n.otherGatewaysLocked(l.peer) {
			if p := n.peers.Find(id); p != nil && !each(p) {
				return
			}
		}
	}
}

// alternativeLocked returns a sibling that works now, or nil.
func (n *Node) alternativeLocked(l *link) *link {
	for other := range n.siblingsLocked(l) {
		if other.works() {
			return other
		}
	}
	return nil
}

// Connected implements [lnd.Host].
func (ni *netIf) Connected(to Process, incarnation uint64) (way lnd.Way) {
	n := ni.node
	n.mu.Lock()
	news := false
	if peer, err := n.peers.Get(to.NID); err == nil && to.IsUser() {
		news, peer.State.visited = !peer.State.visited, true
	} else if err == nil {
		way = (*peerWay)(peer)
		state, l := &peer.State, ni.linkLocked(peer)
		if state.incarnation != 0 && state.incarnation != incarnation {
			state.discovered = false // it may have come back with other NIDs
		}
		news = !l.connected || state.incarnation != incarnation
		state.incarnation = incarnation
		n.restoreLocked(l)
	}
	n.mu.Unlock()
	if news {
		n.log.Info("connected", zap.Stringer("ni", ni.nid), zap.Stringer("peer", to))
	}
	return way
}

// restoreLocked records that a link works. A peer that is back may have its other rails back too.
func (n *Node) restoreLocked(l *link) {
	if l.connected {
		return
	}
	l.connected, l.failure = true, nil
	if n.alternativeLocked(l) == nil {
		for other := range n.siblingsLocked(l) {
			other.standby.hurry()
		}
	}
	l.standby.hurry()
	if g := n.gatewayLocked(l.peer); g != nil && g.failure != nil {
		g.checkSoon()
	}
}

// Disconnected implements [lnd.Host]. No answer can come over a lost connection, so those who wait for one move or fail now.
func (ni *netIf) Disconnected(from Process, cause error) {
	n := ni.node
	n.mu.Lock()
	if broken, ok := errors.AsType[*lnd.ProtocolError](cause); ok {
		increment(&n.stats.Violations, broken.Violation)
	}
	expected := errors.Is(cause, ErrClosed)
	if peer := n.peers.Find(from.NID); peer != nil {
		l := ni.linkLocked(peer)
		if cause = l.reword(cause); from.IsUser() { // those come and go, and are not the node at that NID
			peer.State.visited = false
		} else {
			expected = expected || l.failure != nil && l.standby.probing
			n.loseLocked(l, cause)
		}
		for _, d := range slices.Clone(l.waiters) {
			if d.hop == from.PID {
				n.answerLostLocked(d, l, cause)
			}
		}
	}
	n.mu.Unlock()
	if !expected {
		n.log.Info("disconnected", zap.Stringer("ni", ni.nid), zap.Stringer("peer", from), zap.Error(cause))
	}
}

var errRemoved = errors.New("the interface was removed from the node")

// reword corrects a driver that was closed with its interface, and takes that for the node's end.
func (l *link) reword(cause error) error {
	if l.ni.removed && errors.Is(cause, ErrClosed) {
		return &ConnError{Peer: l.peer.NID, Stage: lnd.StageLocal, Err: fmt.Errorf("%v: %w", l.ni.nid, errRemoved)}
	}
	return cause
}

// loseLocked takes a link out of use, moves what is queued for it, and begins to mend it.
func (n *Node) loseLocked(l *link, cause error) {
	worked := l.connected
	if worked || l.failure == nil {
		l.lostAt = time.Now()
	}
	l.connected, l.failure, l.peer.State.lastFailure = false, cause, cause
	l.losses++
	if n.closed {
		return
	}
	if n.alternativeLocked(l) != nil {
		if worked {
			n.chargeLocked(l, classify(l.ni, lnd.Result{Err: cause}), cause)
		}
		n.rehomeSoonLocked()
		n.armLocked(l)
	}
	if g := n.gatewayLocked(l.peer); g != nil && worked {
		n.gatewayLostLocked(g, l, cause)
	}
}

// abandonLocked gives up a link that the driver still believes in, if there is another.
// Without one the connection is kept, since it may outlast the fault.
func (n *Node) abandonLocked(l *link, cause error) {
	if l.offSubnet && !l.connected || n.alternativeLocked(l) == nil {
		return
	}
	n.loseLocked(l, &ConnError{Peer: l.peer.NID, Stage: lnd.StageEstablished, Err: cause})
	l.ni.driver.Reset(Process{NID: l.peer.NID, PID: lnd.DefaultPID}, cause)
}

// everyLinkLocked yields all links of all peers.
func (n *Node) everyLinkLocked() iter.Seq[*link] {
	return func(yield func(*link) bool) {
		for p := range n.peers.All() {
			for _, rail := range p.NIs {
				for _, l := range rail.State.links {
					if !yield(l) {
						return
					}
				}
			}
		}
	}
}
