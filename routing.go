package lnet

import "github.com/lnetd/lnetd/internal/core/monitor"

// RoutingInfo is a snapshot of a node's work as a router.
//
// When [Config.Routing] is turned off, the node tells its peers and goes on forwarding while they leave. It stops
// once nothing has come for RouterCheckInterval plus RouterPingTimeout, and after three such periods at the latest.
type RoutingInfo = monitor.RoutingInfo

// Routing describes the node's work as a router. Handlers must not call it.
func (n *Node) Routing() RoutingInfo { return n.monitor.Routing() }
