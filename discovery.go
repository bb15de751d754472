package lnet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// PingReply is what a node says of itself.
type PingReply struct {
	NIs       []PingNI `json:"nis"` // the primary first, without 0@lo
	MultiRail bool     `json:"multi_rail"`
	Discovery bool     `json:"discovery"`
	Router    bool     `json:"router"`
}

// PingNI is one interface in a [PingReply].
type PingNI struct {
	NID nid.NID `json:"nid"`
	Up  bool    `json:"up"`
}

// PingOptions holds the optional parts of a ping.
type PingOptions struct {
	Source nid.NID // the local NID to send from
}

func replyOf(buffer []byte) (PingReply, error) {
	p, err := wire.ParsePing(buffer)
	reply := PingReply{
		MultiRail: p.Features&wire.FeatureMultiRail != 0,
		Discovery: p.Features&wire.FeatureDiscovery != 0,
		Router:    p.Features&wire.FeatureNoRouting == 0,
	}
	for _, ni := range p.NIs {
		reply.NIs = append(reply.NIs, PingNI(ni))
	}
	return reply, err
}

func pingTarget(to, source nid.NID) Target {
	return Target{NID: to, Source: source, Portal: wire.PingPortal, MatchBits: wire.PingMatchBits}
}

// Ping asks a node for its NIDs. Neither side changes its view of the other.
func (n *Node) Ping(ctx context.Context, to nid.NID, o PingOptions) (PingReply, error) {
	buffer := make([]byte, wire.MaxPingSize)
	length, err := n.run(ctx, &operation{to: pingTarget(to, o.Source), kind: lnd.Get, buffer: buffer, answered: true})
	if err != nil {
		return PingReply{}, err
	}
	reply, err := replyOf(buffer[:length])
	if err != nil {
		return PingReply{}, fmt.Errorf("%v answered the ping with a bad buffer: %w", to, err)
	}
	return reply, nil
}

// Discover pings a node and records its NIDs as one peer. If both sides are
// Multi-Rail, it tells the peer ours. The node does this by itself, in the
// background, when it first sends to a peer.
func (n *Node) Discover(ctx context.Context, to nid.NID, o PingOptions) (PingReply, error) {
	n.mu.Lock()
	p, err := n.chooseLocked(wish{to: to, source: o.Source, exact: true, anySource: true})
	n.mu.Unlock()
	if err != nil {
		return PingReply{}, err
	}
	// The push must use the same two NIDs as the ping, or a peer cannot tie them together.
	reply, err := n.Ping(ctx, p.to, PingOptions{Source: p.from})
	if err != nil || p.link == nil {
		return reply, err
	}
	n.mu.Lock()
	peer := n.learnLocked(p.to, reply, false)
	if peer != nil {
		peer.State.discovered = true
	}
	introduce := peer != nil && reply.MultiRail && reply.Discovery && n.discoversLocked()
	n.mu.Unlock()
	if introduce {
		if err := n.push(ctx, peer, p.from); err != nil {
			return reply, fmt.Errorf("%v answered the ping, but not the push of our NIDs: %w", to, err)
		}
	}
	return reply, nil
}

func (n *Node) discoversLocked() bool { return n.config.Tunables.Discovery && !n.config.Transient }

// discoverSoonLocked holds no message back: a peer answers from the NID that was addressed.
func (n *Node) discoverSoonLocked(p *path) {
	peer, source := p.peer, p.from
	if peer != nil && peer.State.discovered || !n.discoversLocked() || n.closed {
		return
	}
	peer, err := n.peers.Get(p.to)
	if err != nil || peer.State.discovered {
		return
	}
	if peer.State.discovered = true; peer.State.source == nil && !isMultiRail(peer) {
		peer.State.source = p.ni
	}
	n.background.Go(func() {
		if _, err := n.Discover(n.life, peer.NID, PingOptions{Source: source}); err != nil {
			n.log.Debug("discovery failed", zap.Stringer("peer", peer.NID), zap.Error(err))
			n.mu.Lock()
			peer.State.discovered = false
			n.mu.Unlock()
		}
	})
}

// learnLocked takes in what the node at via says of itself, and returns via's entry.
func (n *Node) learnLocked(via nid.NID, reply PingReply, knowsUs bool) *peerNI {
	var nids []nid.NID
	for _, ni := range reply.NIs {
		if !n.isLocalLocked(ni.NID) {
			nids = append(nids, ni.NID)
		}
	}
	known, err := n.peers.Get(via)
	if err != nil {
		return nil
	}
	if knowsUs = knowsUs || known.State.knowsUs; n.config.Tunables.Discovery {
		before := slices.Clone(known.Peer().NIs)
		n.peers.Learn(via, nids, reply.MultiRail && reply.Discovery)
		knowsUs = knowsUs && known.Peer().MultiRail
		for _, rail := range before {
			if rail.Peer() == nil && known.Peer().MultiRail {
				n.dropRailLocked(rail, known)
			}
		}
	}
	for _, rail := range known.Peer().NIs {
		rail.State.discovered, rail.State.knowsUs = rail.State.discovered || knowsUs, knowsUs
	}
	for _, ni := range reply.NIs {
		if n.peers.Same(ni.NID, via) {
			n.setReportedLocked(n.peers.Find(ni.NID), known, ni.Up)
		}
	}
	for _, ni := range reply.NIs {
		if g := n.gateways[ni.NID]; g != nil && g.reply != nil && n.peers.Same(ni.NID, via) {
			g.reply = &reply
			n.judgeLocked(g)
		}
	}
	return known
}

// setReportedLocked acts on what a peer says of one of its interfaces. That is how
// the far end of a rail hears of a link that is down, without waiting for a timeout.
func (n *Node) setReportedLocked(rail, via *peerNI, up bool) {
	if rail.State.reportedDown != up {
		return
	}
	rail.State.reportedDown = !up
	for _, l := range n.linksLocked(rail) {
		if up {
			n.reviveLocked(l)
		} else if rail != via && l.failure == nil {
			n.abandonLocked(l, fmt.Errorf("the peer reports that its interface %v is down", rail.NID))
		}
	}
}

// dropRailLocked ends the links to a NID that its peer no longer has. The table has forgotten it, so no driver's report would find them.
func (n *Node) dropRailLocked(rail, via *peerNI) {
	for _, l := range rail.State.links {
		var cause error = &ConnError{Peer: rail.NID, Stage: lnd.StageEstablished, Err: fmt.Errorf("the peer %v no longer has that NID", via.NID)}
		l.ni.driver.Reset(Process{NID: rail.NID, PID: lnd.DefaultPID}, errors.Unwrap(cause))
		for _, d := range slices.Clone(l.waiters) {
			n.answerLostLocked(d, l, markedError{cause, ErrPathLost})
		}
	}
}

// pushedLocked takes in a push. A bad one is answered with a ping.
func (n *Node) pushedLocked(m *message) {
	from := m.Header.Src
	peer := n.peers.Find(from.NID)
	if peer == nil || from.IsUser() || m.link == nil {
		return
	}
	if reply, err := replyOf(m.Data); err == nil {
		n.learnLocked(from.NID, reply, n.discoversLocked()) // it has pinged us before
	} else {
		peer.State.discovered = false
		n.discoverSoonLocked(&path{ni: m.ni, peer: peer, from: m.ni.nid, to: from.NID})
	}
}
