package engine

// What the monitor needs to know of a link in use: how long its messages take, and whose answers are overdue.

import (
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/nid"
)

const (
	// maxWaitTicks caps the ticks that one wait adds, so that one very late answer does not dominate the mean.
	maxWaitTicks = 50
	// maxOverdueLooks bounds the waiters that Overdue looks at in each lane.
	maxOverdueLooks = 64
)

// WaitStats sums the waits of a link that have ended: for a message to leave, or for an answer. It counts only messages that could have taken another link.
// A wait is timed by the ticks that fall within it. Most are shorter than a tick, but their mean comes out right, and no clock is read.
type WaitStats struct {
	Waits, Ticks uint64
	Squares      uint64 // of each wait's ticks
}

func (s WaitStats) plus(other WaitStats) WaitStats {
	return WaitStats{s.Waits + other.Waits, s.Ticks + other.Ticks, s.Squares + other.Squares}
}

// Since returns what has been added to an earlier reading.
func (s WaitStats) Since(earlier WaitStats) WaitStats {
	return WaitStats{s.Waits - earlier.Waits, s.Ticks - earlier.Ticks, s.Squares - earlier.Squares}
}

func (l *lane) recordWaitLocked(since time.Duration) {
	l.waitStats.Waits++
	if took := l.partition.engine.Clock.Now() - since; took > 0 {
		ticks := uint64(min((took+sched.Tick/2)/sched.Tick, maxWaitTicks))
		l.waitStats.Ticks += ticks
		l.waitStats.Squares += ticks * ticks
	}
}

// WaitStatsOf returns the sum of some links' statistics.
func WaitStatsOf(links ...*netstate.Link) (sum WaitStats) {
	eachLane(links, func(l *lane) { sum = sum.plus(l.waitStats) })
	return sum
}

// AnswersOf counts the answers that have come over a link, without those to pings.
func AnswersOf(link *netstate.Link) (count uint64) {
	eachLane([]*netstate.Link{link}, func(l *lane) { count += l.answers })
	return count
}

// IsReceivingAnswer reports whether an answer has begun to arrive over a link, and has not ended. [AnswersOf] counts it already.
func IsReceivingAnswer(link *netstate.Link) (is bool) {
	eachLane([]*netstate.Link{link}, func(l *lane) { is = is || l.arrivingAnswers > 0 })
	return is
}

// LastAnswerIsFrom reports whether the latest of those answers came from a net, in each of the link's lanes that has had one.
func LastAnswerIsFrom(link *netstate.Link, net nid.Net) bool {
	is := true
	eachLane([]*netstate.Link{link}, func(l *lane) { is = is && (l.answers == 0 || l.answeredFrom == net) })
	return is
}

// Overdue returns some of the peers whose answers over a link have been awaited for age or longer. Pings do not count.
func (e *Engine) Overdue(link *netstate.Link, age time.Duration) (peers []nid.NID) {
	latest := e.Clock.Now() - age
	eachLane([]*netstate.Link{link}, func(l *lane) {
		looks := 0
		for w := range l.waiters.All() { // the oldest first
			if w.since > latest || looks == maxOverdueLooks {
				return
			}
			looks++
			if w.resendClass != pingOrPush && !slices.Contains(peers, w.to) {
				peers = append(peers, w.to)
			}
		}
	})
	return peers
}
