// Package netif puts a configuration in force. It finds the host's interfaces, starts,
// restarts and stops their drivers, and has the monitor publish the new topology.
package netif

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
	"github.com/lnetd/lnetd/rdma"
)

// Env is what a node is built with.
type Env struct {
	engine.Config
	Log     *zap.Logger
	Observe lnd.Observer
	// BusyPoll lets the drivers poll.
	BusyPoll bool
	// OpenFabric, if set, replaces [rdma.Open]. An o2ib interface then needs nothing of the host.
	OpenFabric func() (rdma.Fabric, error)
	// NewDriver, if set, makes every driver, for this module's tests and benchmarks. No interface then needs anything of the host.
	NewDriver func(nid.NID, lnd.Host) (lnd.Driver, error)
}

// Config is a node's configuration, with its defaults.
type Config struct {
	monitor.Settings           // without Interfaces, which follow from Specs
	Specs                      []Interface
	AcceptPort, AcceptPortBulk uint16
	AcceptDefaultPort          bool
	Accept                     tcp.AcceptPolicy
	Service                    uint16

	RDMARetries, RDMANotReadyRetries lnd.Setting

	// Peers become the only configured peers, unless KeepPeers is set.
	Peers     []peers.Spec
	KeepPeers bool
}

// Running is a local interface with its settings. Its Driver is nil until it has started.
type Running struct {
	*engine.LocalNI
	Spec Interface
}

// inForce is a configuration with its interfaces. Once in force it is replaced, never changed.
type inForce struct {
	config Config
	nis    []Running
}

func (r *inForce) withNID(id nid.NID) *Running {
	if i := slices.IndexFunc(r.nis, func(ni Running) bool { return ni.NID == id }); i >= 0 {
		return &r.nis[i]
	}
	return nil
}

// Manager owns a node's interfaces. Only Running may overlap another of its calls.
type Manager struct {
	Env
	monitor *monitor.Monitor
	running atomic.Pointer[inForce]
}

// NewManager returns a manager without interfaces.
func NewManager(env Env, mon *monitor.Monitor) *Manager {
	m := &Manager{Env: env, monitor: mon}
	m.running.Store(new(inForce))
	return m
}

// Running returns the interfaces, without loopback. Callers only read the list.
func (m *Manager) Running() []Running { return m.running.Load().nis }

// Apply puts a configuration in force, wholly or not at all.
func (m *Manager) Apply(config Config) error {
	before := m.running.Load()
	err := m.install(config)
	if stopped := len(m.Running()) < len(before.nis); err != nil && stopped {
		if undoErr := m.install(before.config); undoErr != nil {
			return fmt.Errorf("%w; and the earlier interfaces could not be started again: %w", err, undoErr)
		}
	}
	return err
}

// install starts the new interfaces and switches to config. After an error only interfaces that were to be restarted have changed.
func (m *Manager) install(config Config) error {
	next, err := m.plan(config)
	if err != nil {
		return err
	}
	if err := m.checkOwnNIDs(next); err != nil {
		return err
	}
	started, err := m.start(next)
	if err == nil {
		err = m.switchTo(next)
	}
	for _, ni := range started {
		ni.Ready()
		if err != nil {
			err = errors.Join(err, ni.Driver.Close())
		}
	}
	return err
}

// plan lists a configuration's interfaces: those that run and can stay, and new ones.
func (m *Manager) plan(config Config) (*inForce, error) {
	now, next := m.running.Load(), &inForce{config: config}
	next.config.Specs = nil
	for _, wanted := range config.Specs {
		ni, err := m.resolve(wanted)
		if err != nil {
			return nil, fmt.Errorf("%v: %w", wanted.Net, err)
		}
		if next.withNID(ni.NID) != nil {
			return nil, fmt.Errorf("%v is configured twice: name each interface once", ni.NID)
		}
		if old := now.withNID(ni.NID); old != nil && old.Spec.fixed(&now.config) == ni.Spec.fixed(&config) {
			ni.LocalNI = old.LocalNI
		}
		next.config.Specs = append(next.config.Specs, ni.Spec)
		next.nis = append(next.nis, ni)
	}
	return next, nil
}

