// Package lnetctl has the commands of Lustre's lnetctl, with its flags and the layout of its YAML,
// and the LNet commands of lctl.
package lnetctl

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/daemon/control"
)

// Name is that of a link through which the program has only lnetctl's commands.
const Name = "lnetctl"

// app gives this package's commands what all commands share.
type app struct{ *cmdline.App }

func (a *app) layout() layout { return layout(a.Layout) }

func (a *app) emit(text string) { a.Printf("%s", text) }

// Tree returns a command tree that has only [Commands].
func Tree(shared *cmdline.App) *cobra.Command { return shared.Root(Name, Commands(shared)...) }

// Commands returns lnetctl's top-level commands.
func Commands(shared *cmdline.App) []*cobra.Command {
	a := &app{shared}
	commands := []*cobra.Command{
		a.lnetCommand(), a.netCommand(), a.peerCommand(), a.routeCommand(), a.routingCommand(), a.setCommand(), a.globalCommand(), a.statsCommand(),
		a.contactCommand("ping", "Ask nodes for their NIDs", control.Ping),
		a.contactCommand("discover", "Ping nodes, record their NIDs as peers, and tell them ours", control.Discover),
		a.udspCommand(), a.faultCommand(), a.importCommand(), a.exportCommand(), a.debugCommand(),
	}
	cmdline.AllowAbbreviations(commands...)
	return append(commands, absentCommands(absentFromLnetctl)...)
}

func (a *app) lnetCommand() *cobra.Command {
	var all bool
	configure := cmdline.Action("configure [--all]", "Check that the daemon runs; with --all, add what it was started with", func(ctx context.Context) error {
		if all {
			return a.Conclude(cmdline.Ask(ctx, a.App, control.Configure, struct{}{}))
		}
		_, err := a.describe(ctx)
		return err
	})
	configure.Flags().BoolVarP(&all, "all", "a", false, "add the nets and settings of the daemon's flags and files")
	unsupported(configure, "large", "l", false, "name an IPv6 address with 'net add --nid'")
	return cmdline.Group("lnet", "Start and stop the node's nets", configure,
		cmdline.Action("unconfigure", "Remove all nets, routes, peers and rules; the daemon keeps running", func(ctx context.Context) error {
			return a.change(ctx, config.Clear, nil)
		}))
}

// unsupported declares an option of lnetctl's, so that it fails with a reason.
func unsupported(cmd *cobra.Command, name, short string, takesValue bool, reason string) {
	flags := cmd.Flags()
	flags.FuncP(name, short, "", func(string) error { return errors.New("lnetd does not support it: " + reason) })
	flags.Lookup(name).Hidden = true
	if !takesValue {
		flags.Lookup(name).NoOptDefVal = "true"
	}
}
