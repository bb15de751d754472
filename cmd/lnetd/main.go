// Command lnetd is a Lustre LNet node in userspace: a daemon, lnetctl-style commands and a benchmark.
package main

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/cli"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/lnetctl"
	"github.com/lnetd/lnetd/internal/diag/trace"
	"github.com/lnetd/lnetd/internal/host/kernel"
)

// release is set by 'make dist VERSION=...'. Otherwise the version is the one that Go takes from git.
var release string

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	thisHost, helper := kernel.ThisHost(), kernel.NewHelper()
	thisHost.Device, thisHost.Selftest = helper, helper.Selftest
	thisHost.AttachProbes = trace.AttachToMessages
	ctx = kernel.NewContext(ctx, thisHost)
	app := &cmdline.App{In: os.Stdin, Out: os.Stdout, Log: os.Stderr}
	os.Exit(app.Run(ctx, tree(app, filepath.Base(os.Args[0])), os.Args[1:]))
}

// tree chooses the commands by the name under which the program was called.
func tree(app *cmdline.App, program string) (root *cobra.Command) {
	switch program {
	case lnetctl.Name:
		root = lnetctl.Tree(app)
	case lnetctl.LctlName:
		root = lnetctl.LctlTree(app)
	default:
		root = cli.Tree(app, release)
		root.AddCommand(manualCommands()...)
	}
	root.Version = cli.Version(release)
	return root
}
