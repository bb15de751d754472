package engine

import (
	"time"

	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/portals"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// Attachment is a buffer, and how peers may use it.
type Attachment struct {
	Portal       uint32
	From         wire.Process // whose messages it takes; zero fields match any
	Bits, Ignore uint64
	Partition    PartitionID

	Buffer          []byte
	Space           portals.Space
	Put, Get, NoAck bool
	Timeout         time.Duration
}

// buffer is an attached buffer. It lies in a stripe, one of many lists of buffers, whose mutex guards it.
type buffer struct {
	stripe   *stripe
	id       uint64 // 0 once it has ended
	node     container.Node[*buffer]
	entry    portals.Entry[*buffer]
	deadline sched.Deadline
	waiter   waiter
	users    container.List[*message] // the messages that are reading or writing it
	bufferState

	_ cpu.CacheLinePad
}

// bufferState is the part of a buffer that is reset for reuse.
type bufferState struct {
	handler           Handler
	bytes             []byte
	space             portals.Space
	from              wire.Process
	portal            uint32
	partition         PartitionID // where the handler of its EventDetached runs
	puts, gets, noAck bool
	open              bool  // it can be matched
	holds             int   // counts its users and running handlers; it is freed only after them
	err               error // why it ends early
}

// bufferPart is the part of a buffer that one PUT or GET uses.
type bufferPart struct {
	data              []byte
	offset, requested int
}

// Attach offers a buffer to peers.
func (e *Engine) Attach(a *Attachment, handler Handler) (Handle, error) {
	if takesRequests := a.Put && a.Space.MaxSize > 0; takesRequests {
		e.buffers.backlog.SuggestLazy(a.Portal)
	}
	s := e.buffers.stripeFor(a)
	s.mu.Lock()
	defer s.mu.Unlock()
	h, err := s.attachLocked(a, handler)
	if err == nil && !e.buffers.backlog.IsEmpty(a.Portal) {
		e.later.Post(func() { h.subject.(*buffer).fill(h.id) })
	}
	return h, err
}

func (s *stripe) attachLocked(a *Attachment, handler Handler) (Handle, error) {
	if s.engine.closed.Load() {
		return Handle{}, lnd.ErrClosed
	}
	if err := s.quota.take(s.engine); err != nil {
		return Handle{}, err
	}
	b := s.free.get()
	if b == nil {
		b = &buffer{stripe: s}
	}
	s.lastID++
	b.id = s.lastID
	b.bufferState = bufferState{
		handler: handler, bytes: a.Buffer, space: a.Space, from: a.From, portal: a.Portal, puts: a.Put, gets: a.Get, noAck: a.NoAck, open: true,
		partition: max(a.Partition, 1),
	}
	b.entry = portals.Entry[*buffer]{Bits: a.Bits, Ignore: a.Ignore, Value: b}
	s.entries.Insert(&b.entry)
	s.buffers.Push(&b.node, b)
	s.open.Add(1)
	if a.Timeout > 0 {
		s.deadlines.SetLocked(&b.deadline, b, a.Timeout)
	}
	return b.handle(), nil
}

func (b *buffer) handle() Handle { return Handle{b, b.id} }

// takeLocked returns the part of the buffer that a PUT or GET names, if it fits.
func (b *buffer) takeLocked(h *wire.Header) (bufferPart, bool) {
	requested, wanted := h.Length, h.Length
	if h.Type == wire.Get {
		requested, wanted = h.Count, min(h.Count, wire.MTU)
	}
	offset, length, ok := b.space.Take(h.Offset, wanted)
	if !ok {
		return bufferPart{}, false
	}
	if b.space.Exhausted() {
		b.shutLocked()
	}
	return bufferPart{data: b.bytes[offset:][:length], offset: offset, requested: int(requested)}, true
}

// holdLocked begins a peer's use of a part of the buffer, and describes that in e.
func (b *buffer) holdLocked(e *Event, a *arrival, part *bufferPart) {
	h := a.Header
	b.holds++
	e.Kind, e.Handle, e.Data = EventPut, b.handle(), part.data
	if h.Type == wire.Get {
		e.Kind = EventGet
	}
	e.From, e.To, e.Source = a.sender(), h.Dst, h.Src.NID
	e.Portal, e.MatchBits, e.HeaderData = h.Portal, h.MatchBits, h.HeaderData
	e.Offset, e.Requested = part.offset, part.requested
	e.Partition, e.via = a.lane.partition.id(), a.lane.link
}

// lendLocked gives a message its part of the buffer, until takeBack.
func (b *buffer) lendLocked(m *message, a *arrival, part *bufferPart) {
	m.buffer, m.Data = b, part.data
	b.holdLocked(&m.event, a, part)
	b.users.Push(&m.bufferNode, m)
}

// takeBack makes the event of a message that has ended. The caller passes d to deliver.
func (b *buffer) takeBack(m *message, err error, d *delivery) {
	d.event = m.event
	if err != nil {
		d.event.Err, d.event.Data = err, nil
	}
	b.stripe.mu.Lock()
	m.bufferNode.Remove()
	b.endUseLocked(d)
	b.stripe.mu.Unlock()
}

// endUseLocked readies the event of a peer's operation for deliver.
func (b *buffer) endUseLocked(d *delivery) {
	d.handler = b.handler
	// A buffer that ends with room left gets an event of its own, which says why.
	if b.space.Exhausted() && b.holds == 1 {
		d.event.Last = true
		b.freeLocked()
	}
}

// deliver runs the handler. The operation keeps its hold until the handler returns, so that the event marked Last comes after all others.
func (b *buffer) deliver(d *delivery) {
	e := b.stripe.engine
	d.run(e)
	if !d.event.Last && b.unhold(d) {
		d.run(e)
	}
}

// unhold drops one hold. If that ends the buffer, it puts the last event in d.
func (b *buffer) unhold(d *delivery) (ended bool) {
	s := b.stripe
	s.mu.Lock()
	b.holds--
	if ended = !b.open && b.holds == 0; ended {
		d.handler, d.event = b.handler, Event{Kind: EventDetached, Last: true, Handle: b.handle(), Err: b.err, Partition: b.partition}
		if b.err == nil {
			d.event.Data = b.bytes[:0]
		}
		b.freeLocked()
	}
	s.mu.Unlock()
	return ended
}

// shutLocked stops further messages from finding the buffer.
func (b *buffer) shutLocked() {
	if b.open {
		b.open = false
		b.stripe.entries.Remove(&b.entry)
		b.stripe.open.Add(-1)
	}
	// If the caller retries, the buffer stays tied to its lane, so that a silent path fails it even in mid-transfer.
	if b.waiter.resendClass != callerRetries || b.err != nil {
		b.waiter.leave(b.err == nil)
	}
}

func (b *buffer) freeLocked() {
	s := b.stripe
	b.waiter.leave(b.err == nil)
	b.id, b.bufferState = 0, bufferState{}
	b.node.Remove()
	s.deadlines.StopLocked(&b.deadline)
	s.quota.giveBack(s.engine)
	if !b.deadline.HasFired() {
		s.free.put(b, maxFreeBuffers)
	}
}

// await ties the buffer to the lane of the request that the peer will answer through it, so that a lost link detaches it.
func (b *buffer) await(id uint64, request *outbound) {
	var lost error
	b.stripe.mu.Lock()
	inTransfer := request.resendClass == callerRetries && b.err == nil && !b.users.Empty()
	if b.id == id && (b.open || inTransfer) {
		lost = b.waiter.await(request, b.handle())
	}
	b.stripe.mu.Unlock()
	if lost != nil {
		b.answerLost(id, request.lane, lost)
	}
}

// Expire detaches a buffer that has outlived its timeout. A buffer whose deadline has fired is never recycled, so any id but 0 is still its own.
func (b *buffer) Expire() {
	if d, failed := b.fail(ErrTimeout, cancelGrace, func() bool { return b.id != 0 }); failed {
		d.runLater(b.stripe.engine)
	}
}

func (b *buffer) abort(id uint64, cause error) {
	e := b.stripe.engine
	if d, failed := b.fail(cause, cancelGrace, func() bool { return b.id == id }); failed {
		sched.Preempt(e.config.World)
		d.runLater(e)
	}
}

// answerLost detaches the buffer if it still waits on lane l. A transfer that has begun may be on another link, so it gets the full timeout.
func (b *buffer) answerLost(id uint64, l *lane, cause error) {
	e := b.stripe.engine
	if d, failed := b.fail(e.wrapPathLost(l.link, cause), e.timeout(), func() bool { return b.id == id && b.waiter.lane == l }); failed {
		d.runLater(e)
	}
}

// fail detaches the buffer if applies, called under the lock, returns true. Transfers that have begun may run for grace longer.
// If failed is true, the caller must call d.runLater.
func (b *buffer) fail(cause error, grace time.Duration, applies func() bool) (d delivery, failed bool) {
	s := b.stripe
	s.mu.Lock()
	if !applies() || b.err != nil {
		s.mu.Unlock()
		return d, false
	}
	s.engine.later.Hold()
	b.err = cause
	b.shutLocked()
	b.holds++ // so that it is not recycled under the walk
	inUse := !b.users.Empty()
	s.mu.Unlock()
	if inUse {
		container.Walk(&b.users, &s.mu, func(m *message) (*message, bool) {
			m.interrupt(cause, grace)
			return nil, false
		}, nil)
	}
	b.unhold(&d) // d stays blank while the buffer is in use
	return d, true
}
