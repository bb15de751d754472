package engine

import (
	"fmt"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

// EventKind has the values of lnet.EventKind.
type EventKind uint8

// The kinds of event.
const (
	EventSent EventKind = iota + 1
	EventFetched
	EventPut
	EventGet
	EventDetached
)

// Event has the fields of lnet.Event, which documents them.
type Event struct {
	Kind   EventKind
	Last   bool
	Handle Handle
	Err    error
	Data   []byte

	From, To              lnd.Process
	Source                nid.NID
	Portal                uint32
	MatchBits, HeaderData uint64
	Offset, Requested     int
	Partition             int         // from 1
	Via                   *peers.Link // by which it came
}

// Handler takes events. It must not block.
type Handler interface{ Handle(Event) }

// HandlerFunc is a function as a [Handler].
type HandlerFunc func(Event)

// Handle implements [Handler].
func (f HandlerFunc) Handle(e Event) { f(e) }

// delivery is an event that was made under a lock, and goes to its handler once that is released.
type delivery struct {
	handler Handler // nil if there is no event
	event   Event
}

// run calls the handler, apart from the others of the event's partition.
func (d *delivery) run(e *Engine) {
	if d.handler == nil {
		return
	}
	if isForProgram := d.event.Partition > 0; isForProgram {
		p := e.partitions[d.event.Partition-1]
		p.handling.Lock()
		defer p.handling.Unlock()
	}
	d.handler.Handle(d.event)
}

// runLater keeps a handler off the stack of a caller who may hold locks of its own. It releases the hold on the engine's
// queue that the caller took before it made the event: Close no longer sees what has ended, and would not wait otherwise.
func (d *delivery) runLater(e *Engine) {
	if d.handler != nil {
		own := *d
		e.later.Post(func() { own.run(e) })
	}
	e.later.Release()
}

// Handle names an operation or an attached buffer. Those are recycled, but an id is never used twice for one of them.
type Handle struct {
	subject subject
	id      uint64
}

// subject is an operation or an attached buffer. Its methods do nothing unless it still has the id.
type subject interface {
	abort(id uint64, cause error)
	// answerLost says that the lane over which an answer was to come cannot bring it.
	answerLost(id uint64, l *lane, cause error)
}

func (h Handle) abort(cause error) {
	if h.subject != nil {
		h.subject.abort(h.id, cause)
	}
}

// Cancel ends an operation or detaches a buffer, unless it has ended.
func (h Handle) Cancel() { h.abort(ErrCanceled) }

const (
	maxHandles = 1 << 22
	quotaChunk = 64
)

// quota is a partition's or a stripe's part of maxHandles. It is reserved in chunks, so that the shared count is seldom written.
type quota struct{ spare int }

func (q *quota) take(e *Engine) error {
	reserved := &e.handles
	if q.spare == 0 {
		if reserved.Add(quotaChunk) > maxHandles {
			reserved.Add(-quotaChunk)
			e.limitReached(handlesLimit, nid.NID{})
			return fmt.Errorf("%w: %d operations and buffers", ErrOverloaded, maxHandles)
		}
		q.spare = quotaChunk
	}
	q.spare--
	return nil
}

func (q *quota) giveBack(e *Engine) {
	q.spare++
	if q.spare > 4*quotaChunk {
		q.spare -= quotaChunk
		e.handles.Add(-quotaChunk)
	}
}
