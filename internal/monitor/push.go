package monitor

import (
	"context"
	"slices"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/paths"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/internal/world"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

// pushQueue lets only one push be on its way to a peer, so that an older cannot overtake a newer.
type pushQueue struct {
	turn            chan struct{} // holds a value while a push is on its way
	users           int
	announcementDue bool // one waits for its turn, and will carry any later news too
}

// enter waits until no other push is on its way, and reports false if ctx ends first.
func (q *pushQueue) enter(ctx context.Context, resumed world.Turn) bool {
	if ctx.Err() != nil {
		return false
	}
	defer resumed.Wait()
	select {
	case q.turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// describeSelf rebuilds the ping buffer, and tells the Multi-Rail peers if it has changed.
func (m *Monitor) describeSelf() {
	t := m.Engine.Topology()
	self := wire.Ping{Features: wire.FeatureNIStatus, PID: m.pid, Sequence: m.self.Sequence + 1}
	if !t.Routing {
		self.Features |= wire.FeatureNoRouting
	}
	if !t.Transient {
		self.Features |= wire.FeatureMultiRail
	}
	if t.Discovers() {
		self.Features |= wire.FeatureDiscovery
	}
	for _, local := range t.Locals {
		self.NIs = append(self.NIs, wire.PingNI{NID: local.NID, Up: local.Down() == nil})
	}
	if self.Features == m.self.Features && slices.Equal(self.NIs, m.self.NIs) {
		return
	}
	m.self = self
	m.Engine.SetPingBuffer(self.Bytes())
	if t.Transient {
		return
	}
	for _, p := range m.Engine.Peers.Sorted() {
		if peers.IsMultiRail(p.NIs[0]) {
			m.announce(p.NIs[0])
		}
	}
}

// announce pushes to a peer over a path that works. One that has none learns the news when it is next discovered.
func (m *Monitor) announce(primary *peers.Remote) {
	path, err := m.Engine.Topology().Choose(paths.Request{To: primary.NID, AnySource: true}, primary)
	if err != nil || !path.Link.Status().Connected {
		m.pushEnded(primary, false)
		return
	}
	q := m.pushQueueOf(primary)
	if q.announcementDue {
		return
	}
	q.announcementDue = true
	q.users++
	m.startTask(func() {
		if err := m.pushInTurn(m.life, q, primary, primary, nid.NID{}); err != nil {
			m.log.Debug("cannot tell a peer of a change", zap.Stringer("peer", primary.NID), zap.Error(err))
		}
	})
}

func (m *Monitor) pushQueueOf(primary *peers.Remote) *pushQueue {
	if m.pushes[primary] == nil {
		m.pushes[primary] = &pushQueue{turn: make(chan struct{}, 1)}
	}
	return m.pushes[primary]
}

// push sends our ping buffer from source to that very NID.
func (m *Monitor) push(ctx context.Context, peer *peers.Remote, source nid.NID) error {
	primary := peer
	if p := peer.Peer(); p != nil {
		primary = p.NIs[0]
	}
	var q *pushQueue
	m.do(func() {
		q = m.pushQueueOf(primary)
		q.users++
	})
	if q == nil {
		return lnd.ErrClosed
	}
	return m.pushInTurn(ctx, q, primary, peer, source)
}

// pushInTurn ends the caller's use of the primary NID's queue. Without a source the push is an announcement, and takes any rail.
func (m *Monitor) pushInTurn(ctx context.Context, q *pushQueue, primary, peer *peers.Remote, source nid.NID) error {
	defer m.post(func() {
		q.users--
		if q.users == 0 {
			delete(m.pushes, primary)
		}
	})
	if !q.enter(ctx, world.NewTurn(m.world)) {
		return context.Cause(ctx)
	}
	defer func() { <-q.turn }()
	isAnnouncement := !source.IsValid()
	if isAnnouncement {
		m.do(func() { q.announcementDue = false })
	}
	request := pingRequest(lnd.Put, peer.NID, source, m.Engine.PingBuffer())
	request.AnyRail = isAnnouncement
	_, err := m.Engine.Run(ctx, request, nil)
	m.do(func() { m.pushEnded(peer, err == nil) })
	return err
}

// pushEnded records whether a peer has our NIDs. If not, the next message to it discovers it again.
func (m *Monitor) pushEnded(peer *peers.Remote, delivered bool) {
	p := peer.Peer()
	if p == nil {
		return
	}
	for _, rail := range p.NIs {
		rail.State.Discovered.Store(delivered)
		if delivered {
			rail.State.KnowsUs.Store(m.Engine.Topology().Discovers())
		}
	}
}
