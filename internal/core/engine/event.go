package engine

import (
	"fmt"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// EventKind says what an [Event] reports. Package lnet describes each value.
type EventKind uint8

// The kinds of event.
const (
	EventSent EventKind = iota + 1
	EventFetched
	EventPut
	EventGet
	EventDetached
)

// Event is the end of an operation, ours or a peer's.
type Event struct {
	Kind EventKind
	// Last says that the handle has ended and its buffer is the caller's again.
	Last   bool
	Handle Handle
	Err    error
	// Data is the part of the buffer that was sent, accepted or filled.
	Data []byte
	// Partition is that in which the handler runs. For a peer's operation, it is the one in which that arrived.
	Partition PartitionID

	// The rest describes a peer's operation.
	// From has the peer's primary NID, on whichever rail the operation came, once discovery or lnet.Config.Peers has told this node of it.
	From, To              wire.Process
	Source                nid.NID // the peer's NID that it was sent from
	Portal                uint32
	MatchBits, HeaderData uint64
	Offset                int // of Data in the buffer
	Requested             int // more than len(Data) if it was truncated

	via *netstate.Link
}

// ReplyTo addresses the peer whose operation this was, over the connection that it came by. Unlike a new request, such an
// answer does not fail because the local link is down, while its connection stands: the peer would wait for it in vain.
func (e *Event) ReplyTo(portal uint32, matchBits uint64) Target {
	return Target{NID: e.Source, PID: e.From.PID, Source: e.To.NID, Portal: portal, MatchBits: matchBits, Partition: e.Partition, isAnswer: true, via: e.via}
}

// Handler takes events. It must not block.
type Handler func(Event)

// delivery is an event that was made under a lock, and goes to its handler once that is released.
type delivery struct {
	handler Handler // nil if there is no event
	event   Event
}

// run calls the handler, apart from the others of the event's partition.
func (d *delivery) run(e *Engine) {
	switch {
	case d.handler == nil:
	case d.event.Partition == 0: // it only wakes a caller who blocks
		d.handler(d.event)
	default:
		handling := &e.partitions[d.event.Partition-1].handling
		handling.Lock()
		d.handler(d.event)
		handling.Unlock()
	}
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
func Cancel(h Handle) { h.abort(ErrCanceled) }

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
