package lnet

import (
	"context"
	"slices"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// pushState lets only one push be on its way to a peer, so that an older cannot overtake a newer. The peer's primary NID holds it.
type pushState struct {
	turn chan struct{}
	due  bool // an announcement waits for its turn
}

// describeSelfLocked rebuilds the ping buffer, and tells the Multi-Rail peers if it has changed.
func (n *Node) describeSelfLocked() {
	self := wire.Ping{Features: wire.FeatureNIStatus, PID: n.pid, Sequence: n.self.Sequence + 1}
	if !n.config.Routing {
		self.Features |= wire.FeatureNoRouting
	}
	if !n.config.Transient {
		self.Features |= wire.FeatureMultiRail
	}
	if n.discoversLocked() {
		self.Features |= wire.FeatureDiscovery
	}
	for _, ni := range n.nis {
		self.NIs = append(self.NIs, wire.PingNI{NID: ni.nid, Up: ni.downLocked() == nil})
	}
	if self.Features == n.self.Features && slices.Equal(self.NIs, n.self.NIs) {
		return
	}
	n.self, n.pingBuffer = self, self.Bytes()
	for p := range n.peers.All() {
		if primary := p.NIs[0]; isMultiRail(primary) && !n.config.Transient && !n.closed && !primary.State.push.due {
			primary.State.push.due = true
			n.background.Go(func() { n.announce(primary) })
		}
	}
}

// announce pushes to a peer over a path that works. One that has none learns the news when it next pings or connects.
func (n *Node) announce(peer *peerNI) {
	if err := n.push(n.life, peer, nid.NID{}); err != nil {
		n.log.Debug("cannot tell a peer of a change", zap.Stringer("peer", peer.NID), zap.Error(err))
	}
}

// push sends our ping buffer: from source to that very NID, or without a source as an announcement.
func (n *Node) push(ctx context.Context, peer *peerNI, source nid.NID) error {
	n.mu.Lock()
	state := &peer.State.push
	if p := peer.Peer(); p != nil {
		state = &p.NIs[0].State.push
	}
	if state.turn == nil {
		state.turn = make(chan struct{}, 1)
	}
	n.mu.Unlock()
	select {
	case state.turn <- struct{}{}:
		defer func() { <-state.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	n.mu.Lock()
	op := operation{to: pingTarget(peer.NID, source), kind: lnd.Put, buffer: n.pingBuffer, answered: true}
	reachable := true
	if !source.IsValid() {
		peer.State.push.due, op.anyRail = false, true
		p, err := n.chooseLocked(wish{to: peer.NID, anySource: true, quiet: true})
		reachable = err == nil && p.link != nil && p.link.connected
	}
	n.mu.Unlock()
	var err error
	if reachable {
		_, err = n.run(ctx, &op)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if p := peer.Peer(); p != nil {
		for _, rail := range p.NIs {
			if s := &rail.State; reachable && err == nil {
				s.knowsUs, s.discovered = n.discoversLocked(), true
			} else {
				s.discovered = false
			}
		}
	}
	return err
}
