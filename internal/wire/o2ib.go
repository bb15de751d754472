package wire

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/lnetd/lnetd/nid"
)

// The constants of the o2ib protocol.
const (
	ibMagic        = 0x0BE91B91
	IBVersion      = 0x12
	IBVersionOld   = 0x11
	IBMessageSize  = 4096
	IBMaxFragments = 257
	// IBMaxImmediate is the largest payload that travels inside a message.
	IBMaxImmediate = IBMessageSize - ibAfterHeader

	ibCommonSize  = 48
	ibAfterHeader = ibCommonSize + shortHeaderSize
	fragmentSize  = 12
)

// IBType is the type of an o2ib message.
type IBType uint8

// The o2ib message types.
const (
	ConnReq   IBType = 0xC0
	ConnAck   IBType = 0xC1
	Noop      IBType = 0xD0
	Immediate IBType = 0xD1
	PutReq    IBType = 0xD2
	PutNak    IBType = 0xD3
	PutAck    IBType = 0xD4
	PutDone   IBType = 0xD5
	GetReq    IBType = 0xD6
	GetDone   IBType = 0xD7
)

// fixedSize is the length without payload or fragments; 0 for an unknown type.
func (t IBType) fixedSize() int {
	switch t {
	case Noop:
		return ibCommonSize
	case ConnReq, ConnAck:
		return 56
	case PutNak, PutDone, GetDone:
		return 60
	case PutAck:
		return 72
	case Immediate:
		return ibAfterHeader
	case PutReq:
		return 128
	case GetReq:
		return 136
	}
	return 0
}

// IBEnd is one end of an o2ib connection.
type IBEnd struct {
	NID         nid.NID
	Incarnation uint64 // names one lifetime of the interface
}

// IBLimits are the terms that a handshake settles.
type IBLimits struct {
	Depth, Fragments uint16
	MessageSize      uint32
}

func (l IBLimits) put(b []byte) {
	le.PutUint16(b, l.Depth)
	le.PutUint16(b[2:], l.Fragments)
	le.PutUint32(b[4:], l.MessageSize)
}

func (o Order) limits(b []byte) IBLimits { return IBLimits{o.u16(b), o.u16(b[2:]), o.u32(b[4:])} }

// Fragment is a piece of a remote sink.
type Fragment struct {
	Addr   uint64
	Length uint32
}

// IBMessage is an o2ib message. Its type says which of the later fields count.
type IBMessage struct {
	Version  uint16
	Type     IBType
	Credits  uint8
	Src, Dst IBEnd

	Limits     IBLimits   // CONNREQ, CONNACK
	Header     Header     // IMMEDIATE, PUT_REQ, GET_REQ
	Payload    []byte     // IMMEDIATE; after Parse it points into the input
	Cookie     uint64     // requests and answers
	SinkCookie uint64     // PUT_ACK
	Status     int32      // PUT_NAK, PUT_DONE, GET_DONE
	Key        uint32     // PUT_ACK, GET_REQ
	Fragments  []Fragment // PUT_ACK, GET_REQ
}

// Put writes m at the start of b and returns its length. It sends no checksum,
// because kernels disagree on how to compute one.
func (m *IBMessage) Put(b []byte) int {
	size := m.Type.fixedSize()
	body := b[ibCommonSize:]
	switch m.Type {
	case Noop:
	case ConnReq, ConnAck:
		m.Limits.put(body)
	case Immediate:
		Short.PutHeader(body, &m.Header)
		size += copy(b[size:], m.Payload)
	case PutReq, GetReq:
		Short.PutHeader(body, &m.Header)
		le.PutUint64(b[ibAfterHeader:], m.Cookie)
	case PutAck:
		le.PutUint64(body, m.Cookie)
		le.PutUint64(body[8:], m.SinkCookie)
	case PutNak, PutDone, GetDone:
		le.PutUint64(body, m.Cookie)
		le.PutUint32(body[8:], uint32(m.Status))
	}
	if m.Type == PutAck || m.Type == GetReq {
		le.PutUint32(b[size-8:], m.Key)
		le.PutUint32(b[size-4:], uint32(len(m.Fragments)))
		for _, f := range m.Fragments {
			le.PutUint32(b[size:], f.Length)
			le.PutUint64(b[size+4:], f.Addr)
			size += fragmentSize
		}
	}
	le.PutUint32(b, ibMagic)
	le.PutUint16(b[4:], m.Version)
	b[6], b[7] = byte(m.Type), m.Credits
	le.PutUint32(b[8:], uint32(size))
	le.PutUint32(b[12:], 0)
	le.PutUint64(b[16:], m.Src.NID.Short())
	le.PutUint64(b[24:], m.Src.Incarnation)
	le.PutUint64(b[32:], m.Dst.NID.Short())
	le.PutUint64(b[40:], m.Dst.Incarnation)
	return size
}

