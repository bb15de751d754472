package bench

import (
	"cmp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/nid"
)

// Kind says what a [Result] is of.
type Kind string

// The kinds.
const (
	KindTotal    Kind = "total"    // a case, summed over all clients and servers
	KindPair     Kind = "pair"     // one pair of a matrix
	KindClient   Kind = "client"   // From's part of a total, with [Plan.PerNode]
	KindServer   Kind = "server"   // To's part
	KindInterval Kind = "interval" // the part that ended at Time, with [Plan.Interval]
)

// Result is the outcome of one case, or of a part of it.
type Result struct {
	Transport string `json:"transport"` // o2ib or tcp
	Case
	Seconds float64 `json:"seconds"`
	Ops     uint64  `json:"ops"`   // RPCs that succeeded
	Bytes   uint64  `json:"bytes"` // their bulk payload
	MiBPerS float64 `json:"mib_per_s"`
	OpsPerS float64 `json:"ops_per_s"`
	// Latency is nil when other nodes are the clients, since they report none.
	Latency    *Latency `json:"latency_us"`
	CPUSeconds float64  `json:"cpu_seconds"` // of this process
	Errors     uint64   `json:"errors"`      // RPCs that failed, in the warm-up too
	// Retries counts the RPCs that were made again because their path was lost while another worked.
	Retries    uint64 `json:"retries,omitempty"`
	FirstError string `json:"first_error,omitempty"`
	// From and To are the client and the server, or the first of them.
	From nid.NID `json:"from,omitzero"`
	To   nid.NID `json:"to,omitzero"`
	// Keys is how this node exposed its sinks on o2ib: window, register, staged or lasting.
	Keys string `json:"keys,omitempty"`
	// Kind is empty in the results of early releases: see [Result.Is].
	Kind Kind      `json:"kind,omitempty"`
	Time time.Time `json:"time,omitzero"` // when it ended
	// Clients and Servers say how many nodes the figures are summed over.
	Clients int `json:"clients,omitempty"`
	Servers int `json:"servers,omitempty"`
	// Spread is the standard error of the rate, as a share of it, from samples during the case.
	Spread float64 `json:"spread,omitempty"`
	// Link is nil when other nodes are the clients.
	Link *Link `json:"link,omitempty"`
}

// Is reports whether the result is of a kind. One that names none is a pair if it has a client, and else a total.
func (r *Result) Is(kind Kind) bool {
	if r.Kind == "" && r.From.IsValid() {
		return kind == KindPair
	}
	return kind == cmp.Or(r.Kind, KindTotal)
}

// Failed reports whether an RPC failed, or none ended.
func (r *Result) Failed() bool { return r.Errors > 0 || r.Ops == 0 }

// partOf returns one node's part of a total.
func (r *Result) partOf(kind Kind, from, to nid.NID, ops uint64) Result {
	part := Result{Transport: r.Transport, Case: r.Case, Keys: r.Keys, Kind: kind, Time: r.Time, From: from, To: to, Link: r.Link}
	part.setTotals(ops, secondsOf(r.Seconds))
	return part
}

// Latency holds the times of whole RPCs, in microseconds.
type Latency struct {
	P50  float64 `json:"p50"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p999"`
	Max  float64 `json:"max"`
}

func (r *runner) newResult(c Case) Result {
	var transports []string
	for _, to := range r.plan.To {
		transports = append(transports, to.Net().Type.String())
	}
	slices.Sort(transports)
	if c.Op == Ping {
		c.Size = 0
	}
	result := Result{Transport: strings.Join(slices.Compact(transports), "+"), Case: c, Kind: KindTotal, Time: time.Now()}
	result.To, result.Clients, result.Servers = r.plan.To[0], max(len(r.plan.From), 1), len(r.plan.To)
	if len(r.plan.From) > 0 {
		result.From = r.plan.From[0]
	} else {
		result.From, result.Link = localEnd(r.node, &r.plan)
	}
	return result
}

func (r *Result) setTotals(ops uint64, elapsed time.Duration) {
	r.Ops, r.Bytes, r.Seconds = ops, ops*uint64(r.Size), elapsed.Seconds()
	if elapsed > 0 {
		r.OpsPerS, r.MiBPerS = float64(ops)/r.Seconds, float64(r.Bytes)/(1<<20)/r.Seconds
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
