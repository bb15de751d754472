package o2ib

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/fifo"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/internal/world"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const (
	maxDialing     = 256  // further peers queue
	maxDialingPeer = 8    // at once, of one peer's connections
	maxAccepting   = 1024 // further requests are rejected
	maxRetries     = 30   // a kernel gives way after 20 races
	maxBackoff     = 500 * time.Millisecond
)

// peer is all that is known of one remote NID. It lasts while it has a
// connection, an attempt or a message. The driver's mutex guards it.
type peer struct {
	nid      nid.NID
	open     []*connection
	attempts []*connection // a failed one stays until it is destroyed, which paces retries
	waiting  fifo.Queue[*lnd.Message]
	turn     atomic.Uint32

	limits      wire.IBLimits // to ask for; rejects lower them
	due         int           // connections still to dial
	retries     int
	retry       world.Timer
	queued      bool // in the driver's dialQueue
	lastFailure *lnd.ConnError
}

func (p *peer) pick() *connection {
	switch {
	case p == nil || len(p.open) == 0:
		return nil
	case len(p.open) == 1:
		return p.open[0]
	}
	return p.open[p.turn.Add(1)%uint32(len(p.open))]
}

// changeOpen edits the list of open connections, and tells each whether it is the only one.
func (p *peer) changeOpen(change func()) {
	if len(p.open) == 1 {
		p.open[0].sole.Store(false)
	}
	if change(); len(p.open) == 1 {
		p.open[0].sole.Store(true)
	}
}

func (p *peer) connecting() bool { return len(p.attempts) > 0 || p.retry != nil || p.queued }

func (p *peer) cancelRetry() {
	if p.retry != nil {
		p.retry.Stop()
		p.retry = nil
	}
}

func without(list []*connection, c *connection) []*connection {
	return slices.DeleteFunc(list, func(other *connection) bool { return other == c })
}

func (d *Driver) peerLocked(n nid.NID) *peer {
	p := d.peers[n]
	if p == nil {
		p = &peer{nid: n, limits: ownLimits(d.config.Depth)}
		d.peers[n] = p
	}
	return p
}

// selfLocked returns this node as a peer is to see it: with the stamp of the connections that it has, or else the current one.
func (d *Driver) selfLocked(p *peer) wire.IBEnd {
	switch {
	case p != nil && len(p.open) > 0:
		return p.open[0].self
	case p != nil && len(p.attempts) > 0:
		return p.attempts[0].self
	}
	return wire.IBEnd{NID: d.config.NID, Stamp: d.stamp}
}

func (d *Driver) forgetIfIdleLocked(p *peer) {
	if len(p.open) == 0 && !p.connecting() && p.waiting.Len() == 0 && d.peers[p.nid] == p {
		delete(d.peers, p.nid)
	}
}

// await queues m until its peer is connected, or returns a connection that has just opened.
func (d *Driver) await(m *lnd.Message) (*connection, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, lnd.ErrClosed
	}
	p := d.peerLocked(m.Hop.NID)
	if c := p.pick(); c != nil {
		return c, nil
	}
	p.waiting.Push(m)
	d.connectLocked(p)
	return nil, nil
}

// connectLocked dials p if a message needs that and nothing else will bring a
// connection, and goes on with its further connections, as far as the bounds allow.
func (d *Driver) connectLocked(p *peer) {
	switch {
	case d.closed || len(p.open) == 0 && p.waiting.Len() == 0:
		p.due = 0
	case len(p.open) == 0 && !p.connecting():
		p.due = d.connsPerPeer
	}
	p.due = min(p.due, d.connsPerPeer-len(p.open))
	for ; p.due > 0 && !p.queued && len(p.attempts) < maxDialingPeer; p.due-- {
		if p.queued = d.dialing >= maxDialing; p.queued {
			d.dialQueue.Push(p)
			break
		}
		c := &connection{driver: d, peer: p, self: d.selfLocked(p), limits: p.limits, remote: wire.IBEnd{NID: p.nid}}
		// Dial fails only once the manager is closed, which follows d.closed.
		c.link, _ = d.manager.Dial(conn.Dial{Local: d.config.NID.Addr(), Remote: d.config.address(p.nid), Privileged: true}, c)
		p.attempts = append(p.attempts, c)
		d.dialing++
	}
	d.forgetIfIdleLocked(p)
}

