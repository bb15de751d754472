package o2ib

import (
	"github.com/lnetd/lnetd/internal/prefetch"
	"github.com/lnetd/lnetd/rdma"
)

// prefetchedBytes is how much of a message is asked for ahead: the headers, and a small RPC.
const prefetchedBytes = 320

// handleBatch is a pipeline, since with thousands of peers each message's connection is out of the cache.
// While one completion is handled, the connection of the second after it is on its way, and what the next one's points to.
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
	// A send's connection was in use a moment ago.
	isCold := func(i int) bool {
		return i >= 0 && i < len(batch) && owners[i] != nil && workID(batch[i].ID)&workSend == 0 && (i == 0 || owners[i] != owners[i-1])
	}
	for i := -2; i < len(batch); i++ {
		if isCold(i + 2) {
			owners[i+2].Prefetch()
		}
		if isCold(i + 1) {
			s.anticipate(owners[i+1], batch[i+1])
		}
		if i >= 0 && owners[i] != nil {
			s.handle(owners[i], batch[i])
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

func (s *shard) anticipate(c *connection, wc rdma.Completion) {
	if wc.Status != 0 || !c.concerns(wc) {
		return
	}
	if prefetch.Range(rdma.Addr(s.arrivalOf(c, wc).bytes), min(int(wc.Length), prefetchedBytes)); c.receiver.way != nil {
		c.receiver.way.Prefetch()
	}
}

func (s *shard) handle(c *connection, wc rdma.Completion) {
	switch id := workID(wc.ID); {
	case !c.concerns(wc) || c.receiver.broken:
	case wc.Status != 0:
		c.receiver.broken = true
		c.link.Fail(wc.Status)
	case id&workSend != 0:
		c.sendsCompleted(id.value())
	default:
		a := s.arrivalOf(c, wc)
		c.received(a.buffer, a.bytes)
	}
}
