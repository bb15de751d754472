package tcp

import (
	"bytes"
	"context"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// lostAfter is how many timeouts in a row, about 1.5 s in all, show that a segment is too large for the path. Random loss seldom lasts so long.
const lostAfter = 3

// sendFullSize finds out whether the path carries the largest packet that its ends have agreed on. It sends one segment
// of NOOPs, which any LNet skips, and watches TCP. More at once would go as one offloaded packet, which virtual links pass at any size.
func sendFullSize(ctx context.Context, socket *net.TCPConn, raw syscall.RawConn, isIPv6 bool, seen *lnd.Handshake) {
	info, err := tcpInfo(raw)
	if err != nil {
		return
	}
	noops := noopsBeyond(info.Snd_mss)
	segment, rest := noops[:info.Snd_mss], noops[info.Snd_mss:]
	size := len(segment) + overhead(info, isIPv6)
	defer context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })()
	if _, err := socket.Write(segment); err != nil {
		return
	}
	for pause := 100 * time.Microsecond; ctx.Err() == nil; pause = min(2*pause, 20*time.Millisecond) {
		time.Sleep(pause)
		switch info, err = tcpInfo(raw); {
		case err != nil, info.State != unix.BPF_TCP_ESTABLISHED:
			return
		case info.Unacked == 0 && info.Notsent_bytes == 0:
			seen.FullSize = size
			_, _ = socket.Write(rest) // so that the peer sees no torn frame
			return
		case info.Retransmits >= lostAfter:
			seen.FullSize, seen.FullSizeLost = size, true
			_ = socket.SetLinger(0) // or the kernel would go on sending it
			return
		}
	}
}

// noopsBeyond returns the fewest NOOPs that are longer than size.
func noopsBeyond(size uint32) []byte {
	var noop [wire.FrameSize]byte
	wire.Frame{}.Put(noop[:])
	return bytes.Repeat(noop[:], int(size)/wire.FrameSize+1)
}

// padding returns NOOPs that fill a segment, or none if the socket has closed.
func (c *connection) padding() []byte {
	info, err := tcpInfo(c.raw)
	if err != nil {
		return nil
	}
	return noopsBeyond(info.Snd_mss)
}

func tcpInfo(raw syscall.RawConn) (info *unix.TCPInfo, err error) {
	if closed := raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }); closed != nil {
		return nil, closed
	}
	return info, err
}
