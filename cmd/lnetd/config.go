package main

import (
	"strings"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/control"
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
	var described *config.Host
	check := &cobra.Command{
		Use: "check FILE...", Short: "Read configuration files without applying them", Args: cobra.MinimumNArgs(1),
		Long: "Read lnet.conf, modprobe.d and lnet_routes.conf files together, print the effective values, and\n" +
			"warn where stock Lustre would refuse or misread them. It needs no daemon and sends nothing.",
		Example: "  lnetd config check /etc/modprobe.d/lustre.conf /etc/lnet.conf\n  lnetd config check lnet.conf --interfaces eth0=192.0.2.10/24,ib0=203.0.113.10/24",
		RunE: func(_ *cobra.Command, paths []string) error {
			if described != nil {
				return a.checkConfig(paths, *described)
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
		if described != nil {
			host.Addresses = append(described.Addresses, host.Addresses...)
		}
		described = &host
		return err
	})
	return group("config", "Configuration files", check)
}

func (a *app) checkConfig(paths []string, host config.Host) error {
	var state config.State
	document, report := a.readFiles(paths)
	if len(report.Errors) == 0 {
		report.Merge(state.Apply(config.Change{Verb: config.Add, Document: document, Fresh: true, Fragment: true}, host))
	}
	v := configVerdict{NIDs: []nid.NID{}, Routing: state.Node.Routing, Summary: state.Summary(host), Peers: append([]lnet.PeerConfig{}, state.Node.Peers...), Report: report}
	for _, i := range v.Interfaces {
		v.NIDs = append(v.NIDs, i.NID)
	}
	if len(report.Errors) == 0 {
		present(a, a.layout.effective(&v), v)
	} else {
		present(a, "", v)
	}
	return a.conclude(report, nil)
}

// effective is a backup with every NID, and in a comment the settings that only module options give.
func (l layout) effective(v *configVerdict) string {
	var (
		views []interfaceView
		peers []lnet.PeerInfo
	)
	for _, i := range v.Interfaces {
		views = append(views, interfaceView{InterfaceInfo: lnet.InterfaceInfo{NID: i.NID, Name: i.Name}, Tunables: i.Tunables, CPT: i.CPT, needsNID: true})
	}
	for _, p := range v.Peers {
		info := lnet.PeerInfo{Primary: p.Primary, MultiRail: !p.NonMultiRail}
		for _, id := range p.NIDs() {
			info.NIs = append(info.NIs, lnet.PeerNIInfo{NID: id})
		}
		peers = append(peers, info)
	}
	others := mapping("other settings", append([]entry{scalar("accept", v.Accept)}, valuesOf(v.Settings, config.OtherSettings()...)...)...)
	comment := "# " + strings.ReplaceAll(strings.TrimSpace(classic.render(others)), "\n", "\n# ") + "\n"
	return l.export(&control.Description{Config: v.Summary}, views, peers, levelBackup) + comment
}
