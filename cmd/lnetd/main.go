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
	out, log io.Writer
	socket   string
	json     bool
	timeout  time.Duration
	began    bool  // flags and arguments were accepted
	outErr   error // the first failure to write a result
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, out, log io.Writer) int {
	a := &app{out: out, log: log, timeout: 10 * time.Second}
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(out)
	root.SetErr(log)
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
	root := group("lnetd", "A Lustre LNet node in userspace",
		a.serveCommand(), a.pingCommand(), a.discoverCommand(), a.benchCommand(),
		a.netCommand(), a.peerCommand(), a.connCommand(), a.statsCommand())
	root.AddCommand(a.diagnosisCommands()...)
	root.AddCommand(a.distributionCommands()...)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if a.began = true; a.timeout <= 0 {
			return usagef("--timeout must be above 0")
		}
		if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
			return usageError{err}
		}
		return nil
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.socket, "socket", control.DefaultSocket(), "the daemon's control socket ($LNETD_SOCKET)")
	flags.BoolVar(&a.json, "json", false, "print one JSON object a line")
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
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return usagef("unknown command %q: did you mean %q?", args[0], near[0])
		}
		return usagef("unknown command %q", args[0])
	}
	cmd.AddCommand(commands...)
	return cmd
}

func (a *app) notef(format string, args ...any) {
	_, _ = fmt.Fprintf(a.log, "lnetd: "+format+"\n", args...) // there is nowhere else to say it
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
