package lnet

import "github.com/lnetd/lnetd/internal/core/engine"

// Handle names an operation or an attached buffer. Once that has ended, the handle names nothing, for ever.
type Handle = engine.Handle

// EventKind says what an [Event] reports.
type EventKind = engine.EventKind

// The kinds of event.
const (
	EventSent     = engine.EventSent     // our PUT has ended
	EventFetched  = engine.EventFetched  // our GET has ended
	EventPut      = engine.EventPut      // a peer has written to an attached buffer
	EventGet      = engine.EventGet      // a peer has read from an attached buffer
	EventDetached = engine.EventDetached // an attached buffer has ended apart from any operation; Err is nil only if it was used up
)

// Event is the end of an operation, ours or a peer's. Its method ReplyTo addresses that peer.
type Event = engine.Event

// Handler takes events. It runs on one of the node's goroutines, never inside
// the call that started the operation, and must not block; it may start other
// operations, but not close the node or change its configuration or peers.
//
// Handlers never overlap if their events have the same Partition, so state that is kept for each partition needs no lock.
// Events of one attached buffer may be in several partitions at once, but the one marked Last comes after all others have returned.
type Handler = engine.Handler

// Cancel ends an operation or detaches a buffer, unless it has ended. The
// buffer is in use until the event marked Last: a transfer that has begun gets
// half a second to finish, and then its connection is closed. On a silent path it gets no time.
// A buffer's last event has [ErrCanceled], unless that transfer has used the buffer up.
func (n *Node) Cancel(h Handle) { engine.Cancel(h) }
