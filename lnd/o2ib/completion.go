package o2ib

import "github.com/lnetd/lnetd/rdma"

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
		c.receiver.broken = true
		c.link.Fail(wc.Status)
	case id&workSend != 0:
		c.sendsCompleted(id.value())
	default:
		a := s.arrivalOf(c, wc)
		c.received(a.buffer, a.bytes)
	}
}
