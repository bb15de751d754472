package o2ib

import (
	"time"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/internal/world"
	"github.com/lnetd/lnetd/lnd"
)

const (
	maxDialing     = 256  // further peers queue
	maxDialingPeer = 8    // at once, of one peer's connections
	maxAccepting   = 1024 // further requests are rejected
	maxRetries     = 30   // a kernel gives way after 20 races
	quickRetries   = 3    // made without a wait, since negotiation takes that many rounds
	maxBackoff     = 500 * time.Millisecond
)

// awaitConnection queues m until its peer is connected. If m is not taken and there is no error, a connection has just opened.
func (d *Driver) awaitConnection(m *lnd.Message) (taken bool, err error) {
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

func (p *peer) connectingLocked() bool { return len(p.attempts) > 0 || p.retry != nil || p.queued }

// connectLocked dials the peer if a message needs that and nothing else will bring a
// connection, and goes on with its further connections, as far as the bounds allow.
func (p *peer) connectLocked() {
	d := p.driver
	wanted, open := int(d.connsPerPeer.Load()), len(p.connections())
	unused := open == 0 && p.waiting.Len() == 0
	switch {
	case unused || d.closed.Load():
		p.due = 0
	case open == 0 && !p.connectingLocked():
		p.due = wanted
	}
	p.due = min(p.due, wanted-open)
	for p.due > 0 && !p.queued && len(p.attempts) < maxDialingPeer {
		if d.beginDial(p) {
			p.dialLocked()
			p.due--
		} else {
			p.queued = true
		}
	}
	p.forgetIfIdleLocked()
}

func (p *peer) dialLocked() {
	d := p.driver
	c := &connection{driver: d, peer: p, self: p.selfLocked(), limits: p.limits, remote: wire.IBEnd{NID: p.nid}}
	// Dial fails only once the manager is closed. Close first sets d.closed, and then takes each peer's mutex.
	c.link, _ = d.manager.Dial(conn.Dial{Local: d.config.NID.Addr(), Remote: d.config.address(p.nid), Privileged: true}, c)
	p.attempts = append(p.attempts, c)
}

// beginDial counts a dial, or else puts p in the queue of those that wait for others to end.
func (d *Driver) beginDial(p *peer) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.dialing >= maxDialing {
		d.dialQueue.Push(p)
		return false
	}
	d.dialing++
	return true
}

// beginAccept counts an accept, unless there are too many.
func (d *Driver) beginAccept() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.accepting >= maxAccepting {
		return false
	}
	d.accepting++
	return true
}

// endAttemptLocked uncounts a dial or an accept. The caller follows it with dialQueued, under no lock.
func (p *peer) endAttemptLocked(c *connection) {
	p.attempts = without(p.attempts, c)
	d := p.driver
	d.mu.Lock()
	defer d.mu.Unlock()
	if c.link.Active() {
		d.dialing--
	} else {
		d.accepting--
	}
}

// dialQueued dials the peers that have waited for other dials to end.
func (d *Driver) dialQueued() {
	for p := d.nextQueued(); p != nil; p = d.nextQueued() {
		p.mu.Lock()
		p.queued = false
		p.connectLocked()
		p.mu.Unlock()
	}
}

func (d *Driver) nextQueued() (p *peer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.dialing < maxDialing {
		p, _ = d.dialQueue.Pop()
	}
	return p
}

// attemptFailed retries, or fails the waiting messages if nothing else can carry them.
func (p *peer) attemptFailed(c *connection, failure *lnd.ConnError) {
	p.reporting.Lock()
	p.mu.Lock()
	p.holders++
	p.endAttemptLocked(c)
	var failed []*lnd.Message
	if c.link.Active() {
		failed = p.dialFailedLocked(c, failure)
	}
	p.connectLocked()
	p.mu.Unlock()
	if len(failed) > 0 {
		p.reportLoss()
		p.driver.host.Disconnected(process(p.nid), failure)
	}
	p.release()
	p.reporting.Unlock()
	p.driver.dialQueued()
	lnd.Finish(failed, lnd.Result{Err: failure, Unsent: true})
}

// dialFailedLocked returns the messages that have no hope of a connection now.
func (p *peer) dialFailedLocked(c *connection, failure *lnd.ConnError) []*lnd.Message {
	p.lastFailure = failure
	p.due = 0
	if p.driver.closed.Load() || p.isConnected() {
		return nil
	}
	if limits, again := retryAfter(failure, c.limits); again && p.retries < maxRetries {
		p.limits = limits
		p.backOffLocked()
		return nil
	}
	if p.connectingLocked() {
		return nil
	}
	// A message that comes while the host hears of this failure starts afresh.
	p.retries = 0
	p.limits = ownLimits(p.driver.config.Depth)
	return p.waiting.Drain()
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
	var timer world.Timer
	timer = w.AfterFunc(wait/2+world.Jitter(w, wait/2), func() {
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
