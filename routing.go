package lnet

// RoutingInfo is a snapshot of a node's work as a router.
//
// When [Config.Routing] is turned off, the node tells its peers and goes on forwarding while they leave. It stops
// once nothing has come for RouterCheckInterval plus RouterPingTimeout, and after three such periods at the latest.
type RoutingInfo struct {
	// Routing is the setting, which is what peers are told.
	Routing bool `json:"routing"`
	// Forwarding says that messages for other nodes are still passed on.
	Forwarding bool `json:"forwarding"`
	// Drained says that routing is off, the peers know it, and nothing has come through for a second.
	Drained bool `json:"drained"`
	// InTransit is the number of messages in the router.
	InTransit int `json:"in_transit"`
	// Senders, during a drain, is the number of neighbours that have sent through the router in the last second.
	Senders int `json:"senders"`
	// Untold, during a drain, is the number of the router's users that have yet to learn of it.
	Untold int `json:"untold"`
}

// Routing describes the node's work as a router. Handlers must not call it.
func (n *Node) Routing() RoutingInfo { return RoutingInfo(n.monitor.Drain()) }
