package tcp

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/lnd"
)

// headerSize is that of IP and TCP without options, by which an MTU exceeds its MSS.
func headerSize(isIPv6 bool) int {
	if isIPv6 {
		return 60
	}
	return 40
}

// overhead is by how much a connection's packets exceed their data.
func overhead(info *unix.TCPInfo, isIPv6 bool) int {
	const hasTimestamps, timestampSize = 1, 12
	if info.Options&hasTimestamps != 0 {
		return headerSize(isIPv6) + timestampSize
	}
	return headerSize(isIPv6)
}

// readInfo returns nothing for a socket that has closed.
func (c *connection) readInfo(isIPv6 bool) lnd.TCPInfo {
	info, err := tcpInfo(c.raw)
	if err != nil {
		return lnd.TCPInfo{}
	}
	return lnd.TCPInfo{
		RTT: time.Duration(info.Rtt) * time.Microsecond, MinRTT: time.Duration(min(info.Min_rtt, info.Rtt)) * time.Microsecond,
		Segments: info.Data_segs_out, Retransmits: info.Total_retrans, Needless: info.Dsack_dups,
		BytesSent: info.Bytes_sent, BytesReceived: info.Bytes_received,
		RemotePort: addrPortOf(c.socket.RemoteAddr()).Port(),
		SendBuffer: getOption(c.raw, unix.SOL_SOCKET, unix.SO_SNDBUF), ReceiveBuffer: getOption(c.raw, unix.SOL_SOCKET, unix.SO_RCVBUF),
		LocalMTU: int(info.Advmss) + overhead(info, isIPv6), PathMTU: int(info.Snd_mss) + overhead(info, isIPv6),
	}
}

// offeredMTU returns the MTU that the peer's SYN stood for, or 0 without CAP_NET_ADMIN. Linux shows
// a peer's MSS that is above ours only in repair mode, so the socket must have no other user.
func offeredMTU(raw syscall.RawConn, isIPv6 bool) (mtu int) {
	if setOption(raw, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON) != nil {
		return 0
	}
	if mss := getOption(raw, unix.IPPROTO_TCP, unix.TCP_MAXSEG); mss > 0 {
		mtu = mss + headerSize(isIPv6)
	}
	_ = setOption(raw, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF) // or Close would not tell the peer
	return mtu
}
