package check

import (
	"cmp"
	"context"
	"errors"
	"sync"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/kernel"
	"github.com/lnetd/lnetd/internal/localnode"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// local is this host's side of a check: the caller's node, or else those started for the check.
type local struct {
	identity
	host     kernel.Host
	config   lnet.Config
	prober   *lnet.Prober
	settings []lnet.Interface // of the caller's node, or of the configuration
	before   map[pair]traffic // of the caller's node

	mu    sync.Mutex
	nodes map[nodeKey]startedNode
}

// pair is a local NID and a neighbour's.
type pair struct{ from, to nid.NID }

type nodeKey struct {
	nid  nid.NID
	user bool
}

type startedNode struct {
	node *lnet.Node
	err  error
}

func newLocal(o Options, h kernel.Host) *local {
	l := &local{identity: newIdentity(o, h), host: h, nodes: map[nodeKey]startedNode{}}
	if o.Node != nil {
		l.prober, l.settings, l.before = o.Node.NewProber(), o.Node.Settings().Interfaces, trafficOf(o.Node)
		return l
	}
	if o.Config != nil {
		l.settings = o.Config.Interfaces
	}
	l.config = lnet.Config{AcceptPort: l.AcceptPort, Service: l.Service, Transient: true}
	probes := l.config
	for _, i := range l.settings {
		i.TOS, _ = l.tosOf(nid.FromAddr(i.Addr, i.Net))
		probes.Interfaces = append(probes.Interfaces, i)
	}
	for _, kind := range []nid.Type{nid.TCP, nid.O2IB} {
		tos, _ := host.TOS(o.Interface.TOS, kind)
		probes.Interfaces = append(probes.Interfaces, lnet.Interface{Net: nid.Net{Type: kind}, TOS: tos})
	}
	l.prober = lnet.NewProber(probes, o.NodeOptions...)
	return l
}

// tosOf returns the traffic class of what is sent from a NID, and where it is from.
func (l *local) tosOf(from nid.NID) (tos lnd.Setting, origin string) {
	for _, i := range l.settings {
		if nid.FromAddr(i.Addr, i.Net) == from {
			tos = i.TOS
		}
	}
	switch {
	case l.Node != nil:
		return tos, "the running node's"
	case tos.IsSet && !l.Interface.TOS.IsSet:
		return tos, "the configuration's"
	}
	return host.TOS(l.Interface.TOS, from.Net().Type)
}

// depthOf returns the queue depth that an interface asks for.
func (l *local) depthOf(ni localnode.NI) int {
	return min(max(cmp.Or(ni.Depth, l.Interface.PeerCredits), 8), 255)
}

// handshake probes a neighbour, unless it is connected already, since each probe is a line in a server's log.
func (l *local) handshake(ctx context.Context, from, to nid.NID) (lnd.Handshake, error) {
	existing, isConnected := l.before[pair{from, to}]
	isSelf := to == nid.Loopback() || (l.Node != nil && from == to)
	onlyKernelKnowsNet := !hasDriver(to.Net()) && l.kernel.Has(from)
	if isConnected || isSelf || onlyKernelKnowsNet {
		return lnd.Handshake{Depth: existing.depth}, nil
	}
	seen, err := l.prober.Handshake(ctx, from, to)
	failure, wasTried := errors.AsType[*lnd.ConnError](err)
	lacksNet := wasTried && failure.Fault == lnd.FaultNoInterface
	switch {
	case l.kernel.Has(from) && errors.Is(err, rdma.ErrUnavailable): // the kernel needs no library, and its ping will tell
		return seen, nil
	case err != nil && !wasTried:
		return seen, unusable(err, "see 'lnetd doctor'")
	case lacksNet && l.guesses(to):
		return seen, unusable(failure.Err, failure.Advice)
	}
	return seen, err
}

// sender is what sends a test's messages.
type sender struct {
	node          *lnet.Node // nil if the kernel's LNet has to
	from, gateway nid.NID
	// borrowed says that the NID is another node's, to which a kernel could send the data of a transfer.
	borrowed bool
}

// senderFor fails with [lnet.ErrAddressInUse] if nothing more than a probe is harmless.
//
// On tcp the check is a user process, which no peer mistakes for this host's own node. Only requests need the NID
// itself, since a kernel dials it before it sends a reply. No kernel is on loopback. On other nets a NID has only one node.
func (l *local) senderFor(way localnode.Way, to nid.NID, makesRequests bool) (s sender, err error) {
	from := way.From.NID
	s = sender{node: l.Node, from: from, gateway: way.Gateway}
	if s.node != nil {
		return s, nil
	}
	onTCP, onLoopback := from.Net().Type == nid.TCP, from.Addr().IsLoopback()
	mayBeDialed := makesRequests && !onLoopback
	if !onTCP || mayBeDialed {
		s.node, err = l.startOwn(from, to)
		if err == nil {
			return s, nil
		}
	}
	s.borrowed = !onLoopback
	switch {
	case onTCP:
		s.node, err = l.start(nodeKey{nid: from, user: true})
	case l.kernelCanSend(way):
		err = nil
	}
	return s, err
}

func (l *local) startOwn(from, to nid.NID) (*lnet.Node, error) {
	wouldAnswerItself := from == to && to != nid.Loopback()
	if wouldAnswerItself || l.TakeNoNID || l.kernel.Has(from) {
		return nil, lnet.ErrAddressInUse
	}
	return l.start(nodeKey{nid: from})
}

// kernelCanSend is false for a route that only the configuration has.
func (l *local) kernelCanSend(way localnode.Way) bool {
	return l.kernel.Has(way.From.NID) && (!way.Gateway.IsValid() || l.Config == nil)
}

// ping gives no word on which NIDs are up if the kernel sends it, and cannot choose the gateway.
func (l *local) ping(ctx context.Context, s sender, to nid.NID) (reply lnet.PingReply, err error) {
	if s.node != nil {
		return s.node.Ping(ctx, to, lnet.PingOptions{Source: s.from, Gateway: s.gateway})
	}
	answer, err := l.host.Ping(ctx, s.from, to)
	if err != nil {
		return reply, errors.Join(ctx.Err(), err)
	}
	for _, id := range answer.NIDs {
		reply.NIs = append(reply.NIs, lnet.PingNI{NID: id, Up: true})
	}
	return reply, nil
}

func (l *local) start(key nodeKey) (*lnet.Node, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	started, ok := l.nodes[key]
	if !ok {
		config, i, start := l.config, l.Interface, lnet.New
		if key.nid != nid.Loopback() {
			i.Net, i.Name, i.Addr = key.nid.Net(), "", key.nid.Addr()
			i.TOS, _ = l.tosOf(key.nid)
			i.Credits = nid.MaxExpansion // so that no peer waits behind one that hangs
			config.Interfaces = []lnet.Interface{i}
		}
		if key.user {
			start = lnet.NewUserProcess
		}
		started.node, started.err = start(config, l.NodeOptions...)
		l.nodes[key] = started
	}
	return started.node, started.err
}

// started lists the nodes that the check has started.
func (l *local) started() (nodes []*lnet.Node) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, started := range l.nodes {
		if started.node != nil {
			nodes = append(nodes, started.node)
		}
	}
	return nodes
}

func (l *local) close(ctx context.Context) {
	var closing sync.WaitGroup
	closing.Go(func() { _ = l.prober.Close() })
	for _, node := range l.started() {
		closing.Go(func() { _ = node.Close(ctx) })
	}
	closing.Wait()
}
