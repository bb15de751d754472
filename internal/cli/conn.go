package cli

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/diag/trace"
)

// connectionLine is a line of conn show's JSON.
type connectionLine struct {
	lnet.ConnectionInfo
	History []trace.Timeline `json:"history,omitempty"` // of the latest connections to that address that failed
}

func (a *app) connCommand() *cobra.Command {
	show := cmdline.ShowCommand("List connections, with their credits and last failure", func(cmd *cobra.Command, level int) error {
		conns, err := cmdline.AskAll(cmd.Context(), a.App, control.Connections, struct{}{})
		if err != nil {
			return err
		}
		history, err := cmdline.Ask(cmd.Context(), a.App, control.History, struct{}{})
		if !a.JSON {
			a.printConnections(conns)
			a.printHistory(history, level > 0)
			return err
		}
		for _, c := range conns {
			peer := trace.Timeline{Transport: c.Peer.NID.Net().Type.String(), Dst: netip.AddrPortFrom(c.Peer.NID.Addr(), 0)}
			cmdline.PrintJSON(a.App, connectionLine{c, slices.DeleteFunc(slices.Clone(history), func(t trace.Timeline) bool { return !t.SamePeer(peer) })})
		}
		return err
	})
	show.Long = show.Short + ".\nA daemon that runs with --trace adds the timeline of each peer's last failed connection."
	show.Flags().Lookup("verbose").Usage = "show all the failed connections that are kept, not only each peer's last"
	return cmdline.Group("conn", "Connections to peers", show)
}

func (a *app) printHistory(history []trace.Timeline, all bool) {
	for i, t := range history {
		if !all && slices.ContainsFunc(history[i+1:], t.SamePeer) {
			continue
		}
		a.Printf("\nfailed at %s: %s %s\n", t.Events[0].Time.Local().Format(time.DateTime), t.Transport, endsOf(t.Src, t.Dst))
		for _, e := range t.Events {
			a.Printf("    %10s  %-6s  %s\n", "+"+formatStep(e.Time.Sub(t.Events[0].Time)), e.View, e.Text())
		}
	}
}

func (a *app) printConnections(conns []lnet.ConnectionInfo) {
	rows := [][]string{{"PEER", "LOCAL", "STATE", "PATH", "TYPE", "DIALED", "DEPTH", "CREDITS", "OWED", "RESERVE", "QUEUED", "IN FLIGHT", "REFS", "RTT", "RETRANS", "BYTES OUT", "BYTES IN", "LAST FAILURE"}}
	for _, c := range conns {
		peer := c.Peer.NID.String()
		if c.Peer.IsUser() {
			peer = c.Peer.String()
		}
		dialed := report.DashIf(c.State == "closed", map[bool]string{true: "out", false: "in"}[c.Active])
		onRDMA := func(n int) string { return report.DashIf(c.References == 0, strconv.Itoa(n)) }
		onTCP := func(n uint64) string { return report.DashIf(c.Type == "", strconv.FormatUint(n, 10)) }
		rows = append(rows, []string{
			peer, c.Local.String(), c.State, cmp.Or(string(c.Path), "-"), cmp.Or(c.Type, c.Keys, "-"), dialed,
			onRDMA(c.Depth), onRDMA(c.Credits), onRDMA(c.Owed), onRDMA(c.Reserve), strconv.Itoa(c.Queued), onRDMA(c.InFlight), onRDMA(c.References),
			report.FormatRTT(c.TCP.RTT), onTCP(uint64(c.TCP.Retransmits)), onTCP(c.TCP.BytesSent), onTCP(c.TCP.BytesReceived), cmp.Or(c.LastFailure, "-"),
		})
	}
	a.Printf("%s", report.Table(rows))
}
