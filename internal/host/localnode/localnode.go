// Package localnode describes the LNet node for which a command speaks: the kernel's, a daemon's, or one that files describe.
package localnode

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/nid"
)

// Node is a node's interfaces and routes.
type Node struct {
	// Name stands for the node in a sentence, as "the kernel's LNet" does.
	Name   string
	NIs    []NI // without 0@lo
	Routes []GatewayRoute
}

// NI is a local interface.
type NI struct {
	NID   nid.NID
	Depth int    // peer_credits
	Down  string // why, if it is down
}

// GatewayRoute leads to a remote net.
type GatewayRoute struct {
	Net     nid.Net
	Gateway nid.NID
	Hops    int    // 0 if unset
	Down    string // why, if the node does not use it
}

// Way is how a message leaves. It has no route if the target is on the interface's net.
type Way struct {
	From NI
	GatewayRoute
}

// Hop returns the neighbour that takes a message for a NID.
func (w Way) Hop(to nid.NID) nid.NID { return cmp.Or(w.Gateway, to) }

// Has reports whether one of the node's interfaces has a NID. A nil node has none.
func (n *Node) Has(id nid.NID) bool {
	return n != nil && slices.ContainsFunc(n.NIs, func(ni NI) bool { return ni.NID == id })
}

// IsRouted reports whether the node reaches a NID only through a gateway.
func (n *Node) IsRouted(to nid.NID) bool {
	ways, _ := n.Ways(to)
	return len(ways) > 0 && ways[0].Gateway.IsValid()
}

// HasRoute reports whether the node has a route to the same net through the same gateway.
func (n *Node) HasRoute(r GatewayRoute) bool {
	return slices.ContainsFunc(n.Routes, func(own GatewayRoute) bool { return own.Net == r.Net && own.Gateway == r.Gateway })
}

// Ways returns a direct way to a NID from each interface on its net, or else one for each gateway and each interface on that one's net.
// LNet uses them all. The interface that IP routes through comes first. The error is a [*NoWayError].
func (n *Node) Ways(to nid.NID) (ways []Way, err error) {
	for _, from := range n.interfacesFor(to) {
		ways = append(ways, Way{From: from})
	}
	if len(ways) > 0 {
		return ways, nil
	}
	for _, route := range n.Routes {
		if route.Net == to.Net() {
			for _, from := range n.interfacesFor(route.Gateway) {
				ways = append(ways, Way{from, route})
			}
		}
	}
	if len(ways) == 0 {
		return nil, &NoWayError{n, to}
	}
	slices.SortStableFunc(ways, func(a, b Way) int { return a.Gateway.Compare(b.Gateway) }) // a kernel shuffles its routes
	return ways, nil
}

func (n *Node) interfacesFor(neighbour nid.NID) []NI {
	isSelf := n.Has(neighbour)
	onNet := slices.DeleteFunc(slices.Clone(n.NIs), func(ni NI) bool {
		return ni.NID.Net() != neighbour.Net() || ni.NID.IsLarge() != neighbour.IsLarge() || (isSelf && ni.NID != neighbour)
	})
	if len(onNet) > 1 {
		routed, _ := host.SourceFor(neighbour.Addr())
		if i := slices.IndexFunc(onNet, func(ni NI) bool { return ni.NID.Addr() == routed }); i > 0 {
			onNet[0], onNet[i] = onNet[i], onNet[0]
		}
	}
	return onNet
}

// NoWayError says that a node would never send to a NID.
type NoWayError struct {
	Node *Node
	To   nid.NID
}

func (e *NoWayError) Error() string {
	var has []string
	for _, ni := range e.Node.NIs {
		has = append(has, ni.NID.String())
	}
	for _, route := range e.Node.Routes {
		if text := "a route to " + route.Net.String(); !slices.Contains(has, text) {
			has = append(has, text)
		}
	}
	return fmt.Sprintf("%s has no net or route for %v; it has %s", e.Node.Name, e.To.Net(), cmp.Or(strings.Join(has, ", "), "no net at all"))
}
