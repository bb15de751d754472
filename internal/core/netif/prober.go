package netif

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/lnetd/lnetd/internal/driver/settings"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// Prober takes peers as far as the handshake, on either transport.
type Prober struct {
	Env                 *Env
	AcceptPort, Service uint16
	Specs               []Interface // for their traffic classes

	opening sync.Once
	rdma    *o2ib.Prober
	rdmaErr error
}

// Handshake contacts a peer.
func (p *Prober) Handshake(ctx context.Context, from, to nid.NID) (seen lnd.Handshake, err error) {
	switch {
	case from.Net() != to.Net():
		return seen, fmt.Errorf("%v is not on the net of %v", from, to)
	case to.Net().Type == nid.TCP:
		return tcp.Handshake(ctx, tcp.Config{Common: settings.Common{NID: from, Port: p.AcceptPort, TOS: p.tosOf(from)}, PID: NewUserPID()}, to)
	case to.Net().Type != nid.O2IB:
		return seen, fmt.Errorf("lnetd has no driver for %v, only for tcp and o2ib", to.Net())
	}
	p.opening.Do(func() {
		var fabric rdma.Fabric
		if fabric, p.rdmaErr = p.Env.fabric(); p.rdmaErr == nil {
			p.rdma = o2ib.NewProber(fabric)
		}
	})
	if p.rdma == nil {
		return seen, p.rdmaErr
	}
	return p.rdma.Handshake(ctx, o2ib.Config{Common: settings.Common{NID: from, Port: p.Service, TOS: p.tosOf(from)}}, to)
}

// tosOf returns the traffic class of the interface that has a NID, or else that of the last one with the same driver.
func (p *Prober) tosOf(from nid.NID) (tos lnd.Setting) {
	for _, spec := range p.Specs {
		if spec.Net == from.Net() && spec.Addr == from.Addr() {
			return spec.TOS
		}
		if spec.Net.Type == from.Net().Type {
			tos = spec.TOS
		}
	}
	return tos
}

// Close releases the prober's RDMA resources.
func (p *Prober) Close() error {
	p.opening.Do(func() { p.rdmaErr = lnd.ErrClosed })
	if p.rdma == nil {
		return nil
	}
	return p.rdma.Close()
}

// NewUserPID returns a process id for a user process.
func NewUserPID() uint32 {
	const abovePorts = 1 << 16 // lower numbers name connections from unprivileged ports
	return wire.UserPID | (abovePorts + rand.Uint32N(1<<24))
}
