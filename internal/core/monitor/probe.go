package monitor

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/wire"
)

// fullSizePatience is how long a ping of full size must have gone unanswered before its size is blamed.
const fullSizePatience = time.Second

// probe is a ping that tests one link. A link has one at a time.
type probe struct {
	link       *netstate.Link
	before     *netstate.Status
	asked      time.Duration
	isFullSize bool
	isFollowed bool // by a ping of full size, which followUp has sent
}

// probe pings over one link, unless a ping is under way.
func (m *Monitor) probe(l *netstate.Link) { m.startProbe(l, false) }

// probeRequest is a ping that takes no credits, so it passes the messages that wait for them.
func probeRequest(l *netstate.Link, isFullSize bool) *engine.Request {
	request := pingRequest(l.Remote.NID, l.Local.NID)
	request.SkipsCredits, request.FullSize = true, isFullSize
	return request
}

// pingBeside sends a second ping while the link's probe is unanswered, so that the driver can see whether fresh packets are acknowledged.
// Its result is ignored: the probe still decides whether the link works.
func (m *Monitor) pingBeside(l *netstate.Link, isFullSize bool) {
	_, _ = m.Engine.Start(probeRequest(l, isFullSize), nil, func(engine.Event) {})
}

func (m *Monitor) startProbe(l *netstate.Link, isFullSize bool) {
	w := m.pingsOf(l)
	if w.probe != nil || l.Local.Down() != nil || m.isToSelf(l) {
		return
	}
	p := &probe{link: l, before: l.Status(), asked: m.Engine.Clock.Read(), isFullSize: isFullSize}
	handler := func(e engine.Event) {
		took := m.Engine.Clock.Read() - p.asked
		m.post(func() { m.probed(p, took, e) })
	}
	if _, err := m.Engine.Start(probeRequest(l, isFullSize), nil, handler); err != nil {
		w.gap = max(w.gap, firstGap)
		return
	}
	w.probe = p
	l.Local.Health.Pings.Add(1)
	l.Remote.State.Health.Pings.Add(1)
}

func (m *Monitor) probed(p *probe, took time.Duration, e engine.Event) {
	t, l, w := m.Engine.Topology(), p.link, m.pingsOf(p.link)
	w.probe = nil
	w.gap = min(max(2*w.gap, firstGap), t.Tunables.MaxRecoveryInterval)
	switch {
	case e.Err == nil:
		m.answered(p, took, e.Data)
	case p.isFullSize && took >= fullSizePatience && t.Alternative(l) != nil:
		m.blameSize(l)
	}
	// A peer with no working link gets no more pings until something is sent to it.
	if l.Status().Connected() || t.Alternative(l) != nil || isGone(l) || m.isWanted(l) {
		m.schedulePing(l)
	}
}

func (m *Monitor) answered(p *probe, took time.Duration, description []byte) {
	l, now := p.link, m.Engine.Clock.Read()
	l.PingTimes.Asked.Advance(p.asked)
	if p.before.Connected() { // otherwise the time includes a handshake
		l.PingTimes.Record(took)
		if took >= minPatience {
			l.PingTimes.Late.Advance(now)
		}
	} else if l.ObserveUnlessLost(p.before, netstate.Connect, now) {
		m.restored(l) // an abandoned link may have kept a connection, so its driver will report no new one
	}
	if ping, err := wire.ParsePing(description); err == nil && l.Works() {
		m.learn(l.Remote.NID, &ping, false)
	}
	if !l.Remote.State.ReportedDown.Load() {
		m.pingsOf(l).gap = 0
	}
	if p.isFullSize || m.Engine.Topology().Alternative(l) == nil {
		l.ObserveUnlessLost(p.before, netstate.Verified, now)
	} else {
		m.testSize(l)
	}
}

// testSize sends a ping of full size, if the link's trial is due or its size is in doubt.
// A small ping or a handshake has just passed, so that the loss of this one can be put down to its size.
func (m *Monitor) testSize(l *netstate.Link) {
	w, other := m.pingsOf(l), m.Engine.Topology().Alternative(l)
	isTrialDue := l.Status().Phase == netstate.OnTrial && m.untilDue(l) <= 0
	if (isTrialDue || w.suspectsMTU) && other != nil && !m.isTestingSize(other) { // a lost large ping blocks its connection, so two links are never tested at once
		w.suspectsMTU = false
		m.startProbe(l, true)
	}
}

// followUp sends a ping of full size after a small one that is overdue on tcp. That one's answer may wait behind a lost large packet
// in one of the peer's sockets, while its other sockets keep the link from falling silent.
// No small ping has just passed, so the loss of this one proves nothing by itself: checkSockets judges it.
func (m *Monitor) followUp(l *netstate.Link) {
	w := m.pings[l]
	if w == nil || w.probe == nil || m.Engine.Clock.Read()-w.probe.asked < overdueAfter {
		return
	}
	if other := m.Engine.Topology().Alternative(l); other == nil || m.isTestingSize(l) || m.isTestingSize(other) {
		return
	}
	w.probe.isFollowed = true
	m.pingBeside(l, true)
}

func (m *Monitor) isTestingSize(l *netstate.Link) bool {
	w := m.pings[l]
	return w != nil && w.probe != nil && (w.probe.isFullSize || w.probe.isFollowed)
}

// blameSize names the MTU, in the log and as the peer's last failure.
func (m *Monitor) blameSize(l *netstate.Link) {
	cause := fmt.Errorf("the path from %v passes small packets and loses large ones: %s", l.Local.NID, mtuAdvice(l.Local))
	l.Remote.State.LastFailure.Store(&netstate.Failure{Cause: cause, Time: m.world.Now()})
	m.log.Warn("a path loses large packets", zap.Stringer("ni", l.Local.NID), zap.Stringer("peer", l.Remote.NID), zap.Error(cause))
}

func mtuAdvice(local *netstate.Local) string {
	const advice = "check the MTU of both ends, and of the switches between them"
	addresses, _ := host.Addresses() // without them the advice lacks only a number
	a, err := host.Choose(addresses, "", local.NID.Addr())
	if err != nil {
		return advice
	}
	return fmt.Sprintf("%s; that of %s is %d", advice, a.Interface, a.MTU)
}
