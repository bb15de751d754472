package engine

import (
	"errors"
	"time"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/forward"
	"github.com/lnetd/lnetd/internal/core/netstate"
)

const (
	// stallAfter is how long a link may send nothing before its messages give back the credits that other peers share.
	stallAfter = 2 * sched.Tick
	// freeCreditsPeriod is how often freeStalledCredits walks a stalled lane's queue while nothing changes.
	freeCreditsPeriod = time.Second
	// senderCreditBypass is how long a sender gets its router credits back early, after a stalled hop has held it back.
	// Otherwise it would wait again for each of many hops that have frozen together.
	senderCreditBypass = time.Second
)

var errFrozenHop = errors.New("the next hop takes no messages")

// creditState says whether a message has an interface credit.
type creditState uint8

const (
	creditLacking creditState = iota
	creditHeld
	creditWaived
)

func (l *lane) isRouterNeighbour() bool { return l.link.Remote.State.TransitIfAny() != nil }

// isShortOfCredits reports whether at least half of the interface's credits are in use. The rest are kept for peers that take messages.
func (ni *LocalNI) isShortOfCredits() bool {
	level := ni.Credits.Level()
	return level.Available <= level.Max/2
}

// stuckSinceLocked returns since when the peer has taken none of the lane's messages.
func (l *lane) stuckSinceLocked(now time.Duration) time.Duration {
	if l.sending.Load() == 0 {
		return now
	}
	if l.awaitsInterfaceLocked() {
		l.sendingSince = now
	}
	return max(l.sendingSince, l.link.Progressed.Time())
}

// awaitsInterfaceLocked reports whether the oldest message still lacks a credit of a busy interface, which is not the peer's fault.
func (l *lane) awaitsInterfaceLocked() bool {
	if l.ni.Credits.Waiting() == 0 || l.link.Status().Flow != netstate.Flowing {
		return false
	}
	for m := range l.outbound.All() {
		if !m.skipsCredits {
			return m.interfaceCredit == creditLacking
		}
	}
	return false
}

// progress records that a link has taken a message, or has connected.
func (e *Engine) progress(link *netstate.Link) {
	link.Progressed.Advance(e.Clock.Now())
	if link.Status().Flow != netstate.Flowing {
		e.Observe(link, netstate.Progress)
	}
}

// stall marks the link as stalled, and frees what other peers need. The peer has taken no message for stuck, and sent nothing for silent.
// On a router, a next hop that stays stalled is also marked as frozen: messages for it are dropped once its share of buffers is full.
func (l *lane) stall(stuck, silent time.Duration) {
	e, link := l.partition.engine, l.link
	t, now := e.Topology(), e.Clock.Now()
	isOverdue := stuck >= t.Tunables.PathTimeout
	// A peer that is only slow still answers the monitor's pings, so silent stays short.
	isFrozen := l.isRouterNeighbour() && (isOverdue || min(stuck, silent) >= t.FrozenAfter())
	switch flow := link.Status().Flow; {
	case isFrozen && flow != netstate.Frozen:
		e.Observe(link, netstate.Freeze)
	case flow == netstate.Flowing:
		e.Observe(link, netstate.Stall)
	}
	if link.Status().Flow == netstate.Frozen && forward.Refuse(link.Remote.State.Transit()) {
		e.limitReached(frozenHopLimit, link.Remote.NID)
	}
	if isShort := l.ni.isShortOfCredits(); l.isFreeingDue(now, isShort) {
		l.freeStalledCredits(isShort, isOverdue)
	}
}

// isFreeingDue reports whether freeStalledCredits is due: when the link stalls or freezes, when credits run short, and then every freeCreditsPeriod.
func (l *lane) isFreeingDue(now time.Duration, isShort bool) bool {
	l.partition.mu.Lock()
	defer l.partition.mu.Unlock()
	status := l.link.Status()
	due := l.creditsFreedIn != status || now-l.creditsFreedAt >= freeCreditsPeriod || (isShort && l.keptCredits)
	if due {
		l.creditsFreedAt, l.creditsFreedIn, l.keptCredits = now, status, !isShort
	}
	return due
}

// freeStalledCredits frees the credits that a stalled lane's messages hold: the router credit of each forwarded message's sender and,
// if isShort, the interface credits.
func (l *lane) freeStalledCredits(isShort, isOverdue bool) {
	type stuckMessage struct {
		*outbound
		hadCredit bool
	}
	var overdrawn *outbound
	container.Walk(&l.outbound, &l.partition.mu, func(m *outbound) (stuckMessage, bool) {
		hadCredit := isShort && m.interfaceCredit == creditHeld
		if hadCredit {
			m.interfaceCredit = creditWaived
		}
		isTransit := m.transit != nil && !m.ended
		m.noRecycle = m.noRecycle || isTransit || hadCredit
		return stuckMessage{m, hadCredit}, isTransit || hadCredit
	}, func(m stuckMessage) {
		if m.hadCredit {
			l.ni.reclaimCredit(l.share)
		}
		if m.transit != nil && !m.returnSenderCredit() {
			overdrawn = m.outbound
		}
	})
	// Transfers that have begun cannot be dropped one by one, so reset the connection before frozen hops fill the router's pools.
	if overdrawn != nil && isOverdue {
		l.ni.Driver.Reset(overdrawn.Hop, errFrozenHop)
	}
}

// reclaimCredit returns the interface credit of a stalled message. Once stalled links have held half of the credits at a time,
// many peers have frozen together, and the messages that wait may be for further ones. Those messages then all go without a credit,
// since it would take two ticks to find each further batch of peers out.
func (ni *LocalNI) reclaimCredit(share *interfaceShare) {
	if now := ni.engine.Clock.Now(); now-ni.reclaimedSince > stallAfter {
		ni.reclaimedSince, ni.reclaimed = now, 0
	}
	ni.reclaimed++
	if ni.reclaimed == (ni.Settings().Credits+1)/2 {
		for range ni.Credits.Waiting() {
			if w, ok := ni.Credits.Dismiss().(*interfaceCreditWaiter); ok {
				(*outbound)(w).submitWith(creditWaived, nil)
			}
		}
	}
	ni.Credits.Return(&share.credits, credits.Credit{})
}

// returnSenderCredit returns a stalled message's router credit to its sender. If the hop is frozen and the pool's share for stalled hops
// is full, it drops the message instead. It returns false if that message has begun to leave, and so stays beyond the share.
func (m *outbound) returnSenderCredit() bool {
	claim, link := &m.transit.claim, m.lane.link
	claim.NoteHeldBack(m.lane.partition.engine.Clock.Now())
	if claim.ReturnSenderCredit() || link.Status().Flow != netstate.Frozen {
		return true
	}
	if m.withdraw(errFrozenHop) {
		m.lane.partition.engine.limitReached(frozenHopLimit, link.Remote.NID)
		return true
	}
	claim.Overdraw()
	return false
}
