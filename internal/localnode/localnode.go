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
	Routes []Route
}

// NI is a local interface.
type NI struct {
	NID   nid.NID
	Depth int    // peer_credits
	Down  string // why, if it is down
}

// Route leads to a remote net.
type Route struct {
	Net     nid.Net
	Gateway nid.NID
	Hops    int    // 0 if unset
	Down    string // why, if the node does not use it
}

// Way is how a message leaves. It has no route if the target is on the interface's net.
type Way struct {
	From NI
	Route
}

// Hop returns the neighbour that takes a message for a NID.
func (w Way) Hop(to nid.NID) nid.NID { return cmp.Or(w.Gateway, to) }

// Has reports whether one of the node's interfaces has a NID. A nil node has none.
func (n *Node) Has(id nid.NID) bool {
	return n != nil && slices.ContainsFunc(n.NIs, func(ni NI) bool { return ni.NID == id })
}

// Ways returns the one direct way to a NID, or else one through each gateway. The error is a [*NoWayError].
// Of several interfaces on a net it takes the one that IP routes through, then preferred, then any that is up.
func (n *Node) Ways(to, preferred nid.NID) (ways []Way, err error) {
	if from, found := n.interfaceFor(to, preferred); found {
		return []Way{{From: from}}, nil
	}
	for _, route := range n.Routes {
		if route.Net != to.Net() {
			continue
		}
		if from, found := n.interfaceFor(route.Gateway, preferred); found {
			ways = append(ways, Way{from, route})
		}
	}
	if len(ways) == 0 {
		return nil, &NoWayError{n, to}
	}
	slices.SortFunc(ways, func(a, b Way) int { return a.Gateway.Compare(b.Gateway) }) // a kernel shuffles its routes
	return ways, nil
}

func (n *Node) interfaceFor(neighbour, preferred nid.NID) (NI, bool) {
	onNet := slices.DeleteFunc(slices.Clone(n.NIs), func(ni NI) bool {
		return ni.NID.Net() != neighbour.Net() || ni.NID.IsLarge() != neighbour.IsLarge()
	})
	switch len(onNet) {
	case 0:
		return NI{}, false
	case 1:
		return onNet[0], true
	}
	routed, _ := host.SourceFor(neighbour.Addr())
	rank := func(ni NI) int {
		up := ni.Down == ""
		return slices.Index([]bool{ni.NID == neighbour, up && ni.NID.Addr() == routed, up && ni.NID == preferred, up, true}, true)
	}
	return slices.MinFunc(onNet, func(a, b NI) int { return cmp.Compare(rank(a), rank(b)) }), true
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
