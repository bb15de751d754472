// Command lnetd is a Lustre LNet node in userspace: a daemon, lnetctl-style commands and a benchmark.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/control"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// errReported ends a command that has printed its failures already.
var errReported = errors.New("failed")

// app holds what all commands share.
type app struct {
	name        string
	in          io.Reader
	out, log    io.Writer
	socket      string
	socketNamed bool // by the user
	layout      layout
	json        bool
	timeout     time.Duration
	began       bool  // flags and arguments were accepted
	outErr      error // the first failure to write a result
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	a := &app{name: "lnetd", in: os.Stdin, out: os.Stdout, log: os.Stderr}
	if filepath.Base(os.Args[0]) == lnetctlName {
		a.name = lnetctlName
	}
	os.Exit(a.run(ctx, os.Args[1:]))
}

func (a *app) run(ctx context.Context, args []string) int {
	a.timeout, a.layout = 10*time.Second, layout217
	root := a.rootCommand()
	root.SetArgs(spellOut(root, args))
	root.SetOut(a.out)
	root.SetErr(a.log)
	cmd, err := root.ExecuteContextC(ctx)
	err = errors.Join(err, a.outErr)
	_, misused := errors.AsType[usageError](err)
	switch {
	case err == nil:
		return 0
	case misused || !a.began:
		a.complain(fmt.Errorf("%s (see '%s --help')", strings.TrimSpace(err.Error()), cmd.CommandPath()))
		return exitUsage
	case !errors.Is(err, errReported):
		a.complain(err)
	}
	return exitFailure
}

func (a *app) rootCommand() *cobra.Command {
	root := group(a.name, "A Lustre LNet node in userspace", a.lnetctlCommands()...)
	if a.name != lnetctlName {
		root.AddCommand(a.serveCommand(), a.benchCommand(), a.connCommand(), a.configCommand())
		root.AddCommand(a.diagnosisCommands()...)
		root.AddCommand(a.distributionCommands()...)
	}
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if a.began = true; a.timeout <= 0 {
			return usagef("--timeout must be above 0")
		}
		a.socketNamed = cmd.Flags().Changed("socket") || os.Getenv("LNETD_SOCKET") != ""
		if release := os.Getenv("LNETD_LAYOUT"); release != "" && !cmd.Flags().Changed("layout") {
			if err := a.layout.Set(release); err != nil {
				return usagef("$LNETD_LAYOUT is %q: %w", release, err)
			}
		}
		if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
			return usageError{err}
		}
		return nil
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.socket, "socket", control.DefaultSocket(), "the daemon's control socket ($LNETD_SOCKET)")
	flags.BoolVar(&a.json, "json", false, "print one JSON object a line")
	flags.Var(&a.layout, "layout", "print YAML as lnetctl 2.17 or 2.15 does ($LNETD_LAYOUT)")
	flags.Var((*durationFlag)(&a.timeout), "timeout", "how long to wait for a peer, an interface or the daemon")
	return root
}

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			cmd.PrintErr(cmd.UsageString())
			return usagef("a command is needed")
		}
		if args[0] == "help" {
			return cmd.Help()
		}
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return usagef("unknown command %q: did you mean %q?", args[0], near[0])
		}
		return usagef("unknown command %q", args[0])
	}
	cmd.AddCommand(commands...)
	return cmd
}

func (a *app) notef(format string, args ...any) {
	_, _ = fmt.Fprintf(a.log, a.name+": "+format+"\n", args...) // there is nowhere else to say it
}

func (a *app) complain(err error) {
	for line := range strings.Lines(err.Error()) {
		a.notef("%s", strings.TrimRight(line, "\n"))
	}
}

func (a *app) printf(format string, args ...any) {
	if _, err := fmt.Fprintf(a.out, format, args...); err != nil && a.outErr == nil {
		a.outErr = fmt.Errorf("cannot write the results: %w", err)
	}
}

func printJSON[T any](a *app, values ...T) {
	for _, v := range values {
		line, err := json.Marshal(v)
		a.outErr = errors.Join(a.outErr, err)
		a.printf("%s\n", line)
	}
}

// ask calls a route that needs the daemon.
func ask[In, Out any](ctx context.Context, a *app, route control.Route[In, Out], in In) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	client, err := control.Dial(ctx, a.socket)
	if errors.Is(err, control.ErrNoDaemon) && !a.socketNamed { // a user with no daemon of their own may read the host's
		if system, systemErr := control.Dial(ctx, control.SystemSocket); systemErr == nil {
			client, err = system, nil
		}
	}
	if err != nil {
		return out, err
	}
	return route.Call(ctx, client, in)
}

// daemon returns nil, and no error, if none is running.
func (a *app) daemon(ctx context.Context) (*control.Client, error) {
	client, err := control.Dial(ctx, a.socket)
	if errors.Is(err, control.ErrNoDaemon) {
		return nil, nil
	}
	return client, err
}
