package cli

// A daemon checks the targets that it has a net or a route for. The others, and all of
// them if it does not answer, are checked as if there were no daemon, which is harmless to it.

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/internal/naming"
	"github.com/lnetd/lnetd/nid"
)

// daemonSlack is how much longer than its timeout a check may take in the daemon.
const daemonSlack = 450 * time.Millisecond

type checkDaemon struct {
	client         *control.Client
	node           localnode.Node
	isBesideKernel bool
}

// daemonForCheck returns nil unless a daemon answers, and has the source and the ports that were asked for.
func (a *app) daemonForCheck(ctx context.Context, o check.Options) *checkDaemon {
	ctx, cancel := context.WithTimeout(ctx, briefTimeout)
	defer cancel()
	client, err := a.Daemon(ctx)
	var described control.Description // without a daemon, it has no interface
	if client != nil {
		described, err = control.Describe.Call(ctx, client, struct{}{})
	}
	if err != nil {
		a.Notef("checking without the daemon: %v", err)
		return nil
	}
	d := &checkDaemon{client: client}
	for _, i := range described.Interfaces {
		if !o.Source.IsValid() || i.NID == o.Source {
			d.node.NIs = append(d.node.NIs, localnode.NI{NID: i.NID})
		}
	}
	for _, r := range described.Routes {
		d.node.Routes = append(d.node.Routes, localnode.GatewayRoute{Net: r.Net, Gateway: r.Gateway})
	}
	differs := func(asked uint16, setting string) bool {
		return asked != 0 && int64(asked) != described.Config.Settings[setting]
	}
	if len(d.node.NIs) == 0 || differs(o.AcceptPort, "accept_port") || differs(o.Service, "service") {
		return nil
	}
	return d
}

// reaches reports whether the daemon has a way to one of a target's NIDs.
func (d *checkDaemon) reaches(target string) bool {
	parsed, _ := naming.Parse(target) // the check reports a bad one
	return slices.ContainsFunc(parsed, func(t naming.Target) bool {
		to := t.NID
		if t.Host != "" {
			to = nid.FromAddr(nid.Loopback().Addr(), t.Net) // any address will do
		}
		ways, err := d.node.Ways(to)
		if err != nil {
			return false
		}
		isConfined := ways[0].From.NID.Addr().IsLoopback() && !ways[0].Hop(to).Addr().IsLoopback()
		return !isConfined || t.Host != ""
	})
}

func addNote(results []check.Result, note string) {
	for i := range results {
		results[i].Notes = append(results[i].Notes, note)
	}
}

func (a *app) checkWithDaemon(ctx context.Context, d *checkDaemon, targets []string, o check.Options) ([]check.Result, error) {
	itsTargets, others := partition(targets, d.reaches)
	var its, ours []check.Result
	var itsErr, ourErr error
	var checking sync.WaitGroup
	if len(others) > 0 {
		checking.Go(func() { ours, ourErr = check.Run(ctx, others, o) })
	}
	if len(itsTargets) > 0 {
		its, itsErr = a.checkInDaemon(ctx, d, itsTargets, o)
	}
	checking.Wait()
	addNote(ours, "the daemon has no net or route for it, so it was tested without the daemon")
	verdicts, tests := partition(slices.Concat(its, ours), isVerdict)
	return append(tests, verdicts...), errors.Join(itsErr, ourErr)
}

func (a *app) checkInDaemon(ctx context.Context, d *checkDaemon, targets []string, o check.Options) ([]check.Result, error) {
	limited, cancel := context.WithTimeout(ctx, o.Timeout+daemonSlack)
	defer cancel()
	results, err := control.Check.Call(limited, d.client, control.CheckRequest{Targets: targets, Source: o.Source, Bulk: o.Bulk, Timeout: o.Timeout})
	if err != nil && ctx.Err() == nil {
		a.Notef("checking without the daemon: %v", err)
		return check.Run(ctx, targets, o)
	}
	if o.Interface.TOS.IsSet {
		a.Notef("note: the daemon runs this check, so its traffic class applies, and not --tos")
	}
	if d.isBesideKernel {
		addNote(results, "judged as the daemon, and not as the kernel's LNet")
	}
	return results, err
}
