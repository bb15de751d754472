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
	// maxUnsignaledQueues is how many of a full-size shard's connections may have such requests. They hold
	// their send buffers until more traffic comes, which must not be so for thousands of idle peers.
	maxUnsignaledQueues = 8
)

// work is what the completion of one work request releases.
type work struct {
	transfer    *transfer
	buffer      sendBuffer // of a SEND
	kind        credits.Kind
	bulk        int  // bytes of the WRITEs before it
	bindsBounce bool // it binds the bounce buffer's window
}

// sendQueue mirrors the queue pair's send queue. Requests that do not fit wait
// in the backlog. Few are signaled: a completion's id says how many it covers.
type sendQueue struct {
	size, posted int
	signalEvery  int  // requests, at the latest
	unsignaled   int  // posted since the last that was signaled
	awaited      bool // something waits for a completion of the backlog
	backlog      []rdma.SendWR
	work         container.Ring[work] // of the posted requests, then of the backlog
}

// fit adapts the queue to the agreed depth, which may be far below the one that it was made for.
// The scheduler may stop at that many sends, and one of them must then have asked for a completion.
func (q *sendQueue) fit(depth int) { q.signalEvery = min(depth, q.size/4, maxUnsignaled) }

func (q *sendQueue) add(wr rdma.SendWR, w work) {
	isNoop := w.kind == credits.Noop && w.buffer.bytes != nil
	if w.transfer != nil || isNoop {
		q.awaited = true
	}
	q.backlog = append(q.backlog, wr)
	q.work.Push(w)
}

func (q *sendQueue) post(s *shard, qp rdma.QP, tag workID) error {
	batch := q.backlog[:min(len(q.backlog), q.size-q.posted)]
	if len(batch) == 0 {
		return nil
	}
	// A completion that nothing needs would cost a wake-up.
	wasUnsignaled := q.unsignaled > 0
	leavesBacklog := len(batch) < len(q.backlog)
	tooManyRequests := q.unsignaled+len(batch) >= q.signalEvery
	tooManyQueues := !wasUnsignaled && int(s.unsignaledQueues.Load()) >= s.size.unsignaledQueues
	if q.awaited || leavesBacklog || tooManyRequests || tooManyQueues {
		batch[len(batch)-1].Signal = true
	}
	q.awaited = q.awaited && leavesBacklog
	for i := range batch {
		batch[i].ID = uint64(tag | workSend)
		q.unsignaled++
		if batch[i].Signal {
			batch[i].ID |= uint64(q.unsignaled)
			q.unsignaled = 0
		}
	}
	switch isUnsignaled := q.unsignaled > 0; {
	case isUnsignaled && !wasUnsignaled:
		s.unsignaledQueues.Add(1)
	case wasUnsignaled && !isUnsignaled:
		s.unsignaledQueues.Add(-1)
	}
	err := qp.PostSend(batch)
	q.posted += len(batch)
	q.backlog = q.backlog[:copy(q.backlog, q.backlog[len(batch):])]
	return err
}

// abandon returns the buffers of a destroyed queue pair.
func (q *sendQueue) abandon(s *shard) {
	if q.unsignaled > 0 {
		s.unsignaledQueues.Add(-1)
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
			c.link.Fail(err)
			return
		}
		c.buildLocked(send, buffer, onShard)
		c.sent = true
		if isLast {
			c.queue.awaited = true
			c.shortage.retry = sched.Retry{} // the buffer is back within a round trip
		}
	}
	if err := c.queue.post(c.shard, c.qp, c.tag); err != nil {
		c.link.Fail(err)
	}
}

// bindBounceBufferLocked queues the bind. On a device that replays binds it waits for an empty send queue, and a later flush tries again.
func (c *connection) bindBounceBufferLocked() {
	c.queue.awaited = true
	if c.device.quirks.ReplaysBinds && c.queue.work.Len() > 0 {
		return
	}
	buffer := &c.keys.bounce
	buffer.state = bounceBinding
	c.queue.add(bindRequest(buffer.window, buffer.mr, buffer.region.Bytes()), work{bindsBounce: true})
}

// buildLocked adds the work requests of one message.
func (c *connection) buildLocked(send credits.Send[*transfer], buffer sendBuffer, onShard bool) {
	m := wire.IBMessage{Version: wire.IBVersion, Type: wire.Noop, Credits: uint8(send.Credits), Src: c.self, Dst: c.remote}
	var sink [1]wire.Fragment
	t, w := send.Item, work{buffer: buffer, kind: send.Kind}
	if t != nil {
		m.Type = t.next
		t.begun = true
		if send.Kind == credits.Immediate || send.Kind == credits.Request {
			c.unsent.Remove(t.message)
		}
	}
	switch m.Type {
	case wire.Immediate:
		m.Header = t.message.Header
		if m.Header.Type != lnd.Get {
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
	length := m.Put(buffer.bytes[:])
	if m.Type == wire.Immediate && t.message.FullSize {
		clear(buffer.bytes[length:]) // or the peer would get the rest of an earlier message
		length = len(buffer.bytes)
	}
	// The hold that the queued message had passes to its answer, or else to its SEND.
	awaitsNoAnswer := t != nil && t.awaiting == 0
	switch {
	case awaitsNoAnswer && m.Type == wire.Immediate && onShard:
		c.unholdLocked(t)
	case awaitsNoAnswer:
		w.transfer = t
	}
	c.queue.add(rdma.SendWR{Op: rdma.OpSend, Addr: rdma.Addr(buffer.bytes[:]), Length: uint32(length), LKey: buffer.lkey, Signal: w.bulk > 0}, w)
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
	if t.memory.staging != nil {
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
		if w.buffer.bytes != nil {
			s.buffers.put(w.buffer)
			c.scheduler.Completed(w.kind)
		}
		if w.bulk > 0 {
			c.bulk.completed(w.bulk, c.driver.world.Now())
			c.admitBulkLocked()
		}
		if w.bindsBounce {
			c.keys.bounce.state = bounceReady
		}
		if w.transfer != nil {
			c.unholdLocked(w.transfer)
		}
	}
}
