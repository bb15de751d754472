package o2ib

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

// receiver is the part of a connection that only its shard touches.
type receiver struct {
	started bool
	entered bool      // it is in the shard's batch
	broken  bool      // the connection is failing: ignore the rest
	early   []arrival // came before ESTABLISHED
	spent   []spentBuffer
	parked  []parked

	tookLast         bool // of the shared receive buffers: see retire.go
	lastReceiveTimer sched.Timer
}

// arrival is a received buffer that has to wait.
type arrival struct {
	buffer int
	bytes  []byte
}

// noBuffer stands for one of the shard's, which the shard posts again itself.
const noBuffer = -1

// spentBuffer waits to be posted again, which frees what kind stands for.
type spentBuffer struct {
	buffer int
	kind   credits.Kind
}

func (c *connection) startReceiving() {
	r := &c.receiver
	r.started = true
	for _, a := range r.early {
		if !r.broken {
			c.received(a.buffer, a.bytes)
		}
	}
	r.early = nil
}

// repostLocked comes before the flush, since a credit is owed only once its buffer is posted.
func (c *connection) repostLocked() {
	s, r := c.shard, &c.receiver
	s.reposts = s.reposts[:0]
	for _, spent := range r.spent {
		c.scheduler.Reposted(spent.kind)
		if spent.buffer != noBuffer {
			s.reposts = append(s.reposts, c.buffers.request(spent.buffer))
		}
	}
	r.spent = r.spent[:0]
	if len(s.reposts) == 0 {
		return
	}
	if err := c.qp.PostRecv(s.reposts); err != nil {
		c.link.Fail(err)
	}
}

func (r *receiver) spend(buffer int, kind credits.Kind) {
	r.spent = append(r.spent, spentBuffer{buffer, kind})
}

func (c *connection) received(buffer int, b []byte) {
	r := &c.receiver
	if !r.started {
		r.early = append(r.early, arrival{buffer, slices.Clone(b)})
		if len(r.early) > credits.ReceiveBuffers(maxDepth) {
			c.violated(lnd.Overdrawn.Because(errors.New("more messages than credits before the handshake ended")))
		}
		c.link.DataArrived()
		return
	}
	if err := c.handleMessage(buffer, b); err != nil {
		c.violated(err)
	}
}

func (c *connection) handleMessage(buffer int, b []byte) error {
	s := c.shard
	m := &s.parsed
	if err := m.Parse(b); err != nil {
		return lnd.Malformed.Because(err)
	}
	switch {
	case m.Src != c.remote || m.Dst != c.self:
		return lnd.Misaddressed.Because(fmt.Errorf("a message from %v to %v has the wrong NIDs or incarnations for its connection", m.Src.NID, m.Dst.NID))
	case m.Version != wire.IBVersion || m.Type == wire.ConnReq || m.Type == wire.ConnAck:
		return lnd.Malformed.Because(fmt.Errorf("message of type %#x and version %#x on an open connection", m.Type, m.Version))
	}
	kind := kindOf(m.Type)
	s.enter(c)
	err := lnd.Overdrawn.Because(c.scheduler.Received(kind, int(m.Credits)))
	if err == nil && (kind == credits.Answer || kind == credits.Finish) {
		err = lnd.BadAnswer.Because(c.answeredLocked(m))
	}
	s.leave(c)
	switch {
	case err != nil:
		return err
	case kind == credits.Immediate || kind == credits.Request:
		return c.deliver(m, buffer)
	}
	c.receiver.spend(buffer, kind)
	return nil
}

// deliver offers an LNet message to the host.
func (c *connection) deliver(m *wire.IBMessage, buffer int) error {
	a := &c.shard.arrival
	a.From, a.Whole, a.Payload, a.Direct = process(c.remote.NID), m.Type == wire.Immediate, m.Payload, m.Type == wire.GetReq
	if a.Direct {
		// A status above what the requester exposed would crash a kernel.
		m.Header.Count = uint32(min(int64(m.Header.Count), capacity(m.Fragments)))
	}
	message, err := c.inbox.Receive(a)
	if err != nil {
		return err
	}
	isParked := message != nil && message.Parked.Load()
	if m.Type != wire.Immediate || isParked {
		c.beginTransfer(m, buffer, message)
		return nil
	}
	if message != nil {
		copy(message.Data, m.Payload)
		message.Owner.Done(lnd.Result{}, a.Batch)
	}
	c.receiver.spend(buffer, credits.Immediate)
	return nil
}

// exposeSinkLocked readies the sink of a PUT_REQ, if it has one. It returns false if that has to wait for memory.
func (c *connection) exposeSinkLocked(t *transfer) bool {
	if t.message == nil || len(t.message.Data) == 0 {
		return true
	}
	t.memory, t.result.Err = c.exposeLocked(t.message.Data)
	return !c.waitsLocked(t, t.result.Err)
}

