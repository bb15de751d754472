package tcp

import (
	"errors"
	"slices"
	"syscall"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

const (
	// copyLimit is the largest payload that is copied to share a write with its neighbours.
	copyLimit = 8 << 10
	writeSize = 64 << 10
	// busyBatch is how many messages at once suggest that more wait for their credits.
	busyBatch = 4
	// inlineWrites bounds how long a reader keeps from reading.
	inlineWrites = 16
	maxAcks      = 1 << 16 // far above any kernel's credits
)

// output is one write in the making: frames, and perhaps the last one's large payload.
type output struct {
	call     writeCall
	frames   []byte
	written  int // of frames
	large    []byte
	messages []*lnd.Message // not yet given back
}

// enqueue returns false if the connection has closed.
func (c *connection) enqueue(m *lnd.Message) bool {
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	if c.failure != nil {
		return false
	}
	c.queue.Push(m, 0)
	if isLarge(m) {
		c.queuedBulk.Add(int64(m.Header.Length))
	}
	c.markUsed()
	if c.lane.corks.Load() == 0 && c.claimLocked() {
		c.handOverLocked()
	}
	return true
}

func (c *connection) markUsed() {
	if !c.used.Load() {
		c.used.Store(true)
	}
}

// dequeuedLocked uncounts a message that has left the queue, to be written or because it was recalled.
func (c *connection) dequeuedLocked(m *lnd.Message, _ int) {
	if isLarge(m) {
		c.queuedBulk.Add(-int64(m.Header.Length))
	}
}

// acknowledge answers a zero-copy request. The reader holds a cork, so the ack goes when that is lifted.
func (c *connection) acknowledge(cookie uint64) error {
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	if len(c.acks) >= maxAcks {
		return lnd.Overdrawn.Because(errors.New("it does not read the acks that it asks for"))
	}
	c.acks = append(c.acks, cookie)
	return nil
}

// claimLocked makes the caller the one who writes, if there is anything to write.
func (c *connection) claimLocked() bool {
	hasWork := c.queue.Len() > 0 || len(c.acks) > 0
	if c.writing || !hasWork {
		return false
	}
	c.writing = true
	return true
}

func (c *connection) handOverLocked() {
	c.handedOver = true
	sched.Signal(c.wake)
}

func (c *connection) runWriter() {
	for range c.wake {
		c.lane.mu.Lock()
		mine := c.handedOver
		over := c.failure != nil && !c.writing
		c.handedOver = false
		c.lane.mu.Unlock()
		if over {
			break
		}
		if mine {
			c.pump(true)
		}
	}
	c.lane.mu.Lock()
	unsent := c.queue.Drain()
	c.lane.mu.Unlock()
	lnd.Finish(c.out.messages, lnd.Result{Err: c.failure})
	lnd.Finish(unsent, lnd.Result{Err: c.failure, Unsent: true})
	<-c.readerDone
	_ = c.socket.Close() // the connection has a cause already
	if !c.active {
		c.peer.driver.dismiss(remoteAddr(c.socket))
	}
}

// pump writes until nothing is queued. A reader, which must not wait, hands what is slow to the writer.
func (c *connection) pump(wait bool) {
	out := &c.out
	for round := 0; len(out.frames) > 0 || c.gather(); round++ {
		var err error = syscall.EAGAIN
		isQuick := len(out.large) == 0 && round < inlineWrites
		if wait || isQuick {
			err = c.write(wait)
		}
		if err == nil {
			out.frames, out.written = out.frames[:0], 0
			out.giveBack()
			continue
		}
		full := errors.Is(err, syscall.EAGAIN)
		if !full {
			_ = c.peer.failed(c, err) // the writer reads the cause as it ends
		}
		c.lane.mu.Lock()
		c.writing, c.handedOver = full, full
		sched.Signal(c.wake)
		c.lane.mu.Unlock()
		return
	}
}

func (c *connection) write(wait bool) error {
	for out := &c.out; out.written < len(out.frames) || len(out.large) > 0; {
		n, err := out.call.run(c.raw, out.frames[out.written:], out.large, wait)
		if err != nil {
			return err
		}
		ofFrames := min(n, len(out.frames)-out.written)
		out.written += ofFrames
		out.large = out.large[n-ofFrames:]
	}
	c.out.large = nil
	return nil
}

func (out *output) giveBack() {
	lnd.Finish(out.messages, lnd.Result{})
	clear(out.messages)
	out.messages = out.messages[:0]
}

// gather fills the next write. If there is nothing, it ends the caller's turn and returns false.
func (c *connection) gather() bool {
	out := &c.out
	for {
		c.lane.mu.Lock()
		if c.failure == nil {
			c.takeLocked()
		}
		if len(out.frames) == 0 && len(out.messages) == 0 {
			c.writing = false
			if cap(out.frames) > firstBufferSize {
				c.trimLaterLocked()
			}
			if c.failure != nil {
				sched.Signal(c.wake)
			}
			c.lane.mu.Unlock()
			return false
		}
		c.lane.mu.Unlock()
		for _, m := range out.messages {
			c.encode(m)
		}
		if len(out.messages) < busyBatch || out.large != nil || len(out.frames) >= writeSize {
			return true
		}
		// These are copied, as a socket would copy them. Their credits let more join this write.
		out.giveBack()
	}
}

func (c *connection) takeLocked() {
	out := &c.out
	for _, cookie := range c.acks {
		wire.Frame{B: cookie}.Put(out.extend(wire.FrameSize))
	}
	c.acks = c.acks[:0]
	for size := len(out.frames); size < writeSize && c.queue.Len() > 0; {
		m := c.queue.Pop()
		out.messages = append(out.messages, m)
		c.dequeuedLocked(m, 0)
		size += wire.FrameSize + c.form.HeaderSize() + len(payload(m))
		if isLarge(m) {
			break
		}
	}
}

func (out *output) extend(size int) []byte {
	at := len(out.frames)
	out.frames = slices.Grow(out.frames, size)[:at+size]
	return out.frames[at:]
}

func (c *connection) encode(m *lnd.Message) {
	out := &c.out
	if m.FullSize {
		out.frames = append(out.frames, c.padding()...)
	}
	headers := out.extend(wire.FrameSize + c.form.HeaderSize())
	wire.Frame{Message: true}.Put(headers)
	c.form.PutHeader(headers[wire.FrameSize:], &m.Header)
	if data := payload(m); len(data) > copyLimit {
		out.large = data
	} else {
		out.frames = append(out.frames, data...)
	}
}
