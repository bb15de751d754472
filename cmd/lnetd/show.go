package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/control"
)

// What lnetctl's levels of detail add, and the level of 'export --backup'.
const (
	levelBackup   = -1
	levelCounters = 1
	levelHealth   = 2
	levelState    = 3
	levelRules    = 4
)

// showCommand returns a "show" that takes lnetctl's "-v [LEVEL]".
func showCommand(short string, show func(cmd *cobra.Command, level int) error) *cobra.Command {
	var level uint8
	cmd := &cobra.Command{Use: "show [-v [LEVEL]]", Short: short, Args: cobra.MaximumNArgs(1)}
	cmd.Flags().Uint8VarP(&level, "verbose", "v", 0, "show more, up to `LEVEL` 4")
	cmd.Flags().Lookup("verbose").NoOptDefVal = "1"
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && (!cmd.Flags().Changed("verbose") || cmd.Flags().Set("verbose", args[0]) != nil) {
			return usagef("unexpected argument %q", args[0])
		}
		return show(cmd, int(level))
	}
	return cmd
}

// action returns a command that takes no arguments.
func action(use, short string, do func(context.Context) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return do(cmd.Context()) }}
}

// present prints text, or with --json the values.
func present[T any](a *app, text string, values ...T) {
	if a.json {
		printJSON(a, values...)
	} else {
		a.printf("%s", text)
	}
}

func (a *app) describe(ctx context.Context) (control.Description, error) {
	return ask(ctx, a, control.Describe, struct{}{})
}

func valuesOf(values config.Values, names ...string) (fields []entry) {
	for _, name := range names {
		fields = append(fields, scalar(name, values[name]))
	}
	return fields
}

func trafficTotals(t lnet.Traffic) entry {
	return mapping("statistics", scalar("send_count", t.Sent.Total()), scalar("recv_count", t.Received.Total()), scalar("drop_count", t.Dropped.Total()))
}

func trafficByType(t lnet.Traffic) []entry {
	byType := func(key string, c lnet.Counts) entry {
		// No LNet of this century sends a HELLO message.
		return mapping(key, scalar("put", c.Put), scalar("get", c.Get), scalar("reply", c.Reply), scalar("ack", c.Ack), scalar("hello", 0))
	}
	return []entry{byType("sent_stats", t.Sent), byType("received_stats", t.Received), byType("dropped_stats", t.Dropped)}
}

func ruleInfo(p lnet.Priorities, more ...entry) entry {
	return mapping("udsp info", append([]entry{scalar("net priority", p.Net), scalar("nid priority", p.NID)}, more...)...)
}

func numbered[T any](prefix string, values ...T) (fields []entry) {
	for i, v := range values {
		fields = append(fields, scalar(prefix+strconv.Itoa(i), v))
	}
	return fields
}
