package lnet

import (
	"context"
	"errors"

	"github.com/lnetd/lnetd/internal/wire"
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
	// Gateway, if set, is the router to send through, whatever the routes say. [Node.Discover] does not use it.
	Gateway nid.NID
}

func replyOf(p *wire.Ping, err error) (PingReply, error) {
	if p == nil {
		return PingReply{}, err
	}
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

// Ping asks a node for its NIDs. Neither side changes its view of the other.
func (n *Node) Ping(ctx context.Context, to nid.NID, o PingOptions) (PingReply, error) {
	if !to.IsValid() {
		return PingReply{}, errors.New("the target has no NID")
	}
	return replyOf(n.monitor.Ping(ctx, to, o.Source, o.Gateway))
}

// Discover pings a node and records its NIDs as one peer. If both sides are
// Multi-Rail, it tells the peer ours. The node does this by itself, in the
// background, when it first sends to a peer.
func (n *Node) Discover(ctx context.Context, to nid.NID, o PingOptions) (PingReply, error) {
	return replyOf(n.monitor.Discover(ctx, to, o.Source))
}
