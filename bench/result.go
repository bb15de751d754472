package bench

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/nid"
)

// Kind says what a [Result] is of.
type Kind string

// The kinds.
const (
	KindTotal    Kind = "total"    // a case, summed over all clients and servers
	KindPair     Kind = "pair"     // one pair of a matrix
	KindRecheck  Kind = "recheck"  // a further measurement of a pair, to confirm or clear a suspect
	KindClient   Kind = "client"   // From's part of a total, with [Plan.PerNode]
	KindServer   Kind = "server"   // To's part
	KindInterval Kind = "interval" // the part that ended at Time, with [Plan.Interval]
)

// Stack says whose LNet has driven a measurement.
type Stack string

// The stacks.
const (
	StackLnetd  Stack = "lnetd"
	StackKernel Stack = "kernel" // the kernel's selftest was the console, or every client
)

// Port describes one end of a pair. What its node does not say is 0.
type Port struct {
	MTU      int    `json:"mtu,omitempty"`
	MbitPerS int    `json:"mbit_per_s,omitempty"`
	Firmware string `json:"firmware,omitempty"`
	NIDs     int    `json:"nids,omitempty"` // that its node has
	// Late is how many of the console's Pings took as long as if a packet had been lost.
	Pings int `json:"pings,omitempty"`
	Late  int `json:"late,omitempty"`
}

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
	Link  *Link `json:"link,omitempty"`
	Stack Stack `json:"stack,omitempty"`
	// Run tells one run from another. Planned is how many totals or pairs it was to have.
	Run     string `json:"run,omitempty"`
	Planned int    `json:"planned,omitempty"`
	// Untested says why the figures, if there are any, prove nothing.
	Untested string `json:"untested,omitempty"`
	// Packets is how many the lnetd nodes have sent meanwhile. Losses counts their TCP retransmits, or their adapters' errors.
	Packets uint64 `json:"packets,omitempty"`
	Losses  uint64 `json:"losses,omitempty"`
	// CPULimit is an lnetd node whose CPU was the limit, and not its link.
	CPULimit nid.NID `json:"cpu_limit,omitzero"`

	// The rest is of a matrix's pairs.

	FromPort *Port `json:"from_port,omitempty"`
	ToPort   *Port `json:"to_port,omitempty"`
	// Rails is set if the client could not be held to the named rail. It lists the NIDs through which the
	// data may have gone, with spaces between them. With RailsSeen, the server has counted it on its own.
	Rails     string `json:"rails,omitempty"`
	RailsSeen bool   `json:"rails_seen,omitempty"`
}

// Is reports whether the result is of a kind. One that names none is a pair if it has a client, and else a total.
func (r *Result) Is(kind Kind) bool {
	if r.Kind == "" && r.From.IsValid() {
		return kind == KindPair
	}
	return kind == cmp.Or(r.Kind, KindTotal)
}

// IsOfPair reports whether the result belongs in a matrix.
func (r *Result) IsOfPair() bool { return r.Is(KindPair) || r.Is(KindRecheck) }

// Failed reports whether an RPC failed, or none ended.
func (r *Result) Failed() bool { return r.Errors > 0 || r.Ops == 0 }

// failedItsTest is [Result.Failed], except for a result that has no RPCs because it was not tested.
func (r *Result) failedItsTest() bool { return r.Errors > 0 || (r.Ops == 0 && r.Untested == "") }

func (r *Result) testedRate() float64 {
	if r.Untested != "" {
		return 0
	}
	return r.OpsPerS
}

// addError counts an error that has ended a measurement, or takes it as the reason why that proves nothing.
func (r *Result) addError(err error) {
	if _, isUntested := errors.AsType[selftest.UntestedError](err); isUntested {
		r.Untested, _, _ = strings.Cut(err.Error(), "\n")
	} else if err != nil {
		r.Errors, r.FirstError = max(r.Errors, 1), err.Error()
	}
}

// LossShare returns Losses as a share of Packets, or 0 if those were not counted.
func (r *Result) LossShare() float64 { return float64(r.Losses) / float64(max(r.Packets, 1)) }

// LineShare returns the payload's share of a link's speed.
func (r *Result) LineShare(mbitPerS int) float64 {
	return r.MiBPerS * (8 << 20) / 1e6 / float64(mbitPerS)
}

// partOf returns one node's part of a total.
func (r *Result) partOf(kind Kind, from, to nid.NID, ops uint64) Result {
	part := Result{Transport: r.Transport, Case: r.Case, Keys: r.Keys, Kind: kind, Time: r.Time, From: from, To: to, Link: r.Link, Stack: r.Stack, Run: r.Run}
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
	result.Stack, result.Run, result.Planned = r.stack, r.id, r.planned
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
