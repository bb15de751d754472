package lnet

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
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
	p, err := n.routeLocked(to, o.Source)
	n.mu.Unlock()
	if err != nil {
		return PingReply{}, err
	}
	// The push must use the same two NIDs as the ping, or a peer cannot tie them together.
	reply, err := n.Ping(ctx, p.to, PingOptions{Source: p.from})
	if err != nil || p.peer == nil {
		return reply, err
	}
	n.mu.Lock()
	n.learnLocked(p.to, reply)
	self := n.pingBuffer
	n.mu.Unlock()
	if reply.MultiRail && reply.Discovery && !n.config.Transient {
		if _, err := n.run(ctx, &operation{to: pingTarget(p.to, p.from), kind: lnd.Put, buffer: self, answered: true}); err != nil {
			return reply, fmt.Errorf("%v answered the ping, but not the push of our NIDs: %w", to, err)
		}
	}
	return reply, nil
}

// discoverSoonLocked holds no message back: a peer answers from the NID that was addressed.
func (n *Node) discoverSoonLocked(peer *peerNI) {
	if peer == nil || peer.State.discovered || n.config.Transient || n.closed {
		return
	}
	peer.State.discovered = true
	n.background.Go(func() {
		if _, err := n.Discover(context.Background(), peer.NID, PingOptions{}); err != nil {
			n.log.Debug("discovery failed", zap.Stringer("peer", peer.NID), zap.Error(err))
			n.mu.Lock()
			peer.State.discovered = false
			n.mu.Unlock()
		}
	})
}

func (n *Node) learnLocked(via nid.NID, reply PingReply) {
	var nids []nid.NID
	for _, ni := range reply.NIs {
		if !n.isLocal(ni.NID) {
			nids = append(nids, ni.NID)
		}
	}
	n.peers.Learn(via, nids, reply.MultiRail && reply.Discovery)
	if known := n.peers.Find(via); known != nil {
		for _, ni := range known.Peer().NIs {
			ni.State.discovered = true
		}
	}
}

// pushedLocked takes in a push. A bad one is answered with a ping.
func (n *Node) pushedLocked(from Process, buffer []byte) {
	peer := n.peers.Find(from.NID)
	if peer == nil || from.IsUser() {
		return
	}
	if reply, err := replyOf(buffer); err == nil {
		n.learnLocked(from.NID, reply)
	} else {
		peer.State.discovered = false
		n.discoverSoonLocked(peer)
	}
}

// Probe contacts a node from the one interface in config, in a form that is
// harmless even if another node on this host has the same NID.
//
// On tcp it is a full ping, made as a user process. On o2ib it proves the peer's
// address, route, listener and NID but moves no data, and the reply is nil.
func Probe(ctx context.Context, config Config, to nid.NID, options ...Option) (*PingReply, error) {
	if len(config.Interfaces) != 1 || config.Interfaces[0].Net != to.Net() {
		return nil, fmt.Errorf("a probe of %v needs exactly one interface, on %v", to, to.Net())
	}
	if to.Net().Type == nid.O2IB {
		return nil, probeRDMA(ctx, config, to, options)
	}
	n, err := NewUserProcess(config, options...)
	if err != nil {
		return nil, err
	}
	reply, err := n.Ping(ctx, to, PingOptions{})
	if err = errors.Join(err, n.Close(ctx)); err != nil {
		return nil, err
	}
	return &reply, nil
}

func probeRDMA(ctx context.Context, config Config, to nid.NID, options []Option) error {
	n := new(Node)
	for _, option := range options {
		option(n)
	}
	ni, err := n.resolve(config.Interfaces[0])
	if err != nil {
		return err
	}
	fabric, err := n.fabric()
	if err != nil {
		return err
	}
	return o2ib.Probe(ctx, fabric, o2ib.Config{NID: ni.nid, Port: config.Service}, to)
}
