package main

import (
	"errors"
	"slices"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/control"
	"github.com/lnetd/lnetd/nid"
)

// startup is what a daemon's flags say of its configuration. The files are read anew each time.
type startup struct {
	app   *app
	paths []string
	flags config.Document
	base  config.State
	// namesNets says that the configuration in use does not rely on the default net.
	namesNets bool
}

func (f *serveFlags) startup(a *app, given *pflag.FlagSet) (s *startup, err error) {
	s = &startup{app: a, paths: f.files}
	s.base.Kept.Template = f.template
	var interfaces []lnet.Interface
	if f.networks != "" {
		if interfaces, err = lnet.ParseNetworks(f.networks); err != nil {
			return nil, err
		}
	}
	nids, err := expandRanges(f.nids...)
	for _, n := range nids {
		interfaces = append(interfaces, lnet.InterfaceOf(n))
	}
	for _, i := range interfaces {
		s.flags.Interfaces = append(s.flags.Interfaces, config.Interface{Net: i.Net, Name: i.Name, Addr: i.Addr})
	}
	s.flags.DefaultNet = f.networks == ""
	for _, text := range f.allow {
		ranges, rangeErr := nid.ParseRanges(text)
		s.base.Node.Allow, err = append(s.base.Node.Allow, ranges...), errors.Join(err, rangeErr)
	}
	if slices.Contains(f.files, "-") {
		err = errors.Join(err, errors.New("--config needs a file, which a reload can read again"))
	}
	f.addOverrides(&s.flags, given)
	return s, errors.Join(err, f.check())
}

// addOverrides lets the flags that were given outrank the files' module options.
func (f *serveFlags) addOverrides(d *config.Document, given *pflag.FlagSet) {
	for flag, s := range map[string]config.Setting{
		"accept-port": {Name: "accept_port", Value: int64(f.acceptPort)},
		"service":     {Name: "service", Value: int64(f.service)},
	} {
		if given.Changed(flag) {
			d.Settings = append(d.Settings, s)
		}
	}
	for flag, s := range map[string]config.Setting{
		"credits":        {Name: "credits", Value: int64(f.template.Credits)},
		"peer-credits":   {Name: "peer_credits", Value: int64(f.template.PeerCredits)},
		"conns-per-peer": {Name: "conns_per_peer", Value: int64(f.template.ConnsPerPeer)},
	} {
		if given.Changed(flag) {
			d.Drivers = append(d.Drivers, config.DriverSetting{Setting: s, Driver: nid.TCP}, config.DriverSetting{Setting: s, Driver: nid.O2IB})
		}
	}
	if given.Changed("accept") {
		d.Accept.Text = f.accept.String()
	}
}

func (s *startup) read() (*config.Document, config.Report) {
	d, report := s.app.readFiles(s.paths)
	d.Interfaces = slices.Concat(s.flags.Interfaces, d.Interfaces)
	d.Settings, d.Drivers, d.DefaultNet = append(d.Settings, s.flags.Settings...), append(d.Drivers, s.flags.Drivers...), s.flags.DefaultNet
	if s.flags.Accept.Text != "" {
		d.Accept = s.flags.Accept
	}
	return d, report
}

// state gives a document its meaning on this host as it is now. It logs the findings only if there is no error.
func (s *startup) state(d *config.Document, report config.Report, log *zap.Logger) (config.State, error) {
	state := s.base
	host, err := config.ThisHost()
	if err = errors.Join(err, report.Err()); err != nil {
		return state, err
	}
	if report.Merge(state.Apply(config.Change{Verb: config.Add, Document: d, Fresh: true}, host)); len(report.Errors) > 0 {
		return state, report.Err()
	}
	for _, f := range report.Warnings {
		log.Warn(f.Error())
	}
	for _, f := range report.Notes {
		log.Info(f.Error())
	}
	return state, nil
}

// reload makes the running configuration that of the flags and files, as a restart would.
func (s *startup) reload(admin *control.Admin, log *zap.Logger) error {
	if len(s.paths) == 0 {
		log.Info("nothing to reload: the daemon was started without --config")
		return nil
	}
	document, report := s.read()
	if len(report.Errors) == 0 && s.namesNets && !document.NamesNets() { // as when a file is being written
		return errors.New("the files no longer name any net: if that is meant, restart the daemon")
	}
	state, err := s.state(document, report, log)
	if err == nil {
		err = admin.Replace(state)
	}
	if err == nil {
		s.namesNets = document.NamesNets()
		log.Info("reloaded", zap.Strings("files", s.paths))
	}
	return err
}
