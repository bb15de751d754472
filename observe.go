package lnet

import (
	"cmp"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
)

// WithObserver reports each step in the life of the node's connections.
func WithObserver(observe lnd.Observer) Option { return func(n *Node) { n.observe = observe } }

// Ports returns the TCP and RDMA ports that the node listens on and dials.
func (n *Node) Ports() (acceptPort, service uint16) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return cmp.Or(n.config.AcceptPort, tcp.DefaultPort), cmp.Or(n.config.Service, o2ib.DefaultPort)
}
