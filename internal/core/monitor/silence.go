package monitor

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
)

const (
	// maxLinksAtOnce bounds the other links that one step of a test pings or compares, so that its cost does not grow with the cluster.
	maxLinksAtOnce = 8
	// witnessRounds is how many pings in a row other links must answer before a silent one is suspect.
	// A peer that is slow on all rails answers the silent link's first ping within those rounds.
	witnessRounds = 2
	// minPatience is the shortest wait for a ping's answer before the link is suspect.
	minPatience = 400 * time.Millisecond
	// minSilenceOnTCP outlasts a segment that is lost twice, whose third try comes after 200 + 400 ms, and a tick of the clock.
	minSilenceOnTCP = 800 * time.Millisecond
	// maxSilenceOnTCP outlasts a segment that is lost four times. It applies while keepalives show that packets pass.
	maxSilenceOnTCP = 3200 * time.Millisecond
	// recentAck is how recent TCP's last acknowledgement must be to show that packets pass. Keepalives go out at each tick.
	recentAck = 300 * time.Millisecond
	// erraticPatience replaces minPatience if the link that would take over has answered late within erraticFor, as when both lose packets.
	erraticPatience, erraticFor = 2200 * time.Millisecond, 30 * time.Second
	// patienceFactor is how many of the link's round trips to wait for a ping's answer, if that exceeds minPatience.
	patienceFactor = 4
)

// silence is the state of the test of a link on which nothing arrives. Its times are on the engine's clock.
type silence struct {
	since     time.Duration // when a sign of life became due
	probedAt  time.Duration
	round     time.Duration // when the current round of pings over other links began
	rounds    int           // how many rounds another link has answered
	witnessed time.Duration // when a sibling was found to be heard FrozenAfter or more into this silence
}

// silent handles the notice, sent at each tick, that a link's peer owes a sign of life and has given none.
// The link is suspected and later given up only if another answers: a peer that is merely slow keeps its connections.
func (m *Monitor) silent(l *netstate.Link, since time.Duration) {
	now, heard := m.Engine.Clock.Now(), l.Heard.Time()
	if heard > since || l.Status().Failure != nil {
		return
	}
	s := &m.pingsOf(l).silence
	m.probe(l)
	if s.probedAt <= heard {
		*s = silence{since: since, probedAt: now, round: m.Engine.Clock.Read()}
		m.probeOtherGateways(l)
		return
	}
	m.advanceRounds(l, s)
	patience := max(minPatience, patienceFactor*l.PingTimes.RoundTrip())
	if m.isOtherErratic(l) {
		patience = max(patience, erraticPatience)
	}
	mayRetransmit := m.mayRetransmit(l, s)
	if s.rounds >= witnessRounds && now-s.probedAt >= patience && !mayRetransmit {
		m.suspect(l)
	}
	m.abandonIfOverdue(l, s)
}

func (m *Monitor) isOtherErratic(l *netstate.Link) bool {
	other := m.Engine.Topology().Alternative(l)
	return other != nil && other.PingTimes.Late.Time() != 0 && m.Engine.Clock.Now()-other.PingTimes.Late.Time() < erraticFor
}

// mayRetransmit reports whether a lost packet could still explain the silence. On tcp, all later messages wait behind it, pings too.
func (m *Monitor) mayRetransmit(l *netstate.Link, s *silence) bool {
	driver, isTCP := socketsOf(l)
	lasted := m.Engine.Clock.Now() - s.since
	if !isTCP || lasted >= maxSilenceOnTCP {
		return false
	}
	// A frozen node's kernel acknowledges too, so keepalives count only once the node has answered on another rail.
	// They never count for a gateway, because that answer may have come from a different gateway.
	isRunning := s.rounds > 0 && m.Engine.Topology().Routes.GatewayOf(l.Remote) == nil
	carriesPackets := isRunning && driver.KeepAlive(peerOf(l), recentAck)
	return carriesPackets || lasted < minSilenceOnTCP
}

// probeOtherGateways pings the other gateways if an answer is awaited through this one, since the answer may be lost in one of them.
func (m *Monitor) probeOtherGateways(l *netstate.Link) {
	t := m.Engine.Topology()
	if _, awaited := l.Load(); awaited > 0 && t.Routes.GatewayOf(l.Remote) != nil {
		m.siblingHeardSince(l, m.Engine.Clock.Now()-t.FrozenAfter())
	}
}

func (m *Monitor) advanceRounds(l *netstate.Link, s *silence) {
	siblings := m.Engine.Topology().Siblings(l)
	for other := range siblings {
		if other.Works() && other.PingTimes.Asked.Time() >= s.round {
			s.rounds++
			s.round = m.Engine.Clock.Read()
			break
		}
	}
	if s.rounds >= witnessRounds {
		return
	}
	pinged := 0
	for other := range siblings {
		if other.Status().Failure == nil && !other.Status().Suspect() && pinged < maxLinksAtOnce {
			m.probe(other)
			pinged++
		}
	}
}

func (m *Monitor) suspect(l *netstate.Link) {
	if m.Engine.Topology().Alternative(l) == nil {
		return
	}
	if !l.Status().Suspect() && l.Status().Connected() {
		m.log.Info("a path is silent: others take its traffic", zap.Stringer("ni", l.Local.NID), zap.Stringer("peer", l.Remote.NID))
	}
	m.Engine.MarkSuspect(l)
}

func (m *Monitor) abandonIfOverdue(l *netstate.Link, s *silence) {
	t, now := m.Engine.Topology(), m.Engine.Clock.Now()
	longAfter := s.since + t.FrozenAfter()
	if now < longAfter {
		return
	}
	if s.witnessed == 0 && m.siblingHeardSince(l, longAfter) {
		s.witnessed = now
	}
	timeout := t.Tunables.PathTimeout
	if s.witnessed != 0 && now >= max(s.since+timeout, s.witnessed+timeout/2) {
		m.Engine.Abandon(l, fmt.Errorf("%w: the path from %v was silent for %v while another worked", engine.ErrTimeout, l.Local.NID, timeout))
	}
}

// siblingHeardSince reports whether a sibling of l works and has been heard since the given time. It pings up to maxLinksAtOnce of the others.
func (m *Monitor) siblingHeardSince(l *netstate.Link, since time.Duration) (found bool) {
	pinged := 0
	for other := range m.Engine.Topology().Siblings(l) {
		if other.Works() && other.Heard.Time() >= since {
			found = true
		} else if other.Status().Failure == nil && pinged < maxLinksAtOnce {
			m.probe(other)
			pinged++
		}
	}
	return found
}
