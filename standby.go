package lnet

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

const (
	firstGap = time.Second // between pings of a link that does not answer; it doubles
	// healingGap lies between pings that succeed, each of which gives some health back.
	healingGap = 200 * time.Millisecond
)

// standby is the state of the pings that connect a link ahead of need, or bring it back.
type standby struct {
	timer   *time.Timer // set while a ping is due
	due     time.Time
	gap     time.Duration
	probing bool
}

// hurry forgets past failures, on news that the link may work again.
func (s *standby) hurry() {
	if s.gap = 0; s.timer != nil && s.timer.Stop() {
		s.due = time.Now().Add(healingGap)
		s.timer.Reset(healingGap)
	}
}

func (s *standby) stop() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

func (l *link) ails() bool {
	return !l.connected || l.peer.State.reportedDown || l.peer.State.health.lost > 0 || l.ni.health.lost > 0
}

// armLocked has a link pinged until it is connected and healthy.
func (n *Node) armLocked(l *link) {
	s := &l.standby
	if s.timer != nil || s.probing || !l.ails() || l.offSubnet || l.ni.downLocked() != nil || n.closed {
		return
	}
	limit := n.config.Tunables.RecoveryLimit
	if l.failure != nil && limit > 0 && time.Since(l.lostAt) > limit || l.connected && n.config.Tunables.HealthSensitivity == 0 && !l.peer.State.reportedDown {
		return
	}
	wait := s.gap
	if l.connected || l.failure != nil {
		wait = max(wait, healingGap)
	}
	wait += rand.N(wait/4 + 1) // so that the peers of a failed switch are not all dialed at once
	s.due = time.Now().Add(wait)
	s.timer = time.AfterFunc(wait, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if s.timer = nil; l.ails() && l.peer.Peer() != nil {
			n.probeLocked(l)
		}
	})
}

// reviveLocked acts on news that a link may work again.
func (n *Node) reviveLocked(l *link) {
	l.lostAt = time.Now()
	if l.standby.hurry(); l.failure != nil && n.alternativeLocked(l) != nil {
		n.armLocked(l)
	}
	if g := n.gatewayLocked(l.peer); g != nil {
		g.checkSoon()
	}
}

// probeLocked pings over one link, ahead of all that waits for credits.
func (n *Node) probeLocked(l *link) {
	s := &l.standby
	if s.probing || l.ni.downLocked() != nil {
		return
	}
	op := operation{to: pingTarget(l.peer.NID, l.ni.nid), kind: lnd.Get, buffer: make([]byte, wire.MaxPingSize), answered: true, unmetered: true}
	_, m, err := n.requestLocked(&op, func(e Event) { n.probed(l, e) })
	if err != nil {
		return // the node is closing
	}
	s.probing = true
	l.ni.health.pings++
	l.peer.State.health.pings++
	n.later.Post(m.submit)
}

func (n *Node) probed(l *link, e Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := &l.standby
	s.probing = false
	if e.Err == nil && l.losses == l.silence.heardLosses {
		n.restoreLocked(l)
		if reply, err := replyOf(e.Data); err == nil {
			n.learnLocked(l.peer.NID, reply, false)
		}
	}
	if e.Err == nil && !l.peer.State.reportedDown {
		s.gap = 0
	} else {
		s.gap = min(max(2*s.gap, firstGap), n.config.Tunables.MaxRecoveryInterval)
	}
	// A peer that is gone altogether is left alone until something is sent to it.
	if l.connected || n.alternativeLocked(l) != nil {
		n.armLocked(l)
	}
}

// silence follows a link on which something is outstanding, to notice one that drops packets without a word.
type silence struct {
	heard       ticks  // when the peer last gave a sign of life
	heardLosses uint32 // the link's count at that time
	looked      ticks
	busySince   ticks
	witnessed   ticks // when the peer was found alive on another link
}

func (l *link) hear(now ticks) { l.silence.heard, l.silence.heardLosses = now, l.losses }

// listenLocked is called at each sweep for a link with something outstanding. It gives the
// link up only if another has answered meanwhile: a peer that is merely slow keeps its connections.
func (n *Node) listenLocked(l *link) {
	s, now := &l.silence, n.clock.now
	if s.looked == now {
		return
	}
	if s.looked != now-1 {
		s.busySince = now
	}
	s.looked = now
	timeout := n.config.Tunables.PathTimeout
	limit, since := ticks(timeout/tickLength), max(s.heard, s.busySince)
	suspect := since + limit/4
	if now < suspect || l.failure != nil {
		return
	}
	for other := range n.siblingsLocked(l) {
		switch {
		case other.works() && other.silence.heard >= suspect:
			if s.witnessed < suspect {
				s.witnessed = now
			}
		case other.failure == nil:
			n.probeLocked(other)
		}
		n.probeLocked(l)
	}
	if s.witnessed >= suspect && now >= max(since+limit, s.witnessed+limit/2) {
		n.abandonLocked(l, fmt.Errorf("%w: the path from %v was silent for %v while another worked", ErrTimeout, l.ni.nid, timeout))
	}
}
