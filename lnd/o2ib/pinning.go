package o2ib

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/rdma"
)

// What happens when no more memory can be pinned:
//
//  1. A router's idle buffers are unpinned, until there is room.
//  2. A transfer in a router's buffer waits. An arrival is parked, which holds its sender back. Any other transfer fails.
//  3. A message that has no send buffer waits for one to come back.
//  4. A router's new connection is tried again, while its transfers pause to make room.

const (
	pauseTime = 100 * time.Millisecond
	// pauseGap keeps connections that can never fit from stopping the router.
	pauseGap = time.Second
)

var errPaused = fmt.Errorf("a new connection needs the memory: %w", syscall.ENOMEM)

// crowdedOut is why a connection could not be prepared, if the router's transfers have the memory that it needs.
type crowdedOut struct{ error }

func (e crowdedOut) Unwrap() error { return e.error }

func isShortOfMemory(err error) bool { return err != nil && errors.Is(err, syscall.ENOMEM) }

// pin repeats try, which pins memory, for as long as it lacks room and room can be made.
func (dev *device) pin(try func() error) error {
	for {
		err := try()
		if !isShortOfMemory(err) || !dev.unpin() {
			return err
		}
	}
}

// newRegion maps and registers memory of the driver's own.
func (dev *device) newRegion(size int, access rdma.Access) (region *pinned.Region, mr rdma.MR, err error) {
	if region, err = pinned.NewRegion(size); err != nil {
		return nil, mr, err
	}
	err = dev.pin(func() (err error) {
		mr, err = region.Register(dev.Device, access)
		return err
	})
	if err != nil {
		return nil, mr, errors.Join(err, region.Free())
	}
	return region, mr, nil
}

func (d *driver) unpin() bool {
	found, err := d.config.Regions.Unpin()
	d.report(err)
	return found
}

// makeRoom pauses a router's transfers if a connection could not pin its memory. It returns the cause to give.
func (c *connection) makeRoom(cause error) error {
	if !isShortOfMemory(cause) {
		return cause
	}
	d := c.driver
	resume := d.config.Regions.Pause()
	if resume == nil {
		return cause
	}
	d.host.LimitReached(limitPinning, c.peer.nid)
	if d.takePause() {
		d.world.AfterFunc(pauseTime, resume)
	} else {
		resume()
	}
	return crowdedOut{cause}
}

// takePause reports whether the last pause is long enough ago for another.
func (d *driver) takePause() bool {
	now := d.world.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	if now.Sub(d.pausedAt) < pauseGap {
		return false
	}
	d.pausedAt = now
	return true
}

// shortage is what waits for memory on one connection, apart from the parked arrivals. The connection's mutex guards it.
type shortage struct {
	cause    error       // until the next retry. Later transfers wait behind the one that met it
	outgoing []*transfer // whose data is not pinned
	send     credits.Send[*transfer]
	hasSend  bool // the scheduler has let send go, and it has no buffer
	retry    sched.Retry
	timer    sched.Timer

	node container.Node[*connection] // guarded by the mutex of the driver's starved
}

// starved is a driver's connections that wait for memory, in turn. Each also has a timer, for memory that others free.
type starved struct {
	count atomic.Int32

	mu          lock.Mutex // taken after any connection's
	connections container.List[*connection]
}

func (s *starved) add(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.shortage.node.Listed() {
		s.connections.Push(&c.shortage.node, c)
		s.count.Add(1)
	}
}

func (s *starved) remove(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.shortage.node.Remove() {
		s.count.Add(-1)
	}
}

// wakeNext has the first connection try again.
func (s *starved) wakeNext() {
	if s.count.Load() == 0 {
		return
	}
	s.mu.Lock()
	c, ok := s.connections.Pop()
	if ok {
		s.count.Add(-1)
	}
	s.mu.Unlock()
	if ok {
		c.retrySoon()
	}
}

