package cli

// Who runs a bench: a daemon, a node of its own, or the kernel.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/nid"
)

// savingTime is the longest that a second signal is held back while the results are saved.
const savingTime = 3 * time.Second

// supervise runs a bench and reports its results. If the run is stopped, they are saved
// before its sessions are removed, since a second signal can cut that short.
func (b *benchReport) supervise(ctx context.Context, run func(context.Context, bench.Observer) error) error {
	// A closed pipe or a hang-up would otherwise end the process with its clients at work.
	signal.Ignore(syscall.SIGPIPE)
	if underNohup := signal.Ignored(syscall.SIGHUP); !underNohup {
		var stopCatching func()
		ctx, stopCatching = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stopCatching()
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	held := make(chan os.Signal, 1)
	signal.Notify(held, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(held)
	defer context.AfterFunc(ctx, func() { time.AfterFunc(savingTime, func() { signal.Stop(held) }) })()
	var mu sync.Mutex
	whileRunning := func(take func(bench.Result)) func(bench.Result) {
		return func(r bench.Result) {
			mu.Lock()
			defer mu.Unlock()
			if ctx.Err() != nil {
				return
			}
			take(r)
			if b.OutputFailed() {
				stop(errors.New("the run is stopped, since its results would be lost"))
			}
		}
	}
	ended := make(chan error, 1)
	go func() {
		ended <- run(ctx, bench.Observer{Progress: whileRunning(b.progress), Result: whileRunning(b.result)})
	}()
	select {
	case err := <-ended:
		return b.finish(ctx, cmp.Or(context.Cause(ctx), err))
	case <-ctx.Done():
	}
	mu.Lock()
	err := b.finish(ctx, context.Cause(ctx))
	mu.Unlock()
	signal.Stop(held)
	<-ended
	return err
}

func (a *app) benchTargets(ctx context.Context, f *benchFlags, observer bench.Observer) error {
	daemon, err := a.Sender(ctx)
	if err != nil {
		return err
	}
	if daemon != nil {
		a.noteIgnored(f, "the daemon")
		return control.Bench.Stream(ctx, daemon, f.plan, func(u control.BenchUpdate) {
			if u.Final {
				observer.Result(u.Result)
			} else {
				observer.Progress(u.Result)
			}
		})
	}
	targets := slices.Concat(f.plan.To, f.plan.From)
	own, _ := kernel.FromContext(ctx).Read() // a kernel that cannot be seen cannot be driven either
	if own != nil && !f.Source.IsValid() && slices.ContainsFunc(targets, own.IsRouted) {
		return a.benchInKernel(ctx, f, observer, "only the kernel's LNet has the routes")
	}
	var sources []nid.NID
	for _, to := range targets {
		source, err := f.SourceFor(to)
		if err != nil {
			return err
		}
		sources = append(sources, source)
	}
	node, err := a.startBenchNode(f, sources)
	if err == nil {
		return errors.Join(bench.Run(ctx, node, f.plan, observer), node.Close(context.WithoutCancel(ctx)))
	}
	if !errors.Is(err, lnet.ErrAddressInUse) {
		return err
	}
	if own != nil && slices.ContainsFunc(sources, own.Has) {
		return a.benchInKernel(ctx, f, observer, fmt.Sprint("the kernel's LNet has ", sources[slices.IndexFunc(sources, own.Has)]))
	}
	err = fmt.Errorf("%w, and name it with --source%s", err, spareAddressSteps(sources[0]))
	if kernel.FromContext(ctx).HasLNet() && os.Geteuid() != 0 {
		err = fmt.Errorf("%w. Or run bench as root, which can measure through the kernel's own selftest", err)
	}
	return err
}

func (a *app) noteIgnored(f *benchFlags, by string, further ...string) {
	if ignored := f.Given(append(further, "partitions", "busy-poll")...); len(ignored) > 0 {
		a.Notef("note: %s runs this bench with its own settings, and ignores %s", by, strings.Join(ignored, ", "))
	}
}

func (a *app) benchInKernel(ctx context.Context, f *benchFlags, observer bench.Observer, why string) error {
	if !kernel.FromContext(ctx).HasSelftest() {
		return fmt.Errorf("%s, so bench would measure through its selftest, but lnet_selftest is not loaded here: "+
			"run 'modprobe lnet_selftest', or give lnetd another address and name it with --source", why)
	}
	f.hasPolled = false
	a.Notef("note: %s, so the kernel's own selftest runs this bench; it reports no latency or CPU time", why)
	a.noteIgnored(f, "the kernel", "source", "force")
	return bench.RunInKernel(ctx, f.plan, observer)
}

func (a *app) startBenchNode(f *benchFlags, sources []nid.NID) (*lnet.Node, error) {
	config := f.TransientConfig(sources...)
	if f.partitions == 0 {
		a.moveNear(config.Interfaces)
	}
	node, err := lnet.New(config, f.nodeOptions()...)
	if errors.Is(err, lnet.ErrAddressInUse) && isConsoleOnTCP(&f.plan) {
		a.Notef("note: another node on this host has %v, so lnetd is the console as a user process", sources[0])
		node, err = lnet.NewUserProcess(config)
	}
	for _, i := range config.Interfaces {
		if tos, origin := host.TOS(f.Template.TOS, i.Net.Type); tos.IsSet && err == nil {
			a.Notef("note: %v uses the traffic class %d (%s)", nid.FromAddr(i.Addr, i.Net), tos.Value, origin)
		}
	}
	return node, err
}

// isConsole reports whether this node only gives orders.
func isConsole(plan *bench.Plan) bool { return plan.Matrix || len(plan.From) > 0 }

// isConsoleOnTCP reports whether this node only gives orders, and can do so beside another that has its NID.
func isConsoleOnTCP(plan *bench.Plan) bool {
	offTCP := func(n nid.NID) bool { return n.Net().Type != nid.TCP }
	return isConsole(plan) && !slices.ContainsFunc(slices.Concat(plan.To, plan.From), offTCP)
}

func spareAddressSteps(taken nid.NID) string {
	own, err := host.Find("", taken.Addr())
	if err != nil {
		return ""
	}
	return fmt.Sprintf(": set SPARE to a free address in %v, run 'ip address add $SPARE/%d dev %s', and add '--source $SPARE@%v'",
		own.Prefix.Masked(), own.Prefix.Bits(), own.Interface, taken.Net())
}
