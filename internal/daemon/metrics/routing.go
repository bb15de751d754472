package metrics

import (
	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/bit"
)

var (
	routeUp         = gauge("lnetd_route_up", "Whether a route is up.", "net", "gateway")
	routedMessages  = counter("lnetd_routed_messages_total", "Messages that this node forwarded.")
	routedBytes     = counter("lnetd_routed_bytes_total", "Payload bytes that this node forwarded.")
	routerBuffers   = newLevelFamilies("lnetd_router_buffers", "router buffers", "pool")
	routerMemory    = gauge("lnetd_router_memory_bytes", "Memory that a pool of router buffers has grown to.", "pool")
	routerState     = gauge("lnetd_router_state", "1 for the node's state as a router, and 0 for the others.", "state")
	routerInTransit = gauge("lnetd_router_messages_in_transit", "Messages for other nodes that are in the router.")
	drainSenders    = gauge("lnetd_router_drain_senders", "Neighbours that have sent through the draining router in the last second.")
	drainUntold     = gauge("lnetd_router_drain_untold_peers", "Users of the draining router that have yet to learn of the drain.")
)

func collectDrain(out samples, r lnet.RoutingInfo, leavesService bool) {
	emit(out, routerState, bit.Of(r.Routing), "on")
	emit(out, routerState, bit.Of(leavesService && !r.Drained), "draining")
	emit(out, routerState, bit.Of(leavesService && r.Drained), "drained")
	emit(out, routerState, bit.Of(!r.Routing && !leavesService), "off")
	emit(out, routerInTransit, r.InTransit)
	emit(out, drainSenders, r.Senders)
	emit(out, drainUntold, r.Untold)
}

func collectRouting(out samples, s lnet.Stats, routes []lnet.RouteInfo, pools [3]lnet.PoolInfo) {
	emit(out, routedMessages, s.Routed)
	emit(out, routedBytes, s.RoutedBytes)
	for _, r := range routes {
		emit(out, routeUp, bit.Of(r.Up), r.Net.String(), r.Gateway.String())
	}
	for class, name := range [len(pools)]string{"tiny", "small", "large"} {
		routerBuffers.emit(out, pools[class].Credits, name)
		emit(out, routerMemory, pools[class].Bytes, name)
	}
}
