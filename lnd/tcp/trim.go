package tcp

import "time"

// trimDelay is how long a connection keeps the buffers that it has grown. A busy one grows them again, for a few allocations.
const trimDelay = 10 * time.Second

// trimLaterLocked follows the growth of a buffer. The caller holds the lane's mutex.
func (c *connection) trimLaterLocked() {
	if c.trimTimer == nil && c.failure == nil {
		c.trimTimer = time.AfterFunc(c.peer.driver.trimDelay, c.trim)
	}
}

// trim frees the write buffers unless they are in use, and interrupts the reader, which alone may touch its own.
func (c *connection) trim() {
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	c.trimTimer = nil
	if c.failure != nil {
		return
	}
	if !c.writing {
		c.out.frames, c.out.large, c.out.messages, c.out.call.vectors = nil, nil, nil, nil
	}
	if len(c.acks) == 0 {
		c.acks = nil
	}
	_ = c.socket.SetReadDeadline(time.Now()) // the socket is open until there is a failure
}

// trimInput follows a read that has met its deadline. It reports whether that was trim's, and the reader is to go on.
func (c *connection) trimInput() bool {
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	if c.failure != nil {
		return time.Now().Before(c.readUntil)
	}
	_ = c.socket.SetReadDeadline(time.Time{}) // the socket is open until there is a failure
	if in := &c.in; len(in.buffer) > firstBufferSize {
		held := in.buffered()
		in.buffer = make([]byte, max(firstBufferSize, len(held)))
		in.start, in.end = 0, copy(in.buffer, held)
		in.arrival.Payload = nil
		in.call.aim(nil, nil)
	}
	return true
}
