package o2ib

// A connection that has closed leaves its shard in three steps, all on the shard:
//
//  1. With shared receives, it waits until its queue pair has taken its last buffer.
//  2. The shard handles all completions so far. Some devices delete a queue pair's completions when it
//     is destroyed, and a shared buffer whose completion is lost would never be posted again.
//  3. The shard forgets the connection and drops its reference, which lets the queue pair be destroyed.

import "time"

// lastReceiveWait bounds the first step, since a device that has failed raises no more events.
const lastReceiveWait = 500 * time.Millisecond

func (c *connection) beginRetiring() {
	r := &c.receiver
	mayTakeMore := c.shard.shared != nil && c.qp != nil && !r.tookLast
	if !mayTakeMore || !c.device.reportsLastReceive {
		c.retire()
		return
	}
	r.lastReceiveTimer = c.driver.world.AfterFunc(lastReceiveWait, func() { c.shard.post(c.retire) })
}

// lastReceiveReached may also come first, if the queue pair has stopped by itself.
func (c *connection) lastReceiveReached() {
	r := &c.receiver
	r.tookLast = true
	if r.lastReceiveTimer != nil && r.lastReceiveTimer.Stop() {
		c.retire()
	}
}

func (c *connection) retire() {
	c.shard.catchUp()
	c.shard.forget(c)
	if c.wasOpen {
		c.mu.Lock()
		c.driver.report(c.freeWindowsLocked())
		c.mu.Unlock()
		c.peer.retired()
	}
	c.link.Unref()
}
