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
	"github.com/lnetd/lnetd/internal/control"
	"github.com/lnetd/lnetd/internal/kernel"
	"github.com/lnetd/lnetd/internal/localnode"
	"github.com/lnetd/lnetd/nid"
)

// ownNodes sends a command's pings when there is no daemon: from nodes that it starts, one for each source, or else from the kernel.
type ownNodes struct {
	flags *cmdline.ClientFlags
	host  kernel.Host
	// kernel returns the kernel's LNet, if the pings are to be its own.
	kernel func() (*kernel.LNet, error)

	mu    sync.Mutex
	nodes map[nid.NID]*lnet.Node
	users map[nid.NID]*lnet.Node // user processes, beside another node with the NID
}

func newOwnNodes(ctx context.Context, flags *cmdline.ClientFlags) *ownNodes {
	o := &ownNodes{flags: flags, host: kernel.FromContext(ctx), nodes: map[nid.NID]*lnet.Node{}, users: map[nid.NID]*lnet.Node{}}
	o.kernel = sync.OnceValues(o.readKernel)
	return o
}

func (o *ownNodes) readKernel() (*kernel.LNet, error) {
	running, unseen := o.host.Read()
	if running == nil {
		return nil, unseen
	}
	o.flags.AdoptPorts(running.AcceptPort, running.Service)
	if source := o.flags.Source; source.IsValid() {
		if !running.Has(source) {
			return nil, nil
		}
		running.NIs = slices.DeleteFunc(running.NIs, func(ni localnode.NI) bool { return ni.NID != source })
	}
	return running, nil
}

func (o *ownNodes) ping(ctx context.Context, request control.PingRequest) (answer, error) {
	running, unseen := o.kernel()
	isLocal := request.To == nid.Loopback() || (request.To.Net().Type == nid.TCP && request.To.Addr().IsLoopback())
	if running != nil && !isLocal { // no kernel has a NID on loopback
		return o.pingAsKernel(ctx, running, request)
	}
	got, err := o.pingFromOwn(ctx, request)
	if unseen != nil && err != nil {
		err = fmt.Errorf("%w (%w)", err, unseen)
	} else if unseen != nil && got.note != "" {
		got.note += "; " + unseen.Error()
	}
	return got, err
}

func (o *ownNodes) pingFromOwn(ctx context.Context, request control.PingRequest) (answer, error) {
	node, source, err := o.nodeFor(request.To)
	isTaken := errors.Is(err, lnet.ErrAddressInUse)
	switch {
	case isTaken && request.To.Net().Type == nid.TCP:
		return o.pingAsUser(ctx, source, request)
	case isTaken:
		return o.probe(ctx, source, request)
	case err != nil:
		return answer{}, err
	}
	reply, err := control.Contact(node.Ping).Time(ctx, request)
	return answer{reply: &reply.PingReply, took: reply.Took}, err
}

func (o *ownNodes) nodeFor(to nid.NID) (*lnet.Node, nid.NID, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	source, err := o.flags.SourceFor(to)
	if err != nil {
		return nil, source, err
	}
	for existing := range o.nodes { // SourceFor passes over loopback addresses that are taken, ours too
		if existing.Net() == to.Net() && existing != to && existing.Addr().IsLoopback() && source.Addr().IsLoopback() && existing.IsLarge() == to.IsLarge() {
			source = existing
		}
	}
	if source == to && to != nid.Loopback() { // a node of ours would answer itself
		return nil, source, lnet.ErrAddressInUse
	}
	node, err := o.startLocked(o.nodes, source, lnet.New)
	return node, source, err
}

func (o *ownNodes) startLocked(started map[nid.NID]*lnet.Node, source nid.NID, start func(lnet.Config, ...lnet.Option) (*lnet.Node, error)) (*lnet.Node, error) {
	if node := started[source]; node != nil {
		return node, nil
	}
	node, err := start(o.flags.TransientConfig(source))
	if err == nil {
		started[source] = node
	}
	return node, err
}

const takenNote = "another node on this host has %v, so lnetd %s"

func (o *ownNodes) pingAsUser(ctx context.Context, source nid.NID, request control.PingRequest) (answer, error) {
	o.mu.Lock()
	node, err := o.startLocked(o.users, source, lnet.NewUserProcess)
	o.mu.Unlock()
	if err != nil {
		return answer{}, err
	}
	request.Source = source
	reply, err := control.Contact(node.Ping).Time(ctx, request)
	return answer{&reply.PingReply, reply.Took, fmt.Sprintf(takenNote, source, "pinged as a user process, which proves the path and the peer's LNet")}, err
}

// probe contacts an o2ib peer in a form that is harmless to the node that has the source NID.
func (o *ownNodes) probe(ctx context.Context, source nid.NID, request control.PingRequest) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, request.Timeout)
	defer cancel()
	prober, began := lnet.NewProber(o.flags.TransientConfig(source)), time.Now()
	_, err := prober.Probe(ctx, source, request.To)
	note := fmt.Sprintf(takenNote, source, "sent a request that is always rejected, which proves the address, route, listener and NID but moves no data")
	return answer{took: time.Since(began), note: note}, errors.Join(err, prober.Close())
}

// pingAsKernel takes the way that the kernel would. It leaves the sending to the kernel only where nothing else can do it.
func (o *ownNodes) pingAsKernel(ctx context.Context, running *kernel.LNet, request control.PingRequest) (answer, error) {
	ways, err := running.Ways(request.To, nid.NID{})
	if err != nil {
		return answer{}, fmt.Errorf("cannot reach %v: %w", request.To, err)
	}
	usable := slices.IndexFunc(ways, func(w localnode.Way) bool { return w.Down == "" && w.From.Down == "" })
	if usable < 0 {
		return answer{}, fmt.Errorf("cannot reach %v: %s; see 'lnetd doctor'", request.To, describeDown(ways))
	}
	way := ways[usable]
	if !way.Gateway.IsValid() && request.To.Net().Type == nid.TCP {
		return o.pingAsUser(ctx, way.From.NID, request)
	}
	limited, cancel := context.WithTimeout(ctx, request.Timeout)
	defer cancel()
	began := time.Now()
	reply, err := o.host.Ping(limited, way.From.NID, request.To)
	if err != nil {
		return answer{}, fmt.Errorf("%v gave the kernel's LNet no answer (%w); 'lnetd check %[1]v' finds the cause", request.To, err)
	}
	got := answer{&lnet.PingReply{MultiRail: reply.MultiRail}, time.Since(began), "the kernel's LNet sent the ping, and does not say which NIDs are down"}
	for _, id := range reply.NIDs {
		got.reply.NIs = append(got.reply.NIs, lnet.PingNI{NID: id, Up: true})
	}
	return got, nil
}

func describeDown(ways []localnode.Way) string {
	if from := ways[0].From; from.Down != "" {
		return fmt.Sprintf("the kernel's interface %v is down", from.NID)
	}
	var gateways []nid.NID
	for _, way := range ways {
		gateways = append(gateways, way.Gateway)
	}
	return fmt.Sprintf("the kernel's routes to %v are all down, through %v", ways[0].Net, gateways)
}

func (o *ownNodes) all() (nodes []*lnet.Node) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, started := range []map[nid.NID]*lnet.Node{o.nodes, o.users} {
		for _, node := range started {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func (o *ownNodes) connections(context.Context) (list []lnet.ConnectionInfo) {
	for _, node := range o.all() {
		list = append(list, node.Connections()...)
	}
	return list
}

func (o *ownNodes) close(ctx context.Context) (err error) {
	for _, node := range o.all() {
		err = errors.Join(err, node.Close(ctx))
	}
	return err
}
