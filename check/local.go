package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/internal/service/sender"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/tcp"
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
	senders  sender.Pool

	// These are read for a mount string, and guarded by the run's mutex.
	modules        kernel.Modules
	isMeantToMount bool
}

// pair is a local NID and a neighbour's.
type pair struct{ from, to nid.NID }

func newLocal(o Options, h kernel.Host) *local {
	l := &local{identity: newIdentity(o, h), host: h}
	l.senders = sender.Pool{Config: l.configFor, Options: o.NodeOptions, Host: h, Kernel: l.kernel, TakeNoNID: o.TakeNoNID}
	if o.Node != nil {
		l.prober, l.settings, l.before = o.Node.NewProber(), o.Node.Settings().Interfaces, trafficOf(o.Node)
		return l
	}
	if l.Config != nil {
		l.settings = l.Config.Interfaces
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

// handshake probes a neighbour, but on o2ib not one that is connected already, since each probe there is a line in its log.
func (l *local) handshake(ctx context.Context, from, to nid.NID) (lnd.Handshake, error) {
	existing, isConnected := l.before[pair{from, to}]
	isSelf := to == nid.Loopback() || (l.Node != nil && from == to)
	onlyKernelKnowsNet := !hasDriver(to.Net()) && l.kernel.Has(from)
	if (isConnected && (l.OnePing || to.Net().Type != nid.TCP)) || isSelf || onlyKernelKnowsNet {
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
	case wasTried && failure.Fault == lnd.FaultNoListener && l.listensAtUsualPort(ctx, from, to):
		failure.Err, failure.Advice = fmt.Errorf("%w, %w", failure.Err, errAtUsualPort), "give the module lnet one accept_port on every node"
	}
	return seen, err
}

var errAtUsualPort = fmt.Errorf("though its LNet listens at the default port, %d", tcp.DefaultPort)

// listensAtUsualPort tries the default port where the kernel's LNet has another.
func (l *local) listensAtUsualPort(ctx context.Context, from, to nid.NID) bool {
	if !l.isKernels || l.isPortGiven || l.acceptPort() == tcp.DefaultPort || to.Net().Type != nid.TCP {
		return false
	}
	prober := lnet.NewProber(lnet.Config{}, l.NodeOptions...)
	defer func() { _ = prober.Close() }() // it holds nothing on tcp
	_, err := prober.Handshake(ctx, from, to)
	return err == nil
}

func (l *local) acceptPort() uint16 { return cmp.Or(l.AcceptPort, tcp.DefaultPort) }

// senderFor fails with [lnet.ErrAddressInUse] if nothing more than a probe is harmless.
// On tcp only requests need the NID itself, since a kernel dials it before it sends a reply. No kernel is on loopback.
func (l *local) senderFor(way localnode.Way, to nid.NID, makesRequests bool) (sender.Sender, error) {
	if l.Node != nil {
		return sender.Sender{Node: l.Node, From: way.From.NID, Gateway: way.Gateway}, nil
	}
	return l.senders.For(way, to, makesRequests && !way.From.NID.Addr().IsLoopback())
}

func (l *local) configFor(source nid.NID) lnet.Config {
	config, i := l.config, l.Interface
	if source != nid.Loopback() {
		i.Net, i.Name, i.Addr = source.Net(), "", source.Addr()
		i.TOS, _ = l.tosOf(source)
		i.Credits = nid.MaxExpansion // so that no peer waits behind one that hangs
		config.Interfaces = []lnet.Interface{i}
	}
	return config
}

// entryOf returns the NIDs that the node in use holds to be a peer's.
func (l *local) entryOf(from, to nid.NID) (nids []nid.NID) {
	if l.Node != nil {
		peer, _ := l.Node.Peer(to)
		for _, ni := range peer.NIs {
			nids = append(nids, ni.NID)
		}
	} else if l.kernel.Has(from) {
		peer, _ := l.host.Peer(to) // it may never have talked to it
		for _, ni := range peer {
			nids = append(nids, ni.NID)
		}
	}
	return nids
}

func (l *local) close(ctx context.Context) {
	var closing sync.WaitGroup
	closing.Go(func() { _ = l.prober.Close() })
	_ = l.senders.Close(ctx)
	closing.Wait()
}
