package lnetctl

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/nid"
)

func (l *lctl) showRouteCommand() *cobra.Command {
	cmd := cmdline.Action("show_route", "List the routes", func(ctx context.Context) error {
		d, err := l.describe(ctx)
		for _, r := range d.Routes {
			cmdline.Present(l.App, fmt.Sprintf("net %18v hops %d gw %32v %s pri %d\n", r.Net, cmp.Or(r.Hops, -1), r.Gateway, upOrDown(r.Up), r.Priority), r)
		}
		return err
	})
	cmd.Aliases = []string{"route_list"}
	return cmd
}

func (l *lctl) getParamCommand() *cobra.Command {
	var bare bool
	cmd := &cobra.Command{Use: "get_param [-n] routes", Short: "Print the table of routes as a kernel does", Args: cobra.ExactArgs(1)}
	cmd.Flags().BoolVarP(&bare, "values", "n", false, "leave out the parameter's name")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] != "routes" {
			return cmdline.Usagef("lnetd has no parameter %q: use 'show' of lnetctl's net, peer, stats or global", args[0])
		}
		d, err := l.describe(cmd.Context())
		if err != nil {
			return err
		}
		var text strings.Builder
		if !bare {
			text.WriteString("routes=\n")
		}
		fmt.Fprintf(&text, "Routing %s\n", map[bool]string{true: "enabled", false: "disabled"}[d.Config.Settings["routing"] != 0])
		fmt.Fprintf(&text, "%-8s %4s %8s %7s %s\n", "net", "hops", "priority", "state", "router")
		for _, r := range d.Routes {
			fmt.Fprintf(&text, "%-8v %4d %8d %7s %v\n", r.Net, cmp.Or(r.Hops, -1), r.Priority, upOrDown(r.Up), r.Gateway)
		}
		cmdline.Present(l.App, text.String(), d.Routes...)
		return nil
	}
	return cmd
}

// connections returns those that are established on the chosen net, or else on any.
func (l *lctl) connections(ctx context.Context) ([]lnet.ConnectionInfo, error) {
	all, err := cmdline.AskAll(ctx, l.App, control.Connections, struct{}{})
	return slices.DeleteFunc(all, func(c lnet.ConnectionInfo) bool {
		return c.State != "established" || cmp.Or(l.net, c.Local.Net()) != c.Local.Net()
	}), err
}

func (l *lctl) connListCommand() *cobra.Command {
	letters := map[string]string{"any": "A", "control": "C", "bulk-in": "I", "bulk-out": "O"}
	return cmdline.Action("conn_list", "List the connections", func(ctx context.Context) error {
		conns, err := l.connections(ctx)
		for _, c := range conns {
			text := fmt.Sprintf("%v mtu -1\n", c.Peer.NID) // as a kernel says where it does not know the path's
			if c.Local.Net().Type == nid.TCP {
				text = fmt.Sprintf("%-20s %s[0]%v->%v:%d %d/%d nonagle\n", c.Peer, letters[c.Type], c.Local.Addr(), c.Peer.NID.Addr(),
					c.TCP.RemotePort, c.TCP.SendBuffer, c.TCP.ReceiveBuffer)
			}
			cmdline.Present(l.App, text, c)
		}
		if err == nil && len(conns) == 0 {
			l.report("<no connections>\n")
		}
		return err
	})
}

func (l *lctl) peerListCommand() *cobra.Command {
	return cmdline.Action("peer_list", "List the peers that have connections", func(ctx context.Context) error {
		conns, err := l.connections(ctx)
		if err != nil {
			return err
		}
		d, err := l.describe(ctx)
		if len(conns) == 0 {
			l.report("<no peers>\n")
		}
		for len(conns) > 0 { // they come ordered by peer and interface
			c, count := conns[0], 1
			for count < len(conns) && conns[count].Peer == c.Peer && conns[count].Local == c.Local {
				count++
			}
			text := fmt.Sprintf("%-20v [%d]\n", c.Peer.NID, count)
			if c.Local.Net().Type == nid.TCP {
				text = fmt.Sprintf("%-20s [0]%v->%v:%d #%d\n", c.Peer, c.Local.Addr(), c.Peer.NID.Addr(), d.Config.Settings["accept_port"], count)
			}
			cmdline.Present(l.App, text, nidLine{c.Peer.NID})
			conns = conns[count:]
		}
		return err
	})
}
