package o2ib

import (
	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/fifo"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

const (
	// bulkBytes is the size of WRITE whose end is reported at once, not with the rest of its batch.
	bulkBytes = 64 << 10
	// maxBulkPosted keeps the link busy, and lets small messages overtake the
	// bulk behind it. Otherwise the requests that refill the pipeline wait for it to run dry.
	maxBulkPosted = 3 << 20
	maxSilent     = 16 // posted requests that no completion is coming for
	// maxSilentQueues is how many of a shard's connections may have such requests. They hold
	// their send buffers until more traffic comes, which must not be so for thousands of idle peers.
	maxSilentQueues = 8
)

// work is what the completion of one work request releases.
type work struct {
	transfer *transfer
	buffer   sendBuffer // of a SEND
	kind     credits.Kind
	bulk     int  // bytes of the WRITEs before it
	landing  bool // it binds the landing's window
}

// sendQueue mirrors the queue pair's send queue. Requests that do not fit wait
// in the backlog. Few are signalled: a completion's id says how many it covers.
type sendQueue struct {
	size, posted int
	silent       int  // posted since the last that was signalled
	awaited      bool // something waits for a completion of the backlog
	backlog      []rdma.SendWR
	firstBacklog [1]rdma.SendWR   // its room, until it outgrows that
	work         fifo.Queue[work] // of the posted requests, then of the backlog

	bulkPosted int
	bulk       fifo.Queue[*transfer] // waiting for bulkPosted to fall
}

func (q *sendQueue) add(wr rdma.SendWR, w work) {
	q.awaited = q.awaited || w.transfer != nil || w.kind == credits.Noop && w.buffer.bytes != nil
	q.backlog = append(q.backlog, wr)
	q.work.Push(w)
}

func (q *sendQueue) post(s *shard, qp rdma.QP, tag workID) error {
	batch := q.backlog[:min(len(q.backlog), q.size-q.posted)]
	if len(batch) == 0 {
		return nil
	}
	// A completion that nothing needs would cost a wake-up.
	wasSilent := q.silent > 0
	if q.awaited || q.silent+len(batch) >= min(q.size/4, maxSilent) || len(batch) < len(q.backlog) ||
		!wasSilent && s.silentQueues.Load() >= maxSilentQueues {
		batch[len(batch)-1].Signal = true
	}
	q.awaited = q.awaited && len(batch) < len(q.backlog)
	for i := range batch {
		batch[i].ID = uint64(tag | workSend)
		if q.silent++; batch[i].Signal {
			batch[i].ID |= uint64(q.silent)
			q.silent = 0
		}
	}
	switch isSilent := q.silent > 0; {
	case isSilent && !wasSilent:
		s.silentQueues.Add(1)
	case wasSilent && !isSilent:
		s.silentQueues.Add(-1)
	}
	err := qp.PostSend(batch)
	q.posted += len(batch)
	q.backlog = q.backlog[:copy(q.backlog, q.backlog[len(batch):])]
	return err
}

// abandon returns the buffers of a destroyed queue pair.
func (q *sendQueue) abandon(s *shard) {
	if q.silent > 0 {
		s.silentQueues.Add(-1)
	}
	for _, w := range q.work.Drain() {
		if w.buffer.bytes != nil {
			s.buffers.put(w.buffer)
		}
	}
}

// kickLocked posts what can go now, unless the shard is about to.
func (c *connection) kickLocked() {
	if c.isOpen && !c.batching {
		c.flushLocked(false)
	}
}

// flushLocked posts what can go now. The shard can give a message back at once
// if it was copied; for anyone else that takes a completion.
func (c *connection) flushLocked(onShard bool) {
	// On an empty queue the bind completes at once, so Soft-RoCE never replays it after a loss.
	if l := &c.keys.landing; l.state == landingUnbound {
		if c.queue.awaited = true; c.queue.work.Len() == 0 {
			l.state = landingBinding
			c.queue.add(bindRequest(l.window, l.mr, l.region.Bytes()), work{landing: true})
		}
	}
	for send, ok := c.scheduler.Next(); ok; send, ok = c.scheduler.Next() {
		buffer, err := c.shard.buffers.get()
		if err != nil {
			c.link.Fail(err)
			return
		}
		c.buildLocked(send, buffer, onShard)
		c.sent = true
	}
	if err := c.queue.post(c.shard, c.qp, c.tag); err != nil {
		c.link.Fail(err)
	}
}

// buildLocked adds the work requests of one message.
func (c *connection) buildLocked(send credits.Send[*transfer], buffer sendBuffer, onShard bool) {
	m := wire.IBMessage{Version: wire.IBVersion, Type: wire.Noop, Credits: uint8(send.Credits), Src: c.self, Dst: c.remote}
	var sink [1]wire.Fragment
	t, w := send.Item, work{buffer: buffer, kind: send.Kind}
	if t != nil {
		m.Type, t.begun = t.next, true
	}
	switch m.Type {
	case wire.Immediate:
		if m.Header = t.message.Header; m.Header.Type != lnd.Get {
			m.Payload = t.message.Data
		}
	case wire.PutReq:
		m.Header, m.Cookie = t.message.Header, t.cookie
		t.awaiting = wire.PutAck
	case wire.GetReq:
		m.Header, m.Cookie = t.message.Header, t.cookie
		m.Key, sink[0], m.Fragments = t.memory.rkey, c.offerLocked(t), sink[:]
		t.awaiting = wire.GetDone
	case wire.PutAck:
		m.Cookie, m.SinkCookie = t.peerCookie, t.cookie
		m.Key, sink[0], m.Fragments = t.memory.rkey, c.offerLocked(t), sink[:]
		t.awaiting = wire.PutDone
	case wire.PutNak, wire.PutDone, wire.GetDone:
		m.Cookie, m.Status = t.peerCookie, t.status
		c.writeLocked(t)
		w.bulk = t.bulk()
	case wire.Noop, wire.ConnReq, wire.ConnAck:
	}
	length := m.Put(buffer.bytes[:])
	// The hold that the queued message had passes to its answer, or else to its SEND.
	switch {
	case t == nil || t.awaiting != 0:
	case m.Type == wire.Immediate && onShard:
		c.unholdLocked(t)
	default:
		w.transfer = t
	}
	c.queue.add(rdma.SendWR{Op: rdma.OpSend, Addr: rdma.Addr(buffer.bytes[:]), Length: uint32(length), LKey: buffer.lkey, Signal: w.bulk > 0}, w)
}

// bulk returns the bytes that t is about to write, if they are many.
func (t *transfer) bulk() int {
	if t.status < bulkBytes {
		return 0
	}
	return int(t.status)
}

func (c *connection) releaseBulkLocked(completed int) {
	q := &c.queue
	for q.bulkPosted -= completed; q.bulk.Len() > 0 && q.bulkPosted < maxBulkPosted; {
		t, _ := q.bulk.Pop()
		q.bulkPosted += t.bulk()
		c.scheduler.Enqueue(kindOf(t.next), t)
	}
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
		if w.bulk > 0 {
			c.releaseBulkLocked(w.bulk)
		}
		if w.landing {
			c.keys.landing.state = landingReady
		}
		if w.transfer != nil {
			c.unholdLocked(w.transfer)
		}
	}
}
