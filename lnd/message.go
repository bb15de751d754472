package lnd

import (
	"fmt"
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/base/recall"
	"github.com/lnetd/lnetd/nid"
)

const (
	// MTU is the largest payload of one message, on every network.
	MTU = 1 << 20
	// DefaultPID is the process id that all Lustre nodes use.
	DefaultPID = 12345
	// UserPID flags a process that can be reached only over a connection that it opened.
	UserPID = 0x80000000
)

// Process is one end of a message.
type Process struct {
	NID nid.NID `json:"nid"`
	PID uint32  `json:"pid"`
}

// IsUser reports whether the PID carries the [UserPID] flag.
func (p Process) IsUser() bool { return p.PID&UserPID != 0 }

// String returns Lustre's form, such as 12345-192.0.2.1@tcp.
func (p Process) String() string {
	if p.IsUser() {
		return fmt.Sprintf("U%d-%v", p.PID&^UserPID, p.NID)
	}
	return fmt.Sprintf("%d-%v", p.PID, p.NID)
}

// Type is the kind of an LNet message.
type Type uint32

// The message types, with their wire values.
const (
	Ack Type = iota
	Put
	Get
	Reply
)

// Handle ties a response to its request. Only its creator interprets it.
type Handle struct{ Instance, Object uint64 }

// NoAck is the handle of a PUT that asks for no acknowledgement.
func NoAck() Handle { return Handle{^uint64(0), ^uint64(0)} }

// Header is an LNet message header.
type Header struct {
	Dst, Src   Process
	Type       Type
	Length     uint32 // of the payload
	Handle     Handle
	MatchBits  uint64 // PUT, GET, ACK
	HeaderData uint64 // PUT
	Portal     uint32 // PUT, GET
	Offset     uint32 // PUT, GET
	Count      uint32 // bytes wanted (GET) or accepted (ACK)
}

// Message is a transfer that the node lends to a driver. The driver calls
// Owner.Done exactly once, and only when neither it nor a peer can touch Data
// any more. It holds none of its locks during that call.
type Message struct {
	Header Header
	// Hop is the other end of the connection.
	Hop Process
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
