package daemon

import (
	"errors"
	"os"
	"slices"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/daemon/control"
)

// Startup is what a daemon's flags say of its configuration.
type Startup struct {
	// Files are read at the start, and again at each reload.
	Files []string
	// Flags outranks the files.
	Flags config.Document
	// Base is the state to which both are added.
	Base config.State

	// loaded is what the flags and files meant when they were last applied, and namesNets says that it does not rely on the default net.
	loaded    config.State
	namesNets bool
}

// read returns the change that makes the node of the flags and files.
func (s *Startup) read() config.Change {
	d, report := config.ReadFiles(s.Files, os.Stdin)
	d.Interfaces = slices.Concat(s.Flags.Interfaces, d.Interfaces)
	d.Settings = append(d.Settings, s.Flags.Settings...)
	d.Drivers = append(d.Drivers, s.Flags.Drivers...)
	if len(s.Base.Node.Allow) > 0 {
		d.Allow = config.Word{}
	}
	d.DefaultNet = s.Flags.DefaultNet
	if s.Flags.Accept.Text != "" {
		d.Accept = s.Flags.Accept
	}
	return config.Change{Verb: config.Add, Document: d, Reading: report, Fresh: true}
}

// state gives a change its meaning on this host as it is now. It logs the findings only if there is no error.
func (s *Startup) state(change config.Change, log *zap.Logger) (config.State, error) {
	state := s.Base
	host, err := config.ThisHost()
	if err != nil {
		return state, err
	}
	report := state.Apply(change, host)
	if len(report.Errors) > 0 {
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

// reload applies what has changed in the files. What commands have changed stays.
func (s *Startup) reload(admin *control.Admin, log *zap.Logger) error {
	if len(s.Files) == 0 {
		log.Info("nothing to reload: the daemon was started without --config")
		return nil
	}
	change := s.read()
	if len(change.Reading.Errors) == 0 && s.namesNets && !change.Document.NamesNets() { // as when a file is being written
		return errors.New("the files no longer name any net: if that is meant, restart the daemon")
	}
	state, err := s.state(change, log)
	if err != nil {
		return err
	}
	reloaded, err := admin.Reload(&s.loaded, &state)
	if err != nil {
		return err
	}
	s.loaded, s.namesNets = state, change.Document.NamesNets()
	for _, f := range reloaded.Warnings {
		log.Warn(f.Error())
	}
	log.Info("reloaded", zap.Strings("files", s.Files), zap.Strings("changes", reloaded.Changes))
	if reloaded.HeldBack {
		log.Warn("routing stays off, since the router has been drained: 'lnetd set routing 1' or a restart puts it back in service")
	}
	return nil
}
