package lnet

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/paths"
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
		if err := paths.Rule(c.Rules[i]).Check(); err != nil {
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
		seen[key] = true
		if problem != "" {
			return fmt.Errorf("the route to %v via %v: %s", r.Net, r.Gateway, problem)
		}
	}
	return nil
}

// withDefaults returns a copy that shares nothing with c but the peers' lists.
func (c Config) withDefaults() Config {
	tunables := *cmp.Or(c.Tunables, DefaultTunables())
	c.Tunables, c.Timeout = &tunables, cmp.Or(c.Timeout, 50*time.Second)
	c.Buffers = Buffers{cmp.Or(c.Buffers.Tiny, 2048), cmp.Or(c.Buffers.Small, 16384), cmp.Or(c.Buffers.Large, 1024)}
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
