package lnet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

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
	for _, i := range c.Interfaces {
		if _, err := i.withDefaults(); err != nil {
			return err
		}
	}
	for i := range c.Rules {
		if err := c.Rules[i].check(); err != nil {
			return fmt.Errorf("selection rule %d: %w", i, err)
		}
	}
	return cmp.Or(cmp.Or(c.Tunables, DefaultTunables()).check(), c.checkRoutes(), peers.CheckSpecs(c.Peers))
}

func (c *Config) checkRoutes() error {
	isLocal := func(net nid.Net) bool {
		return slices.ContainsFunc(c.Interfaces, func(i Interface) bool { return i.Net == net })
	}
	seen := map[Route]bool{}
	for _, r := range c.Routes {
		problem, key := "", Route{Net: r.Net, Gateway: r.Gateway}
		switch {
		case r.Net == nid.Net{} || r.Net.Type == nid.Lo || !r.Gateway.IsValid():
			problem = "it needs a remote net and a gateway"
		case r.Hops < 0 || r.Hops > 255:
			problem = fmt.Sprintf("it has %d hops, and may have 1 to 255", r.Hops)
		case isLocal(r.Net):
			problem = fmt.Sprintf("this node has an interface on %v, and needs no route there", r.Net)
		case !isLocal(r.Gateway.Net()):
			problem = fmt.Sprintf("this node has no interface on the gateway's net %v", r.Gateway.Net())
		case seen[key]:
			problem = "it is there twice"
		}
		if seen[key] = true; problem != "" {
			return fmt.Errorf("the route to %v via %v: %s", r.Net, r.Gateway, problem)
		}
	}
	return nil
}

// withDefaults returns a copy that shares nothing with c but the peers' lists.
func (c Config) withDefaults() Config {
	tunables := *cmp.Or(c.Tunables, DefaultTunables())
	c.Tunables, c.Buffers, c.Timeout = &tunables, c.Buffers.withDefaults(), cmp.Or(c.Timeout, 50*time.Second)
	c.AcceptPort, c.Service = cmp.Or(c.AcceptPort, defaultAcceptPort), cmp.Or(c.Service, defaultService)
	c.Interfaces, c.Routes, c.Rules, c.Allow = slices.Clone(c.Interfaces), slices.Clone(c.Routes), slices.Clone(c.Rules), slices.Clone(c.Allow)
	return c
}

// Effective returns a copy with the defaults filled in, as a node would run it. It does not look at the host.
func (c Config) Effective() Config {
	c = c.withDefaults()
	for i := range c.Interfaces {
		c.Interfaces[i], _ = c.Interfaces[i].withDefaults() // one that Check refuses stays as it is
	}
	return c
}

// Config returns the running configuration, with the defaults and each interface's
// name and address filled in, and the peers ordered by primary NID.
func (n *Node) Config() Config {
	n.mu.Lock()
	defer n.mu.Unlock()
	config := n.config.withDefaults()
	config.Peers = n.peers.Specs()
	return config
}

// Reconfigure has edit change a copy of [Node.Config], and applies that wholly or not at all.
// Only what differs is touched. An interface is restarted, and loses its connections, if its
// queue depth, keys or port change. edit must not change the node, and handlers must not call this.
func (n *Node) Reconfigure(edit func(*Config) error) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	if n.life.Err() != nil {
		return ErrClosed
	}
	config := n.Config()
	if err := edit(&config); err != nil {
		return err
	}
	return n.apply(config)
}

// apply needs n.changing, under which the configuration and the list of interfaces can be read without the mutex.
func (n *Node) apply(config Config) error {
	if err := config.Check(); err != nil {
		return err
	}
	config = config.withDefaults()
	nis, err := n.plan(&config)
	if err != nil {
		return err
	}
	err = n.install(&config, nis)
	if err != nil && len(n.nis) < len(n.config.Interfaces) { // some were stopped, to be restarted
		before := n.Config()
		nis, undoErr := n.plan(&before)
		if undoErr == nil {
			undoErr = n.install(&before, nis)
		}
		if undoErr != nil {
			return fmt.Errorf("%w; and the earlier interfaces could not be started again: %w", err, undoErr)
		}
	}
	return err
}

