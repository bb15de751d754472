package lnet

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// Prober takes peers as far as LNet's handshake, and no further. It is harmless even
// from a NID that another node has, and takes no credit from any node, so any number
// of peers can be tried at once. It is safe for concurrent use.
type Prober struct {
	acceptPort, service uint16
	openFabric          func() (rdma.Fabric, error)

	opening sync.Once
	rdma    *o2ib.Prober
	rdmaErr error
}

// NewProber returns a prober for the ports in config.
func NewProber(config Config, options ...Option) *Prober {
	n := new(Node)
	n.running.Store(&running{config: config.withDefaults()})
	for _, option := range options {
		option(n)
	}
	return n.NewProber()
}

// NewProber returns a prober for the node's ports.
func (n *Node) NewProber() *Prober {
	config := &n.running.Load().config
	return &Prober{acceptPort: config.AcceptPort, service: config.Service, openFabric: n.fabric}
}

// Probe contacts a peer from a NID whose address this host has. On o2ib it returns the peer's
// queue depth. An error is a [*ConnError], unless this host cannot use the net at all.
func (p *Prober) Probe(ctx context.Context, from, to nid.NID) (depth int, err error) {
	switch {
	case from.Net() != to.Net():
		return 0, fmt.Errorf("%v is not on the net of %v", from, to)
	case to.Net().Type == nid.TCP:
		return 0, tcp.Probe(ctx, tcp.Config{NID: from, PID: newUserPID(), Port: p.acceptPort}, to)
	case to.Net().Type != nid.O2IB:
		return 0, fmt.Errorf("lnetd has no driver for %v, only for tcp and o2ib", to.Net())
	}
	p.opening.Do(func() {
		var fabric rdma.Fabric
		if fabric, p.rdmaErr = p.openFabric(); p.rdmaErr == nil {
			p.rdma = o2ib.NewProber(fabric)
		}
	})
	if p.rdma == nil {
		return 0, p.rdmaErr
	}
	return p.rdma.Probe(ctx, o2ib.Config{NID: from, Port: p.service}, to)
}

// Close releases the prober's RDMA resources.
func (p *Prober) Close() error {
	p.opening.Do(func() { p.rdmaErr = ErrClosed })
	if p.rdma == nil {
		return nil
	}
	return p.rdma.Close()
}

// NewUserProcess starts a node that peers take for a user process, apart from the node
// that has its NID. It has only tcp interfaces, and cannot be dialed.
func NewUserProcess(config Config, options ...Option) (*Node, error) {
	for _, i := range config.Interfaces {
		if i.Net.Type != nid.TCP {
			return nil, fmt.Errorf("%v has no user processes: only tcp has", i.Net)
		}
	}
	config.Accept, config.Transient = tcp.AcceptNone, true
	return newNode(config, newUserPID(), options)
}

func newUserPID() uint32 {
	const abovePorts = 1 << 16 // lower numbers name connections from unprivileged ports
	return lnd.UserPID | (abovePorts + rand.Uint32N(1<<24))
}
