package engine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/lnd"
)

// cancelGrace is how long a transfer that has begun may go on once its operation or buffer has been aborted.
const cancelGrace = 500 * time.Millisecond

// message is what inbound and outbound have in common. It stays in its lane's partition.
// Its Owner is the message itself, converted to the type (request, answer, put and so on) that has the right Done method.
type message struct {
	lnd.Message
	self     sched.Expirer // the inbound or outbound that it is part of
	lane     *lane
	deadline sched.Deadline // guarded by the partition's mutex
	messageState
	event Event // for the handler of its buffer
}

// messageState is the part of a message that is reset for reuse.
type messageState struct {
	// A message belongs to at most one of these.
	operation *operation
	transit   *transit
	buffer    *buffer

	bufferNode container.Node[*message] // guarded by the buffer's stripe

	// Guarded by the partition's mutex.
	outstanding bool // the message is counted in its lane's outstanding (watch.go)
	resendClass resendClass
	notBefore   time.Duration // when a fault rule's delay ends, or 0
	aborted     error         // why its operation or buffer has ended early
	grace       time.Duration // how long an aborted transfer may run on, from the next cutOff
	noRecycle   bool          // a walk of the lane's queue may still refer to the message, so it is never recycled
	ended       bool
}

func (m *message) beginLocked(l *lane) {
	m.lane = l
	stats := &l.partition.stats
	stats.Messages++
	stats.MaxMessages = max(stats.MaxMessages, stats.Messages)
}

// endLocked undoes beginLocked, and reports whether the message can be recycled.
func (m *message) endLocked() bool {
	p := m.lane.partition
	m.ended = true
	m.clearOutstandingLocked()
	p.deadlines.StopLocked(&m.deadline)
	p.stats.Messages--
	if p.stats.Messages == 0 && p.engine.closed.Load() {
		sched.Signal(p.engine.drained)
	}
	if m.noRecycle || m.deadline.HasFired() {
		return false
	}
	m.event.Data = nil
	m.messageState, m.Data, m.Stale, m.FullSize = messageState{}, nil, false, false
	return true
}

// isWithNode reports whether the message has a link whose other end is an LNet node, and not a user process.
// Only such a message shows whether the link is healthy.
func (m *message) isWithNode() bool { return m.lane.link != nil && !m.Hop.IsUser() }

func (m *message) setOutstandingLocked() {
	if !m.outstanding && m.isWithNode() {
		m.outstanding = true
		m.lane.addOutstandingLocked(m.resendClass)
	}
}

func (m *message) clearOutstandingLocked() {
	if m.outstanding {
		m.outstanding = false
		m.lane.removeOutstandingLocked(m.resendClass)
	}
}

func (m *message) expireAfterLocked(d time.Duration) {
	m.lane.partition.deadlines.SetLocked(&m.deadline, m.self, d)
}

// interrupt has the message withdrawn at the next tick, or if it has begun, cut off after grace.
// The caller holds the lock of its operation or buffer, so the message has not ended.
func (m *message) interrupt(cause error, grace time.Duration) {
	p := m.lane.partition
	p.mu.Lock()
	defer p.mu.Unlock()
	m.aborted, m.grace = cause, grace
	m.expireAfterLocked(0)
}

// isDelayedLocked reports whether a fault rule still holds the message. If so, the next tick checks again.
func (m *message) isDelayedLocked() bool {
	e := m.lane.partition.engine
	delayed := e.Clock.Now() < m.notBefore && m.aborted == nil && !e.closed.Load()
	if delayed {
		m.expireAfterLocked(0)
	}
	return delayed
}

// cutOff closes an overdue message's connection, which is the only way to stop a transfer that has begun.
// On a suspect link the transfer gets no grace: it has stood still for longer than that.
func (m *message) cutOff() {
	p := m.lane.partition
	isSilent := m.isWithNode() && m.lane.link.Status().Suspect()
	p.mu.Lock()
	overdue := !m.ended && (m.grace == 0 || isSilent)
	cause := cmp.Or(m.aborted, ErrTimeout)
	if isSilent {
		cause = errSilent
	}
	if !m.ended {
		m.expireAfterLocked(cmp.Or(m.grace, p.engine.timeout()))
		m.grace = 0
	}
	p.mu.Unlock()
	if overdue {
		m.lane.ni.Driver.Reset(m.Hop, fmt.Errorf("a transfer did not finish: %w", cause))
	}
}
