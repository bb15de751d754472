// Package bench measures LNet bandwidth, rate and latency over the lnet_selftest
// protocol, against stock Lustre nodes or lnetd's own [Serve].
package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// Op is what each RPC does, in the client's view.
type Op string

// The operations.
const (
	Write Op = "write"
	Read  Op = "read"
	Ping  Op = "ping"
)

// Check is how much of the data the receiver verifies.
type Check string

// The checks. Between lnetd nodes, CheckFull also catches swapped, repeated and misplaced pages.
const (
	CheckNone   Check = "none"
	CheckSimple Check = "simple" // the first and last word
	CheckFull   Check = "full"
)

// Case is one measurement. Its zero values stand for writes of 1 MiB, 8 at a time, with the simple check.
type Case struct {
	Op          Op    `json:"op"`
	Size        int   `json:"size"`        // of the bulk payload; 0 for Ping
	Concurrency int   `json:"concurrency"` // RPCs in flight from each client to each server
	Check       Check `json:"check"`
}

// Validate reports whether every selftest server can run the case.
func (c Case) Validate() error {
	c = c.withDefaults()
	switch {
	case c.Check != CheckNone && c.Check != CheckSimple && c.Check != CheckFull:
		return fmt.Errorf("unknown check %q: choose none, simple or full", c.Check)
	case c.Concurrency < 1 || c.Concurrency > selftest.MaxConcurrency:
		return fmt.Errorf("concurrency %d: choose 1 to %d", c.Concurrency, selftest.MaxConcurrency)
	case c.Op != Write && c.Op != Read && c.Op != Ping:
		return fmt.Errorf("unknown op %q: choose write, read or ping", c.Op)
	case c.Op != Ping && (c.Size < 8 || c.Size > lnet.MTU || c.Size%8 != 0):
		return fmt.Errorf("size %d: choose a multiple of 8 from 8 bytes to 1 MiB, since others crash a Lustre server", c.Size)
	}
	return nil
}

func (c Case) withDefaults() Case {
	c.Op, c.Concurrency, c.Check = cmp.Or(c.Op, Write), cmp.Or(c.Concurrency, 8), cmp.Or(c.Check, CheckSimple)
	if c.Op != Ping {
		c.Size = cmp.Or(c.Size, lnet.MTU)
	}
	return c
}

// work returns what a test client does for the case, which must be valid and have its defaults.
func (c Case) work() selftest.Work {
	work := selftest.Work{Service: wire.ServicePing, Features: wire.FeatureBulkBytes, Concurrency: c.Concurrency}
	if c.Op != Ping {
		work.Service, work.BRW.Length = wire.ServiceBRW, uint32(c.Size)
		work.BRW.Check = map[Check]wire.Check{CheckNone: wire.CheckNone, CheckSimple: wire.CheckSimple, CheckFull: wire.CheckFull}[c.Check]
		work.BRW.Direction = map[Op]wire.Direction{Read: wire.Read, Write: wire.Write}[c.Op]
	}
	return work
}

// Plan is a list of cases, and where to run them.
type Plan struct {
	Cases []Case `json:"cases"`
	// To lists the test servers.
	To []nid.NID `json:"to"`
	// From lists the test clients. With none, this node is the client, and latency is measured too.
	From []nid.NID `json:"from"`
	// Distribute gives each run of Clients clients the next Servers servers, as lst does. Zero is 1:1.
	Distribute Distribution `json:"distribute"`
	// Matrix measures ordered pairs of the nodes in To, in rounds in which no node is in two pairs. See [Matrices].
	Matrix bool `json:"matrix"`
	// Pairs says which. Whatever then stands out is measured again, with results of [KindRecheck].
	Pairs Pairs `json:"pairs,omitempty"`
	// SlowShare and MixedSpeeds are those of the [Matrix] that decides what stands out.
	SlowShare   float64 `json:"slow_share,omitempty"`
	MixedSpeeds bool    `json:"mixed_speeds,omitempty"`
	// PerNode adds a result for each server, and for each of the clients in From.
	PerNode bool `json:"per_node,omitempty"`
	// Interval, if set, adds a result for each such time. It is a second or more.
	Interval time.Duration `json:"interval_ns,omitempty"`
	// Parallel, if set, is the most pairs in a round.
	Parallel int `json:"parallel"`
	// Source, if set, is the local NID to send from.
	Source   nid.NID       `json:"source"`
	Duration time.Duration `json:"duration_ns"` // of each case
	Warmup   time.Duration `json:"warmup_ns"`   // before each case, not measured
	// Timeout bounds each request to a node, and how long a server may stay silent: 10 s.
	Timeout time.Duration `json:"timeout_ns"`
	// Force takes nodes away from another console's session.
	Force bool `json:"force"`
}

