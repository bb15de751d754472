package engine

// At each tick of the clock, Expire checks every busy lane (a link's part in one partition) for two faults:
//
//   - Silence: nothing has come from the peer. The monitor tests the link, and may call MarkSuspect or Abandon.
//   - A stall: no message has left. stall.go then frees the credits that other peers need.
//
// The faults of a link that half works take longer to show, so Expire only tells the monitor that the link is in use.

import (
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
)

const (
	// minProbeAfter is the shortest silence after which a link is pinged.
	minProbeAfter = 2 * sched.Tick
	// InUsePeriod is the least time between two notices that a lane is in use.
	InUsePeriod = 4 * sched.Tick
)

// resendClass says what happens to the message if its connection closes in mid-transfer.
type resendClass uint8

const (
	atMostOnce    resendClass = iota // the message fails
	repeatable                       // the engine resends it on another path
	callerRetries                    // its caller makes the whole exchange again
	pingOrPush                       // nothing of the program's is lost
	resendClassCount
)

// watchState is what a lane knows of its own activity. The partition's mutex guards it.
type watchState struct {
	// outstanding counts the messages in progress and the awaited answers. While it is above 0, the peer owes a sign of life.
	// byResendClass splits that count.
	outstanding   int
	byResendClass [resendClassCount]int32
	// arrivingAnswers counts the answers whose payload has begun to arrive.
	arrivingAnswers int

	// Times on the engine's clock, as of its last tick.
	busySince        time.Duration // when outstanding last rose from 0
	sendingSince     time.Duration // when the outbound list last became non-empty, or last waited for interface credits
	lastSend         time.Duration
	lastCreditedSend time.Duration // the last send that takes credits, which the monitor's probes do not
	lastPut          time.Duration // the last atMostOnce PUT that asked for no ACK
	oneWaySince      time.Duration // since when the lane has kept sending without hearing from the peer
	creditsFreedAt   time.Duration // when freeStalledCredits last walked the queue (stall.go)
	nextNotice       time.Duration // a send from then on is told to the monitor

	creditsFreedIn *netstate.Status // the link's status at that walk
	hasSibling     bool             // another link could take the traffic, as of the last tick with a send
	keptCredits    bool             // that walk left the messages their interface credits, since there were enough
	recalled       uint32           // the link's Status.Losses when recallQueued last finished
}

// addOutstandingLocked also starts the checks at each tick, if the lane was idle.
func (l *lane) addOutstandingLocked(class resendClass) {
	if l.outstanding == 0 {
		l.startWatchLocked()
		l.busySince = l.partition.engine.Clock.Now()
	}
	l.outstanding++
	l.byResendClass[class]++
}

func (l *lane) removeOutstandingLocked(class resendClass) {
	l.outstanding--
	l.byResendClass[class]--
}

func (l *lane) startWatchLocked() {
	if !l.watch.IsSet() {
		l.partition.deadlines.SetLocked(&l.watch, l, 0)
	}
}

// noteSendLocked updates the lane's times for a new outbound message. isOnlyOne says that the lane has no other.
func (l *lane) noteSendLocked(m *outbound, isOnlyOne bool) {
	clock := l.partition.engine.Clock
	if isOnlyOne { // any other message keeps the watch going, and with it the clock
		l.startWatchLocked()
		l.sendingSince = clock.Now()
	}
	now := clock.Now()
	m.madeAt = now
	if !m.skipsCredits {
		l.lastCreditedSend = now
	}
	if m.resendClass == atMostOnce && m.Header.Type == wire.Put && m.Header.Handle == wire.NoAck() {
		l.lastPut = now
	}
	m.checkStandbys = l.lastSend != now
	if !m.checkStandbys {
		return
	}
	// tcp completes sends until its socket is full, so a one-way flow has nothing outstanding. oneWaySince times its silence instead.
	heard := l.link.Heard.Time()
	isOneWay := l.lastSend > heard && m.isWithNode()
	if isOneWay && l.oneWaySince <= heard {
		l.oneWaySince = now
	}
	l.lastSend, l.hasSibling = now, l.partition.engine.Topology().HasSibling(l.link)
}

// hear records that the peer has given a sign of life on the link. It writes once a tick.
func (l *lane) hear() {
	if now := l.partition.engine.Clock.Now(); l.link.Heard.Time() < now {
		l.partition.engine.heard(l.link, now)
	}
}

func (e *Engine) heard(link *netstate.Link, now time.Duration) {
	link.Heard.Advance(now)
	if link.Status().Phase == netstate.Silent {
		e.Observe(link, netstate.Arrival)
		e.notifyOf(Degraded, link)
	}
	if t := e.Topology(); t.Routing && link.Local.Heard.Time() < now && !t.IsSelf(link.Remote.NID) {
		link.Local.Heard.Advance(now)
		link.Local.LastHeard.Store(link)
	}
}

// Expire checks the lane for a stall and for silence. It runs at each tick while the lane is busy.
func (l *lane) Expire() {
	p, e := l.partition, l.partition.engine
	now, status := e.Clock.Now(), l.link.Status()
	p.mu.Lock()
	silentSince, busy := l.silentSinceLocked(now)
	stuckSince, probeAfter := l.stuckSinceLocked(now), l.probeAfterLocked(now)
	if busy || l.sending.Load() > 0 {
		p.deadlines.SetLocked(&l.watch, l, 0)
	}
	isInUse := l.lastCreditedSend >= l.nextNotice
	if isInUse {
		l.nextNotice = l.lastCreditedSend + InUsePeriod
	}
	p.mu.Unlock()

	if isInUse && e.Topology().HasSibling(l.link) {
		e.notifyOf(InUse, l.link)
	}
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
	mayBeFrozen := stalled && status.Connected() && l.isRouterNeighbour()
	if mayBeFrozen || e.Topology().HasSibling(l.link) {
		e.notify(Notice{Subject: Subject{Kind: NothingHeard, Link: l.link}, Since: silentSince})
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l.oneWaySince = 0 // the monitor was not told, so no ping will end this silence
}

// silentSinceLocked returns since when a sign of life has been due, and whether one is.
func (l *lane) silentSinceLocked(now time.Duration) (since time.Duration, due bool) {
	heard := l.link.Heard.Time()
	switch {
	case l.oneWaySince > heard && l.link.Status().Connected():
		return l.oneWaySince, true
	case l.outstanding > 0:
		return max(l.busySince, heard), true
	}
	return now, false
}

// probeAfterLocked returns how long the link may be silent before it is pinged. The time grows while the lane
// only waits for old requests, so that the clients of a dead server do not ping its routers several times a second.
func (l *lane) probeAfterLocked(now time.Duration) time.Duration {
	longest := l.partition.engine.Topology().FrozenAfter()
	onlyPings := int(l.byResendClass[pingOrPush]) == l.outstanding
	switch {
	case onlyPings && !l.link.Status().Connected():
		return longest
	case l.sending.Load() > 0 || onlyPings:
		return minProbeAfter
	}
	return min(max((now-l.lastCreditedSend)/4, minProbeAfter), longest)
}
