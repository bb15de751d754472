package mesh

import (
	"cmp"
	"context"
	"slices"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

// pinger is the LNet that sends the pings.
type pinger interface {
	share(Rings) []Pair
	ping(context.Context, Pair) error
	// canJudge reports whether a lost ping would say something about the pair.
	canJudge(Pair) bool
}

// pingerOf chooses the kernel's LNet for a node that has no NID, as on a Lustre node with no second address.
func pingerOf(ctx context.Context, node *lnet.Node) pinger {
	if len(node.Interfaces()) == 1 {
		return kernelPinger{kernel.FromContext(ctx)}
	}
	return nodePinger{node}
}

type nodePinger struct{ node *lnet.Node }

// share orders each net's routers, so that the order of the configuration does not matter.
func (n nodePinger) share(rings Rings) []Pair {
	routes := map[nid.Net][]Via{}
	for _, r := range slices.SortedFunc(slices.Values(n.node.Routes()), func(a, b lnet.RouteInfo) int { return a.Gateway.Compare(b.Gateway) }) {
		peer, _ := n.node.Peer(r.Gateway)
		routes[r.Net] = append(routes[r.Net], Via{r.Gateway, cmp.Or(peer.Primary, r.Gateway)})
	}
	return rings.Share(n.node.NIDs(), routes)
}

func (n nodePinger) ping(ctx context.Context, p Pair) error {
	_, err := n.node.Ping(ctx, p.Target, lnet.PingOptions{Source: p.Source, Gateway: p.Gateway})
	return err
}

// canJudge is false for a gateway that has turned routing off. Pings through it would keep its drain from ending, and then be lost.
func (n nodePinger) canJudge(p Pair) bool {
	return !p.Gateway.IsValid() || !monitor.Of(n.node).IsRoutingOff(p.Gateway)
}

type kernelPinger struct{ host kernel.Host }

// share names no gateway, since the kernel chooses it. The kernel cannot be asked to ping from an IPv6 NID.
func (k kernelPinger) share(rings Rings) (pairs []Pair) {
	running, _ := k.host.Read()
	if running == nil {
		return nil
	}
	var own []nid.NID
	for _, ni := range running.NIs {
		own = append(own, ni.NID)
	}
	routes := map[nid.Net][]Via{}
	for _, r := range running.Routes {
		routes[r.Net] = append(routes[r.Net], Via{Gateway: r.Gateway})
	}
	for _, p := range rings.Share(own, routes) {
		p.Via = Via{}
		if !p.Source.IsLarge() && !slices.Contains(pairs, p) {
			pairs = append(pairs, p)
		}
	}
	return pairs
}

func (k kernelPinger) ping(ctx context.Context, p Pair) error {
	_, err := k.host.Ping(ctx, p.Source, p.Target)
	return err
}

// canJudge is false while the kernel is wedged, has given up the interface, or refuses this process.
func (k kernelPinger) canJudge(p Pair) bool {
	_, err := k.host.LocalHealth(p.Source)
	return err == nil
}
