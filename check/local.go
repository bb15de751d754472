package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// local is this host's side of a check: the caller's node, or else those started for the check.
type local struct {
	Options
	config     lnet.Config
	prober     *lnet.Prober
	interfaces []lnet.InterfaceInfo // of the caller's node
	settings   []lnet.Interface     // likewise
	depths     map[[2]nid.NID]int   // of its connections, by local and remote NID

	mu    sync.Mutex
	nodes map[nodeKey]startedNode
}

type nodeKey struct {
	nid  nid.NID
	user bool
}

type startedNode struct {
	node *lnet.Node
	err  error
}

// node is one to send from.
type node struct {
	*lnet.Node
	borrowed bool // its NID is another node's, to which a kernel could send the data
}

// source is the local end of a test.
type source struct {
	nid      nid.NID
	depth    int
	indirect bool // the target is behind a router, or is this node, so it cannot be probed
}

func newLocal(o Options) *local {
	l := &local{Options: o, config: lnet.Config{AcceptPort: o.AcceptPort, Service: o.Service, Transient: true}, nodes: map[nodeKey]startedNode{}}
	if o.Node == nil {
		probes := l.config
		for _, kind := range []nid.Type{nid.TCP, nid.O2IB} {
			tos, _ := host.TOS(o.Interface.TOS, kind)
			probes.Interfaces = append(probes.Interfaces, lnet.Interface{Net: nid.Net{Type: kind}, TOS: tos})
		}
		l.prober = lnet.NewProber(probes, o.NodeOptions...)
		return l
	}
	l.prober, l.interfaces, l.depths = o.Node.NewProber(), o.Node.Interfaces(), map[[2]nid.NID]int{}
	l.settings = o.Node.Settings().Interfaces
	for _, c := range o.Node.Connections() {
		if c.State == "established" && !c.Peer.IsUser() {
			l.depths[[2]nid.NID{c.Local, c.Peer.NID}] = c.Depth
		}
	}
	return l
}

// tosOf returns the traffic class of what is sent from a NID, and where it is from.
func (l *local) tosOf(from nid.NID) (tos lnd.Setting, origin string) {
	if l.Node == nil {
		return host.TOS(l.Interface.TOS, from.Net().Type)
	}
	for _, i := range l.settings {
		if nid.FromAddr(i.Addr, i.Net) == from {
			tos = i.TOS
		}
	}
	return tos, "the running node's"
}

// unusableError says that this host would never send to a NID.
type unusableError struct{ error }

func unusable(err error, advice string) error {
	return &lnd.ConnError{Stage: lnd.StageLocal, Fault: lnd.FaultNoInterface, Err: unusableError{err}, Advice: advice}
}

func (l *local) sourceFor(to nid.NID) (source, error) {
	switch kind := to.Net().Type; {
	case kind == nid.Lo:
		return source{nid: to, indirect: true}, nil
	case l.Node != nil:
		return l.interfaceFor(to)
	case kind != nid.TCP && kind != nid.O2IB:
		return source{}, unusable(fmt.Errorf("lnetd has no driver for %v", to.Net()), "check a tcp or o2ib NID of the peer")
	case l.Source.IsValid() && l.Source.Net() != to.Net():
		return source{}, unusable(fmt.Errorf("the source %v is on another net", l.Source), fmt.Sprintf("choose a --source on %v", to.Net()))
	}
	from := source{nid: l.Source, depth: min(max(l.Interface.PeerCredits, 8), 255)}
	if from.nid.IsValid() {
		return from, nil
	}
	addr, err := host.SourceFor(to.Addr())
	if err != nil {
		return from, &lnd.ConnError{Stage: lnd.StageRoute, Fault: lnd.FaultNoRoute, Err: err, Advice: "bring up an interface on the peer's network, or add a route to it"}
	}
	from.nid = nid.FromAddr(addr, to.Net())
	return from, nil
}

// interfaceFor keeps to the target's own net, where the node itself would fall back to another NID of the peer.
func (l *local) interfaceFor(to nid.NID) (source, error) {
	if slices.Contains(l.Node.NIDs(), to) {
		return source{nid: to, indirect: true}, nil
	}
	routed, _ := host.SourceFor(to.Addr())
	chosen, noPath := l.Node.Source(to)
	rank := func(i lnet.InterfaceInfo) int {
		return slices.Index([]bool{i.Up && i.NID.Addr() == routed, i.Up && i.NID == chosen, i.Up, true}, true)
	}
	onNet := slices.DeleteFunc(slices.Clone(l.interfaces), func(i lnet.InterfaceInfo) bool {
		otherSource := l.Source.IsValid() && i.NID != l.Source
		return i.NID.Net() != to.Net() || i.NID.IsLarge() != to.IsLarge() || otherSource
	})
	if len(onNet) == 0 && noPath != nil {
		return source{}, markUnusable(noPath)
	}
	if len(onNet) == 0 { // there may be a router, and the ping will tell
		return source{nid: cmp.Or(l.Source, chosen), indirect: true}, nil
	}
	best := slices.MinFunc(onNet, func(a, b lnet.InterfaceInfo) int { return cmp.Compare(rank(a), rank(b)) })
	if !best.Up {
		return source{}, &lnd.ConnError{Stage: lnd.StageLocal, Fault: lnd.FaultNoInterface, Err: fmt.Errorf("%v is down: %s", best.NID, best.DownBecause), Advice: "see 'ip link' and 'rdma link'"}
	}
	return source{nid: best.NID, depth: best.PeerCredits}, nil
}

// markUnusable takes a node's error for a NID on whose net it has no interface. A route that is down is a real failure.
func markUnusable(err error) error {
	if failure, ok := errors.AsType[*lnd.ConnError](err); ok && failure.Stage == lnd.StageLocal {
		return unusable(failure.Err, failure.Advice)
	}
	return err
}

// nodeFor fails with [lnet.ErrAddressInUse] if nothing more than a probe is harmless.
//
// On tcp the check is a user process, which no peer mistakes for this host's own node. Only
// bulk needs the NID itself, since a kernel dials it before it sends data. No kernel is on loopback.
func (l *local) nodeFor(from, to nid.NID) (node, error) {
	if l.Node != nil {
		return node{Node: l.Node}, nil
	}
	onTCP, onLoopback := from.Net().Type == nid.TCP, from.Addr().IsLoopback()
	mayBeDialed := l.Bulk && !onLoopback
	if !onTCP || mayBeDialed {
		own, err := (*lnet.Node)(nil), lnet.ErrAddressInUse
		if from != to || to == nid.Loopback() { // a node of ours would answer itself
			own, err = l.start(nodeKey{nid: from})
		}
		if err == nil || !onTCP {
			return node{Node: own}, err
		}
	}
	user, err := l.start(nodeKey{nid: from, user: true})
	return node{Node: user, borrowed: !onLoopback}, err
}

func (l *local) start(key nodeKey) (*lnet.Node, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	started, ok := l.nodes[key]
	if !ok {
		config, i, start := l.config, l.Interface, lnet.New
		if key.nid != nid.Loopback() {
			i.Net, i.Name, i.Addr = key.nid.Net(), "", key.nid.Addr()
			i.TOS, _ = host.TOS(i.TOS, i.Net.Type)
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

func (l *local) close(ctx context.Context) {
	var closing sync.WaitGroup
	closing.Go(func() { _ = l.prober.Close() })
	for _, started := range l.nodes {
		if started.node != nil {
			closing.Go(func() { _ = started.node.Close(ctx) })
		}
	}
	closing.Wait()
}