// answerPutLocked follows exposeSinkLocked, and reports whether the payload is wanted.
func (c *connection) answerPutLocked(t *transfer) bool {
	if sink := t.message; sink != nil && len(sink.Data) > 0 {
		if t.result.Err == nil {
			c.scheduler.Hold()
			c.offerSinkLocked(t)
			return true
		}
		t.status = -int32(syscall.ENOMEM)
	}
	c.enqueueLocked(t, wire.PutNak) // with status 0, the sender has succeeded
	return false
}

// offerSinkLocked sends the PUT_ACK once the sink holds nothing of another peer's, since a DONE does not prove that anything was written.
func (c *connection) offerSinkLocked(t *transfer) {
	sink := t.message.Data
	switch needsClearing := t.message.Stale && t.memory.slot == nil; { // a slot is zero, and is copied over all of the sink
	case needsClearing && len(sink) >= leastAside:
		c.setAsideLocked(t, true)
		return
	case needsClearing:
		clear(sink)
	}
	c.enqueueLocked(t, wire.PutAck)
}

func capacity(fragments []wire.Fragment) (total int64) {
	for _, f := range fragments {
		total += int64(f.Length)
	}
	return total
}

func (c *connection) answerGetLocked(t *transfer) {
	switch source := t.message; {
	case source == nil:
		t.status = -int32(syscall.ENODATA)
	case len(source.Data) > 0:
		t.status = int32(len(source.Data))
		t.memory, t.result.Err = c.sourceLocked(source.Data)
		if t.result.Err != nil {
			t.status = -int32(syscall.ENOMEM)
		}
	}
	c.enqueueLocked(t, wire.GetDone)
}

func (c *connection) answeredLocked(m *wire.IBMessage) error {
	awaited := m.Type
	if awaited == wire.PutNak {
		awaited = wire.PutAck
	}
	t := c.transfers.awaiting(m.Cookie, awaited)
	if t == nil {
		return fmt.Errorf("message of type %#x for the unknown cookie %#x", m.Type, m.Cookie)
	}
	size := int64(len(t.message.Data))
	if m.Type == wire.GetDone && int64(m.Status) > size {
		return fmt.Errorf("GET_DONE reports %d bytes for a sink of %d", m.Status, size)
	}
	t.awaiting = 0
	if m.Type == wire.PutAck {
		t.peerCookie, t.sink, t.sinkKey = m.SinkCookie, append(t.sink, m.Fragments...), m.Key
		if wanted := capacity(m.Fragments); wanted <= size {
			t.status = int32(wanted)
		} else {
			t.status, t.result.Err = -int32(syscall.EPROTO), lnd.BadAnswer.Because(fmt.Errorf("it asks for %d bytes of a PUT of %d", wanted, size))
		}
		c.enqueueLocked(t, wire.PutDone)
	} else {
		t.result = resultOf(m, int(size))
		if m.Type != wire.PutNak { // which answers a source
			c.closeSinkLocked(t)
		}
	}
	c.unholdLocked(t)
	return nil
}

func resultOf(m *wire.IBMessage, size int) lnd.Result {
	switch status := int(m.Status); {
	case m.Type == wire.GetDone && status == -int(syscall.ENODATA):
		return lnd.Result{Err: lnd.ErrNoMatch}
	case status < 0:
		return lnd.Result{Err: fmt.Errorf("the peer failed the transfer: %w", syscall.Errno(-status))}
	case m.Type != wire.PutNak && status < size:
		// A kernel reports a short reply as sent without writing it, so the bytes cannot be trusted.
		return lnd.Result{Err: fmt.Errorf("%w: %d of %d bytes", lnd.ErrTruncated, status, size)}
	}
	return lnd.Result{Fetched: m.Type == wire.GetDone, Length: size}
}

// closeSinkLocked ends the peer's access to t's sink.
func (c *connection) closeSinkLocked(t *transfer) {
	switch mem := &t.memory; {
	case mem.staging != nil && len(mem.slot) >= leastAside:
		c.setAsideLocked(t, false)
	case mem.slot != nil:
		t.emptySlot()
	case mem.window != rdma.Window{}:
		t.holds++
		c.queue.add(rdma.SendWR{Op: rdma.OpInvalidate, RKey: mem.window.Key}, work{transfer: t})
	}
}

// copyPiece is how much is copied and then cleared at a time, so that the clear finds it in the L1 cache.
const copyPiece = 16 << 10

// emptySlot copies what the peer wrote into t's sink, and leaves the slot zeroed for the next transfer.
func (t *transfer) emptySlot() {
	written := t.memory.slot[:len(t.message.Data)]
	sink := t.message.Data
	for piece := range slices.Chunk(written, copyPiece) {
		if t.result.Err == nil {
			sink = sink[copy(sink, piece):]
		}
		clear(piece) // a DONE does not prove that anything was written
	}
}
