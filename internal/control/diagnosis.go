package control

import (
	"context"
	"net/http"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/nid"
)

// Check tests targets from the daemon's node.
const Check Route[CheckRequest, []check.Result] = "/v1/check"

// CheckRequest asks for a [check.Run].
type CheckRequest struct {
	Targets []string      `json:"targets"`
	Source  nid.NID       `json:"source"`
	Bulk    bool          `json:"bulk"`
	Timeout time.Duration `json:"timeout_ns"`
}

// HandleCheck serves [Check].
func HandleCheck(mux *http.ServeMux, node *lnet.Node) {
	Check.handle(mux, func(ctx context.Context, r CheckRequest) ([]check.Result, error) {
		return check.Run(ctx, r.Targets, check.Options{Node: node, Source: r.Source, Bulk: r.Bulk, Timeout: r.Timeout})
	})
}
