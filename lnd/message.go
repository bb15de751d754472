package lnd

import (
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/base/recall"
	"github.com/lnetd/lnetd/internal/wire"
)

// Type is the kind of an LNet message, as a program names it in a fault rule.
type Type = wire.Type

// The message types.
const (
	Ack   = wire.Ack
	Put   = wire.Put
	Get   = wire.Get
	Reply = wire.Reply
)

// Message is a transfer that the node lends to a driver. The driver calls
// Owner.Done exactly once, and only when neither it nor a peer can touch Data
// any more. It holds none of its locks during that call.
type Message struct {
	Header wire.Header
	// Hop is the other end of the connection.
	Hop wire.Process
	// Data is the payload to send, or the sink to fill. On an outgoing GET it is
	// nil unless the reply is known to fill it; a driver may then fetch it directly.
	Data  []byte
	Owner Owner
	// Parked, on an incoming message, says that the host is not ready. The driver holds the
	// peer back and leaves Data alone until it is clear, which [Driver.Resume] announces.
	Parked atomic.Bool
	// Stale says that a sink holds another peer's bytes. A driver that cannot tell
	// whether the peer has written all of it clears it first.
	Stale bool
	// FullSize, on an outgoing GET, has the driver pad the message so that it fills the largest packet that its connection may send.
	// Any LNet skips the padding, and an answer proves that such packets pass.
	FullSize bool
	// Confirm, on an outgoing message, asks o2ib to give it back only once the peer's adapter has it, so that one message
	// shows a silent path. That is skipped for what a connection's own shard sends, whose peer has just been heard.
	Confirm bool

	// Partition, on an outgoing message, asks for a connection that [Host.Place] has put there. Without one, any will do.
	Partition int
	// Outlet, if set, is shared by all messages to one hop from one partition. The driver may
	// keep there the connections that they take, which saves each message a search of its peers: 3 ns for 28.
	Outlet *atomic.Value

	slot recall.Slot[*Message]
}

// DriverSlot is private to this module's drivers. It holds the message's place in
// a driver's queue, and is clean again when the message goes back to its owner.
func (m *Message) DriverSlot() *recall.Slot[*Message] { return &m.slot }

// Owner takes a [Message] back.
type Owner interface {
	// Done gets the batch of the goroutine that calls it, or nil.
	Done(Result, *Batch)
}

// Result is the outcome of a [Message].
type Result struct {
	Err error
	// Unsent says that none of a failed message has left this node.
	Unsent bool
	// Fetched says that a GET was answered directly into Data, with Length bytes. No REPLY follows.
	Fetched bool
	Length  int
}

// Finish gives messages back to their owners, all with one result.
func Finish(messages []*Message, result Result) {
	for _, m := range messages {
		m.Owner.Done(result, nil)
	}
}
