package lnet

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/forward"
	"github.com/lnetd/lnetd/internal/monitor"
	"github.com/lnetd/lnetd/internal/netif"
	"github.com/lnetd/lnetd/internal/paths"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

// Check reports what is wrong with a configuration, as far as that shows without looking at the host.
func (c Config) Check() error {
	if c.Timeout < 0 {
		return fmt.Errorf("the timeout %v is negative", c.Timeout)
	}
	if b := c.Buffers; min(b.Tiny, b.Small, b.Large) < 0 {
		return fmt.Errorf("a number of router buffers is negative: %+v", b)
	}
	if len(c.Interfaces) >= peers.MaxNIDsPerPeer {
		return fmt.Errorf("%d interfaces: LNet allows %d", len(c.Interfaces), peers.MaxNIDsPerPeer-1)
	}
	var nets []nid.Net
	for _, i := range c.Interfaces {
		if _, err := netif.Spec(i).WithDefaults(); err != nil {
			return err
		}
		nets = append(nets, i.Net)
	}
	s := c.Effective().internal()
	for i, rule := range s.Rules {
		if err := rule.Check(); err != nil {
			return fmt.Errorf("selection rule %d: %w", i, err)
		}
	}
	return cmp.Or(s.Tunables.Check(), paths.CheckRoutes(s.Routes, nets), peers.CheckSpecs(c.Peers))
}

// Effective returns a copy with the defaults filled in, as a node would run it.
// It does not look at the host, and shares nothing with c but the peers' lists.
func (c Config) Effective() Config {
	c.Tunables = new(*cmp.Or(c.Tunables, DefaultTunables()))
	c.Timeout = cmp.Or(c.Timeout, 50*time.Second)
	c.Buffers = Buffers{cmp.Or(c.Buffers.Tiny, 2048), cmp.Or(c.Buffers.Small, 16384), cmp.Or(c.Buffers.Large, 1024)}
	c.AcceptPort, c.Service = cmp.Or(c.AcceptPort, tcp.DefaultPort), cmp.Or(c.Service, o2ib.DefaultPort)
	c.Interfaces, c.Routes, c.Rules, c.Allow = slices.Clone(c.Interfaces), slices.Clone(c.Routes), slices.Clone(c.Rules), slices.Clone(c.Allow)
	for i := range c.Interfaces {
		spec, _ := netif.Spec(c.Interfaces[i]).WithDefaults() // one that Check refuses stays as it is
		c.Interfaces[i] = Interface(spec)
	}
	return c
}

func (c Config) internal() netif.Config {
	return netif.Config{
		Specs:      convert(c.Interfaces, func(i Interface) netif.Spec { return netif.Spec(i) }),
		AcceptPort: c.AcceptPort, AcceptPortBulk: c.AcceptPortBulk, AcceptDefaultPort: c.AcceptDefaultPort,
		Accept: c.Accept, Service: c.Service, Peers: c.Peers,
		RDMARetries: c.RDMARetries, RDMANotReadyRetries: c.RDMANotReadyRetries,
		Settings: monitor.Settings{
			Routes:  convert(c.Routes, func(r Route) paths.RouteSpec { return paths.RouteSpec(r) }),
			Rules:   convert(c.Rules, func(r Rule) paths.Rule { return paths.Rule(r) }),
			Buffers: forward.Limits{c.Buffers.Tiny, c.Buffers.Small, c.Buffers.Large}, Tunables: paths.Tunables(*c.Tunables),
			Timeout: c.Timeout, Allow: c.Allow, Routing: c.Routing, Transient: c.Transient,
		},
	}
}

// Config returns the running configuration, with the defaults and each interface's
// name and address filled in, and the peers ordered by primary NID.
func (n *Node) Config() Config {
	config := n.Settings()
	config.Peers = n.engine.Peers.Specs()
	return config
}

// Settings is [Node.Config] without Peers, so its cost does not grow with their number.
func (n *Node) Settings() Config { return n.settings.Load().Effective() }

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

func (n *Node) apply(config Config, withPeers bool) error {
	if err := config.Check(); err != nil {
		return err
	}
	config = config.Effective()
	next := config.internal()
	next.KeepPeers = !withPeers
	if err := n.nis.Apply(next); err != nil {
		return err
	}
	config.Peers = nil // the peer table has them
	config.Interfaces = convert(n.nis.Running(), func(ni netif.NI) Interface { return Interface(ni.Spec) })
	n.settings.Store(&config)
	return nil
}
