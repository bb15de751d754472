package control

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"sync"
	"sync/atomic"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

// The routes of lnetctl's commands. Those that answer with a report have changed nothing if it has errors.
const (
	Describe    Endpoint[struct{}, Description]        = "/v1/describe"
	Change      Endpoint[config.Change, config.Report] = "/v1/change"
	Import      Endpoint[ImportRequest, config.Report] = "/v1/import"
	Configure   Endpoint[struct{}, config.Report]      = "/v1/configure"
	SetHealth   Endpoint[HealthRequest, struct{}]      = "/v1/health/set"
	ResetStats  Endpoint[struct{}, struct{}]           = "/v1/stats/reset"
	Faults      Endpoint[struct{}, []lnet.FaultInfo]   = "/v1/faults"
	AddFault    Endpoint[lnet.Fault, struct{}]         = "/v1/faults/add"
	DeleteFault Endpoint[FaultSelector, struct{}]      = "/v1/faults/delete"
	ResetFaults Endpoint[FaultSelector, struct{}]      = "/v1/faults/reset"
)

// Description is a node's configuration, and the state of its interfaces, routes and buffers.
type Description struct {
	Config     config.Summary       `json:"config"`
	Interfaces []lnet.InterfaceInfo `json:"interfaces"`
	Routes     []lnet.RouteInfo     `json:"routes"` // in the order of Config's
	Pools      [3]lnet.PoolInfo     `json:"pools"`
}

// ImportRequest asks for files to be added or deleted.
type ImportRequest struct {
	Verb  config.Verb   `json:"verb"`
	Files []config.File `json:"files"`
}

// HealthRequest sets the health of local interfaces or of peers' NIDs.
type HealthRequest struct {
	NIDs  []nid.NID `json:"nids"`
	Value int       `json:"value"`
}

// FaultSelector picks drop rules or delay rules: all, or those with exactly these patterns.
type FaultSelector struct {
	Delay       bool        `json:"delay"`
	All         bool        `json:"all"`
	Source      nid.Pattern `json:"source,omitzero"`
	Destination nid.Pattern `json:"destination,omitzero"`
}

// Picks reports whether a rule is selected.
func (s FaultSelector) Picks(f lnet.Fault) bool {
	sameKind := s.Delay == (f.Delay > 0)
	samePatterns := s.Source.Equal(f.Source) && s.Destination.Equal(f.Destination)
	return sameKind && (s.All || samePatterns)
}

// Node is the part of [lnet.Node] that an [Admin] uses. Only AllPeers and Reconfigure cost more with more peers.
type Node interface {
	Settings() lnet.Config
	ChangeSettings(func(*lnet.Config) error) error
	Reconfigure(func(*lnet.Config) error) error

	Peer(nid.NID) (lnet.PeerInfo, bool)
	AllPeers() iter.Seq[lnet.PeerInfo]
	AddPeer(lnet.PeerConfig) error
	DeletePeer(nid.NID, ...nid.NID) error

	Interfaces() []lnet.InterfaceInfo
	Routes() []lnet.RouteInfo
	RouterBuffers() [3]lnet.PoolInfo
	Routing() lnet.RoutingInfo
	SetHealth(nid.NID, int) error
	ResetStats()

	Faults() []lnet.FaultInfo
	AddFault(lnet.Fault) error
	DeleteFaults(func(lnet.Fault) bool) int
	ResetFaults(func(lnet.Fault) bool)
}

// Admin changes a node's configuration, and keeps the part that the node does not.
type Admin struct {
	// Host looks at the machine. It may be replaced before the first request.
	Host func() (config.Host, error)

	node Node

	mu   sync.Mutex
	kept config.Kept
	// outOfService is written under mu, and read without it.
	outOfService atomic.Bool
}

// NewAdmin serves lnetctl's routes for a node that was made from a state with kept.
// startup reads anew what the daemon was started with.
func NewAdmin(mux *http.ServeMux, node Node, kept config.Kept, startup func() config.Change) *Admin {
	a := &Admin{Host: config.ThisHost, node: node, kept: kept}
	handlePeers(mux, node)
	Describe.handle(mux, anyUser, a.describe)
	snapshot(mux, Routing, a.routing)
	configure(mux, Change, a, func(c config.Change) config.Change { return c })
	configure(mux, Import, a, ImportRequest.read)
	PreviewImport.handle(mux, administrators, a.preview)
	configure(mux, Configure, a, func(struct{}) config.Change { return startup() })
	command(mux, SetHealth, a.setHealth)
	command(mux, ResetStats, func(struct{}) ([]string, error) {
		node.ResetStats()
		return []string{"reset the statistics"}, nil
	})
	snapshot(mux, Faults, node.Faults)
	command(mux, AddFault, a.addFault)
	command(mux, ResetFaults, a.resetFaults)
	command(mux, DeleteFault, a.deleteFaults)
	return a
}

func (a *Admin) describe(context.Context, struct{}) (Description, error) {
	host, err := a.Host()
	a.mu.Lock()
	defer a.mu.Unlock()
	state := config.State{Node: a.node.Settings(), Kept: a.kept}
	return Description{state.Summary(host), a.node.Interfaces(), a.node.Routes(), a.node.RouterBuffers()}, err
}

func (a *Admin) setHealth(r HealthRequest) (changes []string, err error) {
	failures := make([]error, len(r.NIDs))
	for i, id := range r.NIDs {
		failures[i] = a.node.SetHealth(id, r.Value)
		if failures[i] == nil {
			changes = append(changes, fmt.Sprintf("health of %v: set to %d", id, r.Value))
		}
	}
	return changes, errors.Join(failures...)
}

func (a *Admin) addFault(f lnet.Fault) (changes []string, err error) {
	if err := a.node.AddFault(f); err != nil {
		return nil, err
	}
	return []string{"added " + describeFault(f)}, nil
}

func (a *Admin) resetFaults(s FaultSelector) (changes []string, err error) {
	changes = a.describeFaults("reset the counters of ", s)
	a.node.ResetFaults(s.Picks)
	return changes, nil
}

func (a *Admin) deleteFaults(s FaultSelector) (changes []string, err error) {
	changes = a.describeFaults("deleted ", s)
	if a.node.DeleteFaults(s.Picks) == 0 && !s.All {
		return nil, errors.New("no rule has that source and destination: list them with 'show'")
	}
	return changes, nil
}

func (a *Admin) describeFaults(verb string, s FaultSelector) (list []string) {
	for _, f := range a.node.Faults() {
		if s.Picks(f.Fault) {
			list = append(list, verb+describeFault(f.Fault))
		}
	}
	return list
}
