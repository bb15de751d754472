package lnet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/forward"
	"github.com/lnetd/lnetd/internal/monitor"
	"github.com/lnetd/lnetd/internal/paths"
)

// running is the configuration in force, without its peers, and the interfaces that it has started. It is replaced, never changed.
type running struct {
	config Config
	nis    interfaces // without loopback
}

// Config returns the running configuration, with the defaults and each interface's
// name and address filled in, and the peers ordered by primary NID.
func (n *Node) Config() Config {
	config := n.Settings()
	config.Peers = n.engine.Peers.Specs()
	return config
}

// Settings is [Node.Config] without Peers, so its cost does not grow with their number.
func (n *Node) Settings() Config { return n.running.Load().config.withDefaults() }

// Reconfigure has edit change a copy of [Node.Config], and applies that wholly or not at all.
// Only what differs is touched. An interface is restarted, and loses its connections, if its
// queue depth, keys or port change. edit must not change the node, and handlers must not call this.
func (n *Node) Reconfigure(edit func(*Config) error) error { return n.change(edit, true) }

// ChangeSettings is [Node.Reconfigure] for [Node.Settings]. It leaves the peers alone.
func (n *Node) ChangeSettings(edit func(*Config) error) error { return n.change(edit, false) }

func (n *Node) change(edit func(*Config) error, withPeers bool) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	if n.closed {
		return ErrClosed
	}
	config := n.Settings()
	if withPeers {
		config = n.Config()
	}
	if err := edit(&config); err != nil {
		return err
	}
	return n.apply(config, withPeers)
}

// apply puts a configuration in force. After an error it starts again the interfaces that it had stopped.
func (n *Node) apply(config Config, withPeers bool) error {
	err := n.install(config, withPeers)
	if now := n.running.Load(); err != nil && len(now.nis) < len(now.config.Interfaces) {
		if undoErr := n.install(now.config, false); undoErr != nil {
			return fmt.Errorf("%w; and the earlier interfaces could not be started again: %w", err, undoErr)
		}
	}
	return err
}

// install starts the new interfaces and switches to config. After an error only interfaces that were to be restarted have changed.
func (n *Node) install(config Config, withPeers bool) (err error) {
	if err := config.Check(); err != nil {
		return err
	}
	next := &running{config: config.withDefaults()}
	if err := cmp.Or(n.plan(next), n.checkOwnNIDs(next, withPeers)); err != nil {
		return err
	}
	started, err := n.startInterfaces(next)
	if err == nil {
		err = n.switchTo(next, withPeers)
	}
	for _, ni := range started {
		ni.Ready()
		if err != nil {
			err = errors.Join(err, ni.Driver.Close())
		}
	}
	return err
}

// plan resolves the configuration's interfaces in place, and lists them: those that run and can stay, and new ones.
func (n *Node) plan(next *running) error {
	now := n.running.Load()
	for i, wanted := range next.config.Interfaces {
		ni, err := n.findInterface(wanted)
		if err != nil {
			return fmt.Errorf("%v: %w", wanted.Net, err)
		}
		if next.nis.withNID(ni.NID) != nil {
			return fmt.Errorf("%v is configured twice: name each interface once", ni.NID)
		}
		if old := now.nis.withNID(ni.NID); old != nil && old.config.fixed(&now.config) == ni.config.fixed(&next.config) {
			ni.Interface = old.Interface
		}
		next.config.Interfaces[i] = ni.config
		next.nis = append(next.nis, ni)
	}
	return nil
}

// findInterface does not look up an interface that is named as it runs, since that may be down or gone for now.
func (n *Node) findInterface(wanted Interface) (netIf, error) {
	wanted, _ = wanted.withDefaults() // Check has passed it
	for _, ni := range n.running.Load().nis {
		if ni.config.Net == wanted.Net && ni.config.Addr == wanted.Addr && cmp.Or(wanted.Name, ni.config.Name) == ni.config.Name {
			wanted.Name = ni.config.Name
			return n.newInterface(wanted, ni.Subnet), nil
		}
	}
	return n.resolve(wanted)
}

// checkOwnNIDs refuses a gateway or a configured peer that has one of the node's NIDs.
func (n *Node) checkOwnNIDs(next *running, withPeers bool) error {
	for _, r := range next.config.Routes {
		if next.nis.withNID(r.Gateway) != nil {
			return fmt.Errorf("the route to %v via %v: that is this node's own NID", r.Net, r.Gateway)
		}
	}
	configured := next.config.Peers
	if !withPeers {
		configured = nil
		for _, ni := range next.nis {
			if p, known := n.Peer(ni.NID); known && p.Configured {
				configured = append(configured, PeerConfig{Primary: ni.NID})
			}
		}
	}
	for _, p := range configured {
		if err := checkNotOwn(p, next.nis); err != nil {
			return err
		}
	}
	return nil
}

// startInterfaces restarts interfaces last, so that a new one that fails disturbs nothing.
func (n *Node) startInterfaces(next *running) (started interfaces, err error) {
	for _, restarts := range []bool{false, true} {
		for _, ni := range next.nis {
			old := n.running.Load().nis.withNID(ni.NID)
			if ni.Driver != nil || (old != nil) != restarts {
				continue
			}
			if restarts {
				n.remove(*old)
			}
			driver, err := n.startDriver(ni, &next.config)
			if err != nil {
				return started, fmt.Errorf("cannot start %v: %w", ni.NID, err)
			}
			ni.Driver = driver
			started = append(started, ni)
		}
	}
	return started, nil
}

func (n *Node) remove(old netIf) {
	rest := *n.running.Load()
	rest.nis = slices.DeleteFunc(slices.Clone(rest.nis), func(ni netIf) bool { return ni.NID == old.NID })
	n.running.Store(&rest)
	n.monitor.Remove(&old.Local)
	n.stop(old)
}

func (n *Node) stop(ni netIf) {
	if err := ni.Driver.Close(); err != nil {
		n.log.Warn("cannot stop an interface cleanly", zap.Error(err))
	}
}

func (n *Node) switchTo(next *running, withPeers bool) error {
	specs := next.config.Peers
	next.config.Peers = nil // the peer table has them
	configurePeers := func() error { return nil }
	if withPeers {
		configurePeers = func() error { return n.engine.Peers.Configure(specs) }
	}
	if err := n.monitor.Apply(next.settings(), configurePeers); err != nil {
		return err
	}
	for _, ni := range next.nis {
		ni.Driver.SetConnsPerPeer(ni.config.ConnsPerPeer)
	}
	for _, old := range n.running.Swap(next).nis {
		if old.Removed.Load() {
			n.stop(old)
		}
	}
	return nil
}

func (r *running) settings() monitor.Settings {
	c := &r.config
	s := monitor.Settings{
		Buffers: forward.Limits{c.Buffers.Tiny, c.Buffers.Small, c.Buffers.Large}, Tunables: paths.Tunables(*c.Tunables),
		Timeout: c.Timeout, Allow: c.Allow, Routing: c.Routing, Transient: c.Transient,
	}
	for _, ni := range r.nis {
		s.Interfaces = append(s.Interfaces, monitor.InterfaceSettings{
			Local: &ni.Local, Name: ni.config.Name, Credits: ni.config.Credits, PeerCredits: ni.config.PeerCredits, PeerBufferCredits: ni.config.PeerBufferCredits,
		})
	}
	for _, route := range c.Routes {
		s.Routes = append(s.Routes, paths.RouteSpec(route))
	}
	for _, rule := range c.Rules {
		s.Rules = append(s.Rules, paths.Rule(rule))
	}
	return s
}
