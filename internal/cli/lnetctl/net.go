package lnetctl

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

func (a *app) netCommand() *cobra.Command {
	return cmdline.Group("net", "Local nets and interfaces", a.netAddCommand(), a.netDeleteCommand(), a.netShowCommand(), a.netSetCommand())
}

func netFlag(cmd *cobra.Command, net *nid.Net, short, usage string) {
	cmd.Flags().FuncP("net", short, usage, func(text string) error { return net.UnmarshalText([]byte(text)) })
}

// interfaceFlags name local interfaces.
type interfaceFlags struct {
	net         nid.Net
	names, nids []string
}

func (f *interfaceFlags) register(cmd *cobra.Command) {
	netFlag(cmd, &f.net, "n", "the `net`, such as tcp or o2ib1")
	cmd.Flags().StringArrayVarP(&f.names, "if", "i", nil, "its network `devices`, such as ib0,ib1")
	cmd.Flags().StringArrayVar(&f.nids, "nid", nil, "the `NIDS`, whose addresses pick the network devices")
}

func (f *interfaceFlags) interfaces() (list []config.InterfaceEntry, err error) {
	nids, err := cmdline.ExpandRanges(f.nids...)
	if err != nil {
		return nil, err
	}
	for _, id := range nids {
		if f.net != (nid.Net{}) && f.net != id.Net() {
			return nil, cmdline.Usagef("%v is not on --net %v", id, f.net)
		}
		list = append(list, config.InterfaceEntry{Net: id.Net(), Addr: id.Addr()})
	}
	if len(list) == 0 && f.net == (nid.Net{}) {
		return nil, cmdline.Usagef("name the network with --net, or a NID with --nid")
	}
	if len(list) == 0 {
		list = []config.InterfaceEntry{{Net: f.net}}
	}
	if len(f.names) == 0 {
		return list, nil
	}
	named, err := lnet.ParseNetworks(list[0].Net.String() + "(" + strings.Join(f.names, ",") + ")")
	if err != nil {
		return nil, cmdline.Usage(err)
	}
	if len(nids) > 0 && len(named) != len(nids) {
		return nil, cmdline.Usagef("with --nid, --if needs one name for each NID")
	}
	for i, each := range named {
		if i == len(list) {
			list = append(list, list[0])
		}
		list[i].Name = each.Name
	}
	return list, nil
}

func (a *app) netAddCommand() *cobra.Command {
	var (
		which         interfaceFlags
		settings      settingFlags
		patterns, cpt string
	)
	cmd := cmdline.Action("add --net NET --if NAMES", "Add interfaces", func(ctx context.Context) (err error) {
		var document config.Document
		if patterns != "" {
			var report config.Report
			document.NetRules, report = config.ReadIP2Nets(patterns)
			if a.Conclude(report, nil) != nil {
				return cmdline.Usage(report.Err())
			}
		} else if document.Interfaces, err = which.interfaces(); err != nil {
			return err
		}
		lists := [][]config.InterfaceEntry{document.Interfaces}
		for i := range document.NetRules {
			document.NetRules[i].Selects = true
			lists = append(lists, document.NetRules[i].Interfaces)
		}
		for _, list := range lists {
			for i := range list {
				list[i].Settings, list[i].CPT = settings, cpt
			}
		}
		return a.change(ctx, config.Add, &document)
	})
	flags := cmd.Flags()
	which.register(cmd)
	flags.StringVarP(&patterns, "ip2net", "p", "", "a `rule` that picks the network devices by address, as in 'tcp(eth0) 192.0.2.*'")
	settings.add(flags, "peer-timeout", "t", "peer_timeout", "`seconds` that are stored, but have no effect")
	settings.add(flags, "peer-credits", "c", "peer_credits", "the `number` of messages in flight to each peer")
	settings.add(flags, "peer-buffer-credits", "b", "peer_buffer_credits", "the `number` of router buffers that a peer may hold")
	settings.add(flags, "credits", "r", "credits", "the `number` of messages in flight on each interface")
	settings.add(flags, "conns-per-peer", "m", "conns_per_peer", "the `number` of connections to each peer")
	settings.add(flags, "tos", "", "tos", "the traffic class, as IP's type of service: a `number` up to 255, or -1 for the host's default")
	settings.add(flags, "traffic-class", "T", "tos", "the same as --tos; a `number`, since named classes are for kfi nets")
	flags.FuncP("cpt", "s", "CPU `partitions`, such as [0,1]: stored, but has no effect", func(text string) (err error) {
		cpt, err = config.ParseCPT(text)
		return err
	})
	flags.BoolP("skip-mr-route-setup", "k", false, "ignored, since lnetd never changes the host's routes")
	unsupported(cmd, "auth-key", "a", true, "it is for kfi networks")
	for _, other := range []string{"net", "if", "nid"} {
		cmd.MarkFlagsMutuallyExclusive("ip2net", other)
	}
	return cmd
}

