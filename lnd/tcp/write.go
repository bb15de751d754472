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
	// writeSize bounds what is copied for one write, and gatherSize all that it carries before its last message.
	writeSize, gatherSize = 64 << 10, 256 << 10
	// inlineLimit is the largest payload that a reader writes itself. For more, its time is worth the writer's wake-up.
	inlineLimit = 128 << 10
	// busyBatch is how many messages at once suggest that more wait for their credits.
	busyBatch = 4
	// inlineWrites bounds how long a reader keeps from reading.
	inlineWrites = 16
	maxAcks      = 1 << 16 // far above any kernel's credits
)

// output is one write in the making.
type output struct {
	call     writeCall
	frames   []byte
	large    []largePayload
	messages []*lnd.Message // not yet given back
}

// largePayload is written from where it lies. It follows frames[:at].
// MSG_ZEROCOPY is not used: its notices arrive as socket errors, which Go's poller passes on to the reader,
// and a buffer could not return to its owner until the peer had acknowledged it.
type largePayload struct {
	at   int
	data []byte
}

// enqueue returns false if the connection has closed. b is the caller's batch, or nil.
func (c *connection) enqueue(m *lnd.Message, b *lnd.Batch) bool {
	c.lane.mu.Lock()
	if c.failure != nil {
		c.lane.mu.Unlock()
		return false
	}
	c.queue.Push(m, 0)
	if isLarge(m) {
		c.queuedBulk.Add(int64(m.Header.Length))
	}
	c.markUsed()
	switch needsWriter := c.lane.corks.Load() == 0 && c.claimLocked(); {
	case needsWriter && b != nil:
		b.Add(c)
	case needsWriter:
		c.handOverLocked()
	}
	c.lane.mu.Unlock()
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
			c.pump(nil)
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

// Flush implements [lnd.Flusher].
func (c *connection) Flush(b *lnd.Batch) { c.pump(b) }

// pump writes until nothing is queued. The writer has no batch, and waits. Anyone else hands it what is slow.
func (c *connection) pump(b *lnd.Batch) {
	out := &c.out
	for round := 0; out.call.hasBytes() || c.gather(b); round++ {
		var err error = syscall.EAGAIN
		switch {
		case b == nil:
			err = out.call.writeAll(c.raw)
		case round < inlineWrites && !out.hasHugePayload():
			err = out.call.writeNow()
		}
		if err == nil {
			clear(out.large)
			out.frames, out.large = out.frames[:0], out.large[:0]
			out.giveBack(b)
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

func (out *output) hasHugePayload() bool {
	return slices.ContainsFunc(out.large, func(p largePayload) bool { return len(p.data) > inlineLimit })
}

func (out *output) giveBack(b *lnd.Batch) {
	for i, m := range out.messages {
		out.messages[i] = nil
		m.Owner.Done(lnd.Result{}, b)
	}
	out.messages = out.messages[:0]
}

// seal hands the frames and the payloads between them to the system call.
func (out *output) seal() {
	from := 0
	for _, p := range out.large {
		out.call.add(out.frames[from:p.at])
		out.call.add(p.data)
		from = p.at
	}
	out.call.add(out.frames[from:])
}

// gather fills the next write. If there is nothing, it ends the caller's turn and returns false.
func (c *connection) gather(b *lnd.Batch) bool {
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
		if len(out.messages) < busyBatch || len(out.large) > 0 || len(out.frames) >= writeSize {
			out.seal()
			return true
		}
		// These are copied, as a socket would copy them. Their credits let more join this write.
		out.giveBack(b)
	}
}

func (c *connection) takeLocked() {
	out := &c.out
	for _, cookie := range c.acks {
		wire.Frame{B: cookie}.Put(out.extend(wire.FrameSize))
	}
	c.acks = c.acks[:0]
	for copied, gathered := len(out.frames), 0; copied < writeSize && gathered < gatherSize && c.queue.Len() > 0; {
		m := c.queue.Pop()
		out.messages = append(out.messages, m)
		c.dequeuedLocked(m, 0)
		copied += wire.FrameSize + c.form.HeaderSize()
		if isLarge(m) {
			gathered += int(m.Header.Length)
		} else {
			copied += int(m.Header.Length)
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
	headers, copied := wire.FrameSize+c.form.HeaderSize(), payload(m)
	if isLarge(m) {
		out.large = append(out.large, largePayload{len(out.frames) + headers, copied})
		copied = nil
	}
	frame := out.extend(headers + len(copied))
	wire.Frame{Message: true}.Put(frame)
	c.form.PutHeader(frame[wire.FrameSize:], &m.Header)
	copy(frame[headers:], copied)
}
