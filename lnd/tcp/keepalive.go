package tcp

import (
	"time"

	"github.com/lnetd/lnetd/internal/wire"
)

// keepAliveCookie makes a NOOP a keepalive, which a peer does not answer.
const keepAliveCookie = 1

// KeepAlive sends a keepalive on each of a peer's connections, and reports whether the peer's TCP has acknowledged
// anything within the given time. That shows that packets pass, even while one connection waits to retransmit.
func (d *driver) KeepAlive(to wire.Process, within time.Duration) (acknowledged bool) {
	for _, c := range d.connectionsTo(to) {
		c.keepAlive()
		acknowledged = acknowledged || c.acknowledgedWithin(within)
	}
	return acknowledged
}

// keepAlive leaves a connection alone that has something to write already.
func (c *connection) keepAlive() {
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	if c.failure != nil || c.writing {
		return
	}
	c.acks = append(c.acks, keepAliveCookie)
	c.writing = true
	c.handOverLocked()
}

func (c *connection) acknowledgedWithin(limit time.Duration) bool {
	info, err := tcpInfo(c.raw)
	return err == nil && time.Duration(info.Last_ack_recv)*time.Millisecond < limit
}

// Unacknowledged reports whether one of a peer's sockets has sent what the peer's TCP has yet to acknowledge.
// It also returns the most timeouts that one of them has had in a row.
func (d *driver) Unacknowledged(to wire.Process) (some bool, timeouts int) {
	for _, c := range d.connectionsTo(to) {
		if info, err := tcpInfo(c.raw); err == nil && info.Unacked > 0 {
			some, timeouts = true, max(timeouts, int(info.Retransmits))
		}
	}
	return some, timeouts
}
