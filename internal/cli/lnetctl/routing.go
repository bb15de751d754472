package lnetctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/bit"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/daemon/control"
)

const (
	// drainTimeout covers a client that learns only from its check of the gateway: stock's interval and ping timeout.
	drainTimeout = 2 * time.Minute
	drainPoll    = 100 * time.Millisecond
	// progressGap is the least time between two lines of progress.
	progressGap = time.Second
	// strandedPatience lets a peer that has yet to hear from its other gateway check this one again.
	strandedPatience = 3 * time.Second
	// confirmTime lets a peer that has just learnt of the drain test its other gateways, and say so if none works.
	confirmTime = 500 * time.Millisecond
)

func (a *app) routingCommand() *cobra.Command {
	timeout := drainTimeout
	drain := cmdline.Action("drain [--timeout D]", "Take the router out of service, and wait until its peers have left", func(ctx context.Context) error {
		if timeout <= 0 {
			return cmdline.Usagef("--timeout must be above 0")
		}
		return a.drain(ctx, timeout)
	})
	drain.Long = `Turn routing off, which tells the peers, and wait until all know of it and nothing has come
through for a second. The node forwards meanwhile, so nothing is lost. At the timeout the exit
status is 1, and the drain goes on. 'set routing 1' or a restart puts the router back in service.

If an lnetd peer has no other route that works, the router stays in service, and the exit status
is 1. 'set routing 0' turns routing off regardless.`
	drain.Flags().Var((*cmdline.Duration)(&timeout), "timeout", "how long to wait for the peers to leave")
	show := cmdline.Action("show", "Show the router's buffers, or the progress of its drain", a.showRouting)
	return cmdline.Group("routing", "This node as a router", show, drain)
}

func (a *app) drain(ctx context.Context, timeout time.Duration) error {
	before, err := cmdline.Ask(ctx, a.App, control.Routing, struct{}{})
	if err != nil {
		return err
	}
	if before.Routing && before.Stranded > 0 {
		return strandedError(before, "the router stays in service")
	}
	if err := a.set(ctx, "routing", 0); err != nil {
		return err
	}
	status, err := a.awaitDrain(ctx, timeout)
	if ctx.Err() != nil {
		return errors.New("interrupted: the drain goes on; follow it with 'lnetd routing show'")
	}
	if err != nil {
		return err
	}
	if status.State == control.Draining && status.Stranded > 0 && before.Routing {
		return cmp.Or(a.set(ctx, "routing", 1), strandedError(status, "the router is back in service"))
	}
	cmdline.Present(a.App, drainProgress(status), status)
	switch status.State {
	case control.NotRouter:
		a.Notef("note: this node is not a router")
	case control.InService:
		return errors.New("another command has put the router back in service: the daemon's log says whose")
	case control.Draining:
		return fmt.Errorf("not drained after %v: %s; the drain goes on: wait again, and check that the senders have another route", timeout, describeDrain(status))
	case control.Drained:
		if status.Unvouched > 0 {
			a.Notef("note: %d peers, stock ones for example, do not say whether they have another route: see 'lnetctl route show -v' there", status.Unvouched)
		}
	}
	return nil
}

func strandedError(s control.RoutingStatus, outcome string) error {
	return fmt.Errorf("not drained: %d peers have no other route that works, so %s; bring another router up, or cut them off with 'lnetd set routing 0'", s.Stranded, outcome)
}

// awaitDrain returns the status when the router is no longer draining, when peers stay stranded, or at the timeout.
func (a *app) awaitDrain(ctx context.Context, timeout time.Duration) (control.RoutingStatus, error) {
	deadline, shown, shownAt := time.Now().Add(timeout), "", time.Time{}
	var wasDraining time.Time
	for noneStranded := time.Now(); ; {
		status, err := cmdline.Ask(ctx, a.App, control.Routing, struct{}{})
		if status.Stranded == 0 {
			noneStranded = time.Now()
		}
		if status.State == control.Draining {
			wasDraining = time.Now()
		}
		isSettled := status.State != control.Draining && time.Since(wasDraining) >= confirmTime
		isOver := !time.Now().Before(deadline) || time.Since(noneStranded) >= strandedPatience
		if err != nil || isSettled || isOver {
			return status, err
		}
		if progress := describeDrain(status); status.State == control.Draining && progress != shown && time.Since(shownAt) >= progressGap {
			a.Notef("draining: %s", progress)
			shown, shownAt = progress, time.Now()
		}
		if err := sched.Sleep(ctx, min(drainPoll, time.Until(deadline))); err != nil {
			return status, err
		}
	}
}

func describeDrain(s control.RoutingStatus) string {
	return fmt.Sprintf("%d senders in the last second, %d messages in transit, %d peers yet to be told, %d without another route", s.Senders, s.InTransit, s.Untold, s.Stranded)
}

// drainProgress is empty unless the router is draining or drained.
func drainProgress(s control.RoutingStatus) string {
	if s.State != control.Draining && s.State != control.Drained {
		return ""
	}
	return classic.render(mapping("drain", scalar("state", s.State), scalar("forwarding", bit.Of(s.Forwarding)),
		scalar("senders", s.Senders), scalar("in_transit", s.InTransit), scalar("untold", s.Untold), scalar("stranded", s.Stranded)))
}

func (a *app) showRouting(ctx context.Context) error {
	type line struct {
		control.RoutingStatus
		Tiny  lnet.PoolInfo `json:"tiny"`
		Small lnet.PoolInfo `json:"small"`
		Large lnet.PoolInfo `json:"large"`
	}
	d, err := a.describe(ctx)
	if err != nil {
		return err
	}
	status, err := cmdline.Ask(ctx, a.App, control.Routing, struct{}{})
	if err != nil {
		return err
	}
	text := drainProgress(status)
	if status.Routing {
		text = routerPools(&d) + bufferCounts(d.Config.Settings)
	} else if text != "" { // as a kernel, which says nothing unless it has routed
		text = classic.render(listing("routing", []entry{scalar("enable", 0)})) + text
	}
	cmdline.Present(a.App, text, line{status, d.Pools[0], d.Pools[1], d.Pools[2]})
	return nil
}

var poolNames = [...]string{"tiny", "small", "large"}

func routerPools(d *control.Description) string {
	pools, page := mapping("cpt[0]"), os.Getpagesize()
	for i, p := range d.Pools {
		pools.fields = append(pools.fields, mapping(poolNames[i], scalar("npages", (p.Size+page-1)/page),
			scalar("nbuffers", p.Credits.Max), scalar("credits", p.Credits.Available), scalar("mincredits", p.Credits.Min)))
	}
	return classic.render(listing("routing", []entry{pools}, []entry{scalar("enable", 1)}))
}

func bufferCounts(settings config.Values) string {
	section := mapping("buffers")
	for _, name := range poolNames {
		section.fields = append(section.fields, scalar(name, settings[name+"_buffers"]))
	}
	return classic.render(section)
}
