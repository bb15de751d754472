package check

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

// identity is the node as which a check judges.
type identity struct {
	Options
	// node is nil if nothing describes one.
	node *localnode.Node
	// kernel is the kernel's LNet, if that can be seen, even where node is another.
	kernel    *localnode.Node
	isKernels bool // node is the kernel's, as it runs or as it will
	// acceptsNone says that the node does not listen on tcp.
	acceptsNone bool
	isPortGiven bool // by the caller
	// note says, with each result, which node it is or what could not be seen.
	note string
	// unreadFiles is why the host's files could not say which node the kernel would be, and brokenFiles why it would not start.
	unreadFiles, brokenFiles error
	addresses                []host.Address
}

func newIdentity(o Options, h kernel.Host) identity {
	id := identity{Options: o, isPortGiven: o.AcceptPort != 0}
	id.addresses, _ = host.Addresses() // without them, no link is seen to be down
	if o.Node != nil {
		id.node, id.AcceptPort = describeRunning(o.Node), o.Node.Settings().AcceptPort
		id.keepToSource()
		return id
	}
	running, unseen := h.Read()
	if running != nil {
		id.kernel = &running.Node
	}
	switch {
	case o.Config != nil:
		id.node, id.acceptsNone = describeConfig(o.Config), o.Config.Accept == tcp.AcceptNone
		id.adopt(o.Config.AcceptPort, o.Config.Service, "judged as the node that the configuration describes")
	case running != nil && o.Source.IsValid() && !running.Has(o.Source):
		id.node = &running.Node
		id.adopt(running.AcceptPort, running.Service, "judged with the routes of the kernel's LNet, from a NID that it lacks")
	case running != nil:
		id.node, id.isKernels = &running.Node, !o.Source.IsValid()
		id.acceptsNone = running.AcceptsNone
		id.adopt(running.AcceptPort, running.Service, "judged as the kernel's LNet")
	case !o.Source.IsValid():
		id.readFiles(h)
	}
	if unseen != nil && o.Config == nil {
		id.note = strings.TrimPrefix(id.note+"; "+unseen.Error(), "; ")
	}
	id.keepToSource()
	return id
}

// readFiles judges as the node that the kernel's LNet will be, if the host's files name its nets.
func (id *identity) readFiles(h kernel.Host) {
	here, _ := config.ThisHost() // without addresses, each interface is reported as missing
	node, paths, err := config.KernelNode(h.Files, here)
	switch {
	case errors.Is(err, host.ErrMissing):
		id.node, id.brokenFiles = &localnode.Node{}, err
	case err != nil:
		id.unreadFiles, id.note = err, "this host's LNet files were left aside, since they cannot be understood"
		return
	case node == nil:
		return
	default:
		id.node = describeConfig(node)
		id.Config, id.node.Name, id.acceptsNone = node, "the LNet of this host's files", node.Accept == tcp.AcceptNone
		id.adopt(node.AcceptPort, node.Service, "judged as the node that this host's files describe: "+strings.Join(paths, ", "))
	}
	id.isKernels = true
}

func (id *identity) addressOf(addr netip.Addr) (host.Address, bool) {
	i := slices.IndexFunc(id.addresses, func(a host.Address) bool { return a.Has(addr) })
	if i < 0 {
		return host.Address{}, false
	}
	return id.addresses[i], true
}

// hasAddress reports whether a NID's address is this host's.
func (id *identity) hasAddress(n nid.NID) bool {
	_, found := id.addressOf(n.Addr())
	return found
}

func (id *identity) adopt(acceptPort, service uint16, note string) {
	id.AcceptPort, id.Service = cmp.Or(id.AcceptPort, acceptPort), cmp.Or(id.Service, service)
	id.note = note
}

func describeRunning(node *lnet.Node) *localnode.Node {
	described := &localnode.Node{Name: "the running node"}
	for _, i := range node.Interfaces()[1:] {
		described.NIs = append(described.NIs, localnode.NI{NID: i.NID, Depth: i.PeerCredits, Down: i.DownBecause})
	}
	for _, r := range node.Routes() {
		described.Routes = append(described.Routes, localnode.GatewayRoute{Net: r.Net, Gateway: r.Gateway, Hops: r.Hops, Down: r.DownBecause})
	}
	return described
}

