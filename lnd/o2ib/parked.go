package o2ib

import (
	"slices"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// parked is an arrival that the host is not ready for, or whose sink cannot be pinned yet. Its buffer is not posted
// again, so the peer lacks that credit: this is how back-pressure reaches it.
// The transfer table holds its message, so a closing connection fails that.
type parked struct {
	transfer *transfer
	form     wire.IBType
	arrival  // bytes is the payload of an IMMEDIATE
}

// Resume implements [lnd.Driver].
func (d *driver) Resume(from wire.Process) {
	for _, c := range d.connectionsTo(from) {
		if c.hasParked.Load() {
			c.shard.post(c.resume)
		}
	}
}

func (c *connection) resumeParked() {
	c.shard.enter(c)
	defer c.shard.leave(c)
	if c.isOpen {
		c.resumeParkedLocked()
	}
}

func (c *connection) resumeParkedLocked() {
	r := &c.receiver
	r.parked = slices.DeleteFunc(r.parked, func(p parked) bool { return !p.transfer.message.Parked.Load() && c.takeLocked(p) })
	c.hasParked.Store(len(r.parked) > 0)
}

// takeLocked goes on with an arrival whose message is ready. It returns false if the arrival has to wait for memory.
func (c *connection) takeLocked(p parked) bool {
	t, kind := p.transfer, kindOf(p.form)
	switch {
	case p.form == wire.GetReq:
		c.answerGetLocked(t)
	case p.form == wire.Immediate:
		copy(t.message.Data, p.bytes)
		t.holds++
		c.unholdLocked(t)
	case !c.exposeSinkLocked(t):
		return false
	case c.answerPutLocked(t):
		kind = credits.Noop // its credit is owed after the PUT_DONE
	}
	c.receiver.spend(p.buffer, kind)
	return true
}

// beginTransfer makes the transfer for an arrival, and takes or parks it.
func (c *connection) beginTransfer(m *wire.IBMessage, buffer int, message *lnd.Message) {
	c.shard.enter(c)
	defer c.shard.leave(c)
	t := c.transfers.get(message)
	t.peerCookie = m.Cookie
	t.begun = true
	if m.Type == wire.GetReq {
		t.sink, t.sinkKey = append(t.sink, m.Fragments...), m.Key
	}
	p := parked{t, m.Type, arrival{buffer: buffer}}
	if m.Type == wire.Immediate {
		p.bytes = m.Payload
	}
	isReady := message == nil || !c.mustPark(message)
	if isReady && c.takeLocked(p) {
		return
	}
	if buffer == noBuffer {
		p.bytes = slices.Clone(p.bytes)
	}
	c.receiver.parked = append(c.receiver.parked, p)
}

// mustPark reports whether the host is not ready for m. It looks again after setting
// hasParked, since a Resume that came before that has passed this connection by.
func (c *connection) mustPark(m *lnd.Message) bool {
	if !m.Parked.Load() {
		return false
	}
	c.hasParked.Store(true)
	return m.Parked.Load()
}
