package wire

import (
	"fmt"

	"github.com/lnetd/lnetd/nid"
)

// Form is the size of the NIDs in an LNet header.
type Form bool

// The two forms.
const (
	Short Form = false
	Large Form = true
)

const (
	shortHeaderSize = 72
	largeHeaderSize = 96
	tailSize        = 56 // what follows the two NIDs
)

// HeaderSize returns the length of an LNet header.
func (f Form) HeaderSize() int {
	if f == Large {
		return largeHeaderSize
	}
	return shortHeaderSize
}

func putLargeNID(b []byte, n nid.NID) { *(*[nid.LargeSize]byte)(b) = n.Large() }

func largeNID(b []byte) (nid.NID, error) { return nid.FromLarge([nid.LargeSize]byte(b)) }

// PutHeader writes h at the start of b.
func (f Form) PutHeader(b []byte, h *Header) {
	if f == Large {
		putLargeNID(b, h.Dst.NID)
		putLargeNID(b[nid.LargeSize:], h.Src.NID)
	} else {
		le.PutUint64(b, h.Dst.NID.Short())
		le.PutUint64(b[8:], h.Src.NID.Short())
	}
	tail := (*[tailSize]byte)(b[f.HeaderSize()-tailSize:])
	le.PutUint32(tail[0:], h.Dst.PID)
	le.PutUint32(tail[4:], h.Src.PID)
	le.PutUint32(tail[8:], uint32(h.Type))
	le.PutUint32(tail[12:], h.Length)
	le.PutUint64(tail[16:], h.Handle.Instance)
	le.PutUint64(tail[24:], h.Handle.Object)
	body := tail[32:]
	clear(body)
	switch h.Type {
	case Ack:
		le.PutUint64(body, h.MatchBits)
		le.PutUint32(body[8:], h.Count)
	case Put:
		le.PutUint64(body, h.MatchBits)
		le.PutUint64(body[8:], h.HeaderData)
		le.PutUint32(body[16:], h.Portal)
		le.PutUint32(body[20:], h.Offset)
	case Get:
		le.PutUint64(body, h.MatchBits)
		le.PutUint32(body[8:], h.Portal)
		le.PutUint32(body[12:], h.Offset)
		le.PutUint32(body[16:], h.Count)
	case Reply: // it has only the handle
	}
}

// ParseHeader reads the header at the start of b, which holds at least [Form.HeaderSize] bytes.
func (f Form) ParseHeader(b []byte, h *Header) (err error) {
	*h = Header{}
	if f == Large {
		if h.Dst.NID, err = largeNID(b); err != nil {
			return err
		}
		if h.Src.NID, err = largeNID(b[nid.LargeSize:]); err != nil {
			return err
		}
	} else {
		h.Dst.NID, h.Src.NID = nid.FromShort(le.Uint64(b)), nid.FromShort(le.Uint64(b[8:]))
	}
	tail := (*[tailSize]byte)(b[f.HeaderSize()-tailSize:])
	h.Dst.PID, h.Src.PID = le.Uint32(tail[0:]), le.Uint32(tail[4:])
	h.Type, h.Length = Type(le.Uint32(tail[8:])), le.Uint32(tail[12:])
	h.Handle = Handle{Instance: le.Uint64(tail[16:]), Object: le.Uint64(tail[24:])}
	body := tail[32:]
	var limit uint32
	switch h.Type {
	case Ack:
		h.MatchBits, h.Count = le.Uint64(body), le.Uint32(body[8:])
	case Put:
		h.MatchBits, h.HeaderData = le.Uint64(body), le.Uint64(body[8:])
		h.Portal, h.Offset = le.Uint32(body[16:]), le.Uint32(body[20:])
		limit = MTU
	case Get:
		h.MatchBits, h.Portal = le.Uint64(body), le.Uint32(body[8:])
		h.Offset, h.Count = le.Uint32(body[12:]), le.Uint32(body[16:])
	case Reply:
		limit = MTU
	default:
		return fmt.Errorf("unknown LNet message type %d", h.Type)
	}
	if h.Length > limit {
		return fmt.Errorf("LNet message of type %d with %d payload bytes, above its limit of %d", h.Type, h.Length, limit)
	}
	return nil
}