// resolve finds the host's interface for a spec. One that is named as it runs is not looked up, since it may be down or gone for now.
func (m *Manager) resolve(spec Interface) (Running, error) {
	for _, ni := range m.Running() {
		sameName := cmp.Or(spec.Name, ni.Spec.Name) == ni.Spec.Name
		if sameName && ni.Spec.Net == spec.Net && ni.Spec.Addr == spec.Addr {
			spec.Name = ni.Spec.Name
			return m.newNI(spec, ni.Subnet), nil
		}
	}
	var subnet netip.Prefix
	if simulated := m.NewDriver != nil || (m.OpenFabric != nil && spec.Net.Type == nid.O2IB); !simulated {
		found, err := host.Find(spec.Name, spec.Addr)
		if err != nil {
			return Running{}, err
		}
		spec.Name, spec.Addr, subnet = found.Interface, found.Prefix.Addr(), found.Prefix
	}
	if spec.Net.Type == nid.O2IB && !spec.Addr.Is4() {
		return Running{}, fmt.Errorf("%w: %s has no IPv4 address, and o2ib needs one", host.ErrMissing, spec.Name)
	}
	return m.newNI(spec, subnet), nil
}

func (m *Manager) newNI(spec Interface, subnet netip.Prefix) Running {
	ni := Running{m.monitor.Engine.NewInterface(nid.FromAddr(spec.Addr, spec.Net)), spec}
	ni.Subnet = subnet
	return ni
}

// checkOwnNIDs refuses a gateway or a configured peer that has one of the node's NIDs.
func (m *Manager) checkOwnNIDs(next *inForce) error {
	for _, r := range next.config.Routes {
		if next.withNID(r.Gateway) != nil {
			return fmt.Errorf("the route to %v via %v: that is this node's own NID", r.Net, r.Gateway)
		}
	}
	if !next.config.KeepPeers {
		return next.checkPeers(next.config.Peers...)
	}
	for _, ni := range next.nis {
		r := m.monitor.Engine.Peers.Entry(ni.NID)
		if r == nil {
			continue
		}
		if p := r.Peer(); p != nil && p.Configured {
			return next.checkPeers(peers.Spec{Primary: ni.NID})
		}
	}
	return nil
}

// CheckPeer refuses a peer that has one of the node's NIDs.
func (m *Manager) CheckPeer(p peers.Spec) error { return m.running.Load().checkPeers(p) }

func (r *inForce) checkPeers(specs ...peers.Spec) error {
	for _, p := range specs {
		for _, id := range p.NIDs() {
			if r.withNID(id) != nil {
				return fmt.Errorf("%v is this node's own NID, and cannot be a peer's", id)
			}
		}
	}
	return nil
}

// start restarts interfaces last, so that a new one that fails disturbs nothing.
func (m *Manager) start(next *inForce) (started []Running, err error) {
	for _, restarts := range []bool{false, true} {
		for _, ni := range next.nis {
			old := m.running.Load().withNID(ni.NID)
			if ni.Driver != nil || (old != nil) != restarts {
				continue
			}
			if restarts {
				m.remove(*old)
			}
			driver, err := m.startDriver(ni, &next.config, slices.Concat(m.Running(), started))
			if err != nil {
				return started, fmt.Errorf("cannot start %v: %w", ni.NID, err)
			}
			ni.Driver = driver
			started = append(started, ni)
		}
	}
	return started, nil
}

func (m *Manager) remove(old Running) {
	rest := *m.running.Load()
	rest.nis = slices.DeleteFunc(slices.Clone(rest.nis), func(ni Running) bool { return ni.NID == old.NID })
	m.running.Store(&rest)
	m.monitor.Remove(&old.Local)
	m.stop(old)
}

func (m *Manager) stop(ni Running) {
	if err := ni.Driver.Close(); err != nil {
		m.Log.Warn("cannot stop an interface cleanly", zap.Error(err))
	}
}

func (m *Manager) switchTo(next *inForce) error {
	applied := next.config.Settings
	for _, ni := range next.nis {
		applied.Interfaces = append(applied.Interfaces, monitor.InterfaceSettings{
			Local: &ni.Local, Name: ni.Spec.Name, Credits: ni.Spec.Credits, PeerCredits: ni.Spec.PeerCredits, PeerBufferCredits: ni.Spec.PeerBufferCredits,
		})
	}
	if err := m.monitor.Apply(applied, func() error {
		if next.config.KeepPeers {
			return nil
		}
		return m.monitor.Engine.Peers.Configure(next.config.Peers)
	}); err != nil {
		return err
	}
	next.config.Peers, next.config.KeepPeers = nil, true // the peer table has them
	for _, ni := range next.nis {
		ni.Driver.Tune(ni.Spec.ConnsPerPeer, cmp.Or(ni.Spec.Timeout, applied.Timeout))
	}
	for _, old := range m.running.Swap(next).nis {
		if old.Removed.Load() {
			m.stop(old)
		}
	}
	return nil
}

// Close closes the drivers.
func (m *Manager) Close() (err error) {
	for _, ni := range m.Running() {
		err = errors.Join(err, ni.Driver.Close())
	}
	return err
}
