// Package wire holds the codecs of LNet and the protocols around it. Encoders
// write little-endian; decoders take either byte order where a peer may choose.
package wire

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

var le = binary.LittleEndian

// ErrMagic says that the bytes are not of the expected protocol.
var ErrMagic = errors.New("unknown magic number")

// Order is a sender's byte order.
type Order bool

// The two byte orders.
const (
	LittleEndian Order = false
	BigEndian    Order = true
)

// orderOf learns the sender's byte order from the magic at the start of b.
func orderOf(b []byte, magic uint32) (Order, bool) {
	got := le.Uint32(b)
	return got != magic, got == magic || got == bits.ReverseBytes32(magic)
}

func (o Order) u16(b []byte) uint16 {
	if o == BigEndian {
		return binary.BigEndian.Uint16(b)
	}
	return le.Uint16(b)
}

func (o Order) u32(b []byte) uint32 {
	if o == BigEndian {
		return binary.BigEndian.Uint32(b)
	}
	return le.Uint32(b)
}

func (o Order) u64(b []byte) uint64 {
	if o == BigEndian {
		return binary.BigEndian.Uint64(b)
	}
	return le.Uint64(b)
}
