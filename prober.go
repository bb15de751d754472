package lnet

import (
	"context"
	"fmt"

	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

// Prober takes peers as far as LNet's handshake, and no further. It is harmless even
// from a NID that another node has, and takes no credit from any node, so any number
// of peers can be tried at once. It is safe for concurrent use.
type Prober struct{ prober netif.Prober }

// NewProber returns a prober for the ports in config. It takes the traffic classes of its interfaces, which need no addresses.
func NewProber(config Config, options ...Option) *Prober {
	n := new(Node)
	n.settings.Store(new(config.Effective()))
	for _, option := range options {
		option(&n.env)
	}
	return n.NewProber()
}

// NewProber returns a prober for the node's ports and traffic classes.
func (n *Node) NewProber() *Prober {
	config := n.settings.Load()
	return &Prober{netif.Prober{Env: &n.env, AcceptPort: config.AcceptPort, Service: config.Service, Specs: config.Interfaces}}
}

// Probe contacts a peer from a NID whose address this host has. On o2ib it returns the peer's
// queue depth. An error is a [*ConnError], unless this host cannot use the net at all.
func (p *Prober) Probe(ctx context.Context, from, to nid.NID) (depth int, err error) {
	seen, err := p.Handshake(ctx, from, to)
	return seen.Depth, err
}

// Handshake is [Prober.Probe] that says all that it has seen, also after a failure.
func (p *Prober) Handshake(ctx context.Context, from, to nid.NID) (lnd.Handshake, error) {
	return p.prober.Handshake(ctx, from, to)
}

// Close releases the prober's RDMA resources.
func (p *Prober) Close() error { return p.prober.Close() }

// NewUserProcess starts a node that peers take for a user process, apart from the node
// that has its NID. It has only tcp interfaces, and cannot be dialed.
func NewUserProcess(config Config, options ...Option) (*Node, error) {
	for _, i := range config.Interfaces {
		if i.Net.Type != nid.TCP {
			return nil, fmt.Errorf("%v has no user processes: only tcp has", i.Net)
		}
	}
	config.Accept, config.Transient = tcp.AcceptNone, true
	return newNode(config, netif.NewUserPID(), options)
}
