package netif

import (
	"cmp"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/driver/settings"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// driverSettings are those that a driver takes only when it starts.
type driverSettings struct {
	Interface
	port, bulkPort uint16
	defaultPort    bool
	accept         tcp.AcceptPolicy
	transient      bool

	retries, notReadyRetries lnd.Setting
}

func (i Interface) fixed(c *Config) driverSettings {
	if i.Net.Type == nid.TCP {
		return driverSettings{
			Interface: Interface{Name: i.Name, TOS: i.TOS}, port: c.AcceptPort, bulkPort: cmp.Or(c.AcceptPortBulk, c.AcceptPort), defaultPort: c.AcceptDefaultPort,
			accept: c.Accept, transient: c.Transient,
		}
	}
	i.Credits, i.PeerBufferCredits, i.ConnsPerPeer, i.Timeout = 0, 0, 0, 0
	return driverSettings{Interface: i, port: c.Service, transient: c.Transient, retries: c.RDMARetries, notReadyRetries: c.RDMANotReadyRetries}
}

// needsOwnNID is false on a simulated fabric, and for a user-flagged PID, which is a peer of its own and harms nobody.
func (m *Manager) needsOwnNID(ni Running) bool {
	return ni.Subnet.IsValid() && m.PID == wire.DefaultPID
}

// claim refuses a NID that another node has.
func (m *Manager) claim(ni Running, node *Config, ports ...uint16) (host.Use, error) {
	if !m.needsOwnNID(ni) {
		return host.Free, nil
	}
	use, seen := host.Holder(ni.NID, ports...)
	switch {
	case use == host.Held:
		return use, fmt.Errorf("%w (%s), and a second one would make servers drop its connections; stop it, or use another address: 'ip address add' one to %s",
			lnd.ErrAddressInUse, seen, ni.Spec.Name)
	case use == host.PortTaken && !node.Transient && node.Accept != tcp.AcceptNone:
		return use, fmt.Errorf("the port is in use on every address (%s); use a network namespace, or accept no connections", seen)
	}
	return use, nil
}

// sibling returns nil unless one of others has the interface's address, and can share its listener.
func sibling[C tcp.Config | o2ib.Config](m *Manager, ni Running, config C, others []Running, ports ...uint16) (lnd.Driver, error) {
	type sharer interface {
		Sibling(lnd.Host, C) (lnd.Driver, error)
	}
	for _, other := range others {
		driver, ok := other.Driver.(sharer)
		if !ok || other.NID.Addr() != ni.NID.Addr() {
			continue
		}
		if m.needsOwnNID(ni) && slices.Contains(host.KernelNIDs(ni.NID.Net().Type, ports...), ni.NID) {
			return nil, fmt.Errorf("%w (the kernel's LNet has it)", lnd.ErrAddressInUse)
		}
		if started, err := driver.Sibling(ni.LocalNI, config); started != nil || err != nil {
			return started, err
		}
	}
	return nil, nil
}

// startDriver starts an interface beside the others that run.
func (m *Manager) startDriver(ni Running, node *Config, others []Running) (lnd.Driver, error) {
	if m.NewDriver != nil {
		return m.NewDriver(ni.NID, ni.LocalNI)
	}
	common := settings.Common{
		NID: ni.NID, ConnsPerPeer: ni.Spec.ConnsPerPeer, Timeout: node.Timeout, TOS: ni.Spec.TOS, ListenOptional: node.Transient,
		BusyPoll: m.BusyPoll, Logger: m.Log.With(zap.Stringer("ni", ni.NID)), Observe: m.Observe,
	}
	if ni.Spec.Net.Type == nid.TCP {
		return m.startTCP(ni, node, others, common)
	}
	return m.startO2IB(ni, node, others, common)
}

func (m *Manager) startTCP(ni Running, node *Config, others []Running, common settings.Common) (lnd.Driver, error) {
	common.Port = node.AcceptPort
	config := tcp.Config{Common: common, PID: m.PID, BulkPort: node.AcceptPortBulk, Accept: node.Accept}
	ports := []uint16{config.Port, cmp.Or(config.BulkPort, config.Port)}
	if driver, err := sibling(m, ni, config, others, ports...); driver != nil || err != nil {
		return driver, err
	}
	use, err := m.claim(ni, node, ports...)
	if err != nil {
		return nil, err
	}
	if use == host.PortTaken {
		config.Accept = tcp.AcceptNone
	}
	if node.AcceptDefaultPort {
		use, _ := host.Holder(ni.NID, tcp.DefaultPort)
		config.AlsoDefaultPort = use == host.Free
	}
	return tcp.New(ni.LocalNI, config)
}

func (m *Manager) startO2IB(ni Running, node *Config, others []Running, common settings.Common) (lnd.Driver, error) {
	common.Port = node.Service
	config := o2ib.Config{
		Common: common, Depth: ni.Spec.PeerCredits, HighWater: ni.Spec.HighWater, ConcurrentSends: ni.Spec.ConcurrentSends,
		Keys: ni.Spec.Keys, SharedReceives: ni.Spec.SharedReceives, Retries: node.RDMARetries, NotReadyRetries: node.RDMANotReadyRetries, Regions: m.Regions,
	}
	if ni.Subnet.IsValid() {
		config.LinkDown = func() bool { return host.IsDown(ni.Spec.Name) }
	}
	if driver, err := sibling(m, ni, config, others, config.Port); driver != nil || err != nil {
		return driver, err
	}
	if _, err := m.claim(ni, node, config.Port); err != nil {
		return nil, err
	}
	fabric, err := m.fabric()
	if err != nil {
		return nil, err
	}
	return o2ib.New(fabric, ni.LocalNI, config)
}

func (m *Env) fabric() (rdma.Fabric, error) {
	if m.OpenFabric != nil {
		return m.OpenFabric()
	}
	return rdma.Open()
}
