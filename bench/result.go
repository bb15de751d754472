package bench

import (
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/nid"
)

// Result is the outcome of one case, summed over all clients and servers.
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
	// From and To are the client and the server, in a matrix.
	From nid.NID `json:"from,omitzero"`
	To   nid.NID `json:"to,omitzero"`
	// Keys is how this node exposed its sinks on o2ib: window, register, staged or lasting.
	Keys string `json:"keys,omitempty"`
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
	return Result{Transport: strings.Join(slices.Compact(transports), "+"), Case: c}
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
