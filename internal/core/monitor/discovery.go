package monitor

import (
	"context"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// maxRepairs is how many discoveries may be under way before a malformed push starts no other.
const maxRepairs = 64

var repairsLimit = lnd.Limit{Name: "malformed_pushes", Effect: "too many peers push malformed descriptions: further ones are not pinged for a better"}

// pingRequest asks a node for its description.
func pingRequest(to, source nid.NID) *engine.Request {
	return &engine.Request{Target: pingTarget(to, source), Type: wire.Get, Buffer: make([]byte, wire.MaxPingSize), Answered: true}
}

func pingTarget(to, source nid.NID) engine.Target {
	return engine.Target{NID: to, Source: source, Portal: wire.PingPortal, MatchBits: wire.PingMatchBits}
}

func takesPushes(p *wire.Ping) bool {
	const both = wire.FeatureMultiRail | wire.FeatureDiscovery
	return p.Features&both == both
}

// Ping asks a node for its description, through the gateway if that is set. Neither side changes its view of the other.
func (m *Monitor) Ping(ctx context.Context, to, source, gateway nid.NID) (*wire.Ping, error) {
	request := pingRequest(to, source)
	if gateway.IsValid() {
		if err := m.Engine.ForceGateway(request, gateway); err != nil {
			return nil, err
		}
	}
	return m.ping(ctx, request)
}

func (m *Monitor) ping(ctx context.Context, request *engine.Request) (*wire.Ping, error) {
	length, err := m.Engine.Run(ctx, request, nil)
	if err != nil {
		return nil, err
	}
	ping, err := wire.ParsePing(request.Buffer[:length])
	if err != nil {
		return nil, fmt.Errorf("%v answered the ping with a bad buffer: %w", request.NID, err)
	}
	return &ping, nil
}

// Discover pings a node and records its NIDs as one peer. If both sides are Multi-Rail, it tells the peer ours.
func (m *Monitor) Discover(ctx context.Context, to, source nid.NID) (*wire.Ping, error) {
	return m.discover(ctx, to, source, netstate.Unstated)
}

func (m *Monitor) discover(ctx context.Context, to, source nid.NID, reliance netstate.Reliance) (*wire.Ping, error) {
	path, err := m.Engine.Choose(paths.Request{To: to, Source: source, Exact: true, AnySource: true, IsPing: true})
	if err != nil {
		return nil, err
	}
	// The push must use the same two NIDs as the ping, or a peer cannot tie them together.
	request := pingRequest(path.To, path.From)
	request.Reliance = reliance
	ping, err := m.ping(ctx, request)
	if err != nil || path.Link == nil {
		return ping, err
	}
	var peer *netstate.Remote
	m.do(func() { peer = m.learn(path.To, ping, false) })
	if peer == nil {
		return ping, nil
	}
	peer.State.Discovered.Store(true)
	if takesPushes(ping) && m.Engine.Topology().Discovers() {
		if err := m.introduce(ctx, peer, path.From); err != nil {
			return ping, fmt.Errorf("%v answered the ping, but not the push of our NIDs: %w", to, err)
		}
	}
	return ping, nil
}

// discoverSoon discovers a peer in the background, unless that is under way. After a failure the next message tries again.
func (m *Monitor) discoverSoon(peer *netstate.Remote, source nid.NID) {
	if m.discovering[peer] {
		return
	}
	m.discovering[peer] = true
	peer.State.Discovered.Store(true)
	m.startTask(func() {
		_, err := m.Discover(m.life, peer.NID, source)
		m.post(func() {
			delete(m.discovering, peer)
			if err != nil {
				m.log.Debug("discovery failed", zap.Stringer("peer", peer.NID), zap.Error(err))
				peer.State.Discovered.Store(false)
			}
		})
	})
}

// pushed takes in a push. A bad one is answered with a ping.
func (m *Monitor) pushed(n engine.Notice) {
	defer n.Ack()
	discovers := m.Engine.Topology().Discovers()
	ping, err := wire.ParsePing(n.Data)
	switch {
	case err == nil:
		m.learn(n.Peer.NID, &ping, discovers) // it has pinged us before
	case discovers && len(m.discovering) < maxRepairs:
		m.discoverSoon(n.Peer, n.Link.Local.NID)
	case discovers:
		n.Peer.State.Discovered.Store(false) // so the next message to it discovers it
		m.LimitReached(repairsLimit, n.Peer.NID)
	}
}

// learn takes in what the node at via says of itself, and returns via's entry. That is nil if the table has no room.
func (m *Monitor) learn(via nid.NID, ping *wire.Ping, knowsUs bool) *netstate.Remote {
	table, t := m.Engine.Peers, m.Engine.Topology()
	known, err := table.Get(via)
	if err != nil {
		return nil
	}
	knowsUs = knowsUs || known.State.KnowsUs.Load()
	if t.Tunables.Discovery {
		m.regroup(known, ping)
	}
	p := known.Peer()
	if p == nil {
		return nil // it has just been deleted
	}
	knowsUs = knowsUs && (p.MultiRail || !t.Tunables.Discovery)
	for _, rail := range p.NIs {
		rail.State.KnowsUs.Store(knowsUs)
		if knowsUs {
			rail.State.Discovered.Store(true)
		}
	}
	for _, ni := range ping.NIs {
		if rail := table.Find(ni.NID); rail != nil && table.Same(ni.NID, via) {
			m.setReported(rail, known, ni.Up, ping.Features&wire.FeatureNoRouting == 0)
			m.gatewayDescribed(ni.NID, ping)
		}
	}
	return known
}

// regroup makes the NIDs in a ping one peer, and ends the links to those that the peer has given up.
func (m *Monitor) regroup(via *netstate.Remote, ping *wire.Ping) {
	var nids []nid.NID
	for _, ni := range ping.NIs {
		nids = append(nids, ni.NID)
	}
	m.setRails(via, nids, takesPushes(ping))
}

// forgetUnallowed follows a change of the access list, and takes the NIDs that it no longer admits from the peers that advertised them.
func (m *Monitor) forgetUnallowed() {
	t := m.Engine.Topology()
	for _, p := range m.Engine.Peers.Sorted() {
		nids := p.NIDs()
		via := slices.IndexFunc(nids, t.Allows)
		if via >= 0 && slices.ContainsFunc(nids, func(id nid.NID) bool { return !t.Allows(id) }) {
			m.setRails(p.NIs[via], nids, p.MultiRail)
		}
	}
}

// setRails takes of the NIDs that a peer advertises those that the node may deal with, if there is room for them.
// The node itself is a peer once it has pinged itself, and no other peer can have its NIDs.
func (m *Monitor) setRails(via *netstate.Remote, nids []nid.NID, multiRail bool) {
	t := m.Engine.Topology()
	nids = slices.DeleteFunc(nids, func(id nid.NID) bool { return t.IsSelf(id) != t.IsSelf(via.NID) || (id != via.NID && !t.Allows(id)) })
	if multiRail && !m.Engine.Peers.FitsAdvertised(nids) {
		m.LimitReached(engine.PeerTableLimit, via.NID)
		multiRail = false
	}
	before := via.Peer()
	m.Engine.Peers.Learn(via.NID, nids, multiRail)
	if now := via.Peer(); before == nil || now == nil || !now.MultiRail {
		return
	}
	for _, rail := range before.NIs {
		if rail.Peer() == nil {
			engine.DropRail(rail, fmt.Errorf("the peer %v no longer has that NID", via.NID))
		}
	}
}

// setReported acts on what a peer says of one of its interfaces. That is how
// the far end of a rail hears of a link that is down, without waiting for a timeout.
// A router also reports a net down on which nobody pings it, so its link is tested before it is given up.
func (m *Monitor) setReported(rail, via *netstate.Remote, up, isRouter bool) {
	if wasDown := rail.State.ReportedDown.Swap(!up); wasDown != up {
		return
	}
	for _, l := range rail.State.Links() {
		switch status := l.Status(); {
		case up:
			m.revive(l)
		case rail == via || status.Failure != nil:
			continue
		case isRouter && status.Connected():
			m.probe(l)
		default:
			m.Engine.Abandon(l, fmt.Errorf("the peer reports that its interface %v is down", rail.NID))
		}
	}
}
