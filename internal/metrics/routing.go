package metrics

import lnet "github.com/lnetd/lnetd"

var (
	routeUp        = gauge("lnetd_route_up", "Whether a route is up.", "net", "gateway")
	routedMessages = counter("lnetd_routed_messages_total", "Messages that this node forwarded.")
	routedBytes    = counter("lnetd_routed_bytes_total", "Payload bytes that this node forwarded.")
	routerBuffers  = newLevelFamilies("lnetd_router_buffers", "router buffers", "pool")
	routerMemory   = gauge("lnetd_router_memory_bytes", "Memory that a pool of router buffers has grown to.", "pool")
)

func collectRouting(out samples, s lnet.Stats, routes []lnet.RouteInfo, pools [3]lnet.PoolInfo) {
	emit(out, routedMessages, s.Routed)
	emit(out, routedBytes, s.RoutedBytes)
	for _, r := range routes {
		emit(out, routeUp, oneIf(r.Up), r.Net.String(), r.Gateway.String())
	}
	for class, name := range [len(pools)]string{"tiny", "small", "large"} {
		routerBuffers.emit(out, pools[class].Credits, name)
		emit(out, routerMemory, pools[class].Bytes, name)
	}
}
