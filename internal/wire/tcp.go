package wire

import (
	"errors"
	"fmt"
	"io"

	"github.com/lnetd/lnetd/nid"
)

const (
	acceptorMagic = 0xACCE7100
	protoMagic    = 0x45726963

	// HelloShort is the version of HELLO for IPv4 NIDs.
	HelloShort = 3
	// HelloLarge is the version of HELLO for IPv6 NIDs.
	HelloLarge = 4

	maxHelloAddresses = 16
)

// ErrVersion says that the peer speaks LNet in a version that we do not.
var ErrVersion = errors.New("unsupported protocol version")

// AppendRequest appends the connection request that opens a tcp connection to target.
func AppendRequest(b []byte, target nid.NID) []byte {
	b = le.AppendUint32(b, acceptorMagic)
	if target.IsLarge() {
		large := target.Large()
		return append(le.AppendUint32(b, 2), large[:]...)
	}
	return le.AppendUint64(le.AppendUint32(b, 1), target.Short())
}

// AppendVersionQuery appends a request in a version that does not exist. LNet answers it with a request, whatever its NIDs.
func AppendVersionQuery(b []byte) []byte { return le.AppendUint32(le.AppendUint32(b, protoMagic), 0) }

// ReadRequest reads a connection request, and no more, and returns its target.
func ReadRequest(r io.Reader) (nid.NID, error) {
	var b [nid.LargeSize]byte
	if _, err := io.ReadFull(r, b[:8]); err != nil {
		return nid.NID{}, err
	}
	o, ok := orderOf(b[:], acceptorMagic)
	if !ok {
		if _, future := orderOf(b[:], protoMagic); future {
			return nid.NID{}, ErrVersion
		}
		return nid.NID{}, ErrMagic
	}
	switch o.u32(b[4:]) {
	case 1:
		_, err := io.ReadFull(r, b[:8])
		return nid.FromShort(o.u64(b[:])), err
	case 2:
		if _, err := io.ReadFull(r, b[:]); err != nil {
			return nid.NID{}, err
		}
		return nid.FromLarge(b)
	}
	return nid.NID{}, ErrVersion
}

// ConnType is what a tcp connection is for, in the view of the side that names it.
type ConnType uint32

// The connection types.
const (
	ConnAny ConnType = iota
	ConnControl
	ConnBulkIn
	ConnBulkOut
	// ConnNone is a listener's refusal: try again.
	ConnNone ConnType = 0xFFFFFFFF
)

// Inverse returns the type in the other side's view, or ConnNone for an unknown one.
func (t ConnType) Inverse() ConnType {
	switch t { //nolint:exhaustive // ConnNone and unknown types are alike
	case ConnAny, ConnControl:
		return t
	case ConnBulkIn:
		return ConnBulkOut
	case ConnBulkOut:
		return ConnBulkIn
	default:
		return ConnNone
	}
}

func (t ConnType) String() string {
	if t > ConnBulkOut {
		return "none"
	}
	return [...]string{"any", "control", "bulk-in", "bulk-out"}[t]
}

// Hello is the greeting that each side of a tcp connection sends.
type Hello struct {
	Order                          Order // set by ReadHello
	Version                        uint32
	Src, Dst                       Process
	SrcIncarnation, DstIncarnation uint64
	Type                           ConnType
}

// Form returns the form of LNet headers on the connection.
func (h *Hello) Form() Form { return h.Version == HelloLarge }

// Append appends h to b.
func (h *Hello) Append(b []byte) []byte {
	b = le.AppendUint32(le.AppendUint32(b, protoMagic), h.Version)
	if h.Form() == Large {
		src, dst := h.Src.NID.Large(), h.Dst.NID.Large()
		b = append(append(b, src[:]...), dst[:]...)
	} else {
		b = le.AppendUint64(le.AppendUint64(b, h.Src.NID.Short()), h.Dst.NID.Short())
	}
	b = le.AppendUint32(le.AppendUint32(b, h.Src.PID), h.Dst.PID)
	b = le.AppendUint64(le.AppendUint64(b, h.SrcIncarnation), h.DstIncarnation)
	return le.AppendUint32(le.AppendUint32(b, uint32(h.Type)), 0)
}

// ReadHello reads a HELLO, and no more. With [ErrVersion] the version is still set.
func ReadHello(r io.Reader) (h Hello, err error) {
	const tailSize = 32
	var buf [2*nid.LargeSize + tailSize]byte
	if _, err := io.ReadFull(r, buf[:8]); err != nil {
		return h, err
	}
	o, ok := orderOf(buf[:], protoMagic)
	if !ok {
		return h, ErrMagic
	}
	h.Order, h.Version = o, o.u32(buf[4:])
	b := buf[:]
	switch h.Version {
	case HelloShort:
		b = buf[:16+tailSize]
	case HelloLarge:
	default:
		return h, fmt.Errorf("%w %d", ErrVersion, h.Version)
	}
	if _, err := io.ReadFull(r, b); err != nil {
		return h, err
	}
	if h.Form() == Large {
		if h.Src.NID, err = largeNID(b); err != nil {
			return h, err
		}
		h.Dst.NID, _ = largeNID(b[nid.LargeSize:]) // never checked, by either side
	} else {
		h.Src.NID, h.Dst.NID = nid.FromShort(o.u64(b)), nid.FromShort(o.u64(b[8:]))
	}
	tail := b[len(b)-tailSize:]
	h.Src.PID, h.Dst.PID = o.u32(tail), o.u32(tail[4:])
	h.SrcIncarnation, h.DstIncarnation = o.u64(tail[8:]), o.u64(tail[16:])
	h.Type = ConnType(o.u32(tail[24:]))
	addresses := o.u32(tail[28:])
	switch {
	case !h.Src.NID.IsValid():
		return h, errors.New("HELLO without a sender NID")
	case addresses > maxHelloAddresses:
		return h, fmt.Errorf("HELLO with %d addresses", addresses)
	case h.Form() == Short:
		_, err = io.ReadFull(r, buf[:4*addresses])
	}
	return h, err
}

// FrameSize is the length of the header before each tcp frame.
const FrameSize = 24

const (
	frameNoop    = 0xC0
	frameMessage = 0xC1
)

// Frame is the header of a tcp frame.
type Frame struct {
	Message bool // an LNet header follows; otherwise a NOOP
	// On a message, A asks for a zero-copy ack. B acknowledges; on a NOOP, so does A.
	A, B uint64
}

// Put writes f at the start of b.
func (f Frame) Put(b []byte) {
	b = b[:FrameSize]
	kind := uint64(frameNoop)
	if f.Message {
		kind = frameMessage
	}
	le.PutUint64(b, kind) // and no checksum
	le.PutUint64(b[8:], f.A)
	le.PutUint64(b[16:], f.B)
}

// ParseFrame reads the frame header at the start of b.
func (o Order) ParseFrame(b []byte) (Frame, error) {
	b = b[:FrameSize]
	kind := o.u32(b)
	if kind != frameNoop && kind != frameMessage {
		return Frame{}, fmt.Errorf("unknown frame type %#x", kind)
	}
	return Frame{Message: kind == frameMessage, A: o.u64(b[8:]), B: o.u64(b[16:])}, nil
}
