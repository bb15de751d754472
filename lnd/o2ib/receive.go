package o2ib

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

// receiver is the part of a connection that only its shard touches.
type receiver struct {
	started bool
	broken  bool      // the connection is failing: ignore the rest
	early   []arrival // came before ESTABLISHED
	spent   []spentBuffer
}

// arrival is a message that waits for ESTABLISHED.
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
		if c.scheduler.Reposted(spent.kind); spent.buffer != noBuffer {
			s.reposts = append(s.reposts, c.buffers.request(spent.buffer))
		}
	}
	if r.spent = r.spent[:0]; len(s.reposts) == 0 {
		return
	}
	if err := c.qp.PostRecv(s.reposts); err != nil {
		c.link.Fail(err)
	}
}

func (c *connection) received(buffer int, b []byte) {
	r := &c.receiver
	if !r.started {
		if r.early = append(r.early, arrival{buffer, slices.Clone(b)}); len(r.early) > credits.ReceiveBuffers(maxDepth) {
			c.violated(errors.New("more messages than credits before the handshake ended"))
		}
		c.link.DataArrived()
		return
	}
	kind, err := c.handleMessage(b)
	if err != nil {
		c.violated(err)
		return
	}
	r.spent = append(r.spent, spentBuffer{buffer, kind})
}

// handleMessage returns the kind as which the buffer counts when it is posted again.
func (c *connection) handleMessage(b []byte) (credits.Kind, error) {
	s := c.shard
	m := &s.parsed
	if err := m.Parse(b); err != nil {
		return 0, err
	}
	switch {
	case m.Src != c.remote || m.Dst != c.driver.self:
		return 0, fmt.Errorf("a message from %v to %v has the wrong NIDs or stamps for its connection", m.Src.NID, m.Dst.NID)
	case m.Version != wire.IBVersion || m.Type == wire.ConnReq || m.Type == wire.ConnAck:
		return 0, fmt.Errorf("message of type %#x and version %#x on an open connection", m.Type, m.Version)
	}
	kind := kindOf(m.Type)
	s.enter(c)
	err := c.scheduler.Received(kind, int(m.Credits))
	if err == nil && (kind == credits.Answer || kind == credits.Finish) {
		err = c.answeredLocked(m)
	}
	s.leave(c)
	switch {
	case err != nil:
	case m.Type == wire.Immediate:
		err = c.deliver(m)
	case m.Type == wire.GetReq:
		err = c.serveGet(m)
	case m.Type == wire.PutReq:
		return c.acceptPut(m)
	}
	return kind, err
}

func (c *connection) deliver(m *wire.IBMessage) error {
	sink, err := c.driver.host.Receive(process(c.remote.NID), &m.Header)
	if sink != nil {
		copy(sink.Data, m.Payload)
		sink.Owner.Done(lnd.Result{})
	}
	return err
}

func (c *connection) acceptPut(m *wire.IBMessage) (credits.Kind, error) {
	sink, err := c.driver.host.Receive(process(c.remote.NID), &m.Header)
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.transfers.get(sink)
	t.peerCookie = m.Cookie
	if sink != nil && len(sink.Data) > 0 {
		if t.memory, t.result.Err = c.exposeLocked(sink.Data); t.result.Err == nil {
			c.scheduler.Hold()
			c.enqueueLocked(t, wire.PutAck)
			return credits.Noop, nil // its credit is owed after the PUT_DONE
		}
		t.status = -int32(syscall.ENOMEM)
	}
	c.enqueueLocked(t, wire.PutNak) // with status 0, the sender has succeeded
	return credits.Request, nil
}

func capacity(fragments []wire.Fragment) (total int64) {
	for _, f := range fragments {
		total += int64(f.Length)
	}
	return total
}

func (c *connection) serveGet(m *wire.IBMessage) error {
	// A status above what the requester exposed would crash a kernel.
	m.Header.Count = uint32(min(int64(m.Header.Count), capacity(m.Fragments)))
	source, err := c.driver.host.ServeGet(process(c.remote.NID), &m.Header)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.transfers.get(source)
	t.peerCookie = m.Cookie
	switch {
	case source == nil:
		t.status = -int32(syscall.ENODATA)
	case len(source.Data) > 0:
		t.status, t.sink, t.sinkKey = int32(len(source.Data)), append(t.sink, m.Fragments...), m.Key
		if t.memory, t.result.Err = c.sourceLocked(source.Data); t.result.Err != nil {
			t.status = -int32(syscall.ENOMEM)
		}
	}
	c.finishLocked(t, wire.GetDone)
	return nil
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
			t.status, t.result.Err = -int32(syscall.EPROTO), fmt.Errorf("%w: it asks for %d bytes of a PUT of %d", lnd.ErrProtocol, wanted, size)
		}
		c.finishLocked(t, wire.PutDone)
	} else {
		t.result = resultOf(m, int(size))
		c.closeSinkLocked(t)
	}
	c.unholdLocked(t)
	return nil
}

var errShort = errors.New("the peer sent less than the buffer needs")

func resultOf(m *wire.IBMessage, size int) lnd.Result {
	switch status := int(m.Status); {
	case m.Type == wire.GetDone && status == -int(syscall.ENODATA):
		return lnd.Result{Err: lnd.ErrNoMatch}
	case status < 0:
		return lnd.Result{Err: fmt.Errorf("the peer failed the transfer: %w", syscall.Errno(-status))}
	case m.Type != wire.PutNak && status < size:
		// A kernel reports a short reply as sent without writing it, so the bytes cannot be trusted.
		return lnd.Result{Err: fmt.Errorf("%w: %d of %d bytes", errShort, status, size)}
	}
	return lnd.Result{Fetched: m.Type == wire.GetDone, Length: size}
}

// closeSinkLocked ends the peer's access to t's sink, if it has one.
func (c *connection) closeSinkLocked(t *transfer) {
	switch mem := &t.memory; {
	case mem.slot != nil:
		landed := mem.slot[:len(t.message.Data)]
		if t.result.Err == nil {
			copy(t.message.Data, landed)
		}
		clear(landed) // a DONE does not prove that anything was written
	case mem.window != rdma.Window{}:
		t.holds++
		c.queue.add(rdma.SendWR{Op: rdma.OpInvalidate, RKey: mem.window.Key}, work{transfer: t})
	}
}
