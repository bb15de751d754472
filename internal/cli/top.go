package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/host/kernel"
)

const (
	shortestInterval = 100 * time.Millisecond
	// listedPeers is the length of each list of peers in JSON.
	listedPeers = 10
)

type topFlags struct {
	kernel   bool
	interval time.Duration
	count    int
	// mayRest lets the interval grow with the number of peers, since no flag has set it.
	mayRest bool
	meter   activity.Meter
}

func (a *app) topCommand() *cobra.Command {
	f := topFlags{interval: time.Second}
	var cmd *cobra.Command
	cmd = cmdline.Action("top", "Show rates, credits, health and the busiest and sickest peers, live", func(ctx context.Context) error {
		if f.interval < shortestInterval || f.count < 0 {
			return cmdline.Usagef("--interval must be %v or more, and --count cannot be negative", shortestInterval)
		}
		f.mayRest, f.meter.Host = f.kernel && !cmd.Flags().Changed("interval"), kernel.FromContext(ctx)
		defer func() { _ = f.meter.Close() }() // the probes end with the process anyway
		first, err := a.sample(ctx, &f)
		if err != nil {
			return err
		}
		if !a.JSON && isTerminal(a.Out) {
			return a.topOnScreen(ctx, &f, &first)
		}
		header := report.TopHeader()
		return a.follow(ctx, &f, &first, func(before, now *activity.Sample) {
			frame := activity.Between(before, now, listedPeers)
			cmdline.Present(a.App, header+report.TopRow(&frame), frame)
			header = ""
		})
	})
	cmd.Long = cmd.Short + ".\nOn a terminal it fills the screen until q is pressed. Elsewhere it prints a line for each interval."
	cmd.Flags().BoolVar(&f.kernel, "kernel", false, "show the kernel's LNet, and not the daemon")
	cmd.Flags().Var((*cmdline.Duration)(&f.interval), "interval", "the time that each view covers; with --kernel the default grows with the number of peers")
	cmd.Flags().IntVar(&f.count, "count", 0, "stop after `N` intervals")
	return cmd
}

func (a *app) sample(ctx context.Context, f *topFlags) (activity.Sample, error) {
	if f.kernel {
		sample, err := f.meter.Sample()
		if err == nil {
			err = sample.AddUsers(f.meter.Host)
		}
		return sample, err
	}
	sample, err := cmdline.Ask(ctx, a.App, control.Activity, struct{}{})
	if err != nil {
		return sample, err
	}
	status, err := cmdline.Ask(ctx, a.App, control.Routing, struct{}{})
	if status.State != control.NotRouter {
		sample.Router = string(status.State)
	}
	return sample, err
}

// follow shows each interval, until the count is reached or ctx ends.
func (a *app) follow(ctx context.Context, f *topFlags, before *activity.Sample, show func(before, now *activity.Sample)) error {
	ticker := time.NewTicker(f.interval)
	defer ticker.Stop()
	for shown := 0; (f.count == 0 || shown < f.count) && !a.OutputFailed(); shown++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
		now, err := a.sample(ctx, f)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the user has ended it
		}
		if err != nil {
			return err
		}
		show(before, &now)
		before = &now
		if rest := now.Rest(); f.mayRest && rest > f.interval && shown > 0 { // the first view lacks the probes' figures
			ticker.Reset(rest)
		}
	}
	return nil
}
