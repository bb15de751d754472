package lnet

import (
	"fmt"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/engine"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/testhook"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// netIf is a local interface with its settings. Its Driver is nil until it has started.
type netIf struct {
	*engine.Interface
	config Interface
}

type interfaces []netIf

func (nis interfaces) withNID(id nid.NID) *netIf {
	if i := slices.IndexFunc(nis, func(ni netIf) bool { return ni.NID == id }); i >= 0 {
		return &nis[i]
	}
	return nil
}

func (n *Node) newInterface(config Interface, subnet netip.Prefix) netIf {
	ni := netIf{n.engine.NewInterface(nid.FromAddr(config.Addr, config.Net)), config}
	ni.Subnet = subnet
	return ni
}

// resolve finds the host's interface for one of the configuration.
func (n *Node) resolve(config Interface) (netIf, error) {
	var subnet netip.Prefix
	if simulated := n.openFabric != nil && config.Net.Type == nid.O2IB; !simulated {
		found, err := host.Find(config.Name, config.Addr)
		if err != nil {
			return netIf{}, err
		}
		config.Name, config.Addr, subnet = found.Interface, found.Prefix.Addr(), found.Prefix
	}
	if config.Net.Type == nid.O2IB && !config.Addr.Is4() {
		return netIf{}, fmt.Errorf("%w: %s has no IPv4 address, and o2ib needs one", ErrNoInterface, config.Name)
	}
	return n.newInterface(config, subnet), nil
}

// driverSettings are those that a driver takes only when it starts.
type driverSettings struct {
	Interface
	port      uint16
	accept    tcp.AcceptPolicy
	transient bool
}

func (i Interface) fixed(c *Config) driverSettings {
	if i.Net.Type == nid.TCP {
		return driverSettings{Interface{Name: i.Name}, c.AcceptPort, c.Accept, c.Transient}
	}
	i.Credits, i.PeerBufferCredits, i.ConnsPerPeer = 0, 0, 0
	return driverSettings{Interface: i, port: c.Service, transient: c.Transient}
}

// claim refuses a NID that another node has. A user-flagged PID is a peer of its own, and harms nobody.
func (n *Node) claim(ni netIf, port uint16, node *Config) (host.Use, error) {
	if !ni.Subnet.IsValid() || n.setup.PID != lnd.DefaultPID {
		return host.Free, nil
	}
	use, seen := host.Holder(ni.NID, port)
	switch {
	case use == host.Held:
		return use, fmt.Errorf("%w (%s), and a second one would make servers drop its connections; stop it, or use another address: 'ip address add' one to %s",
			ErrAddressInUse, seen, ni.config.Name)
	case use == host.PortTaken && !node.Transient && node.Accept != tcp.AcceptNone:
		return use, fmt.Errorf("the port is in use on every address (%s); use a network namespace, or accept no connections", seen)
	}
	return use, nil
}

func (n *Node) startDriver(ni netIf, node *Config) (lnd.Driver, error) {
	log := n.log.With(zap.Stringer("ni", ni.NID))
	if ni.config.Net.Type == nid.TCP {
		return n.startTCP(ni, node, log)
	}
	return n.startO2IB(ni, node, log)
}

func (n *Node) startTCP(ni netIf, node *Config, log *zap.Logger) (lnd.Driver, error) {
	config := tcp.Config{
		NID: ni.NID, PID: n.setup.PID, Port: node.AcceptPort, Accept: node.Accept,
		ConnsPerPeer: ni.config.ConnsPerPeer, ListenOptional: node.Transient, Timeout: node.Timeout, Logger: log, Observe: n.observe,
	}
	use, err := n.claim(ni, config.Port, node)
	if err != nil {
		return nil, err
	}
	if use == host.PortTaken {
		config.Accept = tcp.AcceptNone
	}
	return tcp.New(ni.Interface, config)
}

func (n *Node) startO2IB(ni netIf, node *Config, log *zap.Logger) (lnd.Driver, error) {
	config := o2ib.Config{
		NID: ni.NID, Port: node.Service, Depth: ni.config.PeerCredits, Keys: ni.config.Keys, SharedReceives: ni.config.SharedReceives,
		HighWater: ni.config.HighWater, ConcurrentSends: ni.config.ConcurrentSends,
		ConnsPerPeer: ni.config.ConnsPerPeer, ListenOptional: node.Transient, Regions: &n.regions, Logger: log, Observe: n.observe,
	}
	if ni.Subnet.IsValid() {
		config.LinkDown = func() bool { return host.IsDown(ni.config.Name) }
	}
	if _, err := n.claim(ni, config.Port, node); err != nil {
		return nil, err
	}
	fabric, err := n.fabric()
	if err != nil {
		return nil, err
	}
	if hook, ok := fabric.(testhook.DriverFabric); ok {
		return hook.Open(ni.NID, ni.Interface)
	}
	return o2ib.New(fabric, ni.Interface, config)
}

func (n *Node) fabric() (rdma.Fabric, error) {
	if n.openFabric != nil {
		return n.openFabric()
	}
	return rdma.Open()
}
