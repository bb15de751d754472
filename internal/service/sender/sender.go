// Package sender decides who may send for a command that has no node of its own.
//
// A second node with a NID makes servers drop the connections of the first, so a NID that the kernel or a daemon has is never taken.
// On tcp a user process sends instead, which no peer mistakes for the node. On other nets only the node that has the NID can.
package sender

import (
	"cmp"
	"context"
	"errors"
	"sync"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/nid"
)

// Pool starts the nodes that a command needs, one for each source. It is safe for concurrent use.
type Pool struct {
	// Config describes the node for a source.
	Config  func(source nid.NID) lnet.Config
	Options []lnet.Option
	Host    kernel.Host
	// Kernel is the kernel's LNet, if that can be seen.
	Kernel *localnode.Node
	// TakeNoNID acts as if another node had every NID.
	TakeNoNID bool

	mu    sync.Mutex
	nodes map[nodeKey]startedNode
}

type nodeKey struct {
	nid    nid.NID
	isUser bool
}

type startedNode struct {
	node *lnet.Node
	err  error
}

// Sender sends on one way.
type Sender struct {
	// Node is nil if the kernel's LNet has to send, which chooses the gateway itself.
	Node          *lnet.Node
	From, Gateway nid.NID
	// Borrowed says that the NID is not ours, so a peer could send the data of a transfer to another node.
	Borrowed bool

	host kernel.Host
}

// For returns who may send on a way. It takes the NID only if wantsNID is set, or on a net without user processes.
// It fails with [lnet.ErrAddressInUse] if nothing more than a [lnet.Prober]'s handshake is harmless.
func (p *Pool) For(way localnode.Way, to nid.NID, wantsNID bool) (s Sender, err error) {
	s = Sender{From: way.From.NID, Gateway: way.Gateway, host: p.Host}
	onTCP := s.From.Net().Type == nid.TCP
	if wantsNID || !onTCP {
		if s.Node, err = p.take(s.From, to); !errors.Is(err, lnet.ErrAddressInUse) {
			return s, err
		}
	}
	s.Borrowed = true
	switch {
	case onTCP:
		s.Node, err = p.start(nodeKey{s.From, true})
	case p.kernelTakes(way):
		err = nil
	}
	return s, err
}

func (p *Pool) take(from, to nid.NID) (*lnet.Node, error) {
	wouldAnswerItself := from == to && to != nid.Loopback()
	if wouldAnswerItself || p.TakeNoNID || p.Kernel.Has(from) {
		return nil, lnet.ErrAddressInUse
	}
	return p.start(nodeKey{nid: from})
}

// kernelTakes is false for a route that only a configuration has.
func (p *Pool) kernelTakes(way localnode.Way) bool {
	return p.Kernel.Has(way.From.NID) && (!way.Gateway.IsValid() || p.Kernel.HasRoute(way.GatewayRoute))
}

func (p *Pool) start(key nodeKey) (*lnet.Node, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	started, isKnown := p.nodes[key]
	if isKnown {
		return started.node, started.err
	}
	start := lnet.New
	if key.isUser {
		start = lnet.NewUserProcess
	}
	started.node, started.err = start(p.Config(key.nid), p.Options...)
	if p.nodes == nil {
		p.nodes = map[nodeKey]startedNode{}
	}
	p.nodes[key] = started
	return started.node, started.err
}

// Started lists the nodes that run.
func (p *Pool) Started() (nodes []*lnet.Node) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, started := range p.nodes {
		if started.node != nil {
			nodes = append(nodes, started.node)
		}
	}
	return nodes
}

// Close closes the nodes, all at once.
func (p *Pool) Close(ctx context.Context) error {
	nodes := p.Started()
	errs := make([]error, len(nodes))
	var closing sync.WaitGroup
	for i, node := range nodes {
		closing.Go(func() { errs[i] = node.Close(ctx) })
	}
	closing.Wait()
	return errors.Join(errs...)
}

// Ping gives no word on which NIDs are up if the kernel sends it.
func (s Sender) Ping(ctx context.Context, to nid.NID) (lnet.PingReply, error) {
	if s.Node != nil {
		return s.Node.Ping(ctx, to, lnet.PingOptions{Source: s.From, Gateway: s.Gateway})
	}
	return KernelPing(ctx, s.host, s.From, to)
}

// KernelPing has the kernel's LNet ping from one of its NIDs.
func KernelPing(ctx context.Context, host kernel.Host, from, to nid.NID) (lnet.PingReply, error) {
	answer, err := host.Ping(ctx, from, to)
	if err != nil {
		return lnet.PingReply{}, cmp.Or(ctx.Err(), err)
	}
	reply := lnet.PingReply{MultiRail: answer.MultiRail}
	for _, id := range answer.NIDs {
		if id == to || !host.MayBeCutIPv6(id) {
			reply.NIs = append(reply.NIs, lnet.PingNI{NID: id, Up: true})
		}
	}
	return reply, nil
}

// ConnectRails dials the further NIDs that a gateway has on our net. It may send an answer from any of them, and cannot dial a user process.
func (s Sender) ConnectRails(ctx context.Context, gateway lnet.PingReply) {
	if !s.Borrowed || s.Node == nil {
		return
	}
	direct := Sender{Node: s.Node, From: s.From}
	var dialing sync.WaitGroup
	for _, ni := range gateway.NIs {
		if ni.Up && ni.NID != s.Gateway && ni.NID.Net() == s.From.Net() {
			dialing.Go(func() { _, _ = direct.Ping(ctx, ni.NID) }) // only the NID that the route names has to work
		}
	}
	dialing.Wait()
}
