// Package cmdline holds what all of lnetd's commands share: the global flags, exit statuses and
// output, the reading of targets, sizes and durations, and the way to the daemon.
package cmdline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/base/verdict"
	"github.com/lnetd/lnetd/internal/daemon/control"
)

// The exit statuses other than 0.
const (
	ExitFailure = 1
	ExitUsage   = 2
	// ExitUnknown says that nothing failed, but something that was asked could not be tested.
	ExitUnknown = 3
)

type usageError struct{ error }

// Usage marks an error as a mistake on the command line.
func Usage(err error) error { return usageError{err} }

// Usagef describes a mistake on the command line.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// ErrReported ends a command that has printed its failures already.
var ErrReported = errors.New("failed")

var errUnknown = errors.New("not everything could be tested")

// EndWith ends a command that has printed its claims, with the status of their sum.
func EndWith(sum verdict.Verdict) error {
	return map[verdict.Verdict]error{verdict.Fail: ErrReported, verdict.Unknown: errUnknown}[sum]
}

// App is one run of the program.
type App struct {
	In       io.Reader
	Out, Log io.Writer

	// The global flags, which [App.Root] declares.
	Socket  string
	Layout  Layout
	JSON    bool
	Timeout time.Duration

	// SocketFlagged says that --socket has named a daemon.
	SocketFlagged bool

	// CommandLine is the run as it was typed.
	CommandLine string

	name        string
	socketNamed bool  // by a flag or the environment
	parsed      bool  // the flags and arguments were accepted
	outErr      error // the first failure to write a result
}

// Root returns the top of a command tree, with the global flags.
func (a *App) Root(name string, commands ...*cobra.Command) *cobra.Command {
	a.name, a.Timeout, a.Layout = name, DefaultTimeout, Layout217
	root := Group(name, "A Lustre LNet node in userspace", commands...)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return a.checkFlags(cmd) }
	flags := root.PersistentFlags()
	flags.StringVar(&a.Socket, "socket", control.DefaultSocket(), "the daemon's control socket ($LNETD_SOCKET)")
	flags.BoolVar(&a.JSON, "json", false, "print one JSON object a line")
	flags.Var(&a.Layout, "layout", "print YAML as lnetctl 2.17 or 2.15 does ($LNETD_LAYOUT)")
	flags.Var((*Duration)(&a.Timeout), "timeout", "how long to wait for a peer, a network device or the daemon")
	return root
}

func (a *App) checkFlags(cmd *cobra.Command) error {
	a.parsed = true
	if a.Timeout <= 0 {
		return Usagef("--timeout must be above 0")
	}
	a.SocketFlagged = cmd.Flags().Changed("socket")
	a.socketNamed = a.SocketFlagged || os.Getenv("LNETD_SOCKET") != ""
	if release := os.Getenv("LNETD_LAYOUT"); release != "" && !cmd.Flags().Changed("layout") {
		if err := a.Layout.Set(release); err != nil {
			return Usagef("$LNETD_LAYOUT is %q: %w", release, err)
		}
	}
	if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
		return Usage(err)
	}
	return nil
}

// Run carries out a command line, and returns the exit status.
func (a *App) Run(ctx context.Context, root *cobra.Command, args []string) int {
	a.CommandLine = strings.Join(append([]string{a.name}, args...), " ")
	root.SetArgs(spellOut(root, args))
	root.SetOut(a.Out)
	root.SetErr(a.Log)
	cmd, err := root.ExecuteContextC(ctx)
	err = errors.Join(err, a.outErr)
	_, misused := errors.AsType[usageError](err)
	switch {
	case err == nil:
		return 0
	case misused || !a.parsed:
		a.Complain(fmt.Errorf("%s (see '%s --help')", strings.TrimSpace(err.Error()), cmd.CommandPath()))
		return ExitUsage
	case errors.Is(err, errUnknown) && a.outErr == nil:
		return ExitUnknown
	case !errors.Is(err, ErrReported):
		a.Complain(err)
	}
	return ExitFailure
}
