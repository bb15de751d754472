package host

import (
	"encoding/binary"
	"net/netip"
	"time"
	"unsafe"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Socket is an established TCP connection, with its counts since it began.
type Socket struct {
	Local, Remote         netip.Addr
	Segments, Retransmits uint64
	MinRTT                time.Duration
	// Queued is the bytes that are not yet acknowledged, and MSS the most that a segment carries.
	Queued, MSS int
	// Timeouts counts those in a row. Each has doubled RTO, the wait before the next try.
	Timeouts       int
	RTO, SinceSent time.Duration
}

// Sockets lists the connections that have a port at either end, the kernel's own among them. It needs no privilege.
func Sockets(port uint16) (sockets []Socket) {
	const (
		requestSize, replySize = 56, 72 // of inet_diag_req_v2 and inet_diag_msg
		attrInfo, queuedAt     = 2, 60
	)
	for family, size := range map[uint8]int{unix.AF_INET: 4, unix.AF_INET6: 16} {
		request := make([]byte, requestSize)
		copy(request, []byte{family, unix.IPPROTO_TCP, 1 << (attrInfo - 1)})
		binary.NativeEndian.PutUint32(request[4:], 1<<unix.BPF_TCP_ESTABLISHED)
		replies, _ := ask(unix.NETLINK_SOCK_DIAG, unix.SOCK_DIAG_BY_FAMILY, netlink.Dump, request)
		for _, reply := range replies {
			b := reply.Data
			if len(b) < replySize || (binary.BigEndian.Uint16(b[4:]) != port && binary.BigEndian.Uint16(b[6:]) != port) {
				continue
			}
			var info unix.TCPInfo
			copy(unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)), attributes(b[replySize:])[attrInfo]) // the kernel's may be shorter or longer
			local, _ := netip.AddrFromSlice(b[8 : 8+size])
			remote, _ := netip.AddrFromSlice(b[24 : 24+size])
			sockets = append(sockets, Socket{
				Local: local.Unmap(), Remote: remote.Unmap(), Segments: uint64(info.Data_segs_out), Retransmits: uint64(info.Total_retrans), MinRTT: time.Duration(info.Min_rtt) * time.Microsecond,
				Queued: int(binary.NativeEndian.Uint32(b[queuedAt:])), MSS: int(info.Snd_mss), Timeouts: int(info.Retransmits),
				RTO: time.Duration(info.Rto) * time.Microsecond, SinceSent: time.Duration(info.Last_data_sent) * time.Millisecond,
			})
		}
	}
	return sockets
}
