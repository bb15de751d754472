package o2ib

import (
	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

const (
	maxUnsignaled = 16 // posted requests that no completion is coming for
	// maxUnsignaledQueues is how many of a full-size shard's connections may keep send buffers for such requests. They keep
	// them until more traffic comes, which must not be so for thousands of idle peers. An inline send keeps none.
	maxUnsignaledQueues = 8
)

// work is what the completion of one work request releases.
type work struct {
	transfer *transfer
	buffer   *sendBuffer // of a SEND that is not inline
	bulk     int         // bytes of the WRITEs before it
	role     role
}

// role tells apart the work requests whose end means something more.
type role uint8

const (
	otherWork role = iota
	sendsMessage
	sendsNoop
	bindsBounce // the bounce buffer's window
)

// sendQueue mirrors the queue pair's send queue. Requests that do not fit wait
// in the backlog. Few are signaled: a completion's id says how many it covers.
type sendQueue struct {
	size, posted int
	signalEvery  int                         // requests, at the latest
	unsignaled   int                         // posted since the last that was signaled
	keepsBuffers bool                        // one of those requests has a buffer
	inline       int                         // the longest message that the post itself copies
	inlined      container.Ring[*sendBuffer] // of the inline sends in the backlog
	awaited      bool                        // something waits for a completion of the backlog
	backlog      []rdma.SendWR
	work         container.Ring[work] // of the posted requests, then of the backlog
}

// fit adapts the queue to the agreed depth, which may be far below the one that it was made for.
// The scheduler may stop at that many sends, and one of them must then have asked for a completion.
func (q *sendQueue) fit(depth, inline int) {
	q.inline = inline
	q.signalEvery = min(depth, q.size/4, maxUnsignaled)
}

func (q *sendQueue) add(wr rdma.SendWR, w work) {
	if w.transfer != nil || w.role == sendsNoop {
		q.awaited = true
	}
	if q.isInline(&wr) {
		q.inlined.Push(w.buffer)
		w.buffer = nil
	}
	q.backlog = append(q.backlog, wr)
	q.work.Push(w)
}

func (q *sendQueue) isInline(wr *rdma.SendWR) bool {
	return wr.Op == rdma.OpSend && int(wr.Length) <= q.inline
}

func (q *sendQueue) post(s *shard, qp rdma.QP, tag workID) error {
	batch := q.backlog[:min(len(q.backlog), q.size-q.posted)]
	if len(batch) == 0 {
		return nil
	}

	inlines, keepsBuffers := 0, q.keepsBuffers
	for i := range batch {
		wr := &batch[i]
		if q.isInline(wr) {
			inlines++
		} else if wr.Op == rdma.OpSend {
			keepsBuffers = true
		}
		q.unsignaled++
		wr.ID = uint64(tag | workSend)
		if wr.Signal || (i == len(batch)-1 && q.needsCompletion(s, len(batch), keepsBuffers)) {
			wr.ID, wr.Signal = wr.ID|uint64(q.unsignaled), true
			q.unsignaled, keepsBuffers = 0, false
		}
	}
	q.setKeepsBuffers(s, keepsBuffers)

	err := qp.PostSend(batch)
	q.posted += len(batch)
	q.backlog = q.backlog[:copy(q.backlog, q.backlog[len(batch):])]
	q.awaited = q.awaited && len(q.backlog) > 0
	s.buffers.putFrom(&q.inlined, inlines)
	return err
}

// needsCompletion reports whether the last of a post's requests is to be signaled. A completion that nothing needs would cost a wake-up.
func (q *sendQueue) needsCompletion(s *shard, posts int, keepsBuffers bool) bool {
	tooManyQueues := keepsBuffers && !q.keepsBuffers && int(s.unsignaledQueues.Load()) >= s.size.unsignaledQueues
	return q.awaited || posts < len(q.backlog) || q.unsignaled >= q.signalEvery || tooManyQueues
}

func (q *sendQueue) setKeepsBuffers(s *shard, keeps bool) {
	switch {
	case keeps && !q.keepsBuffers:
		s.unsignaledQueues.Add(1)
	case q.keepsBuffers && !keeps:
		s.unsignaledQueues.Add(-1)
	}
	q.keepsBuffers = keeps
}

// abandon returns the buffers of a destroyed queue pair.
func (q *sendQueue) abandon(s *shard) {
	q.setKeepsBuffers(s, false)
	s.buffers.putFrom(&q.inlined, q.inlined.Len())
	for _, w := range q.work.Drain() {
		if w.buffer != nil {
			s.buffers.put(w.buffer)
		}
	}
}

// Flush implements [lnd.Flusher].
func (c *connection) Flush(b *lnd.Batch) {
	if b == &c.shard.batch {
		c.shard.flush(c)
		return
	}
	var room [maxUnsignaled]outcome
	sent := room[:0]
	c.mu.Lock()
	if c.isOpen {
		sent = c.flushLocked(b, sent)
	}
	c.batching, c.registered = false, false
	c.mu.Unlock()
	giveBack(sent, b)
}

// kickLocked posts what can go now, unless a batch is about to.
func (c *connection) kickLocked() {
	if c.isOpen && !c.batching {
		c.flushLocked(nil, nil)
	}
}

// flushLocked posts what can go now, and appends the messages that were copied to sent, for the batch to give back.
// Without a batch, each waits for a completion.
func (c *connection) flushLocked(b *lnd.Batch, sent []outcome) []outcome {
	if c.keys.bounce.state == bounceUnbound {
		c.bindBounceBufferLocked()
	}
	for send, ok := c.nextSendLocked(); ok; send, ok = c.nextSendLocked() {
		buffer, isLast, err := c.shard.buffers.get()
		if isShortOfMemory(err) {
			c.postponeSendLocked(send)
			break
		}
		if err != nil {
			return c.failPost(err, sent)
		}
		if copied := c.buildLocked(send, buffer, b); copied != nil {
			sent = append(sent, outcome{owner: copied.message.Owner})
			c.transfers.put(copied)
		}
		c.sent = true
		if isLast {
			c.queue.awaited = true
			c.shortage.retry = sched.Retry{} // the buffer is back within a round trip
		}
	}
	if err := c.queue.post(c.shard, c.qp, c.tag); err != nil {
		return c.failPost(err, sent)
	}
	return sent
}

// failPost ends the connection, and fails the messages that were copied for the post.
func (c *connection) failPost(cause error, sent []outcome) []outcome {
	c.link.Fail(cause)
	for i := range sent {
		sent[i].result.Err = &lnd.ConnError{Peer: c.peer.nid, Stage: lnd.StageEstablished, Err: cause}
	}
	return sent
}

// bindBounceBufferLocked queues the bind. On a device that replays binds it waits for an empty send queue, and a later flush tries again.
func (c *connection) bindBounceBufferLocked() {
	c.queue.awaited = true
	if c.device.quirks.ReplaysBinds && c.queue.work.Len() > 0 {
		return
	}
	buffer := &c.keys.bounce
	buffer.state = bounceBinding
	c.queue.add(bindRequest(buffer.window, buffer.mr, buffer.region.Bytes()), work{role: bindsBounce})
}

// buildLocked adds the work requests of one message. It returns the transfer, if the batch can end that at once.
func (c *connection) buildLocked(send credits.Send[*transfer], buffer *sendBuffer, b *lnd.Batch) (copied *transfer) {
	var m wire.IBMessage
	m.Version, m.Type, m.Credits = wire.IBVersion, wire.Noop, uint8(send.Credits)
	m.Src, m.Dst = c.self, c.remote
	var sink [1]wire.Fragment
	t, w := send.Item, work{buffer: buffer, role: sendsNoop}
	if t != nil {
		m.Type, w.role = t.next, sendsMessage
		t.begun = true
		if send.Kind == credits.Immediate || send.Kind == credits.Request {
			c.unsent.Remove(t.message)
		}
	}
	switch m.Type {
	case wire.Immediate:
		m.Header = t.message.Header
		if m.Header.Type != wire.Get {
			m.Payload = t.message.Data
		}
	case wire.PutReq:
		m.Header, m.Cookie = t.message.Header, t.cookie
		t.awaiting = wire.PutAck
	case wire.GetReq:
		m.Header, m.Cookie = t.message.Header, t.cookie
		sink[0] = c.offerLocked(t)
		m.Key, m.Fragments = t.memory.rkey, sink[:]
		t.awaiting = wire.GetDone
	case wire.PutAck:
		m.Cookie, m.SinkCookie = t.peerCookie, t.cookie
		sink[0] = c.offerLocked(t)
		m.Key, m.Fragments = t.memory.rkey, sink[:]
		t.awaiting = wire.PutDone
	case wire.PutNak, wire.PutDone, wire.GetDone:
		m.Cookie, m.Status = t.peerCookie, t.status
		c.writeLocked(t)
		w.bulk = t.bulk()
		if w.bulk > 0 {
			c.bulk.posts.Push(c.driver.world.Now())
		}
	case wire.Noop, wire.ConnReq, wire.ConnAck: // a NOOP has no body, and the others are never queued
	}
	length := m.Put(buffer.bytes)
	if m.Type == wire.Immediate && t.message.FullSize {
		clear(buffer.bytes[length:]) // or the peer would get the rest of an earlier message
		length = len(buffer.bytes)
	}
	// The hold that the queued message had passes to its answer, or else to its SEND.
	awaitsNoAnswer := t != nil && t.awaiting == 0
	switch {
	case awaitsNoAnswer && m.Type == wire.Immediate && b != nil && (b == &c.shard.batch || !t.message.Confirm):
		copied = t
	case awaitsNoAnswer:
		w.transfer = t
	}
	c.queue.add(rdma.SendWR{Op: rdma.OpSend, Addr: rdma.Addr(buffer.bytes), Length: uint32(length), LKey: buffer.lkey, Signal: w.bulk > 0}, w)
	return copied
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
	if t.memory.slot != nil {
		data = t.memory.slot[:t.status]
	}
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
		if w.buffer != nil {
			s.buffers.put(w.buffer)
		}
		switch w.role {
		case sendsMessage, sendsNoop:
			c.scheduler.Completed(w.role == sendsNoop)
		case bindsBounce:
			c.keys.bounce.state = bounceReady
		case otherWork:
		}
		if w.bulk > 0 {
			c.bulk.completed(w.bulk, c.driver.world.Now())
			c.admitBulkLocked()
		}
		if w.transfer != nil {
			c.unholdLocked(w.transfer)
		}
	}
}
