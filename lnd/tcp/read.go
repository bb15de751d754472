package tcp

import (
	"errors"
	"io"
	"os"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

const (
	firstBufferSize = 2 << 10
	lastBufferSize  = 64 << 10
	// peekSize is what is read beyond a large payload. The next is likely large too, and should not be copied.
	peekSize = 1 << 10
	// maxCorked is how many messages a reader handles before it writes their answers, so that the peer works while it
	// handles the rest. Without that the two ends take turns, and 64 pings in flight on loopback reach half the rate.
	maxCorked = 16
)

// input is a connection's read side.
type input struct {
	call       readCall
	buffer     []byte
	start, end int
	afterLarge bool
	corked     bool
	handled    int // messages under this cork
	header     wire.Header
	arrival    lnd.Arrival
	batch      lnd.Batch
}

func (in *input) buffered() []byte { return in.buffer[in.start:in.end] }

func (c *connection) runReader() {
	c.in.buffer = make([]byte, firstBufferSize)
	c.in.arrival = lnd.Arrival{From: c.peer.id, Header: &c.in.header, Batch: &c.in.batch}
	var err error
	for err == nil {
		err = c.readFrame()
		if c.in.handled >= maxCorked {
			c.uncork()
		}
	}
	c.uncork()
	c.in.call.poller.Rest()
	cause := c.peer.failed(c, err)
	close(c.readerDone)
	c.peer.readerEnded(cause)
}

func (c *connection) uncork() {
	if c.in.corked {
		c.in.corked, c.in.handled = false, 0
		c.lane.uncork(&c.in.batch)
		c.in.batch.Flush()
	}
}

// read waits for bytes. They fill sink first, and then at most room of the buffer. It may replace the buffer instead, and read nothing.
func (c *connection) read(sink []byte, room int) (intoSink int, err error) {
	in := &c.in
	in.call.aim(sink, in.buffer[in.end:][:room])
	// The rest of a modest payload is most likely there, and then the answers need not go out one by one.
	if keepsCork := in.corked && len(sink) > 0 && len(sink) <= lastBufferSize; !keepsCork || !in.call.once() {
		c.uncork()
		in.call.isBulk = in.afterLarge || len(sink) > 0
		err = c.raw.Read(in.call.attempt)
	}
	n, err := in.call.result(err)
	if err != nil && errors.Is(err, os.ErrDeadlineExceeded) && c.trimInput() {
		return 0, nil
	}
	if err == nil && n == 0 {
		err = io.EOF
	}
	intoSink = min(n, len(sink))
	in.end += n - intoSink
	return intoSink, err
}

// need waits until size bytes are buffered.
func (c *connection) need(size int) error {
	if c.in.end-c.in.start >= size {
		return nil
	}
	return c.fill(size)
}

// fill is the rest of need. The buffer grows with the traffic.
func (c *connection) fill(size int) error {
	for in := &c.in; in.end-in.start < size; {
		held := in.buffered()
		outgrown := in.end == len(in.buffer) && in.end < lastBufferSize
		if size > len(in.buffer) || outgrown {
			in.buffer = make([]byte, min(max(4*len(in.buffer), size), lastBufferSize))
			c.lane.mu.Lock()
			c.trimLaterLocked()
			c.lane.mu.Unlock()
		}
		in.start, in.end = 0, copy(in.buffer, held)
		room := len(in.buffer) - in.end
		if in.afterLarge {
			room = min(room, max(peekSize, size-in.end))
		}
		if _, err := c.read(nil, room); err != nil {
			return err
		}
		in.afterLarge = false
	}
	return nil
}

func (c *connection) readFrame() error {
	in := &c.in
	if err := c.need(wire.FrameSize); err != nil {
		return err
	}
	frame, err := c.order.ParseFrame(in.buffered())
	if err != nil {
		return lnd.Malformed.Because(err)
	}
	in.start += wire.FrameSize
	if !frame.Message { // a keepalive; we never ask for acks
		return nil
	}

	if err := c.need(c.form.HeaderSize()); err != nil {
		return err
	}
	if err := c.form.ParseHeader(in.buffered(), &in.header); err != nil {
		return lnd.Malformed.Because(err)
	}
	in.start += c.form.HeaderSize()
	length := int(in.header.Length)

	// A small message is matched only once it is whole, so a stalled peer cannot pin a shared buffer.
	in.arrival.Whole, in.arrival.Payload = length <= copyLimit, nil
	if in.arrival.Whole {
		if err := c.need(length); err != nil {
			return err
		}
		in.arrival.Payload = in.buffered()[:length]
	}
	return c.deliver(length, frame.A)
}

func (c *connection) cork() {
	if !c.in.corked {
		c.in.corked = true
		c.lane.corks.Add(1)
		c.markUsed()
	}
}

func (c *connection) deliver(length int, cookie uint64) error {
	c.cork()
	m, err := c.inbox.Receive(&c.in.arrival)
	if err != nil {
		return err
	}
	var sink []byte
	if m != nil {
		if err = c.awaitHost(m); err == nil {
			sink = m.Data
			err = c.readPayload(sink)
		}
	}
	if err == nil {
		err = c.discard(length - len(sink))
	}
	c.in.afterLarge = length > lastBufferSize
	c.cork()
	c.in.handled++
	if err == nil && cookie != 0 {
		err = c.acknowledge(cookie)
	}
	if m == nil {
		return err
	}
	var result lnd.Result
	if err != nil {
		result.Err = c.peer.failed(c, err)
	}
	m.Owner.Done(result, &c.in.batch)
	return err
}

// awaitHost leaves the socket unread while m is parked, which holds the peer back.
func (c *connection) awaitHost(m *lnd.Message) error {
	if !m.Parked.Load() {
		return nil
	}
	c.parked.Store(true) // before the next look at m, so that no Resume is missed
	defer c.parked.Store(false)
	for m.Parked.Load() {
		c.uncork()
		c.lane.mu.Lock()
		failure := c.failure
		c.lane.mu.Unlock()
		if failure != nil {
			return failure
		}
		c.in.call.poller.Rest()
		<-c.resume
	}
	return nil
}

// readPayload reads straight into the matched buffer.
func (c *connection) readPayload(sink []byte) error {
	in := &c.in
	n := copy(sink, in.buffered())
	in.start += n
	for sink = sink[n:]; len(sink) > 0; sink = sink[n:] {
		in.start, in.end = 0, 0
		var err error
		if n, err = c.read(sink, peekSize); err != nil {
			return err
		}
	}
	return nil
}

func (c *connection) discard(size int) error {
	for in := &c.in; size > 0; {
		if err := c.need(1); err != nil {
			return err
		}
		n := min(size, in.end-in.start)
		in.start += n
		size -= n
	}
	return nil
}
