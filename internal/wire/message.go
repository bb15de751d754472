package wire

import (
	"fmt"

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
