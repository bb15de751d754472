package cli

import (
	"context"
	"errors"
	"time"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/diag/doctor"
)

// briefTimeout keeps a daemon that does not answer from holding up a command that can do without it.
const briefTimeout = time.Second

func askBriefly[Out any](ctx context.Context, a *app, route control.Endpoint[struct{}, Out]) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, briefTimeout)
	defer cancel()
	return cmdline.Ask(ctx, a.App, route, struct{}{})
}

// limitFindings describes the limits that the local daemon has reached. There are none without a daemon.
func (a *app) limitFindings(ctx context.Context) []doctor.Finding {
	counters, err := askBriefly(ctx, a, control.Stats)
	switch {
	case errors.Is(err, control.ErrNoDaemon):
		return nil
	case err != nil:
		return []doctor.Finding{{Topic: "limits", Level: doctor.Unknown, Text: "the daemon's cannot be read: " + err.Error(), Remedy: "try 'lnetd stats show --json'"}}
	}
	return doctor.Limits(counters.Limits, time.Now())
}

// warnOfLimits names the limits that the local daemon has reached lately, since they may be why a peer fails.
func (a *app) warnOfLimits(ctx context.Context) {
	for _, f := range a.limitFindings(ctx) {
		if f.Level != doctor.OK {
			a.Notef("warning: %s; %s", f.Text, f.Remedy)
		}
	}
}
