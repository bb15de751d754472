package bench

import (
	"context"
	"errors"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// session is a [selftest.Session], or a [selftest.KernelSession].
type session interface {
	Port(ctx context.Context, node, peer nid.NID) (wire.Port, error)
	Join(ctx context.Context, node nid.NID) error
	Destination(node nid.NID) selftest.Destination
	Lease() time.Duration
	KeepAlivePeriod() time.Duration
	AddServer(ctx context.Context, node nid.NID, work *selftest.Work, clients int) error
	AddClient(ctx context.Context, node nid.NID, work *selftest.Work) error
	Run(ctx context.Context, node nid.NID) error
	Streams(ctx context.Context, node nid.NID, tests int) ([]int, error)
	Stat(ctx context.Context, node nid.NID) (wire.SelftestStats, error)
	Stop(ctx context.Context, node nid.NID) error
	Abandon(node nid.NID)
	End(ctx context.Context) error
}

// Run measures each case in turn, and leaves no selftest session behind. It
// fails if a node cannot be used or is lost; failed RPCs only count in [Result.Errors].
func Run(ctx context.Context, node *lnet.Node, plan Plan, observer Observer) error {
	r, err := newRunner(plan, observer, StackLnetd)
	if err != nil {
		return err
	}
	r.node, r.caller = node, selftest.NewCaller(node, plan.Source)
	r.newSession = func() session { return r.caller.NewSession(r.plan.Timeout, r.plan.Force) }
	r.ping = func(ctx context.Context, to nid.NID) (lnet.PingReply, error) {
		return node.Ping(ctx, to, lnet.PingOptions{Source: plan.Source})
	}
	return r.run(ctx)
}

// RunInKernel is [Run] on a host whose kernel runs LNet and has lnet_selftest loaded. The kernel takes the place of the node,
// so the results have no latency and no CPU time. It needs root, and never takes another console's session, even with [Plan.Force].
func RunInKernel(ctx context.Context, plan Plan, observer Observer) error {
	r, err := newRunner(plan, observer, StackKernel)
	if err != nil {
		return err
	}
	console, err := selftest.OpenKernelConsole(ctx)
	if err != nil {
		return err
	}
	if !plan.Matrix && len(plan.From) == 0 {
		r.plan.From, r.plan.Distribute = []nid.NID{console.Primary()}, Distribution{1, len(r.plan.To)}
	}
	r.newSession, r.ping = func() session { return console.NewSession(r.plan.Timeout) }, console.Ping
	return errors.Join(r.run(ctx), console.Close(ctx))
}
