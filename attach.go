package lnet

import (
	"errors"
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/portals"
	"github.com/lnetd/lnetd/nid"
)

// Match says which operations a buffer takes.
type Match struct {
	From nid.NID // any NID of that peer; unset matches all
	PID  uint32  // 0 matches all
	// An operation's match bits must equal Bits, except where Ignore has a one.
	Bits, Ignore uint64
	// Partition, if set, makes the buffer the first choice of what arrives in that partition, and the last choice
	// of all else. A busy service attaches request buffers in each partition, so that its cores share no lock.
	Partition Partition
}

// MD is a memory descriptor: a buffer, and how peers may use it.
type MD struct {
	Buffer   []byte
	Put, Get bool // which operations it takes
	// Threshold is the number of operations after which it detaches; 0 is no limit.
	Threshold int
	// RemoteOffset lets each operation say where it begins, with [Target.Offset].
	// Otherwise that is ignored, and each begins where the one before ended.
	RemoteOffset bool
	// MaxSize, if set, is the room offered to each operation. The buffer detaches once less is left.
	// With Put it makes the portal lazy, so that a service loses no request between one buffer and the next: see [Node.SetLazy].
	MaxSize int
	// Truncate accepts part of an operation that does not fit. Otherwise that is dropped.
	Truncate bool
	// NoAck leaves PUTs unacknowledged.
	NoAck bool
	// Timeout, if set, detaches the buffer with [ErrTimeout] after that long.
	Timeout time.Duration
}

func isPortal(portal uint32) bool { return portal > 0 && portal < portals.Count }

func badPortal(portal uint32) error {
	return fmt.Errorf("portal %d: use 1 to %d, since 0 is LNet's own", portal, portals.Count-1)
}

func (md *MD) check(handler Handler) error {
	switch {
	case handler == nil:
		return errors.New("an attached buffer needs a handler, to learn when it is free again")
	case !md.Put && !md.Get:
		return errors.New("the buffer allows neither PUT nor GET")
	case md.Threshold < 0 || md.MaxSize < 0 || md.MaxSize > len(md.Buffer) || md.Timeout < 0:
		return errors.New("the buffer's Threshold, MaxSize or Timeout is out of range")
	}
	return nil
}

// Attach offers a buffer to peers on a portal, from 1 to 63. It belongs to the
// node until the event marked Last. Buffers with ignore bits are tried first, and otherwise the oldest.
// Buffers without ignore bits share a lock only if the low halves of their Bits are alike.
func (n *Node) Attach(portal uint32, match Match, md MD, handler Handler) (Handle, error) {
	switch {
	case !isPortal(portal):
		return Handle{}, badPortal(portal)
	case !n.hasPartition(match.Partition):
		return Handle{}, n.badPartition(match.Partition)
	}
	if err := md.check(handler); err != nil {
		return Handle{}, err
	}
	return n.engine.Attach(&engine.Attachment{
		Portal: portal, From: Process{NID: match.From, PID: match.PID}, Bits: match.Bits, Ignore: match.Ignore, Partition: match.Partition,
		Buffer: md.Buffer, Put: md.Put, Get: md.Get, NoAck: md.NoAck, Timeout: md.Timeout,
		Space: portals.Space{Length: len(md.Buffer), MaxSize: md.MaxSize, Threshold: md.Threshold, RemoteOffset: md.RemoteOffset, Truncate: md.Truncate},
	}, handler)
}

// SetLazy makes a portal hold unmatched PUTs until a buffer for them is attached: for up to the node's
// timeout, and up to 65,536 messages and 64 MiB from one sender. Turning that off drops those held, and outranks [MD.MaxSize].
func (n *Node) SetLazy(portal uint32, lazy bool) error {
	if !isPortal(portal) {
		return badPortal(portal)
	}
	n.engine.SetLazy(portal, lazy)
	return nil
}
