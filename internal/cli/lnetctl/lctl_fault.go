package lnetctl

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/nid"
)

// faultCommands returns "net_drop add" and its like, and the older "net_drop_add".
func (l *lctl) faultCommands(kind string, delay bool) []*cobra.Command {
	verbs := func() []*cobra.Command {
		return []*cobra.Command{
			l.faultAddCommand(delay, func(f lnet.Fault) {
				l.report("Added %s rule %s->%s (1/%d)\n", kind, anyOr(f.Source), anyOr(f.Destination), f.Rate)
			}),
			l.faultDeleteCommand(kind, delay, func(count int) { l.report("Removed %d %s rules\n", count, kind) }),
			l.faultResetCommand(delay),
			cmdline.Action("list", "List the rules, with their counters", func(ctx context.Context) error { return l.listFaults(ctx, kind, delay) }),
		}
	}
	joined := verbs()
	for _, cmd := range joined {
		cmd.Use, cmd.Hidden = "net_"+kind+"_"+cmd.Use, true
	}
	return append(joined, cmdline.Group("net_"+kind, "Rules that "+kind+" messages", verbs()...))
}

// report prints a remark of lctl's, unless the output is JSON.
func (l *lctl) report(format string, args ...any) {
	if !l.JSON {
		l.Printf(format, args...)
	}
}

func anyOr(p nid.Pattern) string { return cmp.Or(p.String(), "<?>") }

func (l *lctl) listFaults(ctx context.Context, kind string, delay bool) error {
	faults, err := l.faultsOfKind(ctx, delay)
	if err != nil {
		return err
	}
	var text strings.Builder
	fmt.Fprintf(&text, "LNet %s rules:\n", kind)
	for _, f := range faults {
		latency := ""
		if delay {
			latency = fmt.Sprintf(", latency %v", f.Delay.Seconds())
		}
		portals, types := masksOf(f.Fault)
		portalText := fmt.Sprintf("%#x", portals)
		if portals == 0 { // as C prints it
			portalText = "0"
		}
		fmt.Fprintf(&text, "%s->%s (1/%d | %v%s) ptl %s, msg %x, %d/%d, PUT %d, ACK %d, GET %d, REP %d\n", anyOr(f.Source), anyOr(f.Destination),
			f.Rate, f.Interval.Seconds(), latency, portalText, types, f.Hits.Total(), f.Matched, f.Hits.Put, f.Hits.Ack, f.Hits.Get, f.Hits.Reply)
	}
	fmt.Fprintf(&text, "found total %d\n", len(faults))
	cmdline.Present(l.App, text.String(), faults...)
	return nil
}
