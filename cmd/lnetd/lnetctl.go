package main

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/control"
)

// lnetctlName is the name of a link through which the program has only that tool's commands.
const lnetctlName = "lnetctl"

func (a *app) lnetctlCommands() []*cobra.Command {
	commands := []*cobra.Command{
		a.lnetCommand(), a.netCommand(), a.peerCommand(), a.routeCommand(), a.routingCommand(), a.setCommand(), a.globalCommand(), a.statsCommand(),
		a.pingCommand(), a.discoverCommand(), a.udspCommand(), a.faultCommand(), a.importCommand(), a.exportCommand(),
	}
	for _, cmd := range commands {
		cmd.Annotations = map[string]string{lnetctlName: "yes"}
	}
	return commands
}

func (a *app) lnetCommand() *cobra.Command {
	var all bool
	configure := action("configure [--all]", "Check that the daemon runs; with --all, add what it was started with", func(ctx context.Context) error {
		if all {
			return a.conclude(ask(ctx, a, control.Configure, struct{}{}))
		}
		_, err := a.describe(ctx)
		return err
	})
	configure.Flags().BoolVarP(&all, "all", "a", false, "add the nets and settings of the daemon's flags and files")
	unsupported(configure, "large", "l", false, "name an IPv6 address with 'net add --nid'")
	return group("lnet", "Start and stop the node's networks", configure,
		action("unconfigure", "Remove all nets, routes, peers and rules; the daemon keeps running", func(ctx context.Context) error {
			return a.change(ctx, config.Clear, nil)
		}))
}

// unsupported declares an option of lnetctl's, so that it fails with a reason.
func unsupported(cmd *cobra.Command, name, short string, takesValue bool, reason string) {
	flags := cmd.Flags()
	flags.FuncP(name, short, "", func(string) error { return errors.New("lnetd does not support it: " + reason) })
	if flags.Lookup(name).Hidden = true; !takesValue {
		flags.Lookup(name).NoOptDefVal = "true"
	}
}

var attachedLevel = regexp.MustCompile(`^-v\d+$`)

// spellOut rewrites what getopt lets lnetctl's users type: the start of an option's name, and -v4.
func spellOut(root *cobra.Command, args []string) []string {
	cmd, _, err := root.Find(args)
	top := cmd
	for top.HasParent() && top.Parent() != root {
		top = top.Parent()
	}
	if err != nil || top.Annotations[lnetctlName] == "" {
		return args
	}
	args = slices.Clone(args)
	for i, arg := range args {
		switch option, isLong := strings.CutPrefix(arg, "--"); {
		case arg == "--":
			return args
		case attachedLevel.MatchString(arg):
			args[i] = "-v=" + arg[2:]
		case isLong:
			name, _, _ := strings.Cut(option, "=")
			args[i] = "--" + fullName(cmd, name) + option[len(name):]
		}
	}
	return args
}

// fullName returns the flag that name alone begins, or else name.
func fullName(cmd *cobra.Command, name string) string {
	dashed := func(name string) string { return strings.ReplaceAll(name, "_", "-") }
	var matches []string
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if strings.HasPrefix(dashed(f.Name), dashed(name)) {
			matches = append(matches, f.Name)
		}
	})
	if cmd.Flag(name) != nil || len(matches) != 1 {
		return name
	}
	return matches[0]
}
