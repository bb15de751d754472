package monitor

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/core/forward"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// Settings is a node's configuration, without its peers.
type Settings struct {
	Interfaces []InterfaceSettings
	Routes     []paths.Route
	Rules      paths.Rules
	Buffers    forward.Limits
	Tunables   paths.Tunables
	Timeout    time.Duration
	Allow      []nid.Range
	Routing    bool
	Transient  bool
}

// InterfaceSettings is an interface whose driver runs, with its settings.
type InterfaceSettings struct {
	Local                                   *netstate.Local
	Name                                    string
	Credits, PeerCredits, PeerBufferCredits int
}

// Apply publishes the topology of new settings. Only a change of the interfaces, rules or
// buffers touches every peer, and then one at a time. After an error nothing has changed.
// configurePeers is called in between, once nothing else can fail.
func (m *Monitor) Apply(s Settings, configurePeers func() error) (err error) {
	m.do(func() { err = m.apply(s, configurePeers) })
	return err
}

// Remove takes one interface out of the topology, and moves its traffic.
func (m *Monitor) Remove(local *netstate.Local) {
	m.do(func() {
		s := m.settings
		s.Interfaces = slices.DeleteFunc(slices.Clone(s.Interfaces), func(i InterfaceSettings) bool { return i.Local == local })
		m.publish(s, m.Engine.Topology().Routes)
	})
}

func (m *Monitor) apply(s Settings, configurePeers func() error) (err error) {
	old := m.Engine.Topology()
	routes := old.Routes
	retuned := s.Tunables != old.Tunables
	if retuned || !slices.Equal(s.Routes, m.settings.Routes) {
		if routes, err = paths.NewRoutes(s.Routes, old.Routes, m.Engine.Peers, &s.Tunables); err != nil {
			return err
		}
	}
	if err := configurePeers(); err != nil {
		return err
	}
	if err := m.Engine.Pools.Resize(s.Buffers); err != nil {
		m.log.Warn("cannot free the router's buffers", zap.Error(err))
	}
	m.followRouting(s.Routing)
	m.publish(s, routes)
	changed := m.watchGateways(old.Routes, retuned) // first, since news of a carrier may concern a new gateway
	m.checkSides()
	m.watchCarriers()
	m.describeSelf()
	if len(s.Allow) > 0 && !slices.EqualFunc(s.Allow, old.Allow, sameRange) {
		m.forgetUnallowed()
	}
	for _, id := range changed {
		m.checkGateway(id)
	}
	if routes != old.Routes {
		for _, g := range routes.Gateways {
			m.restate(g)
		}
	}
	return nil
}

func (m *Monitor) publish(s Settings, routes *paths.Routes) {
	t := &paths.Topology{
		Borrowed: m.pid != wire.DefaultPID, Routes: routes, Rules: s.Rules, Tunables: s.Tunables,
		Timeout: s.Timeout, Allow: s.Allow, Routing: s.Routing, Forwarding: s.Routing || m.drain != nil, Transient: s.Transient,
	}
	for _, i := range s.Interfaces {
		t.Locals = append(t.Locals, i.Local)
		i.Local.Configure(netstate.LocalSettings{
			Credits: i.Credits, PeerCredits: i.PeerCredits, PeerBufferCredits: i.PeerBufferCredits, Priorities: s.Rules.LocalPriorities(i.Local.NID),
		})
	}
	for _, i := range m.settings.Interfaces {
		if !slices.Contains(t.Locals, i.Local) {
			i.Local.Removed.Store(true)
			delete(m.down, i.Local)
			m.forgetSelf(i.Local.NID)
		}
	}
	var orphans []*netstate.Link
	if !slices.Equal(s.Interfaces, m.settings.Interfaces) || !s.Rules.Equal(m.settings.Rules) || s.Buffers != m.settings.Buffers {
		orphans = m.Engine.Peers.Rewire(netstate.Wiring{Locals: t.Locals, Policy: s.Rules, HopCredits: s.Buffers.HopCredits()})
	}
	m.settings = s
	m.Engine.Publish(t)
	slices.SortFunc(orphans, compareLinks)
	for _, l := range orphans {
		m.Engine.DropOrphan(l)
	}
	if len(orphans) > 0 {
		m.forgetGoneLinks()
	}
}

// forgetSelf deletes the peer that the node is to itself, since a NID that it gives up may become another node's.
func (m *Monitor) forgetSelf(own nid.NID) {
	if r := m.Engine.Peers.Find(own); r != nil && m.pid == wire.DefaultPID {
		if p := r.Peer(); p != nil && !p.Configured {
			_ = m.Engine.Peers.Delete(p.Primary(), nil) // it may just have gone
		}
	}
}

func sameRange(a, b nid.Range) bool { return a.String() == b.String() }