// plan resolves config's interfaces in place, and returns them: those that run and can stay, and new ones.
func (n *Node) plan(config *Config) (nis []*netIf, err error) {
	for i, wanted := range config.Interfaces {
		// One that is named as it runs is not looked up, since it may be down or gone for now.
		j := slices.IndexFunc(n.nis, func(ni *netIf) bool {
			return ni.config.Net == wanted.Net && ni.config.Addr == wanted.Addr && cmp.Or(wanted.Name, ni.config.Name) == ni.config.Name
		})
		var ni *netIf
		if j >= 0 {
			wanted, _ = wanted.withDefaults() // Check has passed it
			wanted.Name = n.nis[j].config.Name
			ni = &netIf{node: n, nid: n.nis[j].nid, subnet: n.nis[j].subnet, config: wanted}
		} else if ni, err = n.resolve(wanted); err != nil {
			return nil, fmt.Errorf("%v: %w", wanted.Net, err)
		}
		config.Interfaces[i] = ni.config
		if withNID(nis, ni.nid) != nil {
			return nil, fmt.Errorf("%v is configured twice: name each interface once", ni.nid)
		}
		if old := withNID(n.nis, ni.nid); old != nil && old.config.fixed(&n.config) == ni.config.fixed(config) {
			ni = old
		}
		nis = append(nis, ni)
	}
	for _, r := range config.Routes {
		if withNID(nis, r.Gateway) != nil {
			return nil, fmt.Errorf("the route to %v via %v: that is this node's own NID", r.Net, r.Gateway)
		}
	}
	for _, p := range config.Peers {
		if err := checkNotOwn(p, nis); err != nil {
			return nil, err
		}
	}
	return nis, nil
}

// install starts the new interfaces and switches to config. After an error only interfaces that were to be restarted have changed.
func (n *Node) install(config *Config, nis []*netIf) (err error) {
	var started []*netIf
	defer func() {
		for _, ni := range started {
			if close(ni.ready); err != nil {
				err = errors.Join(err, ni.driver.Close())
			}
		}
	}()
	// The restarts come last, so that a new interface that fails disturbs nothing.
	for _, restarts := range []bool{false, true} {
		for _, ni := range nis {
			old := withNID(n.nis, ni.nid)
			if ni.driver != nil || (old != nil) != restarts {
				continue
			}
			if restarts {
				n.mu.Lock()
				n.setInterfacesLocked(slices.DeleteFunc(slices.Clone(n.nis), func(other *netIf) bool { return other == old }))
				n.mu.Unlock()
				n.stop(old)
			}
			if err := ni.start(config); err != nil {
				return fmt.Errorf("cannot start %v: %w", ni.nid, err)
			}
			started = append(started, ni)
		}
	}
	gone, err := n.switchTo(config, nis)
	for _, ni := range gone {
		n.stop(ni)
	}
	n.watchLinks()
	return err
}

func (n *Node) switchTo(config *Config, nis []*netIf) (gone []*netIf, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.peers.Configure(config.Peers); err != nil {
		return nil, err
	}
	n.config, n.config.Peers = *config, nil // the table has them
	for i, ni := range nis {
		ni.config, ni.priorities = config.Interfaces[i], localPriorities(config.Rules, ni.nid)
		ni.budget.Resize(ni.config.Credits)
		ni.driver.SetConnsPerPeer(ni.config.ConnsPerPeer)
	}
	for class, limit := range config.Buffers.byClass() {
		n.pools[class].budget.Resize(limit)
	}
	n.setRoutesLocked()
	n.reportLater("cannot free the router's buffers", n.trimPoolsLocked())
	gone = n.setInterfacesLocked(nis)
	n.describeSelfLocked()
	return gone, nil
}

// setInterfacesLocked moves traffic off the interfaces that are not in nis, and returns them.
func (n *Node) setInterfacesLocked(nis []*netIf) (gone []*netIf) {
	var orphans []*link
	for _, ni := range n.nis {
		if !slices.Contains(nis, ni) {
			gone, ni.removed = append(gone, ni), true
		}
	}
	if len(gone) > 0 {
		for l := range n.everyLinkLocked() {
			if l.ni.removed {
				orphans = append(orphans, l)
			}
		}
	}
	n.nis = nis
	n.layout++
	for _, l := range orphans {
		cause := l.reword(ErrClosed)
		n.loseLocked(l, cause)
		for _, d := range slices.Clone(l.waiters) {
			n.answerLostLocked(d, l, cause)
		}
	}
	return gone
}

func (n *Node) stop(ni *netIf) { n.reportLater("cannot stop an interface cleanly", ni.driver.Close()) }
