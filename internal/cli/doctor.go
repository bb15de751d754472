package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/base/verdict"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon/control"
	"github.com/lnetd/lnetd/internal/diag/doctor"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/nid"
)

func (a *app) doctorCommand() *cobra.Command {
	var flags cmdline.ClientFlags
	var qualifies bool
	cmd := &cobra.Command{
		Use: "doctor [--qualify [PEER]]", Short: "Say whether this host is ready for LNet", Args: cobra.MaximumNArgs(1),
		Long: `Report this host's links, Lustre's modules and mounts, RDMA devices with their PCIe links and counters, libraries,
locked-memory limit, capabilities, LNet's ports, the kernel LNet's interfaces,
routes and peers, the ARP and routing
settings that several rails on one subnet need, and the limits that a running daemon
has reached, each with its remedy. It changes nothing and sends nothing to the network.
It exits with 1 if it finds a problem, and with 3 if something could not be seen; a warning limits only what can be done.

With --qualify it tests an RDMA adapter instead, under full load for up to a minute:
each key mode, shared receives, the depths, and aborted and crossing connects. It runs
between two addresses of this host, or against a PEER that serves selftest.`,
		Example: "  lnetd doctor\n  lnetd doctor --qualify\n  lnetd doctor --qualify 192.0.2.2@o2ib",
	}
	flags.RegisterPorts(cmd.Flags())
	cmd.Flags().BoolVar(&qualifies, "qualify", false, "try each way in which lnetd uses an RDMA adapter, and print a report")
	cmd.Flags().TextVar(&flags.Source, "source", nid.NID{}, "with --qualify, the local `NID` whose adapter to try")
	flags.RegisterTOS(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		switch {
		case flags.AcceptPort == 0 || flags.Service == 0:
			return cmdline.Usagef("ports must be 1 or more")
		case qualifies:
			return a.qualify(ctx, &flags, args)
		case len(args) > 0 || flags.Source.IsValid() || flags.Template.TOS.IsSet:
			return cmdline.Usagef("a peer, --source and --tos need --qualify")
		}
		thisHost := kernel.FromContext(ctx)
		if running, _ := thisHost.Read(); running != nil { // the exam says if it cannot be read
			flags.AdoptPorts(running.AcceptPort, running.Service)
		}
		findings := doctor.Examine(doctor.Ports{TCP: flags.AcceptPort, RDMA: flags.Service}, thisHost, a.daemonInterfaces(ctx))
		findings = slices.Concat(findings, a.routerFindings(ctx), a.limitFindings(ctx))
		return cmdline.EndWith(a.presentFindings(findings))
	}
	return cmd
}

func (a *app) presentFindings(findings []doctor.Finding) verdict.Verdict {
	type line struct {
		doctor.Finding
		Verdict verdict.Verdict `json:"verdict"`
		OK      bool            `json:"ok"`
	}
	var claims []verdict.Verdict
	for _, f := range findings {
		v := f.Level.Verdict()
		claims = append(claims, v)
		if a.JSON {
			cmdline.PrintJSON(a.App, line{f, v, v == verdict.Pass})
			continue
		}
		a.Printf("%-8s %-12s %s\n", f.Level, f.Topic, f.Text)
		if f.Remedy != "" {
			a.Printf("%21s remedy: %s\n", "", f.Remedy)
		}
	}
	return verdict.Sum(claims...)
}

// routerFindings says whether a daemon that is a router is in service.
func (a *app) routerFindings(ctx context.Context) []doctor.Finding {
	status, err := askBriefly(ctx, a, control.Routing)
	switch {
	case err != nil, status.State == control.NotRouter:
		return nil
	case status.State == control.InService:
		return []doctor.Finding{{Topic: "routing", Level: doctor.OK, Text: "the daemon is a router, and routing is on"}}
	}
	finding := doctor.Finding{Topic: "routing", Level: doctor.Warning, Text: "the router is " + string(status.State), Remedy: "'lnetd set routing 1' puts it back in service"}
	if status.Stranded > 0 {
		finding.Level = doctor.Problem
		finding.Text += fmt.Sprintf(", and %d peers have no other route", status.Stranded)
	}
	return []doctor.Finding{finding}
}

// daemonInterfaces returns none without a daemon. If one does not answer, the finding on its limits says so.
func (a *app) daemonInterfaces(ctx context.Context) (nis []localnode.NI) {
	interfaces, _ := askBriefly(ctx, a, control.Interfaces)
	for _, i := range interfaces {
		if i.NID != nid.Loopback() {
			nis = append(nis, localnode.NI{NID: i.NID, Down: cmp.Or(i.DownBecause, i.ReportedDown)})
		}
	}
	return nis
}
