package tcp

import (
	"errors"
	"slices"
	"syscall"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/internal/worker"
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
	call     vectorCall
	frames   []byte
	written  int // of frames
	large    []byte
	messages []*lnd.Message // not yet given back
}

func (c *connection) enqueueLocked(m *lnd.Message) {
	c.queue.Push(m)
	c.queuedBytes += len(payload(m))
	if !c.used.Load() {
		c.used.Store(true)
	}
	if c.peer.corks.Load() == 0 && c.claimLocked() {
		c.handOverLocked()
	}
}

// acknowledge answers a zero-copy request. The reader holds a cork, so the ack goes when that is lifted.
func (c *connection) acknowledge(cookie uint64) error {
	c.peer.mu.Lock()
	defer c.peer.mu.Unlock()
	if len(c.acks) >= maxAcks {
		return lnd.Overdrawn.Because(errors.New("it does not read the acks that it asks for"))
	}
	c.acks = append(c.acks, cookie)
	return nil
}

// claimLocked makes the caller the one who writes, if there is anything to write.
func (c *connection) claimLocked() bool {
	if c.writing || c.queue.Len() == 0 && len(c.acks) == 0 {
		return false
	}
	c.writing = true
	return true
}

func (c *connection) handOverLocked() {
	c.handedOver = true
	worker.Signal(c.wake)
}

func (c *connection) runWriter() {
	p := c.peer
	for range c.wake {
		p.mu.Lock()
		mine, over := c.handedOver, c.failure != nil && !c.writing
		c.handedOver = false
		p.mu.Unlock()
		if over {
			break
		}
		if mine {
			c.pump(true)
		}
	}
	// A closed connection is in no list, so nobody else touches its queue.
	lnd.Finish(c.out.messages, lnd.Result{Err: c.failure})
	lnd.Finish(c.queue.Drain(), lnd.Result{Err: c.failure, Unsent: true})
	<-c.readerDone
	_ = c.socket.Close() // the connection has a cause already
}

// pump writes until nothing is queued. A reader, which must not wait, hands what is slow to the writer.
func (c *connection) pump(wait bool) {
	p, out := c.peer, &c.out
	for round := 0; len(out.frames) > 0 || c.gather(); round++ {
		var err error = syscall.EAGAIN
		if wait || len(out.large) == 0 && round < inlineWrites {
			err = c.write(wait)
		}
		if err == nil {
			out.frames, out.written = out.frames[:0], 0
			out.giveBack()
			continue
		}
		full := errors.Is(err, syscall.EAGAIN)
		if !full {
			p.failed(c, err)
		}
		p.mu.Lock()
		c.writing, c.handedOver = full, full
		worker.Signal(c.wake)
		p.mu.Unlock()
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
		out.written, out.large = out.written+ofFrames, out.large[n-ofFrames:]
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
	p, out := c.peer, &c.out
	for {
		p.mu.Lock()
		if c.failure == nil {
			c.takeLocked()
		}
		if len(out.frames) == 0 && len(out.messages) == 0 {
			if c.writing = false; c.failure != nil {
				worker.Signal(c.wake)
			}
			p.mu.Unlock()
			return false
		}
		p.mu.Unlock()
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
		m, _ := c.queue.Pop()
		out.messages = append(out.messages, m)
		length := len(payload(m))
		c.queuedBytes -= length
		if size += wire.FrameSize + c.form.HeaderSize() + length; length > copyLimit {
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
	headers := out.extend(wire.FrameSize + c.form.HeaderSize())
	wire.Frame{Message: true}.Put(headers)
	c.form.PutHeader(headers[wire.FrameSize:], &m.Header)
	if data := payload(m); len(data) > copyLimit {
		out.large = data
	} else {
		out.frames = append(out.frames, data...)
	}
}
