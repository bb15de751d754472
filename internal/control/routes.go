// Package control is the daemon's interface to the commands: HTTP and JSON on a Unix socket.
package control

import (
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/activity"
	"github.com/lnetd/lnetd/nid"
)

// Route is a path that takes an In by POST and answers with lines of JSON: any number of Out, or an error last.
type Route[In, Out any] string

// The routes.
const (
	Ping        Route[PingRequest, lnet.PingReply]     = "/v1/ping"
	TimedPing   Route[PingRequest, TimedReply]         = "/v1/ping/timed"
	Discover    Route[PingRequest, lnet.PingReply]     = "/v1/discover"
	Interfaces  Route[struct{}, []lnet.InterfaceInfo]  = "/v1/interfaces"
	Connections Route[struct{}, []lnet.ConnectionInfo] = "/v1/connections"
	Stats       Route[struct{}, Counters]              = "/v1/stats"
	Activity    Route[struct{}, activity.Sample]       = "/v1/activity"
	Bench       Route[bench.Plan, BenchUpdate]         = "/v1/bench"
)

// PingRequest asks for a ping or a discovery.
type PingRequest struct {
	To      nid.NID       `json:"to"`
	Source  nid.NID       `json:"source"`
	Timeout time.Duration `json:"timeout_ns"`
}

// TimedReply is a ping's reply, with the time that the node waited for it.
type TimedReply struct {
	lnet.PingReply
	Took time.Duration `json:"took_ns"`
}

// Counters holds the node's counters, and the numbers of the daemon's goroutines and the node's partitions.
type Counters struct {
	lnet.Stats
	Limits     []lnet.LimitInfo `json:"limits"` // that have been reached
	Goroutines int              `json:"goroutines"`
	Partitions int              `json:"partitions"`
}

// BenchUpdate is a case's figures so far, or in the end.
type BenchUpdate struct {
	Final  bool         `json:"final"`
	Result bench.Result `json:"result"`
}

type line[Out any] struct {
	Value *Out   `json:"value,omitempty"`
	Error string `json:"error,omitempty"`
}