// Bytes returns m in a buffer of its own.
func (m *IBMessage) Bytes() []byte {
	b := make([]byte, m.Type.fixedSize()+len(m.Payload)+fragmentSize*len(m.Fragments))
	return b[:m.Put(b)]
}

// Parse reads and validates a message. It reuses the memory of m.Fragments.
func (m *IBMessage) Parse(b []byte) error {
	if len(b) < ibCommonSize {
		return fmt.Errorf("o2ib message of only %d bytes", len(b))
	}
	o, ok := orderOf(b, ibMagic)
	if !ok {
		return ErrMagic
	}
	m.Version, m.Type, m.Credits = o.u16(b[4:]), IBType(b[6]), b[7]
	fixed, size := m.Type.fixedSize(), int64(o.u32(b[8:]))
	switch {
	case m.Version != IBVersion && m.Version != IBVersionOld:
		return fmt.Errorf("unknown o2ib version %#x", m.Version)
	case fixed == 0:
		return fmt.Errorf("unknown o2ib message type %#x", m.Type)
	case size < int64(fixed) || size > int64(len(b)):
		return fmt.Errorf("o2ib message of type %#x claims %d bytes, needs %d and has %d", m.Type, size, fixed, len(b))
	}
	b = b[:size]
	if sum := o.u32(b[12:]); sum != 0 && sum != ibChecksum(b, false) && sum != ibChecksum(b, true) {
		return errors.New("o2ib message with a wrong checksum")
	}
	m.Src = IBEnd{nid.FromShort(o.u64(b[16:])), o.u64(b[24:])}
	m.Dst = IBEnd{nid.FromShort(o.u64(b[32:])), o.u64(b[40:])}
	if !m.Src.NID.IsValid() {
		return errors.New("o2ib message without a source NID")
	}
	return m.parseBody(b, o)
}

// Cookies are echoed byte for byte, so they are read as they are written: little-endian.
func (m *IBMessage) parseBody(b []byte, o Order) error {
	body, fixed := b[ibCommonSize:], m.Type.fixedSize()
	m.Payload, m.Fragments = nil, m.Fragments[:0]
	switch m.Type {
	case Noop:
	case ConnReq, ConnAck:
		m.Limits = o.limits(body)
	case PutNak, PutDone, GetDone:
		m.Cookie, m.Status = le.Uint64(body), int32(o.u32(body[8:]))
	case PutAck:
		m.Cookie, m.SinkCookie = le.Uint64(body), le.Uint64(body[8:])
		return m.parseDescriptor(b[fixed-8:], o)
	case Immediate:
		if err := Short.ParseHeader(body, &m.Header); err != nil {
			return err
		}
		if int(m.Header.Length) > len(b)-fixed {
			return fmt.Errorf("IMMEDIATE claims %d payload bytes and has %d", m.Header.Length, len(b)-fixed)
		}
		m.Payload = b[fixed:][:m.Header.Length]
	case PutReq, GetReq:
		if err := Short.ParseHeader(body, &m.Header); err != nil {
			return err
		}
		m.Cookie = le.Uint64(b[ibAfterHeader:])
		if m.Type == GetReq && m.Header.Type == Get {
			return m.parseDescriptor(b[fixed-8:], o)
		}
		hasPayload := m.Header.Type == Put || m.Header.Type == Reply
		if m.Type == GetReq || !hasPayload {
			return fmt.Errorf("o2ib message of type %#x carries LNet type %d", m.Type, m.Header.Type)
		}
	}
	return nil
}

func (m *IBMessage) parseDescriptor(b []byte, o Order) error {
	m.Key = o.u32(b)
	count, list := o.u32(b[4:]), b[8:]
	if count == 0 || count > IBMaxFragments || int(count)*fragmentSize > len(list) {
		return fmt.Errorf("o2ib descriptor claims %d fragments in %d bytes", count, len(list))
	}
	for ; count > 0; count, list = count-1, list[fragmentSize:] {
		m.Fragments = append(m.Fragments, Fragment{Length: o.u32(list), Addr: o.u64(list[4:])})
	}
	return nil
}

// ibChecksum sums a message. Whether bytes are signed depends on the sender's compiler.
func ibChecksum(b []byte, signed bool) uint32 {
	var sum uint32
	for i, c := range b {
		sum = bits.RotateLeft32(sum, 1)
		switch {
		case i >= 12 && i < 16: // the checksum field
		case signed:
			sum += uint32(int8(c))
		default:
			sum += uint32(c)
		}
	}
	return max(sum, 1)
}
