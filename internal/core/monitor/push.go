package monitor

import (
	"cmp"
	"context"
	"slices"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// push is a PUT of our ping buffer. Only one is on its way to a peer at a time, so that an older cannot overtake a newer.
type push struct {
	peer *netstate.Remote
	// source is the local NID for a discovery's push. An announcement has none, and takes any rail.
	source nid.NID
	done   func(error)
	// Once it is on its way:
	handle engine.Handle
}

func (p *push) isAnnouncement() bool { return !p.source.IsValid() }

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
		self.NIs = append(self.NIs, wire.PingNI{NID: local.NID, Up: local.Down() == nil && local.ReportedDown() == nil})
	}
	changed := self.Features != m.self.Features || !slices.Equal(self.NIs, m.self.NIs)
	if changed {
		m.self = self
		m.Engine.SetPingBuffer(self.Bytes())
	}
	m.prepareSideUpReplies(m.self)
	if !changed || t.Transient {
		return
	}
	for _, p := range m.Engine.Peers.Sorted() {
		if netstate.IsMultiRail(p.NIs[0]) && !t.IsSelf(p.NIs[0].NID) {
			m.announce(p.NIs[0])
		}
	}
}

// announce pushes to a peer over a path that works. One that has none learns the news when it is next discovered.
func (m *Monitor) announce(primary *netstate.Remote) {
	var path paths.Path
	err := m.Engine.Topology().Choose(&path, &paths.Request{To: primary.NID, AnySource: true}, primary)
	if err != nil || !path.Link.Status().Connected() {
		m.recordPush(primary, false)
		return
	}
	// An announcement that is still queued will carry this news too.
	if queue := m.pushes[primary]; len(queue) > 1 && slices.ContainsFunc(queue[1:], (*push).isAnnouncement) {
		return
	}
	m.queuePush(primary, &push{peer: primary, done: func(err error) {
		if err != nil {
			m.log.Debug("cannot tell a peer of a change", zap.Stringer("peer", primary.NID), zap.Error(err))
		}
	}})
}

// introduce pushes from source to that very NID, and waits for the ACK.
func (m *Monitor) introduce(ctx context.Context, peer *netstate.Remote, source nid.NID) error {
	primary := peer
	if p := peer.Peer(); p != nil {
		primary = p.NIs[0]
	}
	result := make(chan error, 1)
	p := &push{peer: peer, source: source, done: func(err error) { result <- err }}
	var err error
	ended := false
	sched.Block(m.world, func() {
		m.post(func() { m.queuePush(primary, p) })
		select {
		case err = <-result:
			ended = true
		case <-ctx.Done():
		case <-m.life.Done():
		}
	})
	if ended {
		return err
	}
	m.post(func() { m.cancelPush(primary, p) })
	return cmp.Or(context.Cause(ctx), lnd.ErrClosed)
}

func (m *Monitor) queuePush(primary *netstate.Remote, p *push) {
	m.pushes[primary] = append(m.pushes[primary], p)
	if len(m.pushes[primary]) == 1 {
		m.startPush(primary)
	}
}

func (m *Monitor) cancelPush(primary *netstate.Remote, p *push) {
	if i := slices.Index(m.pushes[primary], p); i == 0 {
		engine.Cancel(p.handle)
	} else if i > 0 {
		m.pushes[primary] = slices.Delete(m.pushes[primary], i, i+1)
	}
}

// startPush sends the first of a peer's pushes, with the ping buffer of this moment.
func (m *Monitor) startPush(primary *netstate.Remote) {
	p := m.pushes[primary][0]
	request := &engine.Request{Target: pingTarget(p.peer.NID, p.source), Type: wire.Put, Buffer: m.Engine.PingBuffer(), Answered: true, AnyRail: p.isAnnouncement()}
	handler := func(e engine.Event) { m.post(func() { m.pushEnded(primary, e.Err) }) }
	var err error
	if p.handle, err = m.Engine.Start(request, nil, handler); err != nil {
		handler(engine.Event{Err: err})
	}
}

func (m *Monitor) pushEnded(primary *netstate.Remote, err error) {
	queue := m.pushes[primary]
	m.recordPush(queue[0].peer, err == nil)
	if len(queue) == 1 {
		delete(m.pushes, primary)
	} else {
		m.pushes[primary] = queue[1:]
		m.startPush(primary)
	}
	queue[0].done(err)
}

// recordPush records whether a peer has our NIDs. If not, the next message to it discovers it again.
func (m *Monitor) recordPush(peer *netstate.Remote, delivered bool) {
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
