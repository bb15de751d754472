package o2ib

import (
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/recall"
	"github.com/lnetd/lnetd/internal/driver/dialing"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

// connection is the driver's side of one [conn.Conn]. Its shard holds a
// reference from Prepare until it has handled the last completions. After Build,
// everyone else touches the queue pair only under mu, and only while isOpen.
type connection struct {
	driver *driver
	peer   *peer
	link   *conn.Conn
	self   wire.IBEnd
	ticket *dialing.Ticket // if this side has dialed

	// Only the manager's goroutine touches these.
	numbered bool
	number   int // among the peer's connections

	// Fixed once the connection is established.
	remote    wire.IBEnd
	limits    wire.IBLimits
	partition int
	inbox     lnd.Receiver // takes what arrives
	device    *device
	shard     *shard
	tag       workID // what all its work request ids begin with
	room      int    // entries reserved in the shard's completion queue
	qp        rdma.QP
	buffers   receiveBuffers // unless its shard has shared ones
	wasOpen   bool

	rotation  atomic.Uint32 // see nextOf
	hasParked atomic.Bool   // receiver.parked is not empty, or is about to get an arrival
	receiver  receiver      // only the shard touches it
	resume    func()        // resumeParked, bound once

	mu         lock.Mutex
	isOpen     bool
	failure    *lnd.ConnError             // why it closed
	batching   bool                       // a batch will flush, so senders need not
	registered bool                       // it has registered memory during this batch
	sent       bool                       // since the last keepalive check
	probedAt   time.Time                  // see probeIfStarvedLocked
	unsent     recall.Queue[*lnd.Message] // the messages in the scheduler, tagged with their transfers' indexes
	scheduler  credits.Scheduler[*transfer]
	transfers  transferTable
	queue      sendQueue
	bulk       bulkWindow
	keys       keyring
	shortage   shortage
}

// Prepare implements [conn.Handler].
func (c *connection) Prepare(link *conn.Conn) (_ []byte, err error) {
	d := c.driver
	if c.device, err = d.deviceOf(link.Device()); err != nil {
		return nil, err
	}
	c.partition, c.inbox = d.host.Place(process(c.peer.nid), c.peer.number(c))
	if err := c.joinShard(link); err != nil {
		return nil, c.makeRoom(err)
	}
	// The destination incarnation of a request is always 0, so a peer that restarted costs no extra round.
	hello := wire.IBMessage{Version: wire.IBVersion, Type: wire.ConnAck, Src: c.self, Dst: c.remote, Limits: c.limits}
	if link.Active() {
		hello.Type = wire.ConnReq
	}
	return hello.Bytes(), nil
}

// queueSizes returns how many requests the queue pair must take.
func (c *connection) queueSizes() (sends, receives int) {
	depth := int(c.limits.Depth)
	if c.device.leastShared == 0 {
		receives = credits.ReceiveBuffers(depth)
	}
	return min(4*depth, c.device.info.MaxQPEntries), receives
}

func (c *connection) joinShard(link *conn.Conn) error {
	sends, receives := c.queueSizes()
	c.queue.size = sends
	c.room = sends + receives
	if err := c.device.assignShard(c); err != nil {
		return err
	}
	link.Ref()
	return c.shard.buffers.prime()
}

// Build implements [conn.Handler].
func (c *connection) Build(link *conn.Conn) error { return c.makeRoom(c.makeQueues(link)) }

func (c *connection) makeQueues(link *conn.Conn) error {
	config := rdma.QPConfig{CQ: c.shard.cq}
	config.Sends, config.Receives = c.queueSizes()
	shared := c.shard.shared
	if shared != nil {
		config.SRQ = shared.queue
	}
	if err := c.makeQP(link, config); err != nil {
		return err
	}
	if shared != nil {
		shared.add(c)
		return nil
	}
	if err := c.buffers.init(c.device, config.Receives, c.tag); err != nil {
		return err
	}
	return c.qp.PostRecv(c.buffers.all())
}

func (c *connection) makeQP(link *conn.Conn, config rdma.QPConfig) (err error) {
	_ = c.device.pin(func() error { // err has the outcome
		c.qp, err = link.NewQP(config)
		if c.qp != nil {
			return nil // the link has its one queue pair, even if readying that has failed
		}
		return err
	})
	return err
}

// Established implements [conn.Handler].
func (c *connection) Established(link *conn.Conn, privateData []byte) {
	if link.Active() {
		var ack wire.IBMessage
		if err := checkAck(&ack, privateData, c.self, c.remote, c.limits); err != nil {
			link.Fail(handshakeError{err})
			return
		}
		c.remote.Incarnation = ack.Src.Incarnation
		c.limits = ack.Limits
	}
	depth, config := int(c.limits.Depth), &c.driver.config
	c.resume = c.resumeParked
	c.mu.Lock()
	// Twice the setting, since most sends that have ended are reported only with a later one.
	c.scheduler = *credits.NewScheduler[*transfer](depth, max(2*min(config.ConcurrentSends, depth), depth), config.HighWater*depth/config.Depth)
	c.queue.fit(depth, c.qp.Inline())
	c.unsent.Init(c.driver, &c.mu, c.recalledLocked)
	c.isOpen, c.wasOpen = true, true
	c.mu.Unlock()
	c.peer.opened(c)
	c.shard.post(c.startReceiving)
}

// Closed implements [conn.Handler].
func (c *connection) Closed(_ *conn.Conn, f *conn.Failure) {
	failure := explain(c.peer.nid, c.driver.config.Port, f)
	if c.wasOpen {
		c.peer.closed(c, failure)
	}
	c.mu.Lock()
	c.isOpen = false
	c.failure = failure
	c.stopRetryLocked()
	c.mu.Unlock()
	if c.shard != nil {
		c.shard.post(c.beginRetiring)
	}
}

// Destroyed implements [conn.Handler]. It is the fence: only now can no late
// WRITE land, so only now do unfinished transfers go back to their owners.
func (c *connection) Destroyed(link *conn.Conn) {
	d := c.driver
	defer d.undestroyed.Done()
	var failed, unsent []*lnd.Message
	c.mu.Lock()
	if c.wasOpen {
		c.queue.abandon(c.shard)
		c.unsent.Drain() // their transfers are in the table too
		for _, t := range c.transfers.all {
			if t.message == nil {
				continue
			}
			d.report(c.releaseLocked(&t.memory))
			if t.begun {
				failed = append(failed, t.message)
			} else {
				unsent = append(unsent, t.message)
			}
		}
		d.report(c.keys.bounce.free())
		c.keys.staging.close(c.device)
		c.transfers = transferTable{}
	}
	c.mu.Unlock()
	if c.buffers.memory != nil {
		c.device.free(c.buffers.region)
		c.buffers = receiveBuffers{}
	}
	if c.shard != nil {
		c.shard.giveBack(c.room)
	}
	if !link.Active() {
		d.uncount(&d.accepted, c)
	}
	lnd.Finish(failed, lnd.Result{Err: c.failure})
	lnd.Finish(unsent, lnd.Result{Err: c.failure, Unsent: true})
	if !c.wasOpen {
		c.peer.attemptFailed(c, c.failure)
	}
}

// violated ends the connection because the peer broke the protocol.
func (c *connection) violated(err error) {
	c.receiver.broken = true
	c.link.Fail(err)
}

func (c *connection) keepAlive() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isOpen && !c.sent {
		c.scheduler.KeepAlive()
		c.kickLocked()
	}
	c.sent = false
}

