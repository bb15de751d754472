package cli

import (
	"context"
	"errors"
	"os/user"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap/zapcore"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/daemon"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

type serveFlags struct {
	cmdline.NodeFlags
	options     daemon.Options
	networks    string
	nids, allow []string
	accept      tcp.AcceptPolicy
	level       zapcore.Level
	metrics     metricsFlags
}

func (a *app) serveCommand() *cobra.Command {
	f := serveFlags{options: daemon.Options{DrainTimeout: daemon.DefaultDrainTimeout}}
	options := &f.options
	cmd := &cobra.Command{
		Use: "serve", Short: "Run a node",
		Long:    "Run a node until SIGTERM or SIGINT. If no net is named, it uses tcp on the first network device that is up,\nunless the kernel's LNet will need that. SIGHUP applies what has changed in the files of --config.\nA router drains before it stops; a second signal stops it at once.",
		Example: "  lnetd serve --selftest --networks 'o2ib(ib0),tcp(eth0)'",
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Socket, options.Timeout = a.Socket, a.Timeout
			err := f.completeStartup(&options.Startup, cmd.Flags())
			if err != nil {
				return cmdline.Usage(err)
			}
			if options.Metrics, err = f.metrics.options(a.Timeout); err != nil {
				return err
			}
			if options.Mesh, err = a.meshOf(cmd.Context(), &f.metrics, args); err != nil {
				return err
			}
			return a.serve(cmd.Context(), f.level, *options)
		},
	}
	flags := cmd.Flags()
	f.Register(flags)
	(*partitionsFlag)(&options.Partitions).register(flags)
	flags.BoolVar(&options.BusyPoll, "busy-poll", false, busyPollHelp)
	f.metrics.register(flags)
	flags.BoolVar(&options.Trace, "trace", false, "keep eBPF probes attached, for the metrics and for the history in 'conn show'")
	flags.StringVar(&options.Record, "record", "", "keep up to 64 MiB of history in a `DIR`, for 'lnetd why'")
	flags.StringVar(&f.networks, "networks", "", "nets and their network devices, as in 'o2ib(ib0),tcp(eth0)'; 'none' for no default")
	flags.StringArrayVar(&options.Startup.Files, "config", nil, "an lnet.conf, modprobe.d or lnet_routes.conf `FILE`; may be repeated")
	flags.StringArrayVar(&f.nids, "nid", nil, "a `NID` to take, whose address the host has; may be repeated")
	flags.StringArrayVar(&f.allow, "allow", nil, "a `RANGE` of NIDs that may connect and be tested against; may be repeated (default: all)")
	flags.Func("admin-group", "a `GROUP` whose members may change the node, beside root and the daemon's user; may be repeated", f.addAdminGroup)
	flags.TextVar(&f.accept, "accept", tcp.AcceptSecure, "which TCP source ports may connect: `secure` (below 1024), all or none")
	flags.BoolVar(&options.Selftest, "selftest", false, "serve lnet_selftest, for 'lnetd bench' and 'lst'")
	flags.Var((*cmdline.Duration)(&options.DrainTimeout), "drain-timeout", "how long a router that is stopping waits for its peers to leave; 0 not to drain")
	flags.TextVar(&f.level, "log-level", zapcore.InfoLevel, "the least `level` to log: debug, info, warn or error")
	return cmd
}

func (f *serveFlags) addAdminGroup(name string) error {
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	id, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return errors.New("no group has that name: see 'getent group'")
	}
	f.options.AdminGroups = append(f.options.AdminGroups, uint32(id))
	return nil
}

func (f *serveFlags) completeStartup(s *daemon.Startup, given *pflag.FlagSet) (err error) {
	s.Base.Kept.Template = f.Template
	var interfaces []lnet.Interface
	if f.networks != "" && f.networks != "none" {
		if interfaces, err = lnet.ParseNetworks(f.networks); err != nil {
			return err
		}
	}
	nids, err := cmdline.ExpandRanges(f.nids...)
	for _, n := range nids {
		interfaces = append(interfaces, lnet.InterfaceOf(n))
	}
	for _, i := range interfaces {
		s.Flags.Interfaces = append(s.Flags.Interfaces, config.InterfaceEntry{Net: i.Net, Name: i.Name, Addr: i.Addr})
	}
	s.Flags.DefaultNet = f.networks == ""
	for _, text := range f.allow {
		ranges, rangeErr := nid.ParseRanges(text)
		s.Base.Node.Allow = append(s.Base.Node.Allow, ranges...)
		err = errors.Join(err, rangeErr)
	}
	if slices.Contains(s.Files, "-") {
		err = errors.Join(err, errors.New("--config needs a file, which a reload can read again"))
	}
	f.addOverrides(&s.Flags, given)
	return errors.Join(err, f.Check())
}

// addOverrides lets the flags that were given outrank the files' module options.
func (f *serveFlags) addOverrides(d *config.Document, given *pflag.FlagSet) {
	setForDrivers := func(name string, value int) {
		s := config.Setting{Name: name, Value: int64(value)}
		d.Drivers = append(d.Drivers, config.DriverSetting{Setting: s, Driver: nid.TCP}, config.DriverSetting{Setting: s, Driver: nid.O2IB})
	}
	given.Visit(func(flag *pflag.Flag) {
		switch flag.Name {
		case "accept":
			d.Accept.Text = f.accept.String()
		case "accept-port": // a port of the daemon's own is its only one, whatever accept_port the files have
			d.Settings = append(d.Settings, config.Setting{Name: "accept_port", Value: int64(f.AcceptPort)}, config.Setting{Name: "accept_default_port"})
		case "service":
			d.Settings = append(d.Settings, config.Setting{Name: "service", Value: int64(f.Service)})
		case "tos", "traffic-class":
			setForDrivers("tos", int(f.Template.TOS.Value))
		case "credits":
			setForDrivers("credits", f.Template.Credits)
		case "peer-credits":
			setForDrivers("peer_credits", f.Template.PeerCredits)
		case "conns-per-peer":
			setForDrivers("conns_per_peer", f.Template.ConnsPerPeer)
		}
	})
}

// serve writes even its failure through the daemon's log, so that a reader that is stuck cannot keep the process from ending.
func (a *app) serve(ctx context.Context, level zapcore.Level, options daemon.Options) error {
	log := daemon.NewLog(a.Log, level, a.JSON)
	defer log.Close()
	err := daemon.Run(ctx, log, options)
	if errors.Is(err, daemon.ErrNameANet) { // starting again would not help, and this status tells systemd so
		return cmdline.Usage(err)
	}
	if err != nil {
		a.Log = log.LastWords()
		a.Complain(err)
		return cmdline.ErrReported
	}
	return nil
}
