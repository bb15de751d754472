package tcp

import (
	"math"
	"time"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// NewLimited is New in a process that may open limit() descriptors, with buffers that are trimmed at once.
func NewLimited(host lnd.Host, config Config, limit func() int) (lnd.Driver, error) {
	return start(host, config, func() descriptors { return descriptors(limit()) }, time.Millisecond)
}

// Buffers returns the bytes that a peer's only connection holds.
// The host calls it from Receive, since only the reader may look at its own buffer.
func Buffers(d lnd.Driver, id wire.Process) int {
	c := d.(*driver).peers.Get(id).layout.Load().conns[0]
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	if c.writing {
		return math.MaxInt
	}
	return len(c.in.buffer) + cap(c.out.frames) + 8*cap(c.acks)
}
