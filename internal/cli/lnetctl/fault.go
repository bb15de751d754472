package lnetctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

func (a *app) faultCommand() *cobra.Command {
	return cmdline.Group("fault", "Drop or delay messages on purpose", a.faultKindCommand("drop", false), a.faultKindCommand("delay", true))
}

func (a *app) faultKindCommand(kind string, delay bool) *cobra.Command {
	show := cmdline.Action("show", "List the rules, with their counters", func(ctx context.Context) error {
		faults, err := a.faultsOfKind(ctx, delay)
		cmdline.Present(a.App, a.layout().faults(faults), faults...)
		return err
	})
	show.Aliases = []string{"list"}
	return cmdline.Group(kind, "Rules that "+kind+" messages",
		a.faultAddCommand(delay, func(lnet.Fault) {}), a.faultDeleteCommand(kind, delay, func(int) {}), a.faultResetCommand(delay), show)
}

func (a *app) faultsOfKind(ctx context.Context, delay bool) ([]lnet.FaultInfo, error) {
	all := control.FaultSelector{Delay: delay, All: true}
	faults, err := cmdline.Ask(ctx, a.App, control.Faults, struct{}{})
	return slices.DeleteFunc(faults, func(f lnet.FaultInfo) bool { return !all.Picks(f.Fault) }), err
}

func (a *app) faultDeleteCommand(kind string, delay bool, deleted func(count int)) *cobra.Command {
	some := control.FaultSelector{Delay: delay}
	del := cmdline.Action("del --source NID --dest NID|--all", "Delete rules", func(ctx context.Context) error {
		faults, err := a.faultsOfKind(ctx, delay)
		if err == nil {
			_, err = cmdline.Ask(ctx, a.App, control.DeleteFault, some)
		}
		if err == nil {
			deleted(len(slices.DeleteFunc(faults, func(f lnet.FaultInfo) bool { return !some.Picks(f.Fault) })))
		}
		return err
	})
	faultPatternFlag(del, &some.Source, "source", "s", "the rule's source `NIDS`")
	faultPatternFlag(del, &some.Destination, "dest", "d", "the rule's destination `NIDS`")
	del.Flags().BoolVarP(&some.All, "all", "a", false, "delete all "+kind+" rules")
	del.MarkFlagsOneRequired("source", "dest", "all")
	del.MarkFlagsMutuallyExclusive("source", "all")
	del.MarkFlagsMutuallyExclusive("dest", "all")
	return del
}

func (a *app) faultResetCommand(delay bool) *cobra.Command {
	return cmdline.Action("reset", "Zero the rules' counters", func(ctx context.Context) error {
		_, err := cmdline.Ask(ctx, a.App, control.ResetFaults, control.FaultSelector{Delay: delay, All: true})
		return err
	})
}

// faultPatternFlag also takes lnetctl's forms: * for any NID, and the broadcast address for a whole net.
func faultPatternFlag(cmd *cobra.Command, pattern *nid.Pattern, name, short, usage string) {
	cmd.Flags().FuncP(name, short, usage, func(text string) error {
		if text == "*" {
			text = ""
		}
		return pattern.UnmarshalText([]byte(strings.TrimPrefix(strings.TrimPrefix(text, "*@"), "255.255.255.255@")))
	})
}

// listFlag appends the items of a flag that may be repeated, or given a list.
func listFlag[T any](cmd *cobra.Command, list *[]T, name, short, usage string, parse func(string) ([]T, error)) {
	cmd.Flags().FuncP(name, short, usage, func(text string) error {
		for word := range strings.SplitSeq(strings.ToLower(text), ",") {
			values, err := parse(word)
			if err != nil {
				return err
			}
			*list = append(*list, values...)
		}
		return nil
	})
}

var messageTypes = map[string]wire.Type{"put": wire.Put, "get": wire.Get, "ack": wire.Ack, "reply": wire.Reply}

