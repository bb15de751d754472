package control

import (
	"context"
	"net/http"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/diag/trace"
	"github.com/lnetd/lnetd/nid"
)

// The routes of check, trace and why.
const (
	Check Endpoint[CheckRequest, []check.Result] = "/v1/check"
	Trace Endpoint[struct{}, TraceUpdate]        = "/v1/trace"
	// History is empty unless the daemon runs with --trace.
	History Endpoint[struct{}, []trace.Timeline] = "/v1/trace/history"
	// Recording is the folder of --record, or empty.
	Recording Endpoint[struct{}, string] = "/v1/recording"
)

// TraceUpdate is news of the daemon's connections. The first has only the ports.
type TraceUpdate struct {
	trace.Batch
	Ports []uint16 `json:"ports,omitempty"`
}

// CheckRequest asks for a [check.Run].
type CheckRequest struct {
	Targets []string      `json:"targets"`
	Source  nid.NID       `json:"source"`
	Bulk    bool          `json:"bulk"`
	Timeout time.Duration `json:"timeout_ns"`
}

// HandleDiagnosis serves the routes of check, trace and why. recording is the folder of --record, or empty.
func HandleDiagnosis(mux *http.ServeMux, node *lnet.Node, feed *trace.Feed, history func() []trace.Timeline, recording string) {
	snapshot(mux, History, history)
	snapshot(mux, Recording, func() string { return recording })
	Trace.stream(mux, func(ctx context.Context, _ struct{}, send func(TraceUpdate)) error {
		inbox, cancel := feed.Subscribe()
		defer cancel()
		config := node.Settings()
		send(TraceUpdate{Ports: []uint16{config.Service, config.AcceptPort}})
		for tick := time.Tick(trace.Period); ctx.Err() == nil; {
			select {
			case <-tick:
			case <-ctx.Done():
			}
			if batch := inbox.Take(); len(batch.Events) > 0 {
				send(TraceUpdate{Batch: batch})
			}
		}
		return context.Cause(ctx)
	})
	Check.handle(mux, administrators, func(ctx context.Context, r CheckRequest) ([]check.Result, error) {
		return check.Run(ctx, r.Targets, check.Options{Node: node, Source: r.Source, Bulk: r.Bulk, Timeout: r.Timeout})
	})
}
