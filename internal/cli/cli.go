// Package cli is lnetd's command tree: the flags and output of serve, bench, check, doctor, why, trace,
// conn, config and version, beside the commands of [lnetctl].
package cli

import (
	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/lnetctl"
)

// app gives this package's commands what all commands share.
type app struct {
	*cmdline.App
	version string
}

// Tree returns all of lnetd's commands. If release is set, it is the version that they report.
func Tree(shared *cmdline.App, release string) *cobra.Command {
	a := &app{shared, Version(release)}
	root := a.Root("lnetd", lnetctl.Commands(shared)...)
	root.AddCommand(a.serveCommand(), a.benchCommand(), a.reportCommand(), a.topCommand(), a.checkCommand(), a.doctorCommand(), a.whyCommand(), a.traceCommand(),
		a.connCommand(), a.configCommand(), a.versionCommand(), kernelHelperCommand())
	return root
}
