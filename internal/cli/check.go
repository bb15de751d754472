package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/naming"
)

type checkFlags struct {
	cmdline.ClientFlags
	bulk, failuresOnly bool
	files              []string
}

func (a *app) checkCommand() *cobra.Command {
	var flags checkFlags
	cmd := &cobra.Command{
		Use: "check [TARGET...]", Short: "Test whether this host can reach peers or mount a file system, and say why not",
		Long: `Test every NID of every target, and each further NID that a peer advertises, in
parallel and within --timeout. A NID on another net is tested through each gateway.
For a mount string, the MGS is asked for the file system's servers, those are tested
too, and the last line is a verdict. A failure names its stage, the evidence, the
likely cause and the remedy. A mount point is a target too, and with no target it tests
every Lustre file system that is mounted or in fstab.

It exits with 0 if all was proven, 1 if anything failed, and 3 if something could not be tested.

It uses the nets and routes of --config, or else the kernel's, or else the daemon's,
or else those of this host's LNet files. It leaves a kernel client's connections alone.

` + cmdline.TargetHelp,
		Example: "  lnetd check mgs1@o2ib,mgs1@tcp:mgs2@o2ib:/scratch\n  lnetd check --failures --bulk '192.0.2.[1-64]@o2ib'\n  lnetd check --config /etc/lnet.conf mgs1@o2ib:/scratch",
	}
	flags.Register(cmd.Flags())
	cmd.Flags().BoolVar(&flags.bulk, "bulk", false, "also move and verify data each way; the peer must serve selftest")
	cmd.Flags().BoolVar(&flags.failuresOnly, "failures", false, "print only what did not pass, and the verdict")
	cmd.Flags().StringArrayVar(&flags.files, "config", nil, "test as the node that this `file` describes: lnet.conf, modprobe.d or lnet_routes.conf (repeatable)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := withMounts(kernel.FromContext(cmd.Context()), args)
		if err != nil {
			return err
		}
		targets, err := cmdline.ListTargets(args)
		if err := errors.Join(err, flags.Check()); err != nil {
			return err
		}
		results, err := a.check(cmd.Context(), &flags, spellTargets(targets))
		if err != nil {
			return err
		}
		a.presentChecks(results, flags.failuresOnly)
		a.warnOfLimits(cmd.Context())
		return cmdline.EndWith(check.Sum(results))
	}
	return cmd
}

// spellTargets writes targets as [check.Run] reads them. It leaves host names as they are: looking them up is a stage of the check.
func spellTargets(targets []cmdline.Target) (texts []string) {
	var words []string
	for i, t := range targets {
		words = append(words, t.Named().String())
		switch {
		case t.Mount == nil:
			texts, words = append(texts, words...), nil
		case i+1 == len(targets) || targets[i+1].Mount != t.Mount:
			texts, words = append(texts, strings.Join(words, ",")+":/"+t.Mount.FileSystem), nil
		}
	}
	return texts
}

func (a *app) check(ctx context.Context, f *checkFlags, targets []string) ([]check.Result, error) {
	options := check.Options{Timeout: a.Timeout, Bulk: f.bulk, Source: f.Source, Interface: f.Template}
	options.AcceptPort, options.Service = f.GivenPorts()
	if len(f.files) > 0 {
		node, err := a.describedNode(f.files, f.Source)
		if err != nil {
			return nil, err
		}
		options.Config = node
		return check.Run(ctx, targets, options)
	}
	running, unseen := kernel.FromContext(ctx).Read()
	isKernels := running != nil && (!f.Source.IsValid() || running.Has(f.Source))
	// A mount will be the kernel's, whatever nets a daemon has.
	described, _, _ := config.KernelNode(kernel.FromContext(ctx).Files, config.Host{})
	isKernels = isKernels || (described != nil && slices.ContainsFunc(targets, func(t string) bool { return naming.FileSystem(t) != "" }))
	if isKernels && !a.SocketFlagged {
		return check.Run(ctx, targets, options)
	}
	if daemon := a.daemonForCheck(ctx, options); daemon != nil {
		daemon.isBesideKernel = running != nil || unseen != nil
		return a.checkWithDaemon(ctx, daemon, targets, options)
	}
	return check.Run(ctx, targets, options)
}

// kernelHelperCommand is the other end of a [kernel.Helper].
func kernelHelperCommand() *cobra.Command {
	return &cobra.Command{
		Use: kernel.HelperCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE) // what ends its parent must not keep it from cleaning up
			return kernel.ServeHelper(os.Stdin, os.Stdout)
		},
	}
}
