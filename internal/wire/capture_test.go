package wire_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/lnetd/lnetd/internal/wire"
)

// replay decodes a capture of stock nodes, encodes each message again, and counts them by kind.
type replay struct {
	*testing.T
	seen map[string]int
}

// same compares an encoding with the original, which may hold leftovers in the ranges that are unused.
func (r replay) same(kind string, original, encoded []byte, unused ...[2]int) {
	r.Helper()
	r.seen[kind]++
	original = slices.Clone(original)
	for _, span := range unused {
		clear(original[span[0]:span[1]])
	}
	if !bytes.Equal(original, encoded) {
		r.Errorf("%s:\n  stock %x\n  ours  %x", kind, original, encoded)
	}
}

func (r replay) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func unusedOfHeader(at int, h *wire.Header) [2]int {
	return [2]int{at + 32 + map[wire.Type]int{wire.Ack: 28, wire.Put: 40, wire.Get: 36, wire.Reply: 16}[h.Type], at + 72}
}

func (r replay) payload(b []byte) {
	var m wire.Selftest
	if ping, err := wire.ParsePing(b); err == nil {
		encoded := ping.Bytes()
		r.same("ping buffer", b[:len(encoded)], encoded)
	} else if len(b) == wire.SelftestSize && m.Parse((*[wire.SelftestSize]byte)(b)) == nil {
		var encoded [wire.SelftestSize]byte
		m.Put(&encoded)
		// Where the fields end, by message type. Stock replies carry leftovers beyond that.
		end := map[byte]int{1: 80, 3: 44, 5: 48, 9: 44, 11: 84, 13: 28, 15: 36}[b[8]]
		if end == 0 {
			end = wire.SelftestSize
		}
		r.same("selftest", b, encoded[:], [2]int{end, wire.SelftestSize})
	}
}

func (r replay) o2ib(kind string, b []byte) {
	var m wire.IBMessage
	if m.Parse(b) != nil {
		r.seen["refused"]++
		return
	}
	b = b[:binary.LittleEndian.Uint32(b[8:])]
	if m.Type == wire.Noop { // the request of the wrong type still has a CONNREQ's body, which a NOOP does not use
		b = slices.Concat(b[:8], []byte{48}, b[9:48])
	}
	if m.Type == wire.Immediate || m.Type == wire.PutReq || m.Type == wire.GetReq {
		r.same(kind, b, m.Bytes(), unusedOfHeader(48, &m.Header))
	} else {
		r.same(kind, b, m.Bytes())
	}
	r.payload(m.Payload)
}

func (r replay) roce(packet []byte) {
	const sendOnly, datagram, request, reject, reply = 0x04, 0x64, 0x10, 0x12, 0x13
	switch body := packet[12 : len(packet)-4]; packet[0] {
	case sendOnly:
		r.o2ib("o2ib message", body)
	case datagram:
		switch mad := body[8:]; binary.BigEndian.Uint16(mad[16:]) {
		case request:
			r.o2ib("o2ib handshake", mad[24+140+36:])
		case reply:
			r.o2ib("o2ib handshake", mad[24+36:])
		case reject:
			if decoded, ok := wire.ParseReject(mad[24+84:]); ok {
				r.same("reject", mad[24+84:][:24], decoded.Bytes())
			}
		}
	}
}

func (r replay) stream(b []byte) {
	reader := bytes.NewReader(b)
	read := func() []byte { // since the last call
		n := len(b) - reader.Len()
		part := b[:n]
		b = b[n:]
		return part
	}
	if target, err := wire.ReadRequest(reader); err == nil {
		r.same("tcp request", read(), wire.AppendRequest(nil, target))
	}
	reader.Reset(b)
	if hello, err := wire.ReadHello(reader); err == nil {
		r.same("hello", read(), hello.Append(nil))
	}
	for len(b) > 0 {
		frame, err := wire.LittleEndian.ParseFrame(b)
		r.must(err)
		encoded := make([]byte, wire.FrameSize+wire.Short.HeaderSize())
		frame.Put(encoded)
		if !frame.Message {
			r.same("tcp noop", b[:wire.FrameSize], encoded[:wire.FrameSize])
			b = b[wire.FrameSize:]
			continue
		}
		var h wire.Header
		r.must(wire.Short.ParseHeader(b[wire.FrameSize:], &h))
		wire.Short.PutHeader(encoded[wire.FrameSize:], &h)
		r.same("tcp message", b[:len(encoded)], encoded, unusedOfHeader(wire.FrameSize, &h))
		r.payload(b[len(encoded):][:h.Length])
		b = b[len(encoded)+int(h.Length):]
	}
}

func (r replay) file(path string) {
	data, err := os.ReadFile(path)
	r.must(err)
	capture, err := pcapgo.NewReader(bytes.NewReader(data))
	r.must(err)
	streams := map[[2]gopacket.Flow][]byte{}
	for packet := range gopacket.NewPacketSource(capture, capture.LinkType()).Packets() {
		switch transport := packet.TransportLayer().(type) {
		case *layers.UDP:
			r.roce(transport.Payload)
		case *layers.TCP:
			flow := [2]gopacket.Flow{packet.NetworkLayer().NetworkFlow(), transport.TransportFlow()}
			streams[flow] = append(streams[flow], transport.Payload...)
		}
	}
	for _, stream := range streams {
		r.stream(stream)
	}
}

func TestCapturesEncodeAgainToTheSameBytes(t *testing.T) {
	for name, want := range map[string]map[string]int{
		"discover":          {"o2ib message": 4, "ping buffer": 3, "tcp message": 2},
		"o2ib-connect-ping": {"o2ib handshake": 2, "o2ib message": 2, "ping buffer": 1},
		"o2ib-rejects":      {"o2ib handshake": 5, "refused": 2, "reject": 7}, // one has a bad magic, and one no data
		"o2ib-selftest":     {"o2ib handshake": 2, "o2ib message": 32, "ping buffer": 1, "selftest": 24},
		"tcp-connect-ping":  {"tcp request": 3, "hello": 6, "tcp message": 2, "ping buffer": 1},
		"tcp-selftest":      {"tcp request": 3, "hello": 6, "tcp message": 27, "tcp noop": 1, "selftest": 24},
	} {
		t.Run(name, func(t *testing.T) {
			r := replay{t, map[string]int{}}
			r.file(filepath.Join("testdata", name+".pcap"))
			if diff := cmp.Diff(want, r.seen); diff != "" {
				t.Error(diff)
			}
		})
	}
}
