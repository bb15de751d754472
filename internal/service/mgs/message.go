package mgs

// Lustre's RPC messages, as far as reading a configuration log needs them. A message is a
// header, the lengths of its buffers, and the buffers, each padded to 8 bytes. The first is the RPC's own body.

import (
	"encoding/binary"
	"fmt"
	"syscall"
)

const (
	messageMagic = 0x0BD00BD3
	// fromMGC, in the security flavour, names the kind of client. The flavour itself is null.
	fromMGC = 3 << 24

	kindRequest, kindError, kindReply = 4711, 4712, 4713

	// maxReply is more than an MGS ever sends.
	maxReply   = 16 << 10
	maxBuffers = 32
	// usedBuffers is how many of a reply's or a command's buffers are looked at.
	usedBuffers = 3
)

var order = binary.LittleEndian

// malformed is the error for a reply or a log that breaks the format.
func malformed(format string, args ...any) error {
	return fmt.Errorf("the MGS sent a malformed reply: "+format, args...)
}

// operation is an opcode, with the version of the service that it belongs to.
type operation struct{ code, version uint32 }

const generalService, logService, mgsService = 0x10003, 0x50003, 0x60003

var (
	opConnect    = operation{250, generalService}
	opDisconnect = operation{251, generalService}
	opReadTable  = operation{256, mgsService}
	opPing       = operation{400, generalService}
	opOpenLog    = operation{501, logService}
	opNextBlock  = operation{502, logService}
	opLogHeader  = operation{503, logService}
)

type messageHeader struct {
	Buffers, Flavour, Magic, ReplySize uint32
	// Flags stays 0, so the server sends no early replies, and puts its reply at offset 0.
	Checksum, Flags, _, _ uint32
}

type rpcBody struct {
	Export                   uint64
	Kind, Version, Operation uint32
	Status                   int32
	_                        [36]byte
	ConnectFlags, Connection uint32
	_                        [116]byte
}

// encode takes a struct of fixed size.
func encode[T any](value T) []byte {
	b, _ := binary.Append(nil, order, value) // it fails only on a type without a fixed size
	return b
}

func decode[T any](b []byte, what string) (value T, err error) {
	if _, err := binary.Decode(b, order, &value); err != nil {
		return value, malformed("its %s has only %d bytes", what, len(b))
	}
	return value, nil
}

func padded(length int) int { return (length + 7) &^ 7 }

func pad(b []byte) []byte { return append(b, make([]byte, padded(len(b))-len(b))...) }

// splitBuffers reads the lengths at the start of b, which is a multiple of 8 bytes into its message or record.
// It returns at least usedBuffers, of which those that b lacks are empty.
func splitBuffers(b []byte, count uint32) ([][]byte, error) {
	if count > maxBuffers || len(b) < padded(4*int(count)) {
		return nil, malformed("%d buffers in %d bytes", count, len(b))
	}
	buffers, rest := make([][]byte, max(count, usedBuffers)), b[padded(4*int(count)):]
	for i := range count {
		length := order.Uint32(b[4*i:])
		if length > uint32(len(rest)) {
			return nil, malformed("a buffer of %d bytes where %d are left", length, len(rest))
		}
		buffers[i] = rest[:length]
		rest = rest[min(padded(int(length)), len(rest)):]
	}
	return buffers, nil
}

func packMessage(flavour uint32, body rpcBody, buffers ...[]byte) []byte {
	buffers = append([][]byte{encode(body)}, buffers...)
	b := encode(messageHeader{Buffers: uint32(len(buffers)), Flavour: flavour, Magic: messageMagic, ReplySize: maxReply})
	for _, buffer := range buffers {
		b = order.AppendUint32(b, uint32(len(buffer)))
	}
	for _, buffer := range buffers {
		b = append(pad(b), buffer...)
	}
	return pad(b)
}

type message struct {
	body    rpcBody
	buffers [][]byte // after the body
}

// parseReply returns a [syscall.Errno] if the server reports a failure.
func parseReply(b []byte) (m message, err error) {
	header, err := decode[messageHeader](b, "header")
	if err != nil {
		return m, err
	}
	if header.Magic != messageMagic || header.Buffers == 0 {
		return m, malformed("it is no little-endian Lustre message (magic %#x, %d buffers)", header.Magic, header.Buffers)
	}
	buffers, err := splitBuffers(b[binary.Size(header):], header.Buffers)
	if err != nil {
		return m, err
	}
	m.buffers = buffers[1:]
	m.body, err = decode[rpcBody](buffers[0], "body")
	switch {
	case err != nil:
		return m, err
	case m.body.Status < 0 && (m.body.Kind == kindReply || m.body.Kind == kindError):
		return m, syscall.Errno(-int64(m.body.Status))
	case m.body.Kind != kindReply:
		return m, malformed("it is of kind %d", m.body.Kind)
	}
	return m, nil
}
