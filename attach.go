package lnet

import (
	"errors"
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/portals"
	"github.com/lnetd/lnetd/lnd"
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
	// RemoteOffset lets each operation say where it begins. Otherwise each begins where the one before ended.
	RemoteOffset bool
	// MaxSize, if set, is the room offered to each operation. The buffer detaches once less is left.
	MaxSize int
	// Truncate accepts part of an operation that does not fit. Otherwise that is dropped.
	Truncate bool
	// NoAck leaves PUTs unacknowledged.
	NoAck bool
	// Timeout, if set, detaches the buffer with [ErrTimeout] after that long.
	Timeout time.Duration
}

type portal struct {
	entries portals.Portal[*descriptor]
	lazy    bool
	backlog []*heldPut
}

func checkPortal(portal uint32) error {
	if portal == 0 || portal >= portals.Count {
		return fmt.Errorf("portal %d: use 1 to %d, since 0 is LNet's own", portal, portals.Count-1)
	}
	return nil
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
func (n *Node) Attach(portal uint32, match Match, md MD, handler Handler) (Handle, error) {
	if err := errors.Join(checkPortal(portal), md.check(handler)); err != nil {
		return Handle{}, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	d, err := n.newDescriptorLocked(EventDetached, md.Buffer, handler, md.Timeout)
	if err != nil {
		return Handle{}, err
	}
	d.open, d.from, d.portal = true, Process{NID: match.From, PID: match.PID}, &n.portals[portal]
	d.puts, d.gets, d.noAck = md.Put, md.Get, md.NoAck
	d.space = portals.Space{Length: len(md.Buffer), MaxSize: md.MaxSize, Threshold: md.Threshold, RemoteOffset: md.RemoteOffset, Truncate: md.Truncate}
	d.entry = portals.Entry[*descriptor]{Bits: match.Bits, Ignore: match.Ignore, Value: d}
	d.portal.entries.Insert(&d.entry)
	if len(d.portal.backlog) > 0 {
		n.replayLater(d.portal)
	}
	return Handle{d.object}, nil
}

// findBufferLocked returns the first attached buffer that takes a PUT or GET.
func (n *Node) findBufferLocked(h *lnd.Header) *descriptor {
	if h.Portal >= portals.Count {
		return nil
	}
	d, _ := n.portals[h.Portal].entries.Find(h.MatchBits, func(d *descriptor) bool {
		return (h.Type == lnd.Put && d.puts || h.Type == lnd.Get && d.gets) &&
			(d.from.PID == 0 || d.from.PID == h.Src.PID) &&
			(!d.from.NID.IsValid() || n.peers.Same(d.from.NID, h.Src.NID))
	})
	return d
}

// placeLocked lends m the part of d's buffer that its request names, or says why not.
func (m *message) placeLocked(d *descriptor) DropCause {
	if d == nil {
		return DropNoMatch
	}
	h := &m.Header
	kind, requested, wanted := EventPut, h.Length, h.Length
	if h.Type == lnd.Get {
		kind, requested, wanted = EventGet, h.Count, min(h.Count, MTU)
	}
	offset, length, ok := d.space.Take(h.Offset, wanted)
	if !ok {
		return DropNoRoom
	}
	if d.space.Exhausted() {
		d.shut()
	}
	d.busy++
	m.descriptor, m.Data = d, d.buffer[offset:][:length]
	m.event = Event{
		Kind: kind, Handle: Handle{d.object}, Data: m.Data, From: h.Src, To: h.Dst,
		Portal: h.Portal, MatchBits: h.MatchBits, HeaderData: h.HeaderData, Offset: offset, Requested: int(requested), Partition: 1,
	}
	return ""
}
