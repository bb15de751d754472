package o2ib

import (
	"errors"
	"fmt"
	"time"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/driver/dialing"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

const (
	freshDials     = 256 // see package dialing
	slowDials      = 1024
	maxDialingPeer = 8  // at once, of one peer's connections
	maxRetries     = 30 // a kernel gives way after 20 races
	quickRetries   = 3  // made without a wait, since negotiation takes that many rounds
	maxBackoff     = 500 * time.Millisecond
)

// errGaveWay ends an attempt that has lost its slot.
var errGaveWay = fmt.Errorf("%w; the dial has given way to others, and is repeated in its turn", conn.ErrTimeout)

// awaitConnection queues m until its peer is connected. If m is not taken and there is no error, a connection has just opened.
func (d *driver) awaitConnection(m *lnd.Message) (taken bool, err error) {
	p := d.lockPeer(m.Hop.NID)
	defer p.mu.Unlock()
	if d.closed.Load() {
		p.forgetIfIdleLocked()
		return false, lnd.ErrClosed
	}
	if p.isConnected() {
		return false, nil
	}
	p.waiting.Push(m, 0)
	p.connectLocked()
	return true, nil
}

func (p *peer) connectingLocked() bool {
	return len(p.attempts) > 0 || p.retry != nil || p.queued != nil
}

// dueLocked returns how many of the connections that are due are still of use.
func (p *peer) dueLocked() int {
	unused := !p.isConnected() && p.waiting.Len() == 0
	if unused || p.driver.closed.Load() {
		return 0
	}
	return min(p.due, int(p.driver.connsPerPeer.Load())-len(p.connections()))
}

// connectLocked dials the peer if a message needs that and nothing else will bring a
// connection, and goes on with its further connections, as far as the bounds allow.
func (p *peer) connectLocked() {
	d := p.driver
	if !p.isConnected() && !p.connectingLocked() {
		p.due = int(d.connsPerPeer.Load())
	}
	p.due = p.dueLocked()
	for p.due > 0 && p.queued == nil && len(p.attempts) < maxDialingPeer {
		ticket := p.newTicket()
		if d.dials.Enter(ticket) {
			p.dialLocked(ticket)
			continue
		}
		if len(p.attempts) > 0 && !p.isConnected() { // while slots are short, its further connections wait until it has answered
			d.dials.Leave(ticket, false)
			break
		}
		p.queued = ticket
		d.host.LimitReached(limitDials, p.nid)
	}
	p.forgetIfIdleLocked()
}

func (p *peer) newTicket() *dialing.Ticket {
	ticket := &dialing.Ticket{Slow: p.isSlow}
	ticket.Start = func() { p.slotGranted(ticket) }
	ticket.Interrupt = func() { p.slotLost(ticket) }
	return ticket
}

func (p *peer) slotGranted(ticket *dialing.Ticket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queued != ticket {
		return
	}
	if p.dueLocked() > 0 && len(p.attempts) < maxDialingPeer {
		p.queued = nil
		p.dialLocked(ticket)
	} else {
		p.leaveQueueLocked()
	}
	p.connectLocked()
}

func (p *peer) slotLost(ticket *dialing.Ticket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.attempts {
		if c.ticket == ticket && c.link.State() < conn.Established {
			c.link.Fail(errGaveWay)
		}
	}
}

func (p *peer) leaveQueueLocked() {
	if p.queued != nil {
		p.driver.dials.Leave(p.queued, false)
		p.queued = nil
	}
}

func (p *peer) dialLocked(ticket *dialing.Ticket) {
	d := p.driver
	c := &connection{driver: d, peer: p, ticket: ticket, self: p.selfLocked(), limits: p.limits, remote: wire.IBEnd{NID: p.nid}}
	// Dial fails only once the manager is closed. Close first sets d.closed, and then takes each peer's mutex.
	d.undestroyed.Add(1)
	c.link, _ = d.endpoint.manager.Dial(d.config.NID.Addr(), d.config.address(p.nid), d.config.path(), c)
	p.attempts = append(p.attempts, c)
	p.due--
}

// endAttemptLocked uncounts a dial or an accept. The caller then advances the driver's gate, under no lock.
func (p *peer) endAttemptLocked(c *connection) {
	p.attempts = container.Without(p.attempts, c)
	if d := p.driver; c.link.Active() {
		d.dials.Leave(c.ticket, c.wasOpen)
	} else {
		d.uncount(&d.accepting, c)
	}
}

// attemptFailed retries, or fails the waiting messages if nothing else can carry them.
func (p *peer) attemptFailed(c *connection, failure *lnd.ConnError) {
	p.reporting.Lock()
	p.mu.Lock()
	p.holders++
	p.endAttemptLocked(c)
	var failed []*lnd.Message
	isFinal := c.link.Active() && p.dialFailedLocked(c, failure)
	if isFinal {
		failed = p.waiting.Drain()
	}
	p.connectLocked()
	p.mu.Unlock()
	if isFinal { // even if the host has recalled all its messages, so that it need not find out again
		p.reportLoss()
		p.driver.host.Disconnected(process(p.nid), failure)
	}
	p.release()
	p.reporting.Unlock()
	p.driver.dials.Advance()
	lnd.Finish(failed, lnd.Result{Err: failure, Unsent: true})
}

// dialFailedLocked reports whether there is no hope of a connection now.
func (p *peer) dialFailedLocked(c *connection, failure *lnd.ConnError) (isFinal bool) {
	p.lastFailure = failure
	if errors.Is(failure, errGaveWay) {
		p.isSlow = true
		p.due++
		return false
	}
	p.due = 0
	p.leaveQueueLocked()
	if p.driver.closed.Load() || p.isConnected() {
		return false
	}
	if limits, again := retryAfter(failure, c.limits); again && p.retries < maxRetries {
		p.limits = limits
		p.isSlow = false
		p.backOffLocked()
		return false
	}
	if p.connectingLocked() {
		return false
	}
	// A message that comes while the host hears of this failure starts afresh.
	p.retries = 0
	p.isSlow = false
	p.limits = ownLimits(p.driver.config.Depth)
	return true
}

// backOffLocked counts a retry. After the first few it delays the next dial by a growing, jittered wait.
func (p *peer) backOffLocked() {
	if p.connectingLocked() {
		return
	}
	p.retries++
	if p.retries <= quickRetries {
		return
	}
	w := p.driver.world
	wait := min(5*time.Millisecond<<(p.retries-quickRetries), maxBackoff)
	var timer sched.Timer
	timer = w.AfterFunc(wait/2+sched.Jitter(w, wait/2), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.retry == timer {
			p.retry = nil
			p.connectLocked()
		}
	})
	p.retry = timer
}

func (p *peer) cancelRetryLocked() {
	if p.retry != nil {
		p.retry.Stop()
		p.retry = nil
	}
}
