package lnet

import (
	"context"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// SetLinkDown does to the first interface what the host's news of its link would, which a simulated fabric has none of.
func (n *Node) SetLinkDown(down error) { n.monitor.SetCarrier(&n.nis.Running()[0].Local, down) }

// WithWorld replaces the node's clock and randomness.
func WithWorld(w sched.World) Option { return func(e *netif.Env) { e.World = w } }

// Push sends any bytes in the place of the node's description.
func (n *Node) Push(ctx context.Context, to nid.NID, data []byte) error {
	request := engine.Request{Target: Target{NID: to, Portal: wire.PingPortal, MatchBits: wire.PingMatchBits}, Type: lnd.Put, Buffer: data}
	_, err := n.engine.Run(ctx, &request, nil)
	return err
}
