package lnetctl

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// LctlName is that of a link through which the program has the LNet commands of lctl.
const LctlName = "lctl"

// lctl is one run of that program, which may read many commands.
type lctl struct {
	app
	// net, once chosen, limits the lists of peers and connections.
	net nid.Net
}

// LctlTree returns a command tree that has lctl's LNet commands, with its output.
func LctlTree(shared *cmdline.App) *cobra.Command {
	l := &lctl{app: app{shared}}
	root := shared.Root(LctlName, l.commands()...)
	root.Short = "The LNet commands of Lustre's lctl, for lnetd. With no command, they are read from standard input."
	root.PersistentFlags().Func("net", "the `net` whose peers or connections to list", func(text string) error { return l.net.UnmarshalText([]byte(text)) })
	refuse := root.RunE
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("%w: this is lnetd, which has only lctl's LNet commands", refuse(cmd, args))
		}
		return l.runScript(cmd.Context())
	}
	return root
}

func (l *lctl) commands() []*cobra.Command {
	commands := slices.Concat(l.faultCommands("drop", false), l.faultCommands("delay", true), absentCommands(absentFromLctl), []*cobra.Command{
		l.listNIDsCommand(), l.pingCommand(), l.whichNIDCommand(), l.networkCommand(),
		l.showRouteCommand(), l.getParamCommand(), l.connListCommand(), l.peerListCommand(),
	})
	cmdline.AllowAbbreviations(commands...)
	return commands
}

// runScript goes on after a command that fails, as lctl does.
func (l *lctl) runScript(ctx context.Context) (failure error) {
	lines := bufio.NewScanner(l.In)
	for lines.Scan() && ctx.Err() == nil {
		words := strings.Fields(lines.Text())
		if len(words) == 0 || strings.HasPrefix(words[0], "#") {
			continue
		}
		if words[0] == "quit" || words[0] == "exit" {
			break
		}
		tree := cmdline.Group(LctlName, "", l.commands()...)
		tree.SilenceErrors, tree.SilenceUsage = true, true
		if l.Run(ctx, tree, words) != 0 {
			failure = cmdline.ErrReported
		}
	}
	return errors.Join(failure, lines.Err())
}

func (l *lctl) listNIDsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list_nids [all]", Short: "Print the node's NIDs; with 'all', 0@lo too",
		ValidArgs: []string{"all"}, Args: cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			d, err := l.describe(cmd.Context())
			for _, i := range d.Interfaces {
				if i.NID != nid.Loopback() || len(args) > 0 {
					cmdline.Present(l.App, i.NID.String()+"\n", nidLine{i.NID})
				}
			}
			return err
		},
	}
}

func (l *lctl) pingCommand() *cobra.Command {
	var flags cmdline.ClientFlags
	cmd := &cobra.Command{Use: "ping NID [TIMEOUT]", Short: "Ask a node for its NIDs", Args: cobra.RangeArgs(1, 2)}
	flags.Register(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 {
			if err := (*cmdline.Duration)(&l.Timeout).Set(args[1]); err != nil {
				return cmdline.Usage(err)
			}
			l.Timeout = cmp.Or(l.Timeout, cmdline.DefaultTimeout)
		}
		ctx := cmd.Context()
		targets, err := l.ParseTargets(ctx, args[:1])
		if err != nil {
			return err
		}
		return l.withPinger(ctx, &flags, daemonPinger{route: control.Ping}, func(p pinger) (failure error) {
			for _, t := range targets {
				failure = errors.Join(failure, l.printPing(l.pingOne(ctx, t, flags.Source, p)))
			}
			return failure
		})
	}
	return cmd
}

func (l *lctl) printPing(r pingResult) error {
	if !r.OK {
		return fmt.Errorf("failed to ping %s: %s", r.NID, r.Error)
	}
	if r.Note != "" {
		l.Notef("%s: %s", r.NID, r.Note)
	}
	var text strings.Builder
	if r.PingReply != nil {
		fmt.Fprintf(&text, "%d-%v\n", wire.DefaultPID, nid.Loopback())
		for _, ni := range r.NIs {
			fmt.Fprintf(&text, "%d-%v\n", wire.DefaultPID, ni.NID)
		}
	}
	cmdline.Present(l.App, text.String(), r)
	return nil
}

func (l *lctl) whichNIDCommand() *cobra.Command {
	return &cobra.Command{
		Use: "which_nid NID...", Short: "Print the nearest of a node's NIDs", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			nids, err := l.ResolveRanges(cmd.Context(), args...)
			if err != nil {
				return err
			}
			d, err := l.describe(cmd.Context())
			if err != nil {
				return err
			}
			best := slices.MinFunc(nids, func(a, b nid.NID) int { return slices.Compare(distance(&d, a), distance(&d, b)) })
			if distance(&d, best)[0] == math.MaxInt {
				return errors.New("no reachable NID: the node has no interface on their nets, and no route to them")
			}
			cmdline.Present(l.App, best.String()+"\n", nidLine{best})
			return nil
		},
	}
}

// distance returns the hops to a NID, and then the place of its net among the node's or its routes.
func distance(d *control.Description, to nid.NID) []int {
	if slices.ContainsFunc(d.Interfaces, func(i lnet.InterfaceInfo) bool { return i.NID == to }) {
		return []int{0, 0}
	}
	if at := slices.IndexFunc(d.Interfaces, func(i lnet.InterfaceInfo) bool { return i.NID.Net() == to.Net() }); at >= 0 {
		return []int{1, at}
	}
	nearest := []int{math.MaxInt, 0}
	for at, r := range d.Routes {
		if hops := max(r.Hops, 1) + 1; r.Net == to.Net() && hops < nearest[0] {
			nearest = []int{hops, at}
		}
	}
	return nearest
}

func (l *lctl) networkCommand() *cobra.Command {
	return &cobra.Command{
		Use: "network up|down|NET", Aliases: []string{"net"}, Args: cobra.ExactArgs(1),
		Short: "Add the nets that the daemon was started with, remove all nets, or choose one for the commands that follow",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var outcome string
			switch args[0] {
			case "up", "configure":
				outcome, err = "LNET configured\n", l.Conclude(cmdline.Ask(cmd.Context(), l.App, control.Configure, struct{}{}))
			case "down", "unconfigure":
				outcome, err = "LNET ready to unload\n", l.change(cmd.Context(), config.Clear, nil)
			default:
				err = l.net.UnmarshalText([]byte(args[0]))
			}
			if err == nil && !l.JSON {
				l.emit(outcome)
			}
			return err
		},
	}
}
