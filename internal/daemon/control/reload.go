package control

// The changes that the daemon makes by itself, and no command.

import (
	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/plain"
	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/nid"
)

// Reloaded says what a reload has done.
type Reloaded struct {
	Changes  []string
	Warnings []config.Finding
	// HeldBack says that the files turn routing on, and it stays off because the router is drained.
	HeldBack bool
}

// Reload makes the changes between two readings of the daemon's files, wholly or not at all. A router that is out of service stays so.
func (a *Admin) Reload(was, is *config.State) (r Reloaded, err error) {
	r.Changes, err = a.edit(func(s *config.State, host config.Host) error {
		report := s.Follow(was, is, host)
		r.Warnings = report.Warnings
		if a.OutOfService() {
			r.HeldBack, s.Node.Routing = is.Node.Routing, false
		}
		return report.Err()
	})
	return r, err
}

// DeleteInterface removes an interface, and the routes that need it.
func (a *Admin) DeleteInterface(id nid.NID) error {
	named := &config.Document{Interfaces: []config.InterfaceEntry{{Net: id.Net(), Addr: id.Addr()}}}
	_, err := a.edit(func(s *config.State, host config.Host) error {
		report := s.Apply(config.Change{Verb: config.Delete, Document: named}, host)
		return report.Err()
	})
	return err
}

func (a *Admin) edit(change func(*config.State, config.Host) error) (changes []string, err error) {
	host, err := a.Host()
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var before, after config.State
	if err := a.node.Reconfigure(func(c *lnet.Config) error {
		before = config.State{Node: *c, Kept: a.kept}
		after = before
		err := change(&after, host)
		*c = after.Node
		return err
	}); err != nil {
		return nil, err
	}
	a.kept = after.Kept
	return plain.Abridge(after.Differences(&before, host), maxLoggedChanges), nil
}