func (c *connection) retrySoon() { c.shard.post(c.retryPinning) }

// mayPinLocked says why a transfer in a router's buffer is not to try now.
func (c *connection) mayPinLocked(region *pinned.Region) error {
	switch {
	case region == nil || !region.Pooled():
		return nil
	case c.driver.config.Regions.Paused():
		return errPaused
	}
	return c.shortage.cause
}

// mayWait reports whether err is a lack of memory, and data is in a router's buffer.
func (c *connection) mayWait(data []byte, err error) bool {
	if !isShortOfMemory(err) {
		return false
	}
	region := c.driver.config.Regions.Find(data)
	return region != nil && region.Pooled()
}

// waitsLocked reports whether t, whose pinning has given err, is to be tried again, and arranges that.
func (c *connection) waitsLocked(t *transfer, err error) bool {
	if !c.mayWait(t.message.Data, err) {
		return false
	}
	if !t.giveUpAt.IsZero() && !c.driver.world.Now().Before(t.giveUpAt) {
		return false
	}
	c.waitLocked(t, err)
	return true
}

func (c *connection) waitLocked(t *transfer, cause error) {
	if d := c.driver; t.giveUpAt.IsZero() {
		// Failing it alone is better than the host's timeout, which would close the connection.
		t.giveUpAt = d.world.Now().Add(time.Duration(d.timeout.Load()) * 3 / 4)
		d.host.LimitReached(limitPinning, c.peer.nid)
	}
	c.shortage.cause = cause
	c.retryLaterLocked()
}

// postponeSendLocked keeps a message that the scheduler has let go, until there is a send buffer. It can no longer be recalled.
func (c *connection) postponeSendLocked(send credits.Send[*transfer]) {
	if send.Kind == credits.Immediate || send.Kind == credits.Request {
		c.unsent.Remove(send.Item.message)
	}
	c.shortage.send, c.shortage.hasSend = send, true
	c.driver.host.LimitReached(limitPinning, c.peer.nid)
	c.retryLaterLocked()
}

// nextSendLocked returns the message that was postponed, or else the scheduler's next.
func (c *connection) nextSendLocked() (credits.Send[*transfer], bool) {
	s := &c.shortage
	if !s.hasSend {
		return c.scheduler.Next()
	}
	s.hasSend = false
	return s.send, true
}

func (c *connection) retryLaterLocked() {
	d, s := c.driver, &c.shortage
	if s.timer == nil {
		s.timer = d.world.AfterFunc(s.retry.Failed(d.world.Now()), c.retrySoon)
	}
	d.starved.add(c)
}

func (c *connection) stopRetryLocked() {
	s := &c.shortage
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
		c.driver.starved.remove(c)
	}
	s.cause = nil
}

// retryPinning runs on the shard, whose flush then retries a postponed send. What is to leave goes first, since that frees buffers.
func (c *connection) retryPinning() {
	s := &c.shortage
	c.shard.enter(c)
	defer c.shard.leave(c)
	c.stopRetryLocked()
	if c.isOpen {
		before := len(s.outgoing) + len(c.receiver.parked)
		s.outgoing = slices.DeleteFunc(s.outgoing, c.retryOutgoingLocked)
		c.resumeParkedLocked()
		if len(s.outgoing)+len(c.receiver.parked) == before {
			return
		}
		s.retry = sched.Retry{}
	}
	if s.cause == nil { // there may be room for more
		c.driver.starved.wakeNext()
	}
}

// retryOutgoingLocked reports whether t has stopped waiting.
func (c *connection) retryOutgoingLocked(t *transfer) bool {
	form, err := c.prepareLocked(t)
	switch {
	case err == nil:
		c.enqueueLocked(t, form)
	case c.waitsLocked(t, err):
		return false
	default:
		c.unsent.Remove(t.message)
		t.result.Err, t.result.Unsent = err, true
		t.holds++
		c.unholdLocked(t)
	}
	return true
}
