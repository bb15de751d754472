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
	"github.com/lnetd/lnetd/nid"
)

const (
	// firstGap is the first wait before a failed link, gateway or route is tried again. It doubles with each failure.
	firstGap = time.Second
	// healingGap is the time between pings that succeed, each of which restores some health.
	healingGap = 200 * time.Millisecond
	// wantedFor is how long a next hop that is down is pinged after the last message for it.
	wantedFor = 30 * time.Second
)

// linkPings is the state of the pings that connect a link ahead of need, test it, or reconnect it. A connected, healthy link needs none.
type linkPings struct {
	timer       sched.Timer // set while a ping is due
	gap         time.Duration
	probe       *probe        // that is under way
	suspectsMTU bool          // the next answer is to be followed by a ping of full size
	revivedAt   time.Duration // when revive last ran for the lost link; RecoveryLimit counts anew from then
	silence     silence
}

func (m *Monitor) pingsOf(l *netstate.Link) *linkPings {
	if m.pings[l] == nil {
		m.pings[l] = new(linkPings)
	}
	return m.pings[l]
}

func isGone(l *netstate.Link) bool { return l.Local.Removed.Load() || l.Remote.Peer() == nil }

// forgetGoneLinks drops what is kept for the idle links of deleted peers and removed interfaces.
func (m *Monitor) forgetGoneLinks() {
	maps.DeleteFunc(m.pings, func(l *netstate.Link, w *linkPings) bool { return isGone(l) && w.timer == nil && w.probe == nil })
	maps.DeleteFunc(m.reviews, func(l *netstate.Link, r *review) bool { return isGone(l) && r.timer == nil })
}

// schedulePing schedules a link's next ping, if the link is degraded and still worth pinging.
func (m *Monitor) schedulePing(l *netstate.Link) {
	if w := m.pings[l]; w != nil && (w.timer != nil || w.probe != nil) {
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
	if status.Connected() || status.Failure != nil {
		wait = max(wait, healingGap)
	}
	wait = max(wait, m.untilDue(l))
	m.pingAfter(l, wait+sched.Jitter(m.world, wait/4)) // so that the peers of a failed switch are not all dialed at once
}

// untilDue returns how long a link that has relapsed must still wait for its trial.
func (m *Monitor) untilDue(l *netstate.Link) time.Duration {
	status := l.Status()
	if status.InService() {
		return 0
	}
	return min(status.Due(), status.Since+m.Engine.Topology().Tunables.MaxRecoveryInterval) - m.Engine.Clock.Read()
}

func (m *Monitor) isWorthPinging(l *netstate.Link, w *linkPings) bool {
	t, status := &m.Engine.Topology().Tunables, l.Status()
	lostFor := m.Engine.Clock.Read() - max(status.Since, w.revivedAt)
	givenUp := status.Failure != nil && t.RecoveryLimit > 0 && lostFor > t.RecoveryLimit && !m.isWanted(l)
	cannotHeal := status.InService() && t.HealthSensitivity == 0 && !l.Remote.State.ReportedDown.Load()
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

// resetBackoff resets the gap between a link's pings, on news that it may work again. The wait after a relapse still applies.
func (m *Monitor) resetBackoff(l *netstate.Link) {
	if w := m.pings[l]; w != nil {
		w.gap = 0
		if w.timer != nil {
			m.pingAfter(l, max(healingGap, m.untilDue(l)))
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
	m.Engine.Observe(l, netstate.Repair)
	m.resetBackoff(l)
	if l.Status().Phase == netstate.OnTrial {
		m.schedulePing(l)
	}
	if l.Status().Failure != nil && t.HasSibling(l) {
		m.pingsOf(l).revivedAt = m.Engine.Clock.Read()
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
		m.Engine.Observe(l, netstate.Verified)
		for other := range t.Standbys(l) {
			m.Engine.Observe(other, netstate.Repair)
			m.resetBackoff(other)
		}
	}
	m.resetBackoff(l)
	if l.Status().Phase == netstate.OnTrial {
		m.testSize(l) // skip the small ping, whose answer could queue behind the peer's own full-size ping
		m.schedulePing(l)
	}
	if g := t.Routes.GatewayOf(l.Remote); g != nil && g.Report().Failure != nil {
		m.checkGateway(g.Remote.NID)
	}
}

// disconnected logs the loss, unless only a recovery ping has failed again.
func (m *Monitor) disconnected(n engine.Notice) {
	if w := m.pings[n.Link]; w == nil || w.probe == nil || w.gap == 0 {
		m.log.Info("disconnected", zap.Stringer("ni", n.Link.Local.NID), zap.Stringer("peer", n.Process), zap.Error(n.Cause))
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
