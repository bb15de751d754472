package o2ib

import (
	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/fifo"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

// promptBytes is the size of WRITE whose end is reported at once, not with the rest of its batch.
const promptBytes = 64 << 10

// work is what the completion of one work request releases.
type work struct {
	transfer *transfer
	buffer   sendBuffer // of a SEND
	kind     credits.Kind
	landing  bool // it binds the landing's window
}

// sendQueue mirrors the queue pair's send queue. Requests that do not fit wait
// in the backlog. Few are signalled: a completion's id says how many it covers.
type sendQueue struct {
	size, posted int
	backlog      []rdma.SendWR
	work         fifo.Queue[work] // of the posted requests, then of the backlog
}

func (q *sendQueue) add(wr rdma.SendWR, w work) {
	q.backlog = append(q.backlog, wr)
	q.work.Push(w)
}

func (q *sendQueue) post(qp rdma.QP, tag workID) error {
	batch := q.backlog[:min(len(q.backlog), q.size-q.posted)]
	if len(batch) == 0 {
		return nil
	}
	batch[len(batch)-1].Signal = true
	var covered workID
	for i := range batch {
		batch[i].ID = uint64(tag | workSend)
		if covered++; batch[i].Signal {
			batch[i].ID |= uint64(covered)
			covered = 0
		}
	}
	err := qp.PostSend(batch)
	q.posted += len(batch)
	q.backlog = q.backlog[:copy(q.backlog, q.backlog[len(batch):])]
	return err
}

// abandon returns the buffers of a destroyed queue pair.
func (q *sendQueue) abandon(s *shard) {
	for _, w := range q.work.Drain() {
		if w.buffer.bytes != nil {
			s.buffers.put(w.buffer)
		}
	}
}

// kickLocked posts what can go now, unless the shard is about to.
func (c *connection) kickLocked() {
	if c.isOpen && !c.batching {
		c.flushLocked()
	}
}

func (c *connection) flushLocked() {
	// On an empty queue the bind completes at once, so Soft-RoCE never replays it after a loss.
	if l := &c.keys.landing; l.state == landingUnbound && c.queue.work.Len() == 0 {
		l.state = landingBinding
		wr := bindRequest(l.window, l.mr, l.region.Bytes())
		wr.Signal = true
		c.queue.add(wr, work{landing: true})
	}
	for send, ok := c.scheduler.Next(); ok; send, ok = c.scheduler.Next() {
		buffer, err := c.shard.buffers.get()
		if err != nil {
			c.link.Fail(err)
			return
		}
		c.buildLocked(send, buffer)
		c.sent = true
	}
	if err := c.queue.post(c.qp, c.tag); err != nil {
		c.link.Fail(err)
	}
}

// buildLocked adds the work requests of one message. The SEND inherits the hold that the queued message had.
func (c *connection) buildLocked(send credits.Send[*transfer], buffer sendBuffer) {
	m := wire.IBMessage{Version: wire.IBVersion, Type: wire.Noop, Credits: uint8(send.Credits), Src: c.driver.self, Dst: c.remote}
	var (
		sink   [1]wire.Fragment
		prompt bool
	)
	t := send.Item
	if t != nil {
		m.Type = t.next
	}
	switch m.Type {
	case wire.Immediate:
		if m.Header = t.message.Header; m.Header.Type != lnd.Get {
			m.Payload = t.message.Data
		}
	case wire.PutReq:
		m.Header, m.Cookie = t.message.Header, t.cookie
		t.expect(wire.PutAck)
	case wire.GetReq:
		m.Header, m.Cookie = t.message.Header, t.cookie
		m.Key, sink[0], m.Fragments = t.memory.rkey, c.offerLocked(t), sink[:]
		t.expect(wire.GetDone)
	case wire.PutAck:
		m.Cookie, m.SinkCookie = t.peerCookie, t.cookie
		m.Key, sink[0], m.Fragments = t.memory.rkey, c.offerLocked(t), sink[:]
		t.expect(wire.PutDone)
	case wire.PutNak, wire.PutDone, wire.GetDone:
		m.Cookie, m.Status = t.peerCookie, t.status
		c.writeLocked(t)
		prompt = t.status >= promptBytes
	case wire.Noop, wire.ConnReq, wire.ConnAck:
	}
	length := m.Put(buffer.bytes[:])
	c.queue.add(
		rdma.SendWR{Op: rdma.OpSend, Addr: rdma.Addr(buffer.bytes[:]), Length: uint32(length), LKey: buffer.lkey, Signal: prompt},
		work{transfer: t, buffer: buffer, kind: send.Kind})
}

func (t *transfer) expect(answer wire.IBType) {
	t.awaiting = answer
	t.holds++
}

// offerLocked describes t's sink, and binds its window ahead of the message that names it.
func (c *connection) offerLocked(t *transfer) wire.Fragment {
	if w := t.memory.window; w != (rdma.Window{}) {
		c.queue.add(bindRequest(w, t.memory.mr, t.message.Data), work{})
	}
	return wire.Fragment{Addr: t.memory.addr, Length: uint32(len(t.message.Data))}
}

// writeLocked moves the first t.status bytes of t's data into the peer's fragments.
func (c *connection) writeLocked(t *transfer) {
	if t.status <= 0 {
		return
	}
	data := t.message.Data[:t.status]
	for _, f := range t.sink {
		if n := min(uint32(len(data)), f.Length); n > 0 {
			c.queue.add(rdma.SendWR{
				Op: rdma.OpWrite, Addr: rdma.Addr(data), Length: n, LKey: t.memory.mr.LKey, RemoteAddr: f.Addr, RKey: t.sinkKey,
			}, work{})
			data = data[n:]
		}
	}
}

// sendsCompleted runs on the shard.
func (c *connection) sendsCompleted(count int) {
	s := c.shard
	s.enter(c)
	defer s.leave(c)
	for range min(count, c.queue.posted) {
		w, _ := c.queue.work.Pop()
		c.queue.posted--
		if w.buffer.bytes != nil {
			s.buffers.put(w.buffer)
			c.scheduler.Completed(w.kind)
		}
		if w.landing {
			c.keys.landing.state = landingReady
		}
		if w.transfer != nil {
			c.unholdLocked(w.transfer)
		}
	}
}
