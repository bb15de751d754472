package lnet

import (
	"errors"
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/portals"
	"github.com/lnetd/lnetd/internal/wire"
)

const (
	handleIndexBits = 22
	maxDescriptors  = 1 << handleIndexBits
)

// Handle names an operation or an attached buffer. Once that has ended, the handle names nothing, for ever.
type Handle struct{ object uint64 }

// EventKind says what an [Event] reports.
type EventKind uint8

// The kinds of event.
const (
	EventSent     EventKind = iota + 1 // our PUT has ended
	EventFetched                       // our GET has ended
	EventPut                           // a peer has written to an attached buffer
	EventGet                           // a peer has read from an attached buffer
	EventDetached                      // an attached buffer has ended apart from any operation; Err is nil if it was used up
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

	// The rest describes a peer's operation.
	From, To              Process
	Portal                uint32
	MatchBits, HeaderData uint64
	Offset                int       // of Data in the buffer
	Requested             int       // more than len(Data) if it was truncated
	Partition             Partition // in which it arrived
}

// ReplyTo addresses the peer whose operation this was, over the rail that it came by. Unlike a new request, such an
// answer does not fail because the local link is down, while its connection stands: the peer would wait for it in vain.
func (e *Event) ReplyTo(portal uint32, matchBits uint64) Target {
	return Target{NID: e.From.NID, PID: e.From.PID, Source: e.To.NID, Portal: portal, MatchBits: matchBits, isAnswer: true}
}

// Handler takes events. It runs on one of the node's goroutines, never inside
// the call that started the operation, and must not block; it may start other
// operations, but not close the node or change its configuration or peers.
// Events of one attached buffer may be handled concurrently, but the
// one marked Last comes after all others have returned.
type Handler func(Event)

// descriptor is an attached buffer, or an operation of ours. The node's mutex guards it.
type descriptor struct {
	object uint64 // its index in the pool, and a generation above that
	done   chan Event
	use
}

// use is what a descriptor forgets when it is recycled.
type use struct {
	kind     EventKind // of its final event; 0 while it is free
	handler  Handler   // nil for a blocking call, which waits on done and then frees it
	buffer   []byte
	open     bool  // it is on a portal, or waits for a response
	busy     int   // messages that use the buffer
	handling int   // events, none of them the last, whose handlers are running
	ended    bool  // its final event is on the way
	err      error // why it ends early
	deadline ticks // 0 for none; after an abort, when its transfers are cut off

	from      Process // whose messages it takes; zero fields match any
	link      *link   // over which its answer is to come
	linkIndex int
	hop       uint32 // the PID at the link's other end

	// An operation.
	op       operation
	request  *message
	resends  int
	departed bool // a request may have reached the target
	began    time.Duration
	length   int

	// An attached buffer.
	entry             portals.Entry[*descriptor]
	portal            *portal
	space             portals.Space
	puts, gets, noAck bool
}

func (n *Node) newDescriptorLocked(kind EventKind, buffer []byte, handler Handler, timeout time.Duration) (*descriptor, error) {
	if n.closed {
		return nil, ErrClosed
	}
	if n.descriptors.inUse() >= maxDescriptors {
		return nil, fmt.Errorf("%w: %d operations and buffers", ErrOverloaded, maxDescriptors)
	}
	d, fresh := n.descriptors.get()
	if fresh {
		d.object, d.done = uint64(len(n.descriptors.all)-1), make(chan Event, 1)
	}
	d.object += maxDescriptors
	d.kind, d.buffer, d.handler = kind, buffer, handler
	if timeout > 0 {
		d.deadline = n.clock.after(timeout)
	}
	return d, nil
}

func (n *Node) freeDescriptorLocked(d *descriptor) {
	d.use = use{}
	n.descriptors.put(d)
}

func (n *Node) findLocked(object uint64) *descriptor {
	if i := object % maxDescriptors; i < uint64(len(n.descriptors.all)) {
		if d := n.descriptors.all[i]; d.object == object && d.kind != 0 {
			return d
		}
	}
	return nil
}

// follow has d told when a link is lost.
func (d *descriptor) follow(l *link, hop uint32) {
	d.unfollow()
	d.link, d.hop, d.linkIndex = l, hop, len(l.waiters)
	l.waiters = append(l.waiters, d)
}

func (d *descriptor) unfollow() {
	if l := d.link; l != nil {
		last := l.waiters[len(l.waiters)-1]
		l.waiters[d.linkIndex], last.linkIndex = last, d.linkIndex
		l.waiters, d.link = l.waiters[:len(l.waiters)-1], nil
	}
}

// shut stops further messages from finding d.
func (d *descriptor) shut() {
	d.open = false
	if d.portal != nil {
		d.portal.entries.Remove(&d.entry)
	}
	d.unfollow()
}

// endLocked marks e as the last event if nothing holds d any more, and then
// returns the handler to call with it, unless a blocking call takes it.
func (n *Node) endLocked(d *descriptor, e *Event) Handler {
	if d.open || d.busy > 0 || d.handling > 0 || d.ended {
		return nil
	}
	if e.Kind == 0 {
		*e = Event{Kind: d.kind, Err: d.err}
		if d.err == nil {
			e.Data = d.buffer[:d.length]
		} else if d.departed && d.op.to.Portal != wire.PingPortal && !errors.Is(d.err, ErrNoMatch) {
			e.Err = fmt.Errorf("%w (%w)", d.err, ErrUncertain)
		}
		if d.kind != EventDetached {
			n.finishedLocked(d)
		}
	}
	e.Handle, e.Last, d.ended = Handle{d.object}, true, true
	handler := d.handler
	if handler == nil {
		d.done <- *e
	} else {
		n.freeDescriptorLocked(d)
	}
	return handler
}

// Cancel ends an operation or detaches a buffer, unless it has ended. The
// buffer is in use until the event marked Last: a transfer that has begun gets
// half a second to finish, and then its connection is closed.
func (n *Node) Cancel(h Handle) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if d := n.findLocked(h.object); d != nil {
		n.abortLocked(d, ErrCanceled)
	}
}

func (n *Node) abortLocked(d *descriptor, cause error) {
	if d.kind == 0 || d.ended || d.err != nil {
		return
	}
	d.err, d.deadline = cause, n.clock.after(cancelGrace)
	d.shut()
	if m := d.request; m != nil {
		d.err = m.explain(cause)
		n.withdrawLocked(m, d.err)
	}
	var e Event
	if handler := n.endLocked(d, &e); handler != nil {
		n.later.Post(func() { handler(e) })
	}
}
