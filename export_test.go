package lnet

import (
	"github.com/lnetd/lnetd/internal/world"
)

// SetLinkDown does to the first interface what the host's news of its link would, which a simulated fabric has none of.
func (n *Node) SetLinkDown(down error) { n.monitor.SetCarrier(&n.nis.Running()[0].Local, down) }

// WithWorld replaces the node's clock and randomness.
func WithWorld(w world.World) Option { return func(n *Node) { n.env.World = w } }