func (a *app) faultAddCommand(delay bool, added func(lnet.Fault)) *cobra.Command {
	var (
		fault         lnet.Fault
		every, random bool
	)
	cmd := cmdline.Action("add --source NIDS --dest NIDS --rate N|--interval SECONDS", "Add a rule", func(ctx context.Context) error {
		if delay && fault.Delay == 0 {
			return cmdline.Usagef("a delay rule needs a --latency above 0")
		}
		if every {
			fault.Rate, fault.Interval = 1, 0
		}
		if random {
			fault.Failures = failureClasses
		}
		_, err := cmdline.Ask(ctx, a.App, control.AddFault, fault)
		if err == nil {
			added(fault)
		}
		return err
	})
	flags := cmd.Flags()
	faultPatternFlag(cmd, &fault.Source, "source", "s", "the messages' source: `NIDS`, a net, or *")
	faultPatternFlag(cmd, &fault.Destination, "dest", "d", "their destination: `NIDS`, a net, or *")
	faultPatternFlag(cmd, &fault.Local, "local_nid", "o", "the local `NIDS` that they pass")
	cmd.MarkFlagsOneRequired("source", "dest", "local_nid")
	flags.IntVarP(&fault.Rate, "rate", "r", 0, "hit one message in every `N`")
	flags.VarP((*cmdline.Duration)(&fault.Interval), "interval", "i", "hit one message in each interval of this length")
	listFlag(cmd, &fault.Portals, "portal", "p", "only PUTs and GETs on these `portals`", func(word string) ([]uint32, error) {
		portal, err := strconv.ParseUint(word, 0, 32)
		if err != nil {
			return nil, errors.New("write a portal's number")
		}
		return []uint32{uint32(portal)}, nil
	})
	listFlag(cmd, &fault.Types, "message", "m", "only these `types`: PUT, GET, ACK or REPLY", func(word string) ([]wire.Type, error) {
		if t, known := messageTypes[word]; known {
			return []wire.Type{t}, nil
		}
		return nil, errors.New("choose PUT, GET, ACK or REPLY")
	})
	if delay {
		flags.VarP((*cmdline.Duration)(&fault.Delay), "latency", "l", "how long to hold a message")
		return cmd
	}
	flags.BoolVarP(&every, "drop_all", "x", false, "hit every message")
	flags.BoolVarP(&random, "random", "n", false, "fail sends with any of the classes")
	listFlag(cmd, &fault.Failures, "health_error", "e", "fail sends with these `classes`, such as local_timeout", func(word string) ([]lnet.Failure, error) {
		if word == "random" {
			return failureClasses, nil
		}
		if !slices.Contains(failureClasses, lnet.Failure(word)) {
			return nil, fmt.Errorf("choose among %v", failureClasses)
		}
		return []lnet.Failure{lnet.Failure(word)}, nil
	})
	return cmd
}

func masksOf(f lnet.Fault) (portals, types uint64) {
	for _, portal := range f.Portals {
		portals |= 1 << portal
	}
	for _, t := range f.Types {
		types |= 1 << t
	}
	return portals, types
}

func (l layout) faults(faults []lnet.FaultInfo) string {
	section := listing("fault")
	for _, f := range faults {
		portals, types := masksOf(f.Fault)
		kind, rule := 0, []entry{scalar("da_rate", f.Rate), scalar("da_interval", f.Interval.Seconds()), scalar("ds_dropped", f.Hits.Total())}
		if f.Delay > 0 {
			kind, rule = 1, []entry{
				scalar("la_rate", f.Rate), scalar("la_interval", f.Interval.Seconds()), scalar("la_latency", f.Delay.Seconds()), scalar("ls_delayed", f.Hits.Total()),
			}
		}
		section.items = append(section.items, slices.Concat([]entry{
			scalar("rule_type", kind), quoted("fa_src", cmp.Or(f.Source.String(), "*")), quoted("fa_dst", cmp.Or(f.Destination.String(), "*")),
			scalar("fa_ptl_mask", portals), scalar("fa_msg_mask", types),
		}, rule, []entry{
			scalar("fs_count", f.Matched), scalar("fs_put", f.Hits.Put), scalar("fs_ack", f.Hits.Ack), scalar("fs_get", f.Hits.Get), scalar("fs_reply", f.Hits.Reply),
		}))
	}
	return l.or(wide).render(section)
}
