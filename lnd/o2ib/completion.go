package o2ib

import (
	"fmt"
	"time"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/rdma"
)

// causeWait is how long a queue pair that has stopped by itself is given to say why. Its
// completions say only that they were flushed, and the cause comes as an event of the device or the CM.
const causeWait = 10 * time.Millisecond

// handleBatch finds the connection of each completion, and then handles the completions in order.
func (s *shard) handleBatch(batch []rdma.Completion) {
	owners := s.owners[:len(batch)]
	for i, wc := range batch {
		if id := workID(wc.ID); id.tag() != sharedTag {
			owners[i] = s.slots[id.slot()].Load()
		}
	}
	if s.shared != nil {
		s.shared.spend(batch, owners)
	}
	for i, c := range owners {
		if c != nil {
			s.handle(c, batch[i])
		}
	}
	clear(owners)
}

// concerns reports whether a completion is c's, and not that of an earlier connection in its slot.
func (c *connection) concerns(wc rdma.Completion) bool {
	tag := workID(wc.ID).tag()
	return tag == c.tag || tag == sharedTag
}

// arrivalOf returns what a successful receive has brought.
func (s *shard) arrivalOf(c *connection, wc rdma.Completion) arrival {
	buffer := workID(wc.ID).value()
	if s.shared != nil {
		return arrival{noBuffer, s.shared.buffers.bytes(buffer)[:wc.Length]}
	}
	return arrival{buffer, c.buffers.bytes(buffer)[:wc.Length]}
}

func (s *shard) handle(c *connection, wc rdma.Completion) {
	if !c.concerns(wc) || c.receiver.broken {
		return
	}
	switch id := workID(wc.ID); {
	case wc.Status != 0:
		c.workFailed(wc)
	case id&workSend != 0:
		c.sendsCompleted(id.value())
	default:
		a := s.arrivalOf(c, wc)
		c.received(a.buffer, a.bytes)
	}
}

func (c *connection) workFailed(wc rdma.Completion) {
	c.receiver.broken = true
	switch {
	case wc.Status == rdma.StatusFlushed && c.link.State() < conn.Closing:
		c.driver.world.AfterFunc(causeWait, func() { c.link.Fail(wc.Status) })
	case wc.Vendor != 0:
		c.link.Fail(fmt.Errorf("%w, vendor code %#x", wc.Status, wc.Vendor))
	default:
		c.link.Fail(wc.Status)
	}
}
