package o2ib

import (
	"slices"
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/recall"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/driver/dialing"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// peer is all that is known of one remote NID. It lasts while it has a connection, an attempt or a message.
type peer struct {
	driver *driver
	nid    nid.NID
	// open is the open connections, or nil if there are none. The list is replaced under mu, and never changed in place.
	open atomic.Pointer[[]*connection]

	// reporting is held from deciding on a call of the host's Connected or Disconnected until that call
	// returns, which keeps those calls in order. It is taken before mu, and by nothing that the host calls.
	reporting lock.Mutex

	mu       lock.Mutex    // taken before any connection's
	gone     bool          // out of the driver's table
	attempts []*connection // a failed one stays until it is destroyed, which paces retries
	waiting  recall.Queue[*lnd.Message]
	// holders counts the connections that have opened and that their shards have not retired, and the failures being reported.
	holders int
	// loss is why the last connection closed, until the host has been told.
	loss *lnd.ConnError

	limits      wire.IBLimits   // to ask for; rejects lower them
	queued      *dialing.Ticket // of the next dial, while that waits for a slot
	isSlow      bool            // a dial has been interrupted, and none has had an answer since
	due         int             // connections still to dial
	retries     int
	retry       sched.Timer
	lastFailure *lnd.ConnError
}

// lockPeer returns a NID's peer, made if need be, with its mutex held.
func (d *driver) lockPeer(n nid.NID) *peer {
	for {
		p := d.peers.Get(n)
		if p == nil {
			p = &peer{driver: d, nid: n, limits: ownLimits(d.config.Depth)}
			p.waiting.Init(d, &p.mu, nil)
			p = d.peers.Add(n, p)
		}
		p.mu.Lock()
		if !p.gone {
			return p
		}
		p.mu.Unlock()
	}
}

func (p *peer) forgetIfIdleLocked() {
	idle := p.holders == 0 && !p.connectingLocked() && p.waiting.Len() == 0
	if idle && !p.gone {
		p.gone = true
		p.driver.peers.Delete(p.nid)
	}
}

// connections returns the open connections. The caller must not change the list.
func (p *peer) connections() []*connection {
	if open := p.open.Load(); open != nil {
		return *open
	}
	return nil
}

func (p *peer) isConnected() bool { return p.open.Load() != nil }

// selfLocked returns this node as the peer is to see it: with the incarnation of its connections, or else the current one.
func (p *peer) selfLocked() wire.IBEnd {
	switch {
	case p.isConnected():
		return p.connections()[0].self
	case len(p.attempts) > 0:
		return p.attempts[0].self
	}
	return p.driver.self()
}

func (d *driver) self() wire.IBEnd {
	return wire.IBEnd{NID: d.config.NID, Incarnation: d.incarnation.Load()}
}

// opened tells the host of a new connection and puts the connection to work.
func (p *peer) opened(c *connection) {
	p.reporting.Lock()
	p.reportLoss() // if the shard of the previous connection has not got that far
	p.driver.host.Connected(process(p.nid), c.remote.Incarnation)
	p.mu.Lock()
	p.holders++
	refused := p.sendWaitingLocked(c)
	p.addLocked(c)
	p.retries = 0
	p.lastFailure = nil
	p.cancelRetryLocked()
	if p.isSlow {
		p.isSlow = false
		p.leaveQueueLocked()
	}
	p.endAttemptLocked(c)
	p.connectLocked()
	p.mu.Unlock()
	p.reporting.Unlock()
	p.driver.dials.Advance()
	for _, o := range refused {
		o.owner.Done(o.result, nil)
	}
}

// sendWaitingLocked moves the waiting messages to a connection that has just opened, and returns those that it refuses.
func (p *peer) sendWaitingLocked(c *connection) (refused []outcome) {
	for p.waiting.Len() > 0 {
		m := p.waiting.Head()
		if _, err := c.send(m, nil); err != nil {
			p.waiting.Remove(m)
			refused = append(refused, outcome{m.Owner, lnd.Result{Err: err, Unsent: true}})
		}
	}
	return refused
}

// addLocked lists c as open, and closes the connections to an earlier incarnation of the peer.
func (p *peer) addLocked(c *connection) {
	var open []*connection
	for _, other := range p.connections() {
		if other.remote.Incarnation == c.remote.Incarnation {
			open = append(open, other)
		} else {
			other.link.Fail(errRestarted)
		}
	}
	open = append(open, c)
	p.open.Store(&open)
}

// closed takes a connection off the list of open ones. After the last, this node takes a new incarnation, so that
// a peer that has missed the DREQ drops its end. Otherwise the peer would go on sending some of its messages there.
func (p *peer) closed(c *connection, cause *lnd.ConnError) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Contains(p.connections(), c) {
		return // a connection to the peer's next incarnation has replaced it
	}
	if open := container.Without(p.connections(), c); len(open) > 0 {
		p.open.Store(&open)
		return
	}
	p.driver.incarnation.Store(newIncarnation(p.driver.world))
	p.open.Store(nil)
	p.loss = cause
}

// retired says that a shard has delivered all that arrived on a closed connection. After the last, the host hears of the loss.
func (p *peer) retired() {
	p.reporting.Lock()
	defer p.reporting.Unlock()
	p.mu.Lock()
	last := p.holders == 1
	if !last {
		p.holders--
	}
	p.mu.Unlock()
	if last {
		p.reportLoss()
		p.release()
	}
}

// release drops a holder. It follows the report, since a peer that was forgotten sooner could not order the next report after it.
func (p *peer) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holders--
	p.forgetIfIdleLocked()
}

// reportLoss tells the host that the last connection has closed, if the host has yet to hear that. The caller holds reporting.
func (p *peer) reportLoss() {
	p.mu.Lock()
	loss := p.loss
	p.loss = nil
	p.mu.Unlock()
	if loss != nil {
		p.driver.host.Disconnected(process(p.nid), loss)
	}
}
