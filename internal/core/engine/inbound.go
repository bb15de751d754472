package engine

import (
	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/lnd"
)

// inbound is a message whose payload is arriving. receive.go has its steps.
type inbound struct {
	message
	wantsAck bool
	isAnswer bool // to one of this node's own operations
	parks    int  // reasons for Parked; guarded by the partition's mutex

	_ cpu.CacheLinePad
}

// newInbound makes the arrival's message. The caller gives it its Owner and its Data.
func (a *arrival) newInbound() *inbound {
	p := a.lane.partition
	p.mu.Lock()
	defer p.mu.Unlock()
	m := p.freeInbound.get()
	if m == nil {
		m = new(inbound)
		m.self = m
	}
	m.beginLocked(a.lane)
	m.Hop, m.Header, m.resendClass = a.From, *a.Header, a.resendClass
	m.isAnswer = a.isAnswer
	if m.isAnswer {
		a.lane.arrivingAnswers++
	}
	if a.foreign {
		p.transits++
	}
	if a.delay > 0 {
		m.notBefore = p.engine.Clock.Read() + a.delay
		m.parkLocked()
	}
	m.startClockLocked()
	return m
}

// startClockLocked sets the deadline that fits the message's state. None runs while it waits for a router buffer.
func (m *inbound) startClockLocked() {
	p := m.lane.partition
	if m.parks == 0 {
		m.setOutstandingLocked()
	} else {
		m.clearOutstandingLocked()
	}
	switch {
	case m.notBefore != 0, m.aborted != nil:
		m.expireAfterLocked(0)
	case m.parks > 0:
		p.deadlines.StopLocked(&m.deadline)
	default:
		m.expireAfterLocked(p.engine.timeout())
	}
}

// parkLocked has the driver hold the message back, until as many calls of unpark.
func (m *inbound) parkLocked() {
	m.parks++
	m.Parked.Store(true)
}

func (m *inbound) unpark() {
	l, hop := m.lane, m.Hop // once it is not parked, the message may end at any moment
	l.partition.mu.Lock()
	m.parks--
	resumes := m.parks == 0 && !m.ended
	if !m.ended {
		m.startClockLocked()
	}
	if resumes {
		m.Parked.Store(false)
	}
	l.partition.mu.Unlock()
	if resumes {
		l.ni.Driver.Resume(hop)
	}
}

// Expire cuts off a message that is overdue or aborted, or lets go one that a fault rule has held.
func (m *inbound) Expire() {
	p := m.lane.partition
	p.mu.Lock()
	if m.ended || m.isDelayedLocked() {
		p.mu.Unlock()
		return
	}
	wasDelayed := m.notBefore != 0
	m.notBefore = 0
	p.mu.Unlock()
	if wasDelayed {
		m.unpark()
	} else {
		m.cutOff()
	}
}

// release ends an inbound message, and has count book it if it has succeeded.
func (m *inbound) release(result lnd.Result, count func(*inbound, *Traffic)) {
	l, p := m.lane, m.lane.partition
	if result.Err == nil {
		m.noteSuccess(true, false)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if result.Err == nil {
		l.countLocked(m.transit != nil, func(t *Traffic) { count(m, t) })
	}
	if m.isAnswer {
		l.arrivingAnswers--
	}
	stillParked := m.parks > 0
	if m.endLocked() && !stillParked {
		p.freeInbound.put(m, maxFree)
	}
}
