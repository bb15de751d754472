package lnetctl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/internal/service/sender"
	"github.com/lnetd/lnetd/nid"
)

// ownNodes sends a command's pings when there is no daemon. Beside the kernel's LNet, it takes the ways that the kernel would.
type ownNodes struct {
	flags   *cmdline.ClientFlags
	senders sender.Pool
	unseen  error // why a kernel's LNet that is loaded cannot be read

	mu      sync.Mutex
	sources []nid.NID // that have been chosen
	hasMet  map[nid.NID]bool
}

func newOwnNodes(ctx context.Context, flags *cmdline.ClientFlags) *ownNodes {
	o := &ownNodes{flags: flags, hasMet: map[nid.NID]bool{}}
	o.senders.Host = kernel.FromContext(ctx)
	o.senders.Config = func(source nid.NID) lnet.Config { return flags.TransientConfig(source) }
	var running *kernel.LNet
	if running, o.unseen = o.senders.Host.Read(); running != nil {
		flags.AdoptPorts(running.AcceptPort, running.Service)
		o.senders.Kernel = &running.Node
	}
	return o
}

func (o *ownNodes) ping(ctx context.Context, request control.PingRequest) (answer, error) {
	ctx, cancel := request.Limit(ctx)
	defer cancel()
	way, err := o.wayTo(request.To, request.Gateway)
	var got answer
	if err == nil {
		got, err = o.pingOn(ctx, way, request)
	}
	if o.unseen != nil && err != nil {
		err = fmt.Errorf("%w (%w)", err, o.unseen)
	} else if o.unseen != nil && got.note != "" {
		got.note += "; " + o.unseen.Error()
	}
	return got, err
}

// gateways has only those on tcp: on o2ib the kernel sends the ping, and chooses the gateway itself.
func (o *ownNodes) gateways(_ context.Context, to nid.NID) (list []nid.NID) {
	if o.senders.Kernel == nil {
		return nil
	}
	ways, _ := o.senders.Kernel.Ways(to) // the first ping reports that there is none
	for _, w := range ways {
		if isUsable(w) && w.Gateway.Net().Type == nid.TCP && !slices.Contains(list, w.Gateway) {
			list = append(list, w.Gateway)
		}
	}
	return list
}

func isUsable(w localnode.Way) bool { return w.Down == "" && w.From.Down == "" }

// wayTo returns a way through the gateway, if that is set.
func (o *ownNodes) wayTo(to, gateway nid.NID) (localnode.Way, error) {
	isLocal := to == nid.Loopback() || (to.Net().Type == nid.TCP && to.Addr().IsLoopback()) // no kernel has a NID on loopback
	running, source := o.senders.Kernel, o.flags.Source
	if running == nil || isLocal || (source.IsValid() && !running.Has(source)) {
		from, err := o.sourceFor(to)
		return localnode.Way{From: localnode.NI{NID: from}}, err
	}
	ways, err := running.Ways(to)
	if err != nil {
		return localnode.Way{}, fmt.Errorf("cannot reach %v: %w", to, err)
	}
	if source.IsValid() {
		ways = slices.DeleteFunc(ways, func(w localnode.Way) bool { return w.From.NID != source })
	}
	if gateway.IsValid() {
		ways = slices.DeleteFunc(ways, func(w localnode.Way) bool { return w.Gateway != gateway })
	}
	if usable := slices.IndexFunc(ways, isUsable); usable >= 0 {
		return ways[usable], nil
	}
	return localnode.Way{}, fmt.Errorf("cannot reach %v: %s; see 'lnetd doctor'", to, describeDown(ways))
}

func describeDown(ways []localnode.Way) string {
	var gateways []nid.NID
	for _, way := range ways {
		if way.From.Down == "" && !slices.Contains(gateways, way.Gateway) {
			gateways = append(gateways, way.Gateway)
		}
	}
	switch {
	case len(ways) == 0:
		return "the --source is on no net that leads there"
	case len(gateways) == 0:
		return fmt.Sprintf("the kernel's interface %v is down", ways[0].From.NID)
	}
	return fmt.Sprintf("the kernel's routes to %v are all down, through %v", ways[0].Net, gateways)
}

func (o *ownNodes) sourceFor(to nid.NID) (nid.NID, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	source, err := o.flags.SourceFor(to)
	for _, chosen := range o.sources { // SourceFor passes over loopback addresses that are taken, ours too
		if chosen.Net() == to.Net() && chosen != to && chosen.Addr().IsLoopback() && source.Addr().IsLoopback() && chosen.IsLarge() == to.IsLarge() {
			return chosen, err
		}
	}
	if err == nil && !slices.Contains(o.sources, source) {
		o.sources = append(o.sources, source)
	}
	return source, err
}

const takenNote = "another node on this host has %v, so lnetd %s"

func (o *ownNodes) pingOn(ctx context.Context, way localnode.Way, request control.PingRequest) (got answer, err error) {
	s, err := o.senders.For(way, request.To, true)
	if errors.Is(err, lnet.ErrAddressInUse) {
		return o.probe(ctx, s.From, request.To)
	}
	if err != nil {
		return got, err
	}
	if s.Node != nil && s.Gateway.IsValid() {
		o.meetGateway(ctx, s)
	}
	began := time.Now()
	reply, err := s.Ping(ctx, request.To)
	got = answer{reply: &reply, took: time.Since(began)}
	switch {
	case s.Node == nil && err != nil:
		return got, fmt.Errorf("%v gave the kernel's LNet no answer (%w); 'lnetd check %[1]v' finds the cause", request.To, err)
	case s.Node == nil:
		got.note = "the kernel's LNet sent the ping, and does not say which NIDs are down"
	case s.Borrowed:
		got.note = fmt.Sprintf(takenNote, s.From, "pinged as a user process, which proves the path and the peer's LNet")
	}
	return got, err
}

// meetGateway connects to all rails of a gateway, before the first ping through it.
func (o *ownNodes) meetGateway(ctx context.Context, s sender.Sender) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.hasMet[s.Gateway] {
		return
	}
	o.hasMet[s.Gateway] = true
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	reply, _ := s.Node.Ping(ctx, s.Gateway, lnet.PingOptions{Source: s.From}) // the ping through it reports a failure
	s.ConnectRails(ctx, reply)
}

// probe contacts an o2ib peer in a form that is harmless to the node that has the source NID.
func (o *ownNodes) probe(ctx context.Context, source, to nid.NID) (answer, error) {
	prober, began := lnet.NewProber(o.flags.TransientConfig(source)), time.Now()
	_, err := prober.Probe(ctx, source, to)
	note := fmt.Sprintf(takenNote, source, "sent a request that is always rejected, which proves the address, route, listener and NID but moves no data")
	return answer{took: time.Since(began), note: note}, errors.Join(err, prober.Close())
}

func (o *ownNodes) connections(context.Context) (list []lnet.ConnectionInfo) {
	for _, node := range o.senders.Started() {
		list = append(list, node.Connections()...)
	}
	return list
}
