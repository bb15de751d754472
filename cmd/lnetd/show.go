package main

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/control"
	"github.com/lnetd/lnetd/nid"
)

// The YAML of these commands has the layout of lnetctl 2.17, which scripts parse by column.

// showCommand returns a "show" that takes lnetctl's "-v [LEVEL]".
func showCommand(short string, show func(cmd *cobra.Command, level int) error) *cobra.Command {
	var level int
	cmd := &cobra.Command{Use: "show [-v [LEVEL]]", Short: short, Args: cobra.MaximumNArgs(1)}
	cmd.Flags().IntVarP(&level, "verbose", "v", 0, "show more: 1 adds counters and credits, 2 or more counts by message type")
	cmd.Flags().Lookup("verbose").NoOptDefVal = "1"
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(args) > 0 {
			if level, err = strconv.Atoi(args[0]); err != nil || !cmd.Flags().Changed("verbose") {
				return usagef("unexpected argument %q", args[0])
			}
		}
		return show(cmd, level)
	}
	return cmd
}

type field struct {
	name  string
	value int64
}

func (a *app) printFields(indent int, fields ...field) {
	for _, f := range fields {
		a.printf("%*s%s: %d\n", indent, "", f.name, f.value)
	}
}

func (a *app) printSection(name string, fields ...field) {
	a.printf("%12s%s:\n", "", name)
	a.printFields(18, fields...)
}

func count(name string, value uint64) field { return field{name, int64(value)} }
func number(name string, value int) field   { return field{name, int64(value)} }

func (a *app) printTraffic(t lnet.Traffic, level int) {
	a.printSection("statistics", count("send_count", t.Sent.Total()), count("recv_count", t.Received.Total()), count("drop_count", t.Dropped.Total()))
	for i, c := range []lnet.Counts{t.Sent, t.Received, t.Dropped} {
		if level > 1 {
			a.printSection([]string{"sent_stats", "received_stats", "dropped_stats"}[i],
				count("put", c.Put), count("get", c.Get), count("reply", c.Reply), count("ack", c.Ack), count("hello", 0))
		}
	}
}

func (a *app) netCommand() *cobra.Command {
	var only string
	show := showCommand("List the local interfaces", func(cmd *cobra.Command, level int) error {
		wanted, err := nid.ParseNet(only)
		if only != "" && err != nil {
			return usageError{err}
		}
		interfaces, err := ask(cmd.Context(), a, control.Interfaces, struct{}{})
		if err != nil {
			return err
		}
		if interfaces = slices.DeleteFunc(interfaces, func(i lnet.InterfaceInfo) bool { return only != "" && i.NID.Net() != wanted }); len(interfaces) == 0 {
			return fmt.Errorf("the node has no network %v: see 'lnetd net show'", wanted)
		}
		if a.json {
			printJSON(a, interfaces...)
		} else {
			a.printNets(interfaces, level)
		}
		return nil
	})
	show.Flags().StringVar(&only, "net", "", "show only this network")
	return group("net", "Local networks and interfaces", show)
}

func (a *app) printNets(interfaces []lnet.InterfaceInfo, level int) {
	a.printf("net:\n")
	var nets []nid.Net
	for _, i := range interfaces {
		if !slices.Contains(nets, i.NID.Net()) {
			nets = append(nets, i.NID.Net())
		}
	}
	for _, net := range nets {
		a.printf("-     net type: %v\n      local NI(s):\n", net)
		for _, i := range interfaces {
			if i.NID.Net() == net {
				a.printInterface(&i, level)
			}
		}
	}
}

func (a *app) printInterface(i *lnet.InterfaceInfo, level int) {
	a.printf("      -     nid: %v\n            status: %s\n", i.NID, map[bool]string{true: "up", false: "down"}[i.Up])
	if i.DownBecause != "" {
		a.printf("            down because: %q\n", i.DownBecause)
	}
	if i.Name != "" {
		a.printf("            interfaces:\n                  0: %s\n", i.Name)
	}
	if level > 0 {
		a.printTraffic(i.Traffic, level)
		a.printSection("tunables", number("peer_credits", i.PeerCredits), number("credits", i.Credits.Max))
		if i.ConnsPerPeer > 0 {
			a.printSection("lnd tunables", number("conns_per_peer", i.ConnsPerPeer))
		}
	}
}

func (a *app) statsCommand() *cobra.Command {
	return group("stats", "The node's counters", showCommand("Print the node's counters", func(cmd *cobra.Command, _ int) error {
		s, err := ask(cmd.Context(), a, control.Stats, struct{}{})
		switch {
		case err != nil:
		case a.json:
			printJSON(a, s)
		default:
			a.printf("statistics:\n")
			a.printFields(4,
				count("msgs_alloc", s.Messages), count("msgs_max", s.MaxMessages), count("errors", s.ProtocolErrors()),
				count("send_count", s.Sent.Total()), count("response_timeout_count", s.ResponseTimeouts),
				count("local_aborted_count", s.Failures[lnet.LocalAborted]), count("remote_dropped_count", s.Failures[lnet.RemoteDropped]),
				count("remote_error_count", s.Failures[lnet.RemoteError]), count("network_timeout_count", s.Failures[lnet.NetworkTimeout]),
				count("recv_count", s.Received.Total()), count("drop_count", s.Dropped.Total()),
				count("send_length", s.SentBytes), count("recv_length", s.ReceivedBytes), count("drop_length", s.DroppedBytes))
		}
		return err
	}))
}
