package lnet

import (
	"cmp"
	"errors"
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
	"github.com/lnetd/lnetd/peers"
	"github.com/lnetd/lnetd/rdma"
)

// netIf is a local interface, and the [lnd.Host] of its driver.
type netIf struct {
	node   *Node
	nid    nid.NID
	config Interface
	subnet netip.Prefix // unset on a simulated fabric
	driver lnd.Driver

	// Guarded by the node's mutex.
	budget               credits.Budget[*message]
	linkDown, driverDown error
	traffic              Traffic
}

func (ni *netIf) downLocked() error { return cmp.Or(ni.linkDown, ni.driverDown) }

func (n *Node) startInterfacesLocked() error {
	if len(n.config.Interfaces) >= peers.MaxNIDsPerPeer {
		return fmt.Errorf("%d interfaces: LNet allows %d", len(n.config.Interfaces), peers.MaxNIDsPerPeer-1)
	}
	for _, config := range n.config.Interfaces {
		ni, err := n.resolve(config)
		if err != nil {
			return fmt.Errorf("%v: %w", config.Net, err)
		}
		if n.local(ni.nid) != nil {
			return fmt.Errorf("%v is configured twice: name each interface once", ni.nid)
		}
		if err := ni.start(); err != nil {
			return fmt.Errorf("cannot start %v: %w", ni.nid, err)
		}
		n.nis = append(n.nis, ni)
	}
	return nil
}

