package testnet

import (
	"context"
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

// Site is a place for nodes with several NIDs. Those on o2ib nets share a simulated fabric, and those on tcp need loopback addresses.
type Site struct {
	Sim     *rdmasim.Network
	port    uint16
	plugged map[nid.NID]bool
}

// NewSite returns a site without devices. The test fails if its fabric is misused, or anything is left on it.
func NewSite(tb testing.TB, seed uint64) *Site {
	tb.Helper()
	return &Site{Sim: Simulated(tb, seed, 0).Sim, plugged: map[nid.NID]bool{}}
}

// Interface describes the interface that has a NID, and plugs its device in if that has not been done.
func (s *Site) Interface(tb testing.TB, id nid.NID) lnet.Interface {
	tb.Helper()
	switch {
	case id.Net().Type == nid.TCP && s.port == 0:
		s.port = FreePort(tb)
	case id.Net().Type == nid.O2IB && !s.plugged[id]:
		s.Sim.AddDevice(id.Addr())
		s.plugged[id] = true
	}
	return lnet.InterfaceOf(id)
}

// Start starts a node with some NIDs, after any changes to its configuration. It closes with the test.
func (s *Site) Start(tb testing.TB, nids []nid.NID, changes ...func(*lnet.Config)) *lnet.Node {
	tb.Helper()
	return s.StartWith(tb, nids, nil, changes...)
}

// StartWith is [Site.Start] with options.
func (s *Site) StartWith(tb testing.TB, nids []nid.NID, options []lnet.Option, changes ...func(*lnet.Config)) *lnet.Node {
	tb.Helper()
	config := lnet.Config{Accept: tcp.AcceptAll, Tunables: lnet.DefaultTunables()}
	for _, id := range nids {
		config.Interfaces = append(config.Interfaces, s.Interface(tb, id))
	}
	config.AcceptPort = s.port
	return start(tb, config, changes, append([]lnet.Option{lnet.WithFabric(s.Sim.Open)}, options...)...)
}

func start(tb testing.TB, config lnet.Config, changes []func(*lnet.Config), options ...lnet.Option) *lnet.Node {
	tb.Helper()
	for _, change := range changes {
		change(&config)
	}
	node, err := lnet.New(config, options...)
	Must(tb, err)
	tb.Cleanup(func() { Must(tb, node.Close(context.Background())) })
	return node
}

// NIDs parses each of texts.
func NIDs(texts ...string) (nids []nid.NID) {
	for _, text := range texts {
		nids = append(nids, nid.MustParse(text))
	}
	return nids
}

// Routing is a change that makes a router.
func Routing(c *lnet.Config) { c.Routing = true }

// Via is a change that adds a route to a net through each gateway.
func Via(net nid.Net, gateways ...nid.NID) func(*lnet.Config) {
	return func(c *lnet.Config) {
		for _, gateway := range gateways {
			c.Routes = append(c.Routes, lnet.Route{Net: net, Gateway: gateway})
		}
	}
}
