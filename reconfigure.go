package lnet

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/core/forward"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/internal/core/paths"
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
	if b := c.Buffers; max(b.Tiny, b.Small, b.Large) > math.MaxInt32 {
		return fmt.Errorf("a number of router buffers is above %d: %+v", math.MaxInt32, b)
	}
	if len(c.Interfaces) >= peers.MaxNIDsPerPeer {
		return fmt.Errorf("%d interfaces: LNet allows %d", len(c.Interfaces), peers.MaxNIDsPerPeer-1)
	}
	var nets []nid.Net
	for _, i := range c.Interfaces {
		if _, err := netif.WithDefaults(i); err != nil {
			return err
		}
		nets = append(nets, i.Net)
	}
	for i, rule := range c.Rules {
		if err := paths.CheckRule(rule); err != nil {
			return fmt.Errorf("selection rule %d: %w", i, err)
		}
	}
	return cmp.Or(paths.CheckTunables(c.Effective().Tunables), paths.CheckRoutes(c.Routes, nets), peers.CheckSpecs(c.Peers))
}

// Effective returns a copy with the defaults filled in, as a node would run it.
// It counts on a partition for each core, looks at nothing else of the host, and shares nothing with c but the peers' lists.
func (c Config) Effective() Config {
	c.Tunables = new(*cmp.Or(c.Tunables, DefaultTunables()))
	c.Timeout = cmp.Or(c.Timeout, 50*time.Second)
	c.Buffers = Buffers{cmp.Or(c.Buffers.Tiny, 2048), cmp.Or(c.Buffers.Small, 16384), cmp.Or(c.Buffers.Large, 1024)}
	c.AcceptPort, c.Service = cmp.Or(c.AcceptPort, tcp.DefaultPort), cmp.Or(c.Service, o2ib.DefaultPort)
	c.Interfaces, c.Routes, c.Rules, c.Allow = slices.Clone(c.Interfaces), slices.Clone(c.Routes), slices.Clone(c.Rules), slices.Clone(c.Allow)
	for i := range c.Interfaces {
		c.Interfaces[i], _ = netif.WithDefaults(c.Interfaces[i]) // one that Check refuses stays as it is
	}
	return c
}

func (c Config) internal() netif.Config {
	return netif.Config{
		Specs:      c.Interfaces,
		AcceptPort: c.AcceptPort, AcceptPortBulk: c.AcceptPortBulk, AcceptDefaultPort: c.AcceptDefaultPort,
		Accept: c.Accept, Service: c.Service, Peers: c.Peers,
		RDMARetries: c.RDMARetries, RDMANotReadyRetries: c.RDMANotReadyRetries,
		Settings: monitor.Settings{
			Routes:  c.Routes,
			Rules:   c.Rules,
			Buffers: forward.Limits{c.Buffers.Tiny, c.Buffers.Small, c.Buffers.Large}, Tunables: *c.Tunables,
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
	config.Interfaces = slices.Clone(config.Interfaces)
	for i := range config.Interfaces {
		config.Interfaces[i].Credits = cmp.Or(config.Interfaces[i].Credits, netif.DefaultCredits(n.Partitions()))
	}
	config = config.Effective()
	next := config.internal()
	next.KeepPeers = !withPeers
	if err := n.nis.Apply(next); err != nil {
		return err
	}
	config.Peers = nil // the peer table has them
	config.Interfaces = nil
	for _, ni := range n.nis.Running() {
		config.Interfaces = append(config.Interfaces, ni.Spec)
	}
	n.settings.Store(&config)
	return nil
}
