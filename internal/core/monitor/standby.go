package monitor

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const (
	firstGap = time.Second // between pings of a link that does not answer; it doubles
	// healingGap is the time between pings that succeed, each of which restores some health.
	healingGap = 200 * time.Millisecond
	// wantedFor is how long a next hop that is down is pinged after the last message for it.
	wantedFor = 30 * time.Second
)

// linkPings is the state of the pings that connect a link ahead of need, test it, or reconnect it. A connected, healthy link needs none.
type linkPings struct {
	timer     sched.Timer // set while a ping is due
	gap       time.Duration
	probing   bool
	revivedAt time.Time // when revive last ran for the lost link; RecoveryLimit counts anew from then
	silence   silence
}

func (m *Monitor) pingsOf(l *netstate.Link) *linkPings {
	if m.pings[l] == nil {
		m.pings[l] = new(linkPings)
	}
	return m.pings[l]
}

func isGone(l *netstate.Link) bool { return l.Local.Removed.Load() || l.Remote.Peer() == nil }

// forgetGoneLinks drops the idle linkPings of deleted peers and removed interfaces.
func (m *Monitor) forgetGoneLinks() {
	maps.DeleteFunc(m.pings, func(l *netstate.Link, w *linkPings) bool { return isGone(l) && w.timer == nil && !w.probing })
}

// schedulePing schedules a link's next ping, if the link is degraded and still worth pinging.
func (m *Monitor) schedulePing(l *netstate.Link) {
	if w := m.pings[l]; w != nil && (w.timer != nil || w.probing) {
		return
	}
	if isGone(l) || !l.Degraded() {
		delete(m.pings, l)
		return
	}
	w, status := m.pingsOf(l), l.Status()
	if !m.isWorthPinging(l, w) {
		return
	}
	wait := w.gap
	if status.Connected || status.Failure != nil {
		wait = max(wait, healingGap)
	}
	m.pingAfter(l, wait+sched.Jitter(m.world, wait/4)) // so that the peers of a failed switch are not all dialed at once
}

func (m *Monitor) isWorthPinging(l *netstate.Link, w *linkPings) bool {
	t, status := &m.Engine.Topology().Tunables, l.Status()
	now := m.world.Now()
	lostFor := min(now.Sub(status.LostAt), now.Sub(w.revivedAt))
	givenUp := status.Failure != nil && t.RecoveryLimit > 0 && lostFor > t.RecoveryLimit && !m.isWanted(l)
	cannotHeal := status.Connected && t.HealthSensitivity == 0 && !l.Remote.State.ReportedDown.Load() && !l.Suspect()
	return !givenUp && !cannotHeal && !l.OffSubnet.Load() && l.Local.Down() == nil && !m.isToSelf(l)
}

func (m *Monitor) pingAfter(l *netstate.Link, wait time.Duration) {
	l.NextPing.Store(new(m.world.Now().Add(wait)))
	m.after(&m.pingsOf(l).timer, wait, func() {
		l.NextPing.Store(nil)
		if l.Degraded() && l.Remote.Peer() != nil {
			m.probe(l)
		}
		m.schedulePing(l) // drops its linkPings if the link needs no more pings
	})
}

// resetBackoff forgets a link's past failures, on news that it may work again.
func (m *Monitor) resetBackoff(l *netstate.Link) {
	if w := m.pings[l]; w != nil {
		w.gap = 0
		if w.timer != nil {
			m.pingAfter(l, healingGap)
		}
	}
}

// wanted schedules an early ping of a next hop that is down, because messages to forward are arriving for it.
func (m *Monitor) wanted(l *netstate.Link) {
	if w := m.pings[l]; w != nil && w.gap > firstGap {
		m.resetBackoff(l)
	}
	m.schedulePing(l)
}

func (m *Monitor) isWanted(l *netstate.Link) bool {
	last := l.Wanted.Time()
	return last != 0 && m.Engine.Clock.Read()-last < wantedFor
}

// revive restarts a link's pings on news that it may work again: its local interface is up, or its peer reports the NID as up.
func (m *Monitor) revive(l *netstate.Link) {
	t := m.Engine.Topology()
	m.resetBackoff(l)
	if l.Status().Failure != nil && t.HasSibling(l) {
		m.pingsOf(l).revivedAt = m.world.Now()
		if t.Alternative(l) != nil {
			m.schedulePing(l)
		}
	}
	if g := t.Routes.GatewayOf(l.Remote); g != nil {
		m.checkGateway(g.Remote.NID)
	}
}