func (d *Driver) endAttemptLocked(c *connection) {
	c.peer.attempts = without(c.peer.attempts, c)
	if !c.link.Active() {
		d.accepting--
		return
	}
	for d.dialing--; d.dialing < maxDialing && d.dialQueue.Len() > 0; {
		next, _ := d.dialQueue.Pop()
		next.queued = false
		d.connectLocked(next)
	}
}

// opened puts c to work, and closes the connections to an earlier life of its peer.
func (d *Driver) opened(c *connection) {
	type refusal struct {
		m   *lnd.Message
		err error
	}
	var refused []refusal
	d.mu.Lock()
	p := c.peer
	failIfStale := func(old *connection) bool {
		stale := old.remote.Stamp != c.remote.Stamp
		if stale {
			old.link.Fail(errRestarted)
		}
		return stale
	}
	p.changeOpen(func() { p.open = append(slices.DeleteFunc(p.open, failIfStale), c) })
	p.retries, p.lastFailure = 0, nil
	p.cancelRetry()
	d.endAttemptLocked(c)
	for _, m := range p.waiting.Drain() {
		if _, err := c.send(m); err != nil {
			refused = append(refused, refusal{m, err})
		}
	}
	d.connectLocked(p)
	d.mu.Unlock()
	for _, r := range refused {
		r.m.Owner.Done(lnd.Result{Err: r.err, Unsent: true})
	}
}

// left takes a connection that was open away from its peer. If it was the last, the next has a new stamp, so that a
// peer that has missed the goodbye drops its end. Otherwise it would go on sending its turn of messages there.
func (d *Driver) left(c *connection) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := c.peer
	if p.changeOpen(func() { p.open = without(p.open, c) }); len(p.open) == 0 {
		d.stamp = newStamp(d.world)
	}
	d.forgetIfIdleLocked(p)
}

// reportIfLast tells the host of a lost connection, unless the peer has another.
func (d *Driver) reportIfLast(n nid.NID, cause error) {
	d.mu.RLock()
	last := d.peers[n].pick() == nil
	d.mu.RUnlock()
	if last {
		d.host.Disconnected(process(n), cause)
	}
}

// attemptFailed retries, or fails the waiting messages if nothing else can carry them.
func (d *Driver) attemptFailed(c *connection, failure *lnd.ConnError) {
	d.mu.Lock()
	p := c.peer
	d.endAttemptLocked(c)
	var failed []*lnd.Message
	if c.link.Active() {
		p.lastFailure, p.due = failure, 0
		next, again := retryAfter(failure, c.limits)
		switch {
		case d.closed || len(p.open) > 0:
		case again && p.retries < maxRetries:
			p.limits = next
			d.retryLocked(p)
		case !p.connecting():
			failed = p.waiting.Drain()
		}
	}
	d.connectLocked(p)
	d.mu.Unlock()
	if len(failed) > 0 {
		d.host.Disconnected(process(p.nid), failure)
		lnd.Finish(failed, lnd.Result{Err: failure, Unsent: true})
	}
}

// retryLocked has p dialed again: at once the first few times, since negotiation
// takes that many rounds, and then after a growing, jittered wait.
func (d *Driver) retryLocked(p *peer) {
	const free = 3
	if p.connecting() {
		return
	}
	if p.retries++; p.retries <= free {
		return
	}
	wait := min(5*time.Millisecond<<(p.retries-free), maxBackoff)
	var timer world.Timer
	timer = d.world.AfterFunc(wait/2+world.Jitter(d.world, wait/2), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if p.retry == timer {
			p.retry = nil
			d.connectLocked(p)
		}
	})
	p.retry = timer
}