// Distribution is the a:b of [Plan.Distribute].
type Distribution struct {
	Clients int `json:"clients"`
	Servers int `json:"servers"`
}

// Validate reports what is wrong with the plan, if anything.
func (p *Plan) Validate() error {
	d := p.Distribute
	switch {
	case len(p.To) == 0 || len(p.Cases) == 0:
		return errors.New("the plan has no server or no case")
	case p.Matrix && (len(container.Distinct(p.To)) < 2 || len(p.From) > 0):
		return errors.New("a matrix needs one list of two or more nodes, and no separate clients")
	case p.Duration <= 0 || p.Warmup < 0 || p.Timeout < 0:
		return errors.New("the duration must be above 0, and the warm-up and timeout cannot be negative")
	case p.Parallel < 0, p.Parallel > 0 && !p.Matrix:
		return errors.New("only a matrix has a number of pairs at once, and that cannot be negative")
	case p.Pairs < Ring, p.Pairs != AllPairs && !p.Matrix:
		return errors.New("only a matrix has a choice of pairs: all, a ring, or a number of partners")
	case !(p.SlowShare >= 0 && p.SlowShare <= 1):
		return errors.New("the share below which a node is slow goes from 0 to 100%")
	case p.Matrix && (p.PerNode || p.Interval != 0):
		return errors.New("a matrix has a result for each pair, and none for each node or interval")
	case p.Interval != 0 && p.Interval < time.Second:
		return errors.New("an interval is a second or more")
	case d.Clients < 0 || d.Servers < 0 || d.Servers > min(len(p.To), wire.MaxDestinations):
		return fmt.Errorf("cannot distribute %d:%d: a client can have 1 to %d servers here", d.Clients, d.Servers, min(len(p.To), wire.MaxDestinations))
	}
	for _, c := range p.Cases {
		if err := c.Validate(); err != nil {
			return err
		}
	}
	return nil
}

// Observer is told how a run goes. Its calls do not overlap. Nil fields are skipped.
type Observer struct {
	Progress func(Result) // up to a few times a second, with the figures so far of each result. They are all that is left of one that is cut short
	Result   func(Result) // once for each case, and for each of its parts that the plan asks for
}

// runner carries out a plan.
type runner struct {
	plan     Plan
	observer Observer
	// These go into each result.
	stack   Stack
	id      string
	planned int

	ping       func(context.Context, nid.NID) (lnet.PingReply, error)
	newSession func() session
	isHeld     bool // the clients keep to the rails between their NIDs and their servers'
	// These are unset if the kernel is the console.
	node   *lnet.Node
	caller *selftest.Caller
	keys   string // see keyMode
}

func newRunner(plan Plan, observer Observer, stack Stack) (*runner, error) {
	plan.To, plan.From = container.Distinct(plan.To), container.Distinct(plan.From)
	if err := plan.Validate(); err != nil {
		return nil, err
	}
	plan.Cases = slices.Clone(plan.Cases)
	for i, c := range plan.Cases {
		plan.Cases[i] = c.withDefaults()
	}
	plan.Timeout = cmp.Or(plan.Timeout, 10*time.Second)
	plan.Distribute = Distribution{max(plan.Distribute.Clients, 1), max(plan.Distribute.Servers, 1)}
	if observer.Progress == nil {
		observer.Progress = func(Result) {}
	}
	if observer.Result == nil {
		observer.Result = func(Result) {}
	}
	// The letter keeps a spreadsheet from taking the id for a number.
	return &runner{plan: plan, observer: observer, stack: stack, id: "R" + rand.Text()[:7], planned: len(plan.Cases)}, nil
}

func (r *runner) run(ctx context.Context) error {
	if r.plan.Matrix {
		return r.runMatrix(ctx)
	}
	runCase := r.measure
	if len(r.plan.From) > 0 {
		runCase = r.conduct
	}
	for i, c := range r.plan.Cases {
		err := runCase(ctx, c)
		if err == nil {
			continue
		}
		result := r.newResult(c)
		result.addError(err)
		if i > 0 && result.Untested != "" && ctx.Err() == nil { // so that nobody takes the error for a fault
			r.observer.Result(result)
		}
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// Serve makes node a selftest server, and a test client for any console that asks, until the result is closed.
// LNet has no authentication: see [lnet.Config.Allow].
func Serve(node *lnet.Node, log *zap.Logger) (io.Closer, error) {
	server, err := selftest.Serve(node, cmp.Or(log, zap.NewNop()))
	if err != nil {
		return nil, err
	}
	return server, nil
}
