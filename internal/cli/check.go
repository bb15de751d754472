package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/control"
)

// daemonSlack is how much longer than its timeout a check may take in the daemon.
const daemonSlack = 450 * time.Millisecond

func (a *app) checkCommand() *cobra.Command {
	var flags cmdline.ClientFlags
	var bulk bool
	cmd := &cobra.Command{
		Use: "check TARGET...", Short: "Test whether peers can be reached, and say why not", Args: cobra.MinimumNArgs(1),
		Long: `Test every NID of every target, and each further NID that a peer advertises, in
parallel and within --timeout. A failure names its stage, the evidence, the likely
cause and the remedy. It is harmless beside a kernel client.

` + cmdline.TargetHelp,
		Example: "  lnetd check mgs1@o2ib,mgs1@tcp:mgs2@o2ib:/scratch\n  lnetd check --bulk '192.0.2.[1-64]@o2ib'",
	}
	flags.Register(cmd.Flags())
	cmd.Flags().BoolVar(&bulk, "bulk", false, "also move data each way, which finds an MTU mismatch; the peer must serve selftest")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		targets, err := cmdline.ListTargets(args)
		err = errors.Join(err, flags.Check())
		if err != nil {
			return err
		}
		request := control.CheckRequest{Source: flags.Source, Bulk: bulk, Timeout: a.Timeout}
		for _, t := range targets {
			if !t.NID.IsValid() { // looking it up is a stage of the check
				t.Name += "@" + t.Net.String()
			}
			request.Targets = append(request.Targets, t.Name)
		}
		results, err := a.check(cmd.Context(), &flags, request)
		switch {
		case err != nil:
			return err
		case a.JSON:
			cmdline.PrintJSON(a.App, results...)
		default:
			a.printChecks(results)
		}
		a.warnOfLimits(cmd.Context())
		if slices.ContainsFunc(results, check.Result.Failed) {
			return cmdline.ErrReported
		}
		return nil
	}
	return cmd
}

func (a *app) check(ctx context.Context, f *cmdline.ClientFlags, r control.CheckRequest) ([]check.Result, error) {
	daemon, err := a.Daemon(ctx)
	if err != nil {
		a.Notef("checking without the daemon: %v", err) // a check is harmless beside a daemon
	}
	if daemon == nil {
		return check.Run(ctx, r.Targets, check.Options{
			Timeout: r.Timeout, Bulk: r.Bulk, Source: r.Source, AcceptPort: f.AcceptPort, Service: f.Service, Interface: f.Template,
		})
	}
	if f.Template.TOS.IsSet {
		a.Notef("note: the daemon runs this check, so its traffic class applies, and not --tos")
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout+daemonSlack)
	defer cancel()
	return control.Check.Call(ctx, daemon, r)
}

func (a *app) printChecks(results []check.Result) {
	counts := map[string]int{}
	for _, r := range results {
		verdict, how := "ok", "up to"
		if !r.OK {
			verdict, how = map[bool]string{true: "skipped", false: "FAILED"}[r.Skipped], "at"
		}
		counts[verdict]++
		a.Printf("%s: %s %s %s, %v", r.NID, verdict, how, r.Stage, time.Duration(r.Seconds*float64(time.Second)).Round(100*time.Microsecond))
		if r.Source.IsValid() {
			a.Printf(", from %v", r.Source)
		}
		if r.AdvertisedBy.IsValid() {
			a.Printf(" (advertised by %v)", r.AdvertisedBy)
		}
		a.Printf("\n")
		a.printDetail("evidence", r.Evidence)
		if r.Cause != r.Evidence {
			a.printDetail("cause", r.Cause)
		}
		a.printDetail("could be", r.Candidates...)
		a.printDetail("remedy", r.Advice)
		a.printDetail("note", r.Notes...)
	}
	if len(results) > 1 {
		a.Printf("%d NIDs: %d ok, %d failed, %d skipped\n", len(results), counts["ok"], counts["FAILED"], counts["skipped"])
	}
}

// printDetail prints lines under a finding, the first with a label.
func (a *app) printDetail(label string, lines ...string) {
	if text := strings.Join(lines, "\n"); text != "" {
		a.Printf("    %-9s %s\n", label+":", strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", 14)))
	}
}
