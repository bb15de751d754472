package cli

import (
	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/cli/lnetctl"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

// configVerdict is config check's JSON.
type configVerdict struct {
	NIDs    []nid.NID `json:"nids"`
	Routing bool      `json:"routing"`
	config.Summary
	Peers []lnet.PeerConfig `json:"peers"`
	config.Report
}

func (a *app) configCommand() *cobra.Command {
	var described config.Host
	check := &cobra.Command{
		Use: "check FILE...", Short: "Read configuration files without applying them", Args: cobra.MinimumNArgs(1),
		Long: "Read lnet.conf, modprobe.d and lnet_routes.conf files together, print the effective values, and\n" +
			"warn where stock Lustre would refuse or misread them. It needs no daemon, and only looks up host names.",
		Example: "  lnetd config check /etc/modprobe.d/lustre.conf /etc/lnet.conf\n  lnetd config check lnet.conf --interfaces eth0=192.0.2.10/24,ib0=203.0.113.10/24",
		RunE: func(_ *cobra.Command, paths []string) error {
			if len(described.Addresses) > 0 {
				return a.checkConfig(paths, described)
			}
			host, err := config.ThisHost()
			if err != nil {
				return err
			}
			return a.checkConfig(paths, host)
		},
	}
	check.Flags().Func("interfaces", "check for the host that has these `addresses`, as in eth0=192.0.2.10/24,ib0=203.0.113.10/24", func(text string) error {
		host, err := config.ParseHost(text)
		described.Addresses = append(described.Addresses, host.Addresses...)
		return err
	})
	return cmdline.Group("config", "Configuration files", check)
}

func (a *app) checkConfig(paths []string, host config.Host) error {
	var state config.State
	document, report := config.ReadFiles(paths, a.In)
	report = state.Apply(config.Change{Verb: config.Add, Document: document, Reading: report, Fresh: true, Fragment: true}, host)
	v := configVerdict{NIDs: []nid.NID{}, Routing: state.Node.Routing, Summary: state.Summary(host), Peers: append([]lnet.PeerConfig{}, state.Node.Peers...), Report: report}
	for _, i := range v.Interfaces {
		v.NIDs = append(v.NIDs, i.NID)
	}
	if len(report.Errors) == 0 {
		cmdline.Present(a.App, lnetctl.Effective(a.Layout, &v.Summary, v.Peers), v)
	} else {
		cmdline.Present(a.App, "", v)
	}
	return a.Conclude(report, nil)
}