func (n *Node) resolve(config Interface) (*netIf, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	ni := &netIf{node: n, budget: credits.NewBudget[*message](config.Credits)}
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
func (ni *netIf) claim(port uint16) (host.Use, error) {
	if !ni.subnet.IsValid() || ni.node.pid != lnd.DefaultPID {
		return host.Free, nil
	}
	use, seen := host.Holder(ni.nid, port)
	switch {
	case use == host.Held:
		return use, fmt.Errorf("%w (%s), and a second one would make servers drop its connections; stop it, or use another address: 'ip address add' one to %s",
			ErrAddressInUse, seen, ni.config.Name)
	case use == host.PortTaken && !ni.node.config.Transient && ni.node.config.Accept != tcp.AcceptNone:
		return use, fmt.Errorf("the port is in use on every address (%s); use a network namespace, or accept no connections", seen)
	}
	return use, nil
}

func (ni *netIf) start() error {
	n, log := ni.node, ni.node.log.With(zap.Stringer("ni", ni.nid))
	if ni.config.Net.Type == nid.TCP {
		config := tcp.Config{
			NID: ni.nid, PID: n.pid, Port: cmp.Or(n.config.AcceptPort, tcp.DefaultPort), Accept: n.config.Accept,
			ConnsPerPeer: ni.config.ConnsPerPeer, ListenOptional: n.config.Transient, Timeout: n.config.Timeout, Logger: log, Observe: n.observe,
		}
		use, err := ni.claim(config.Port)
		if err != nil {
			return err
		}
		if use == host.PortTaken {
			config.Accept = tcp.AcceptNone
		}
		ni.driver, err = tcp.New(ni, config)
		return err
	}
	config := o2ib.Config{
		NID: ni.nid, Port: cmp.Or(n.config.Service, o2ib.DefaultPort), Depth: ni.config.PeerCredits, Keys: ni.config.Keys, SharedReceives: ni.config.SharedReceives,
		ConnsPerPeer: ni.config.ConnsPerPeer, ListenOptional: n.config.Transient, Regions: &n.regions, Logger: log, Observe: n.observe,
	}
	if _, err := ni.claim(config.Port); err != nil {
		return err
	}
	fabric, err := n.fabric()
	if err == nil {
		ni.driver, err = o2ib.New(fabric, ni, config)
	}
	return err
}

func (n *Node) fabric() (rdma.Fabric, error) {
	if n.openFabric != nil {
		return n.openFabric()
	}
	return rdma.Open()
}

func (n *Node) local(id nid.NID) *netIf {
	for _, ni := range n.nis {
		if ni.nid == id {
			return ni
		}
	}
	return nil
}

func (n *Node) watchLinks() {
	if !slices.ContainsFunc(n.nis, func(ni *netIf) bool { return ni.subnet.IsValid() }) {
		return
	}
	var err error
	if n.stopWatch, err = host.Watch(func() { n.later.Post(n.checkLinks) }); err != nil {
		n.log.Warn("link changes will go unnoticed", zap.Error(err))
		return
	}
	n.later.Do(n.checkLinks)
}

func (n *Node) checkLinks() {
	addresses, err := host.Addresses()
	if err != nil {
		return // the next change brings another look
	}
	for _, ni := range n.nis {
		var down error
		switch i := slices.IndexFunc(addresses, func(a host.Address) bool { return a.Has(ni.config.Addr) }); {
		case !ni.subnet.IsValid():
		case i < 0:
			down = fmt.Errorf("%s has lost the address %v", ni.config.Name, ni.config.Addr)
		case !addresses[i].Up:
			down = fmt.Errorf("the link of %s is down", addresses[i].Interface)
		}
		ni.setDown(&ni.linkDown, down)
	}
}

func (ni *netIf) setDown(which *error, down error) {
	n := ni.node
	n.mu.Lock()
	was := ni.downLocked()
	*which = down
	now := ni.downLocked()
	n.describeSelfLocked()
	n.mu.Unlock()
	switch {
	case was == nil && now != nil:
		n.log.Warn("interface down", zap.Stringer("ni", ni.nid), zap.Error(now))
	case was != nil && now == nil:
		n.log.Info("interface up", zap.Stringer("ni", ni.nid))
	}
}

// LinkChanged implements [lnd.Host].
func (ni *netIf) LinkChanged(down error) { ni.setDown(&ni.driverDown, down) }

// Allow implements [lnd.Host].
func (ni *netIf) Allow(claimed nid.NID, from netip.Addr) bool {
	return ni.node.Allows(claimed) && ni.node.Allows(nid.FromAddr(from, ni.nid.Net()))
}

// Allows reports whether [Config.Allow] admits a NID. Services that act for a
// peer use it to limit where they can be made to send.
func (n *Node) Allows(id nid.NID) bool {
	return len(n.config.Allow) == 0 || slices.ContainsFunc(n.config.Allow, func(r nid.Range) bool { return r.Contains(id) })
}

// Connected implements [lnd.Host].
func (ni *netIf) Connected(to Process, incarnation uint64) {
	n := ni.node
	n.mu.Lock()
	news := false
	if peer, err := n.peers.Get(to.NID); err == nil {
		state := &peer.State
		if state.incarnation != 0 && state.incarnation != incarnation && !to.IsUser() {
			state.discovered = false // it may have come back with other NIDs
		}
		news = !state.connected || state.incarnation != incarnation
		state.incarnation, state.connected = incarnation, true
	}
	n.mu.Unlock()
	if news {
		n.log.Info("connected", zap.Stringer("ni", ni.nid), zap.Stringer("peer", to))
	}
}

// Disconnected implements [lnd.Host]. No answer can come over a lost connection, so those who wait for one fail now.
func (ni *netIf) Disconnected(from Process, cause error) {
	n := ni.node
	n.mu.Lock()
	if errors.Is(cause, lnd.ErrProtocol) {
		n.stats.ProtocolErrors++
	}
	if peer := n.peers.Find(from.NID); peer != nil {
		peer.State.connected = false
		if !from.IsUser() { // those come and go, and are not the node at that NID
			peer.State.lastFailure = cause
		}
		for _, d := range slices.Clone(peer.State.waiters) {
			if d.busy == 0 && (d.from.PID == 0 || d.from.PID == from.PID) && (d.ni == nil || d.ni == ni) {
				n.abortLocked(d, cause)
			}
		}
	}
	n.mu.Unlock()
	if !errors.Is(cause, ErrClosed) {
		n.log.Info("disconnected", zap.Stringer("ni", ni.nid), zap.Stringer("peer", from), zap.Error(cause))
	}
}