func describeConfig(config *lnet.Config) *localnode.Node {
	described := &localnode.Node{Name: "the configuration"}
	for _, i := range config.Interfaces {
		ni := localnode.NI{NID: nid.FromAddr(i.Addr, i.Net), Depth: i.PeerCredits}
		if !i.Addr.IsValid() {
			address, err := host.Find(i.Name, i.Addr)
			if err != nil {
				continue
			}
			ni.NID = nid.FromAddr(address.Prefix.Addr(), i.Net)
		}
		described.NIs = append(described.NIs, ni)
	}
	for _, r := range config.Routes {
		described.Routes = append(described.Routes, localnode.GatewayRoute{Net: r.Net, Gateway: r.Gateway, Hops: r.Hops})
	}
	return described
}

// keepToSource leaves the node only the interface that was asked for. A check's own node can take any address of this host.
func (id *identity) keepToSource() {
	if !id.Source.IsValid() {
		return
	}
	only := localnode.Node{Name: "the source " + id.Source.String()}
	if id.node != nil {
		only.Routes = id.node.Routes
		only.NIs = slices.DeleteFunc(slices.Clone(id.node.NIs), func(ni localnode.NI) bool { return ni.NID != id.Source })
	}
	if len(only.NIs) == 0 && id.Node == nil {
		only.NIs = []localnode.NI{{NID: id.Source}}
	}
	id.node = &only
}

// unusableError says that this host would never send to a NID.
type unusableError struct{ error }

func (e unusableError) Unwrap() error { return e.error }

func unusable(err error, advice string) error {
	return &lnd.ConnError{Stage: lnd.StageLocal, Fault: lnd.FaultNoInterface, Err: unusableError{err}, Advice: advice}
}

func isUnusable(err error) bool {
	_, is := errors.AsType[unusableError](err)
	return is
}

func hasDriver(net nid.Net) bool { return net.Type == nid.TCP || net.Type == nid.O2IB }

// guesses reports whether nothing says how this host reaches a NID. No kernel has a NID on loopback.
func (id *identity) guesses(to nid.NID) bool {
	return id.node == nil || (id.isKernels && hasDriver(to.Net()) && to.Addr().IsLoopback())
}

// ways returns how a NID is to be reached: from each interface, directly or through each gateway.
func (id *identity) ways(to nid.NID) ([]localnode.Way, error) {
	ways, err := id.plannedWays(to)
	for i, way := range ways {
		if own, isOurs := id.addressOf(way.From.NID.Addr()); isOurs && !own.Up {
			ways[i].From.Down = fmt.Sprintf("the link of %s is down", own.Interface)
		}
	}
	return ways, err
}

func (id *identity) hasNetFor(to nid.NID) bool {
	_, err := id.ways(to)
	return !isUnusable(err)
}

func (id *identity) plannedWays(to nid.NID) ([]localnode.Way, error) {
	switch {
	case to.Net().Type == nid.Lo:
		return []localnode.Way{{From: localnode.NI{NID: to}}}, nil
	case id.guesses(to):
		return id.guessWay(to)
	case id.brokenFiles != nil:
		return nil, &lnd.ConnError{Stage: lnd.StageLocal, Fault: lnd.FaultNoInterface, Err: id.brokenFiles, Advice: "the kernel's LNet would not start: correct the file, or the interface"}
	}
	ways, err := id.node.Ways(to)
	switch {
	case err == nil:
		return ways, nil
	case id.Source.IsValid():
		return nil, unusable(err, fmt.Sprintf("choose a --source on %v, or on the net of a gateway to it", to.Net()))
	}
	return nil, unusable(err, fmt.Sprintf("give this client the net %v or a route to it, or name a NID that the peer has on one of this client's nets", to.Net()))
}

func (id *identity) guessWay(to nid.NID) ([]localnode.Way, error) {
	if !hasDriver(to.Net()) {
		return nil, unusable(fmt.Errorf("lnetd has no driver for %v", to.Net()), "check a tcp or o2ib NID of the peer")
	}
	addr, err := host.SourceFor(to.Addr())
	isOnSubnet := func(a host.Address) bool { return a.Prefix.Contains(to.Addr()) }
	if i := slices.IndexFunc(id.addresses, isOnSubnet); i >= 0 && !id.addresses[i].Up {
		if routed, _ := id.addressOf(addr); !isOnSubnet(routed) { // the interface has taken its route down with it
			addr, err = id.addresses[i].Prefix.Addr(), nil
		}
	}
	if err != nil {
		return nil, &lnd.ConnError{
			Stage: lnd.StageRoute, Fault: lnd.FaultNoRoute, Err: unusableError{err},
			Advice: "bring up an interface on the peer's network; if an LNet router leads there, name the files with its route in --config",
		}
	}
	return []localnode.Way{{From: localnode.NI{NID: nid.FromAddr(addr, to.Net())}}}, nil
}
