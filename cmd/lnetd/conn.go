package main

import (
	"cmp"
	"strconv"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/control"
)

func (a *app) connCommand() *cobra.Command {
	return group("conn", "Connections to peers", showCommand("List connections, with their credits and last failure", func(cmd *cobra.Command, _ int) error {
		conns, err := ask(cmd.Context(), a, control.Connections, struct{}{})
		switch {
		case err != nil:
		case a.json:
			printJSON(a, conns...)
		default:
			a.printConnections(conns)
		}
		return err
	}))
}

func (a *app) printConnections(conns []lnet.ConnectionInfo) {
	var rows [][]string
	row := func(cells ...string) { rows = append(rows, cells) }
	row("PEER", "LOCAL", "STATE", "TYPE", "DIALED", "DEPTH", "CREDITS", "OWED", "RESERVE", "QUEUED", "IN FLIGHT", "REFS", "LAST FAILURE")
	for _, c := range conns {
		peer, local, dialed := c.Peer.NID.String(), "-", "-"
		if c.Peer.IsUser() {
			peer = c.Peer.String()
		}
		if c.Local.IsValid() {
			local, dialed = c.Local.String(), map[bool]string{true: "out", false: "in"}[c.Active]
		}
		onRDMA := func(n int) string {
			if c.References == 0 {
				return "-"
			}
			return strconv.Itoa(n)
		}
		row(peer, local, c.State, cmp.Or(c.Type, c.Keys, "-"), dialed, onRDMA(c.Depth), onRDMA(c.Credits), onRDMA(c.Owed), onRDMA(c.Reserve),
			strconv.Itoa(c.Queued), onRDMA(c.InFlight), onRDMA(c.References), cmp.Or(c.LastFailure, "-"))
	}
	a.printf("%s", table(rows))
}