func (m *Monitor) connected(n engine.Notice) {
	m.log.Info("connected", zap.Stringer("ni", n.Link.Local.NID), zap.Stringer("peer", n.Process))
	if !n.Process.IsUser() {
		m.restored(n.Link)
	}
}

// restored resets the backoff of a link that has reconnected. If no other link works, the whole peer was gone, so its other links are reset too.
func (m *Monitor) restored(l *netstate.Link) {
	t := m.Engine.Topology()
	if t.Alternative(l) == nil {
		for other := range t.Standbys(l) {
			m.resetBackoff(other)
		}
	}
	m.resetBackoff(l)
	if g := t.Routes.GatewayOf(l.Remote); g != nil && g.Report().Failure != nil {
		m.checkGateway(g.Remote.NID)
	}
}

// disconnected logs the loss, unless only a recovery ping has failed again.
func (m *Monitor) disconnected(n engine.Notice) {
	if w := m.pings[n.Link]; w == nil || !w.probing || w.gap == 0 {
		m.log.Info("disconnected", zap.Stringer("ni", n.Link.Local.NID), zap.Stringer("peer", n.Process), zap.Error(n.Cause))
	}
}

// probe pings over one link. The ping takes no credits, so it passes the messages that wait for them.
func (m *Monitor) probe(l *netstate.Link) {
	w := m.pingsOf(l)
	if w.probing || l.Local.Down() != nil || m.isToSelf(l) {
		return
	}
	request := pingRequest(lnd.Get, l.Remote.NID, l.Local.NID, make([]byte, wire.MaxPingSize))
	request.SkipsCredits = true
	before, asked := l.Status(), m.Engine.Clock.Read()
	handler := func(e engine.Event) {
		answered := m.Engine.Clock.Read()
		m.post(func() {
			m.probed(l, before, e)
			if e.Err == nil {
				m.recordEcho(l, before, asked, answered)
			}
		})
	}
	if _, err := m.Engine.Start(request, nil, handler); err != nil {
		w.gap = max(w.gap, firstGap)
		return
	}
	w.probing = true
	l.Local.Health.Pings.Add(1)
	l.Remote.State.Health.Pings.Add(1)
}

// recordEcho records when an answered ping was sent, and its round trip.
func (m *Monitor) recordEcho(l *netstate.Link, before *netstate.Status, asked, answered time.Duration) {
	l.Echo.Asked.Advance(asked)
	if !before.Connected {
		return // the time includes a handshake
	}
	l.Echo.Record(answered - asked)
	if l.SuspectedAt.Time() > asked {
		m.probe(l) // a second round trip tells a passing outage from a slow path
	}
}

func (m *Monitor) probed(l *netstate.Link, before *netstate.Status, e engine.Event) {
	t, w := m.Engine.Topology(), m.pingsOf(l)
	w.probing = false
	if e.Err == nil {
		// A link that was given up may have kept a connection, of which its driver has nothing new to say.
		if !before.Connected && l.Restore(before) {
			m.restored(l)
		}
		if ping, err := wire.ParsePing(e.Data); err == nil && l.Works() {
			m.learn(l.Remote.NID, &ping, false)
		}
	}
	w.gap = min(max(2*w.gap, firstGap), t.Tunables.MaxRecoveryInterval)
	if e.Err == nil && !l.Remote.State.ReportedDown.Load() {
		w.gap = 0
	}
	// A peer with no working link gets no more pings until something is sent to it.
	if l.Status().Connected || t.Alternative(l) != nil || isGone(l) || m.isWanted(l) {
		m.schedulePing(l)
	}
}

// SetHealth sets the health of a local interface or a peer's NID. Pings then raise it again.
func (m *Monitor) SetHealth(id nid.NID, value int) error {
	if local := m.Engine.Topology().Local(id); local != nil {
		local.Health.Set(value)
		m.do(func() { m.healthChanged(local, true) })
		return nil
	}
	peer := m.Engine.Peers.Find(id)
	if peer == nil {
		return fmt.Errorf("%v is neither this node's NID nor a known peer's", id)
	}
	peer.State.Health.Set(value)
	m.do(func() {
		for _, l := range peer.State.Links() {
			m.schedulePing(l)
		}
	})
	return nil
}

// WatchedLinks returns the links from an interface that are being pinged, or have been and are still degraded.
func (m *Monitor) WatchedLinks(local *netstate.Local) (links []*netstate.Link) {
	m.do(func() {
		for l := range m.pings {
			links = append(links, l)
		}
	})
	return slices.DeleteFunc(links, func(l *netstate.Link) bool { return l.Local != local })
}
