package lnet

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// netIf is a local interface, and the [lnd.Host] of its driver.
type netIf struct {
	node   *Node
	nid    nid.NID
	ready  chan struct{} // closed when the node has taken it on, or given up
	subnet netip.Prefix  // unset on a simulated fabric
	driver lnd.Driver

	// Guarded by the node's mutex.
	config               Interface
	removed              bool
	health               health
	priorities           Priorities
	budget               credits.Budget[*message]
	linkDown, driverDown error
	traffic              Traffic
}

func (ni *netIf) downLocked() error {
	if ni.removed {
		return errRemoved
	}
	return cmp.Or(ni.linkDown, ni.driverDown)
}

func (n *Node) resolve(config Interface) (*netIf, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	ni := &netIf{node: n}
	if simulated := n.openFabric != nil && config.Net.Type == nid.O2IB; !simulated {
		found, err := host.Find(config.Name, config.Addr)
		if err != nil {
			return nil, err
		}
		config.Name, config.Addr, ni.subnet = found.Interface, found.Prefix.Addr(), found.Prefix
	}
	if config.Net.Type == nid.O2IB && !config.Addr.Is4() {
		return nil, fmt.Errorf("%w: %s has no IPv4 address, and o2ib needs one", ErrNoInterface, config.Name)
	}
	ni.config, ni.nid = config, nid.FromAddr(config.Addr, config.Net)
	return ni, nil
}

// claim refuses a NID that another node has. A user-flagged PID is a peer of its own, and harms nobody.
func (ni *netIf) claim(port uint16, node *Config) (host.Use, error) {
	if !ni.subnet.IsValid() || ni.node.pid != lnd.DefaultPID {
		return host.Free, nil
	}
	use, seen := host.Holder(ni.nid, port)
	switch {
	case use == host.Held:
		return use, fmt.Errorf("%w (%s), and a second one would make servers drop its connections; stop it, or use another address: 'ip address add' one to %s",
			ErrAddressInUse, seen, ni.config.Name)
	case use == host.PortTaken && !node.Transient && node.Accept != tcp.AcceptNone:
		return use, fmt.Errorf("the port is in use on every address (%s); use a network namespace, or accept no connections", seen)
	}
	return use, nil
}

func (ni *netIf) start(node *Config) error {
	ni.ready = make(chan struct{})
	n, log := ni.node, ni.node.log.With(zap.Stringer("ni", ni.nid))
	if ni.config.Net.Type == nid.TCP {
		config := tcp.Config{
			NID: ni.nid, PID: n.pid, Port: node.AcceptPort, Accept: node.Accept,
			ConnsPerPeer: ni.config.ConnsPerPeer, ListenOptional: node.Transient, Timeout: node.Timeout, Logger: log, Observe: n.observe,
		}
		use, err := ni.claim(config.Port, node)
		if err != nil {
			return err
		}
		if use == host.PortTaken {
			config.Accept = tcp.AcceptNone
		}
		driver, err := tcp.New(ni, config)
		if err == nil {
			ni.driver = driver
		}
		return err
	}
	config := o2ib.Config{
		NID: ni.nid, Port: node.Service, Depth: ni.config.PeerCredits, Keys: ni.config.Keys, SharedReceives: ni.config.SharedReceives,
		HighWater: ni.config.HighWater, ConcurrentSends: ni.config.ConcurrentSends,
		ConnsPerPeer: ni.config.ConnsPerPeer, ListenOptional: node.Transient, Regions: &n.regions, Logger: log, Observe: n.observe,
	}
	if name := ni.config.Name; ni.subnet.IsValid() {
		config.LinkDown = func() bool { return host.IsDown(name) }
	}
	if _, err := ni.claim(config.Port, node); err != nil {
		return err
	}
	fabric, err := n.fabric()
	if err != nil {
		return err
	}
	driver, err := o2ib.New(fabric, ni, config)
	if err == nil {
		ni.driver = driver
	}
	return err
}

func (n *Node) fabric() (rdma.Fabric, error) {
	if n.openFabric != nil {
		return n.openFabric()
	}
	return rdma.Open()
}

func withNID(nis []*netIf, id nid.NID) *netIf {
	for _, ni := range nis {
		if ni.nid == id {
			return ni
		}
	}
	return nil
}

func (n *Node) localLocked(id nid.NID) *netIf { return withNID(n.nis, id) }

func (n *Node) hasNetLocked(net nid.Net) bool {
	return slices.ContainsFunc(n.nis, func(ni *netIf) bool { return ni.nid.Net() == net })
}

// watchLinks needs n.changing.
func (n *Node) watchLinks() {
	if !slices.ContainsFunc(n.nis, func(ni *netIf) bool { return ni.subnet.IsValid() }) {
		return
	}
	if n.stopWatch == nil {
		var err error
		if n.stopWatch, err = host.Watch(func() { n.later.Post(n.checkLinks) }); err != nil {
			n.log.Warn("link changes will go unnoticed", zap.Error(err))
		}
	}
	n.later.Do(n.checkLinks)
}

func (n *Node) checkLinks() {
	addresses, err := host.Addresses()
	if err != nil {
		return // the next change brings another look
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, ni := range n.nis {
		var down error
		switch i := slices.IndexFunc(addresses, func(a host.Address) bool { return a.Has(ni.config.Addr) }); {
		case !ni.subnet.IsValid():
		case i < 0:
			down = fmt.Errorf("%s has lost the address %v", ni.config.Name, ni.config.Addr)
		case !addresses[i].Up:
			down = fmt.Errorf("the link of %s is down", addresses[i].Interface)
		}
		ni.setDownLocked(&ni.linkDown, down)
	}
}

// setDownLocked moves traffic off an interface that has failed, or lets it return, and tells the peers.
func (ni *netIf) setDownLocked(which *error, down error) {
	n, was := ni.node, ni.downLocked()
	*which = down
	now := ni.downLocked()
	if (was == nil) == (now == nil) || !slices.Contains(n.nis, ni) {
		return
	}
	n.later.Post(func() {
		if now != nil {
			n.log.Warn("interface down", zap.Stringer("ni", ni.nid), zap.Error(now))
		} else {
			n.log.Info("interface up", zap.Stringer("ni", ni.nid))
		}
	})
	for l := range n.everyLinkLocked() {
		switch {
		case l.ni != ni:
		case now != nil && l.failure == nil:
			n.abandonLocked(l, now)
		case now == nil:
			n.reviveLocked(l)
		}
	}
	n.describeSelfLocked()
}

// LinkChanged implements [lnd.Host].
func (ni *netIf) LinkChanged(down error) {
	ni.node.mu.Lock()
	defer ni.node.mu.Unlock()
	ni.setDownLocked(&ni.driverDown, down)
}

// Allow implements [lnd.Host]. A peer that is quick to connect waits here until the node knows the interface.
func (ni *netIf) Allow(claimed nid.NID, from netip.Addr) bool {
	<-ni.ready
	n := ni.node
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Contains(n.nis, ni) && n.allowsLocked(claimed) && n.allowsLocked(nid.FromAddr(from, ni.nid.Net()))
}

// Allows reports whether [Config.Allow] admits a NID. Services that act for a
// peer use it to limit where they can be made to send.
func (n *Node) Allows(id nid.NID) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.allowsLocked(id)
}

func (n *Node) allowsLocked(id nid.NID) bool {
	return len(n.config.Allow) == 0 || slices.ContainsFunc(n.config.Allow, func(r nid.Range) bool { return r.Contains(id) })
}
