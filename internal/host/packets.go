package host

// The little of IPv4 and TCP that the tests of firewalls and NATs need.

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	flagSYN, flagRST, flagACK  = 0x02, 0x04, 0x10
	ttlAt, sourceAt, headerAt  = 8, 12, 20 // in an IPv4 packet without options
	sequenceAt, ackAt, flagsAt = 24, 28, 33
	segmentSize                = 40 // of such a packet with a bare TCP header
)

// flow is one direction of a TCP connection.
type flow struct{ from, to netip.AddrPort }

func (f flow) reversed() flow { return flow{f.to, f.from} }

// sequence is the number with which the flow starts.
func (f flow) sequence() uint32 { return crc32.ChecksumIEEE([]byte(f.from.String() + f.to.String())) }

// flowOf needs segmentSize bytes.
func flowOf(packet []byte) flow {
	end := func(i int) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(packet[sourceAt+4*i:])), binary.BigEndian.Uint16(packet[headerAt+2*i:]))
	}
	return flow{end(0), end(1)}
}

// segment returns a TCP segment without data.
func (f flow) segment(flags byte) []byte {
	const size, checksumAt = 20, 16
	header := struct {
		From, To      uint16
		Sequence, Ack uint32
		Offset, Flags byte
		Window, _, _  uint16
	}{From: f.from.Port(), To: f.to.Port(), Sequence: f.sequence(), Offset: size / 4 << 4, Flags: flags, Window: 1024}
	if flags&flagACK != 0 {
		header.Ack = f.reversed().sequence() + 1
	}
	b, _ := binary.Append(nil, binary.BigEndian, header) // it has a fixed size
	sum := uint32(unix.IPPROTO_TCP + size)
	for word := range slices.Chunk(slices.Concat(f.from.Addr().AsSlice(), f.to.Addr().AsSlice(), b), 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
		sum = sum&0xffff + sum>>16
	}
	binary.BigEndian.PutUint16(b[checksumAt:], ^uint16(sum))
	return b
}

// keepOnly has a socket receive only the start of those packets whose field, of the width BPF_B or BPF_H, has a value.
func keepOnly(socket int, width uint16, offset, value uint32) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | width | unix.BPF_ABS, K: offset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: segmentSize},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
	}
	return unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
}

// bigEndian gives a protocol's number as packet sockets want it.
func bigEndian(protocol uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, protocol))
}
