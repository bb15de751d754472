package engine

// A lane looks at itself at each tick of the clock while it is busy. It can find two things:
//
//   - Silence: nothing has come from the peer. The monitor tests the link, and may call Suspect or Abandon.
//   - A stall: no message has left. stall.go then keeps the lane from holding what other peers need.

import (
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/lnd"
)

// minProbeAfter is the least silence after which a link is pinged.
const minProbeAfter = 2 * sched.Tick

// semantics says what is lost if a message's connection is closed under it.
type semantics uint8

const (
	atMostOnce semantics = iota // it fails
	repeatable                  // it is resent on another path
	retried                     // its caller makes the whole exchange again
	pingOrPush                  // nothing
	semanticsCount
)

// watchState is what a lane knows of its own activity. The partition's mutex guards it.
type watchState struct {
	// outstanding counts the messages and waiters that a sound peer would bring to an end, and bySemantics splits that count.
	outstanding int
	bySemantics [semanticsCount]int32

	// Times on the engine's clock, as of its last tick.
	busySince    time.Duration // when outstanding last left 0
	sendingSince time.Duration // likewise for the outbound messages
	lastSend     time.Duration
	lastMetered  time.Duration // of those that are not the monitor's pings
	lastPut      time.Duration // of those that are sent at most once, and get no ACK
	unconfirmed  time.Duration // since when a flow has gone out with nothing coming back
	relieved     time.Duration // when the queue was last gone through for a stall

	keptCredits bool   // the interface had enough of them at that time
	recalled    uint32 // the count of the link's losses for which the queue has been emptied
}

// addOutstandingLocked counts something for which the peer is due to give a sign of life, or its end.
func (l *lane) addOutstandingLocked(s semantics, change int) {
	wakes := l.outstanding == 0
	l.outstanding += change
	l.bySemantics[s] += int32(change)
	if wakes {
		l.startWatchLocked()
		l.busySince = l.partition.engine.Clock.Now()
	}
}

func (l *lane) startWatchLocked() {
	if !l.watch.IsSet() {
		l.partition.deadlines.SetLocked(&l.watch, l, 0)
	}
}

// noteSendLocked follows the making of an outbound message on a link.
func (l *lane) noteSendLocked(m *outbound, isOnlyOne bool) {
	l.startWatchLocked()
	now := l.partition.engine.Clock.Now()
	if isOnlyOne {
		l.sendingSince = now
	}
	if !m.unmetered {
		l.lastMetered = now
	}
	if m.semantics == atMostOnce && m.Header.Type == lnd.Put && m.Header.Handle == lnd.NoAck() {
		l.lastPut = now
	}
	m.checkStandbys = l.lastSend != now
	if !m.checkStandbys {
		return
	}
	// tcp takes a flow that asks for no answer until its socket is full, so that flow shows no silence by itself.
	heard := l.link.Heard.Load()
	isOneWay := int64(l.lastSend) > heard && m.isWithNode()
	if isOneWay && int64(l.unconfirmed) <= heard {
		l.unconfirmed = now
	}
	l.lastSend = now
}

// hear notes a sign of life.
func (l *lane) hear() {
	now := int64(l.partition.engine.Clock.Now())
	if l.link.Heard.Load() < now {
		l.link.Heard.Store(now)
	}
}

// Expire is the lane's look at itself.
func (l *lane) Expire() {
	p, e := l.partition, l.partition.engine
	now, status := e.Clock.Now(), l.link.Status()
	p.mu.Lock()
	silentSince, busy := l.silentSinceLocked(now)
	stuckSince, probeAfter := l.stuckSinceLocked(now), l.probeAfterLocked(now)
	if busy || l.sending.Load() > 0 {
		p.deadlines.SetLocked(&l.watch, l, 0)
	}
	p.mu.Unlock()

	if status.Failure != nil {
		l.recallQueued()
	}
	stalled := now-stuckSince >= stallAfter
	if stalled {
		l.stall(now-stuckSince, now-silentSince)
	}
	if now-silentSince < probeAfter || status.Failure != nil {
		return
	}
	mayBeFrozen := stalled && status.Connected && l.isNextHop()
	if mayBeFrozen || e.Topology().HasSibling(l.link) {
		e.notify(Notice{Subject: Subject{Kind: Silent, Link: l.link}, Since: silentSince})
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l.unconfirmed = 0 // nobody will ping for it
}

// silentSinceLocked returns since when a sign of life has been due, and whether one is.
func (l *lane) silentSinceLocked(now time.Duration) (since time.Duration, due bool) {
	heard := time.Duration(l.link.Heard.Load())
	switch {
	case l.unconfirmed > heard && l.link.Status().Connected:
		return l.unconfirmed, true
	case l.outstanding > 0:
		return max(l.busySince, heard), true
	}
	return now, false
}

// probeAfterLocked returns how long the link may be silent before it is pinged. That grows while the lane
// only waits for old requests, so that the clients of a dead server do not ping its routers several times a second.
func (l *lane) probeAfterLocked(now time.Duration) time.Duration {
	longest := l.partition.engine.Topology().FrozenAfter()
	onlyPings := int(l.bySemantics[pingOrPush]) == l.outstanding
	switch {
	case onlyPings && !l.link.Status().Connected:
		return longest
	case l.sending.Load() > 0 || onlyPings:
		return minProbeAfter
	}
	return min(max((now-l.lastMetered)/4, minProbeAfter), longest)
}
