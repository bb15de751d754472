package control

import (
	"context"
	"errors"
	"net/http"
	"sync"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

// The routes of lnetctl's commands. Those that answer with a report have changed nothing if it has errors.
const (
	Describe    Route[struct{}, Description]        = "/v1/describe"
	Change      Route[config.Change, config.Report] = "/v1/change"
	Import      Route[ImportRequest, config.Report] = "/v1/import"
	Configure   Route[struct{}, config.Report]      = "/v1/configure"
	SetHealth   Route[HealthRequest, struct{}]      = "/v1/health/set"
	ResetStats  Route[struct{}, struct{}]           = "/v1/stats/reset"
	Faults      Route[struct{}, []lnet.FaultInfo]   = "/v1/faults"
	AddFault    Route[lnet.Fault, struct{}]         = "/v1/faults/add"
	DeleteFault Route[FaultSelector, struct{}]      = "/v1/faults/delete"
	ResetFaults Route[FaultSelector, struct{}]      = "/v1/faults/reset"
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
	return s.Delay == (f.Delay > 0) && (s.All || s.Source.Equal(f.Source) && s.Destination.Equal(f.Destination))
}

// Admin changes a node's configuration, and keeps the part that the node does not.
type Admin struct {
	// Host looks at the machine. It may be replaced before the first request.
	Host func() (config.Host, error)

	node *lnet.Node
	// startup reads anew what the daemon was started with.
	startup func() (*config.Document, config.Report)

	mu   sync.Mutex
	kept config.Kept
}

// NewAdmin serves lnetctl's routes for a node that was made from a state with kept.
func NewAdmin(mux *http.ServeMux, node *lnet.Node, kept config.Kept, startup func() (*config.Document, config.Report)) *Admin {
	a := &Admin{Host: config.ThisHost, node: node, kept: kept, startup: startup}
	Describe.open(mux, a.describe)
	Change.handle(mux, func(_ context.Context, c config.Change) (config.Report, error) { return a.apply(c, config.Report{}) })
	Import.handle(mux, func(_ context.Context, r ImportRequest) (config.Report, error) {
		document, report := config.Read(r.Files...)
		return a.apply(config.Change{Verb: r.Verb, Document: document}, report)
	})
	Configure.handle(mux, func(context.Context, struct{}) (config.Report, error) {
		document, report := a.startup()
		return a.apply(config.Change{Verb: config.Add, Document: document, Fresh: true}, report)
	})
	command(mux, SetHealth, a.setHealth)
	command(mux, ResetStats, func(struct{}) error { node.ResetStats(); return nil })
	snapshot(mux, Faults, node.Faults)
	command(mux, AddFault, node.AddFault)
	command(mux, ResetFaults, func(s FaultSelector) error { node.ResetFaults(s.Picks); return nil })
	command(mux, DeleteFault, func(s FaultSelector) error {
		if node.DeleteFaults(s.Picks) == 0 && !s.All {
			return errors.New("no rule has that source and destination: list them with 'show'")
		}
		return nil
	})
	return a
}

func (a *Admin) describe() (Description, error) {
	host, err := a.Host()
	a.mu.Lock()
	defer a.mu.Unlock()
	state := config.State{Node: a.node.Config(), Kept: a.kept}
	return Description{state.Summary(host), a.node.Interfaces(), a.node.Routes(), a.node.RouterBuffers()}, err
}

// apply adds to the report of the document's reading.
func (a *Admin) apply(change config.Change, report config.Report) (config.Report, error) {
	host, err := a.Host()
	if err != nil || len(report.Errors) > 0 {
		return report, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	state := config.State{Kept: a.kept, Learned: a.learned()}
	err = a.node.Reconfigure(func(c *lnet.Config) error {
		state.Node = *c
		report.Merge(state.Apply(change, host))
		*c = state.Node
		return report.Err()
	})
	if len(report.Errors) > 0 {
		return report, nil
	}
	if err != nil {
		return report, err
	}
	a.kept = state.Kept
	for _, p := range state.Forgotten {
		_ = a.node.DeletePeer(p.Primary, p.Others...) // it fails only if discovery has just replaced the peer
	}
	return report, nil
}

func (a *Admin) learned() (list []lnet.PeerConfig) {
	for _, p := range a.node.Peers() {
		if !p.Configured {
			peer := lnet.PeerConfig{Primary: p.Primary, NonMultiRail: !p.MultiRail}
			for _, ni := range p.NIs[1:] {
				peer.Others = append(peer.Others, ni.NID)
			}
			list = append(list, peer)
		}
	}
	return list
}

// Replace makes the node's configuration that of a state, or leaves it alone.
func (a *Admin) Replace(state config.State) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	err := a.node.Reconfigure(func(c *lnet.Config) error {
		*c = state.Node
		return nil
	})
	if err == nil {
		a.kept = state.Kept
	}
	return err
}

func (a *Admin) setHealth(r HealthRequest) error {
	failures := make([]error, len(r.NIDs))
	for i, id := range r.NIDs {
		failures[i] = a.node.SetHealth(id, r.Value)
	}
	return errors.Join(failures...)
}