func (a *app) netDeleteCommand() *cobra.Command {
	var which interfaceFlags
	cmd := cmdline.Action("del --net NET [--if NAMES]", "Delete a net, or some of its interfaces", func(ctx context.Context) error {
		list, err := which.interfaces()
		if err != nil {
			return err
		}
		return a.change(ctx, config.Delete, &config.Document{Interfaces: list})
	})
	which.register(cmd)
	return cmd
}

func (a *app) netSetCommand() *cobra.Command {
	var (
		health   healthFlags
		net      nid.Net
		settings settingFlags
	)
	cmd := &cobra.Command{Use: "set --nid NID|--net NET|--all", Short: "Change interfaces' health, connection count or timeout", Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		d, err := a.describe(cmd.Context())
		if err != nil {
			return err
		}
		var local []nid.NID
		for _, i := range d.Config.Interfaces {
			if net == (nid.Net{}) || net == i.NID.Net() {
				local = append(local, i.NID)
			}
		}
		if len(local) == 0 && net != (nid.Net{}) {
			return notFound("net", net)
		}
		nids, err := health.pick(local, "net")
		if err == nil && len(settings) > 0 {
			var document config.Document
			for _, id := range nids {
				document.Interfaces = append(document.Interfaces, config.InterfaceEntry{Net: id.Net(), Addr: id.Addr(), Settings: settings})
			}
			err = a.change(cmd.Context(), config.Tune, &document)
		}
		if err == nil && cmd.Flags().Changed("health") {
			err = a.setHealth(cmd.Context(), nids, health.value)
		}
		return err
	}
	health.register(cmd)
	netFlag(cmd, &net, "i", "change the interfaces of this `net`")
	settings.add(cmd.Flags(), "conns-per-peer", "m", "conns_per_peer", "the `number` of connections to each peer")
	settings.add(cmd.Flags(), "lnd-timeout", "l", "timeout", "the `seconds` for which a transfer may make no progress")
	cmd.Long = `Change a running interface.
  --health: 0 to 1000; pings then raise it again
  --conns-per-peer: on tcp, 0 takes it from the link's speed
  --lnd-timeout: 0 takes lnd_timeout of 'global show'`
	cmd.MarkFlagsOneRequired("nid", "net", "all")
	cmd.MarkFlagsOneRequired("health", "conns-per-peer", "lnd-timeout")
	return cmd
}

func (a *app) netShowCommand() *cobra.Command {
	var only nid.Net
	cmd := cmdline.ShowCommand("List the local interfaces", func(cmd *cobra.Command, level int) error {
		if only == (nid.Net{}) {
			return a.showNets(cmd.Context(), level)
		}
		return a.showNets(cmd.Context(), level, only)
	})
	netFlag(cmd, &only, "n", "show only this `net`")
	return cmd
}

func (a *app) showNets(ctx context.Context, level int, only ...nid.Net) error {
	d, err := a.describe(ctx)
	if err != nil {
		return err
	}
	for _, net := range only {
		if !slices.ContainsFunc(d.Interfaces, func(i lnet.InterfaceInfo) bool { return i.NID.Net() == net }) {
			return notFound("net", net)
		}
	}
	views := slices.DeleteFunc(interfaceViews(&d.Config, d.Interfaces), func(v interfaceView) bool { return len(only) > 0 && !slices.Contains(only, v.NID.Net()) })
	cmdline.Present(a.App, a.layout().nets(views, level), views...)
	for _, v := range views {
		if !v.Up && !a.JSON {
			a.Notef("%v is down: %s", v.NID, v.DownBecause)
		} else if v.ReportedDown != "" && !a.JSON {
			a.Notef("%v is reported down: %s", v.NID, v.ReportedDown)
		}
	}
	return nil
}
