package config

import (
	"cmp"
	"net/netip"
	"strings"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// Summary holds a configuration's effective values, under the names that lnetctl shows.
type Summary struct {
	Interfaces []InterfaceSummary `json:"interfaces"`
	Routes     []RouteSummary     `json:"routes"`
	Rules      []lnet.Rule        `json:"udsp"`
	Settings   Values             `json:"settings"`
	Accept     string             `json:"accept"`
	Allow      string             `json:"allow,omitempty"`
}

// InterfaceSummary holds an interface's effective values.
type InterfaceSummary struct {
	NID  nid.NID `json:"nid"`
	Name string  `json:"name"`
	// Secondary says that the name alone would give another address.
	Secondary bool   `json:"secondary,omitempty"`
	Tunables  Values `json:"tunables"`
	CPT       string `json:"cpt"`
}

// RouteSummary holds a route's effective values. Its Hop is -1 if unset.
type RouteSummary struct {
	Net               nid.Net `json:"net"`
	Gateway           nid.NID `json:"gateway"`
	Hop               int64   `json:"hop"`
	Priority          int64   `json:"priority"`
	HealthSensitivity int64   `json:"health_sensitivity,omitempty"` // if it was given
}

// Summary returns the effective values, apart from the peers.
func (s *State) Summary(h Host) Summary {
	node := s.Node.Effective()
	sum := Summary{
		Interfaces: []InterfaceSummary{}, Routes: []RouteSummary{}, Rules: append([]lnet.Rule{}, node.Rules...),
		Settings: nodeKnobs.load(&node, s.Kept.node), Accept: node.Accept.String(),
	}
	sum.Settings["lnd_timeout"] = int64(lndTimeout(&node) / time.Second)
	for _, allowed := range node.Allow {
		sum.Allow = strings.TrimSpace(sum.Allow + " " + allowed.String())
	}
	for _, i := range node.Interfaces {
		kept := s.Kept.interfaces[nidOf(i)]
		first, _ := h.find(i.Name, netip.Addr{}) // an interface that is gone has no first address
		sum.Interfaces = append(sum.Interfaces, InterfaceSummary{
			NID: nidOf(i), Name: i.Name, Secondary: first.Prefix.Addr() != i.Addr,
			Tunables: interfaceKnobs(i.Net.Type).load(&i, kept.values), CPT: cmp.Or(kept.cpt, "[0]"),
		})
	}
	for _, r := range node.Routes {
		given := s.Kept.routes[keyOf(r)]
		v := routeKnobs.load(&r, given)
		sum.Routes = append(sum.Routes, RouteSummary{r.Net, r.Gateway, v["hop"], v["priority"], given["health_sensitivity"]})
	}
	return sum
}

// lndTimeout is the share of a message's time that each attempt has.
func lndTimeout(node *lnet.Config) time.Duration {
	share := (node.Timeout - time.Second) / time.Duration(node.Tunables.Retries+1)
	return max(share.Truncate(time.Second), time.Second)
}
