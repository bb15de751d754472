package lnet

import (
	"fmt"
	"time"

	"github.com/lnetd/lnetd/lnd"
)

const (
	tickLength  = 100 * time.Millisecond
	cancelGrace = 500 * time.Millisecond
)

// ticks counts sweeps. Deadlines are in ticks, so the data path reads no clock and sets no timer.
type ticks int64

// clock runs only while something has a deadline. The node's mutex guards it.
type clock struct {
	now     ticks
	running bool
	timer   *time.Timer
}

func (c *clock) init(sweep func()) {
	c.timer = time.AfterFunc(time.Hour, sweep)
	c.timer.Stop()
}

// after returns a deadline that is at least d away.
func (c *clock) after(d time.Duration) ticks {
	if !c.running {
		c.running = true
		c.timer.Reset(tickLength)
	}
	return c.now + ticks((d-1)/tickLength) + 2
}

func (c *clock) passed(deadline ticks) bool { return deadline != 0 && c.now >= deadline }

// sweep ends what is overdue.
func (n *Node) sweep() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.clock.now++
	again := n.messages.inUse() > 0
	for _, d := range n.descriptors.all {
		again = again || d.deadline != 0 || d.link != nil
		if d.link != nil && d.hop == lnd.DefaultPID {
			n.listenLocked(d.link)
		}
		if n.clock.passed(d.deadline) && d.err == nil && !d.ended {
			n.expireLocked(d)
		}
	}
	for _, m := range n.messages.all {
		if m.role != idle && !m.cutOff {
			n.sweepMessageLocked(m)
		}
	}
	if n.clock.running = again; again {
		n.clock.timer.Reset(tickLength)
	}
}

func (n *Node) sweepMessageLocked(m *message) {
	if d := m.descriptor; m.notBefore != 0 && (n.clock.passed(m.notBefore) || n.closed || d != nil && d.err != nil && m.role != sending) {
		n.endDelayLocked(m)
	}
	if m.link != nil && m.parks == 0 && !m.Hop.IsUser() && (m.role != sending || m.progress == inDriver) {
		n.listenLocked(m.link)
	}
	n.rehomeLocked(m)
	n.checkDeadlineLocked(m)
}

// responseMissedLocked blames the target for an answer that did not come. A gateway is not to blame for what lies beyond it.
func (n *Node) responseMissedLocked(d *descriptor, cause error) {
	n.stats.ResponseTimeouts++
	kind := map[EventKind]int{EventFetched: 1, EventSent: 2}[d.kind]
	if l := d.link; l != nil && l.peer.NID == d.from.NID && !d.from.IsUser() && n.config.Tunables.ResponseTracking&kind != 0 {
		l.record(RemoteTimeout)
		n.chargeLocked(l, RemoteTimeout, cause)
	}
}

func (n *Node) expireLocked(d *descriptor) {
	cause := ErrTimeout
	if d.kind != EventDetached {
		cause = fmt.Errorf("%w waiting for %v: it is down or stalled, or has no buffer that matches", ErrTimeout, d.from.NID)
		if d.request == nil {
			n.responseMissedLocked(d, cause)
		}
	}
	n.abortLocked(d, cause)
}

// checkDeadlineLocked takes an overdue message back, or else closes the
// connection, which is the only way to stop a transfer that has begun.
func (n *Node) checkDeadlineLocked(m *message) {
	cause, overdue := ErrTimeout, n.clock.passed(m.deadline)
	if d := m.descriptor; d != nil && d.err != nil {
		cause, overdue = d.err, overdue || n.clock.passed(d.deadline)
	} else if !overdue {
		return
	}
	if !n.withdrawLocked(m, cause) && overdue {
		m.cutOff = true
		m.ni.driver.Reset(m.Hop, fmt.Errorf("a transfer did not finish: %w", cause))
	}
}
