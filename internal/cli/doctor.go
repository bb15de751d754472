package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/doctor"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
)

func (a *app) doctorCommand() *cobra.Command {
	var ports doctor.Ports
	cmd := &cobra.Command{
		Use: "doctor", Short: "Say whether this host is ready for LNet", Args: cobra.NoArgs,
		Long: `Report this host's RDMA devices, libraries, locked-memory limit, capabilities, LNet's
ports, kernel LNet, and the ARP and routing settings that several rails on one subnet
need, and the limits that a running daemon has reached, each with its remedy. It changes
nothing and sends nothing to the network. It exits with 1 if it finds a problem;
a warning limits only what can be done.`,
	}
	cmd.Flags().Uint16Var(&ports.TCP, "accept-port", tcp.DefaultPort, "LNet's TCP port")
	cmd.Flags().Uint16Var(&ports.RDMA, "service", o2ib.DefaultPort, "LNet's RDMA port")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if ports.TCP == 0 || ports.RDMA == 0 {
			return cmdline.Usagef("ports must be 1 or more")
		}
		findings := append(doctor.Examine(ports), a.limitFindings(cmd.Context())...)
		for _, f := range findings {
			if a.JSON {
				cmdline.PrintJSON(a.App, f)
				continue
			}
			a.Printf("%-8s %-12s %s\n", f.Level, f.Topic, f.Text)
			if f.Remedy != "" {
				a.Printf("%21s remedy: %s\n", "", f.Remedy)
			}
		}
		if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Problem }) {
			return cmdline.ErrReported
		}
		return nil
	}
	return cmd
}