// mayHangOnLinkLoss reports whether the send queue could have stopped without a sign, now that the link is down.
func (c *connection) mayHangOnLinkLoss() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isOpen && c.device.quirks.HangsOnLinkLoss && c.queue.work.Len() > 0
}

// probeIfStarvedLocked follows a message that gave up waiting for a credit. If the peer has
// vanished with them all, only a NOOP can still be sent, and so find that out.
func (c *connection) probeIfStarvedLocked() {
	if c.scheduler.Window().Credits > 0 {
		return
	}
	if now := c.driver.world.Now(); now.Sub(c.probedAt) >= time.Second {
		c.probedAt = now
		c.scheduler.KeepAlive()
	}
}

// isDrained reports whether all that was posted has arrived. It asks for a completion if none is coming.
func (c *connection) isDrained() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isOpen && c.queue.unsignaled > 0 {
		c.scheduler.KeepAlive()
		c.kickLocked()
	}
	return !c.isOpen || c.queue.work.Len() == 0
}

func (c *connection) describe() lnd.Connection {
	info := lnd.Connection{
		Peer: process(c.peer.nid), State: c.link.State().String(), Active: c.link.Active(), References: c.link.References(),
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isOpen {
		w := c.scheduler.Window()
		info.Depth, info.Credits, info.Owed, info.Reserve = w.Depth, w.Credits, w.Owed, w.Reserve
		info.Queued = c.scheduler.Queued() + c.bulk.waiting.Len() + len(c.shortage.outgoing)
		info.InFlight = c.transfers.inUse() - info.Queued
		info.Keys = c.device.describeKeys()
	}
	return info
}
