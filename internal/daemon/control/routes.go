// Package control is the daemon's interface to the commands: HTTP and JSON on a Unix socket.
package control

import (
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/nid"
)

// Endpoint is a path that takes an In by POST and answers with lines of JSON: any number of Out, or an error last.
type Endpoint[In, Out any] string

// The routes.
const (
	Ping        Endpoint[PingRequest, TimedReply]        = "/v1/ping"
	Discover    Endpoint[PingRequest, TimedReply]        = "/v1/discover"
	Interfaces  Endpoint[struct{}, []lnet.InterfaceInfo] = "/v1/interfaces"
	Routes      Endpoint[struct{}, []lnet.RouteInfo]     = "/v1/routes"
	Connections Endpoint[struct{}, lnet.ConnectionInfo]  = "/v1/connections/each"
	Stats       Endpoint[struct{}, Counters]             = "/v1/stats"
	Activity    Endpoint[struct{}, activity.Sample]      = "/v1/activity"
	Bench       Endpoint[bench.Plan, BenchUpdate]        = "/v1/bench"
)

// PingRequest asks for a ping or a discovery.
type PingRequest struct {
	To      nid.NID       `json:"to"`
	Source  nid.NID       `json:"source"`
	Gateway nid.NID       `json:"gateway,omitzero"`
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
