package monitor

// A link that half works answers pings. So while a link that has a sibling is in use, it is reviewed for three faults:
//
//   - a socket that is stuck, as when large packets are lost (sockets.go);
//   - messages that take much longer than the sibling's, as when some packets are lost (lag.go);
//   - a gateway that does not reach the peers beyond it (beyond.go).

import (
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
)

const (
	reviewPeriod = engine.InUsePeriod
	// overdueAfter is how long an answer may take before the path is tested for it.
	overdueAfter = 3 * sched.Tick
	// firstMTUCheckGap is the least time between two pings of full size over a link in service. It doubles, to spare a server that is only slow.
	firstMTUCheckGap = time.Second
)

// review is what is kept between two looks at a link. Its times are on the engine's clock.
type review struct {
	timer      sched.Timer
	until      time.Duration // the end of the use that the engine has told of
	answers    uint64        // at the last look
	sockets    socketWatch
	comparison comparison

	mtuCheckedAt, mtuCheckGap time.Duration
}

func (m *Monitor) inUse(l *netstate.Link) {
	r := m.reviews[l]
	if r == nil {
		r = new(review)
		m.reviews[l] = r
	}
	r.until = m.Engine.Clock.Read() + engine.InUsePeriod
	if r.timer == nil {
		r.answers = engine.AnswersOf(l)
		m.startComparison(l, &r.comparison)
		m.after(&r.timer, reviewPeriod, func() { m.review(l, r) })
	}
}

func (m *Monitor) review(l *netstate.Link, r *review) {
	if isGone(l) || !l.Status().Connected() {
		r.sockets = socketWatch{}
		return
	}
	isUnacknowledged := m.checkSockets(l, &r.sockets)
	m.checkLag(l, &r.comparison)
	m.checkAnswers(l, r)

	sending, awaited := l.Load()
	switch {
	case r.sockets.timeouts > 0:
		m.after(&r.timer, sched.Tick, func() { m.review(l, r) })
	case isUnacknowledged, sending+awaited > 0, engine.IsReceivingAnswer(l), m.Engine.Clock.Read() <= r.until, l.Status().Phase == netstate.Slow:
		m.after(&r.timer, reviewPeriod, func() { m.review(l, r) })
	}
}

// checkAnswers tests the way to a peer whose answer is overdue, or has begun and does not end.
func (m *Monitor) checkAnswers(l *netstate.Link, r *review) {
	before := r.answers
	r.answers = engine.AnswersOf(l)
	hasStopped := r.answers == before
	overdue := m.Engine.Overdue(l, overdueAfter)
	if len(overdue) > 0 {
		m.checkRoute(l, overdue[m.world.Uint64()%uint64(len(overdue))], hasStopped)
	}
	if _, isTCP := socketsOf(l); !isTCP {
		return
	}
	if hasStopped && (len(overdue) > 0 || engine.IsReceivingAnswer(l)) {
		m.checkMTU(l, r)
	}
	m.followUp(l)
}

// checkMTU sends a ping of full size. If only the peer sends large packets, our sockets show no MTU fault, so we must send one ourselves.
func (m *Monitor) checkMTU(l *netstate.Link, r *review) {
	now := m.Engine.Clock.Read()
	if now < r.mtuCheckedAt+r.mtuCheckGap {
		return
	}
	if isStable := now > r.mtuCheckedAt+2*r.mtuCheckGap; isStable {
		r.mtuCheckGap = 0
	}
	r.mtuCheckedAt, r.mtuCheckGap = now, min(max(2*r.mtuCheckGap, firstMTUCheckGap), m.Engine.Topology().Tunables.MaxRecoveryInterval)
	m.pingsOf(l).suspectsMTU = true
	m.probe(l)
}
