package lnet

import (
	"github.com/lnetd/lnetd/internal/engine"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

// Handle names an operation or an attached buffer. Once that has ended, the handle names nothing, for ever.
type Handle struct{ handle engine.Handle }

// EventKind says what an [Event] reports.
type EventKind uint8

// The kinds of event.
const (
	EventSent     EventKind = iota + 1 // our PUT has ended
	EventFetched                       // our GET has ended
	EventPut                           // a peer has written to an attached buffer
	EventGet                           // a peer has read from an attached buffer
	EventDetached                      // an attached buffer has ended apart from any operation; Err is nil only if it was used up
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
	Partition Partition

	// The rest describes a peer's operation.
	// From has the peer's primary NID, on whichever rail the operation came, once discovery or [Config.Peers] has told this node of it.
	From, To              Process
	Source                nid.NID // the peer's NID that it was sent from
	Portal                uint32
	MatchBits, HeaderData uint64
	Offset                int // of Data in the buffer
	Requested             int // more than len(Data) if it was truncated

	via *peers.Link
}

// ReplyTo addresses the peer whose operation this was, over the connection that it came by. Unlike a new request, such an
// answer does not fail because the local link is down, while its connection stands: the peer would wait for it in vain.
func (e *Event) ReplyTo(portal uint32, matchBits uint64) Target {
	return Target{NID: e.Source, PID: e.From.PID, Source: e.To.NID, Portal: portal, MatchBits: matchBits, Partition: e.Partition, isAnswer: true, via: e.via}
}

// Handler takes events. It runs on one of the node's goroutines, never inside
// the call that started the operation, and must not block; it may start other
// operations, but not close the node or change its configuration or peers.
//
// Handlers never overlap if their events have the same Partition, so state that is kept for each partition needs no lock.
// Events of one attached buffer may be in several partitions at once, but the one marked Last comes after all others have returned.
type Handler func(Event)

// engineHandler is a Handler as the engine calls it. Converting to it allocates nothing.
type engineHandler Handler

func (h engineHandler) Handle(e engine.Event) {
	h(Event{
		Kind: EventKind(e.Kind), Last: e.Last, Handle: Handle{e.Handle}, Err: e.Err, Data: e.Data, From: e.From, To: e.To, Source: e.Source, Portal: e.Portal,
		MatchBits: e.MatchBits, HeaderData: e.HeaderData, Offset: e.Offset, Requested: e.Requested, Partition: Partition(e.Partition), via: e.Via,
	})
}

// Cancel ends an operation or detaches a buffer, unless it has ended. The
// buffer is in use until the event marked Last: a transfer that has begun gets
// half a second to finish, and then its connection is closed. On a silent path it gets no time.
// A buffer's last event has [ErrCanceled], unless that transfer has used the buffer up.
func (n *Node) Cancel(h Handle) { h.handle.Cancel() }
