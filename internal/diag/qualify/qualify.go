// Package qualify proves an RDMA adapter by running each of lnetd's ways of using it.
package qualify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

const (
	// runLimit bounds all trials together, and trialLimit each, so that one that hangs leaves time for the rest.
	runLimit   = 55 * time.Second
	trialLimit = 15 * time.Second
	// nearlyBest is the share of the best rate for which a smaller depth is preferred.
	nearlyBest = 0.95
)

// Options says where to run.
type Options struct {
	// Local is the NID whose adapter is tried.
	Local nid.NID
	// Peer serves selftest. With OwnPeer it is another address of this host, on which the trials start a node.
	Peer    nid.NID
	OwnPeer bool
	Service uint16
	TOS     lnd.Setting
	// Measure is how long each rate is measured.
	Measure time.Duration
	// Fabric, if set, replaces [rdma.Open].
	Fabric func() (rdma.Fabric, error)
}

// Outcome is how a trial ended.
type Outcome string

// The outcomes.
const (
	Passed  Outcome = "passed"
	Failed  Outcome = "FAILED"
	Skipped Outcome = "skipped" // the adapter or the peer has nothing to try, and lnetd does not need it
)

// Rates are in MiB/s for transfers of 1 MiB, and in RPCs a second for writes of 4 KiB. One that was not measured is 0.
type Rates struct {
	Write float64 `json:"write_mib_per_s,omitempty"`
	Read  float64 `json:"read_mib_per_s,omitempty"`
	Small float64 `json:"small_ops_per_s,omitempty"`
}

// Trial is a row of the report.
type Trial struct {
	Name    string  `json:"name"`
	Outcome Outcome `json:"outcome"`
	Rates
	Detail string `json:"detail,omitempty"`

	keys  string // the settings that it stands for, if any
	depth int
}

// Report is the result of a run.
type Report struct {
	Version string  `json:"version"` // of lnetd, which the caller knows
	Adapter Adapter `json:"adapter"`
	Local   nid.NID `json:"local"`
	Peer    nid.NID `json:"peer"`
	// Loopback says that the traffic stayed inside the adapter, so the trials say nothing of the link.
	Loopback bool    `json:"loopback"`
	Trials   []Trial `json:"trials"`
	// Best has the flags for the fastest settings that passed, among those that are fit for service.
	Best    string  `json:"best"`
	OK      bool    `json:"ok"`
	Seconds float64 `json:"seconds"`
}

// skip is the error of a trial that has nothing to try.
type skip string

func (s skip) Error() string { return string(s) }

// Run makes the trials in turn. It fails only if they cannot begin, or if ctx ends.
func Run(ctx context.Context, o Options) (Report, error) {
	began := time.Now()
	adapter, err := o.inspect()
	if err != nil {
		return Report{}, err
	}
	limited, cancel := context.WithTimeoutCause(ctx, runLimit, fmt.Errorf("the %v for all trials were over", runLimit))
	defer cancel()
	r := &runner{o, adapter}
	if err := r.reachPeer(limited); err != nil {
		return Report{}, err
	}
	report := Report{Adapter: adapter, Local: o.Local, Peer: o.Peer, Loopback: o.OwnPeer}
	for _, p := range r.plan() {
		report.Trials = append(report.Trials, p.run(limited))
	}
	report.OK = !slices.ContainsFunc(report.Trials, func(t Trial) bool { return t.Outcome == Failed })
	report.Best, report.Seconds = best(report.Trials), time.Since(began).Seconds()
	return report, context.Cause(ctx)
}

// planned is a trial that is yet to be made.
type planned struct {
	Trial
	try func(context.Context, *Trial) error
}

func (p planned) run(ctx context.Context) Trial {
	ctx, cancel := context.WithTimeoutCause(ctx, trialLimit, fmt.Errorf("it did not end within %v", trialLimit))
	defer cancel()
	t, err := p.Trial, context.Cause(ctx)
	if err == nil {
		err = p.try(ctx, &t)
	}
	t.Outcome = Passed
	if err != nil {
		t.Outcome, t.Detail = Failed, err.Error()
	}
	if _, skipped := errors.AsType[skip](err); skipped {
		t.Outcome = Skipped
	}
	return t
}

// best prefers the default key mode and the smaller depth, unless another is clearly faster.
func best(trials []Trial) string {
	var keys, depth *Trial
	for i := range trials {
		switch t := &trials[i]; {
		case t.Outcome != Passed:
		case t.keys != "" && (keys == nil || nearlyBest*(t.Write+t.Read) > keys.Write+keys.Read):
			keys = t
		case t.depth != 0 && (depth == nil || nearlyBest*t.Small > depth.Small):
			depth = t
		}
	}
	var flags []string
	if keys != nil {
		flags = append(flags, "--keys "+keys.keys)
	}
	if depth != nil {
		flags = append(flags, fmt.Sprint("--peer-credits ", depth.depth))
	}
	return strings.Join(flags, " ")
}
