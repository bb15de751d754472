package host

// A NAT that keeps ports leaves no trace on a connection. But Linux translates only the packets of a connection that it tracks,
// so a stray SYN-ACK keeps its true source. The peer's reset comes back only if the peer has a route to that address.

import (
	"context"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/safchain/ethtool"
	"golang.org/x/sys/unix"
)

// strayPort is a source port that LNet never takes.
const strayPort = 510

// IsVeth reports whether an interface is one end of a veth pair, as a container's is.
func IsVeth(name string) bool {
	driver, _ := ethtool.DriverName(name)
	return driver == "veth"
}

// ReachesTrueAddress reports whether a peer can send to own unasked. A firewall that tracks connections also makes it false.
// It needs CAP_NET_RAW and IPv4, and takes up to a second.
func ReachesTrueAddress(ctx context.Context, own netip.Addr, peer netip.AddrPort) (bool, error) {
	const tries, wait = 3, 300 * time.Millisecond
	out, err := net.DialIP("ip4:tcp", &net.IPAddr{IP: own.AsSlice()}, &net.IPAddr{IP: peer.Addr().AsSlice()})
	if err != nil {
		return false, err
	}
	defer func() { _ = out.Close() }() // it holds no data
	// A packet socket sees the reset before this host's own firewall can drop it.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(bigEndian(unix.ETH_P_IP)))
	if err != nil {
		return false, err
	}
	in := os.NewFile(uintptr(fd), "packets")
	defer func() { _ = in.Close() }() // likewise
	if err := keepOnly(fd, unix.BPF_H, headerAt+2, strayPort); err != nil {
		return false, err
	}
	stray, answer := flow{netip.AddrPortFrom(own, strayPort), peer}, make([]byte, segmentSize)
	for try := 0; try < tries && ctx.Err() == nil; try++ {
		if _, err := out.Write(stray.segment(flagSYN | flagACK)); err != nil {
			return false, err
		}
		_ = in.SetReadDeadline(time.Now().Add(wait)) // it fails only on a closed socket
		for _, err := in.Read(answer); err == nil; _, err = in.Read(answer) {
			if flowOf(answer) == stray.reversed() {
				return true, nil
			}
		}
	}
	return false, ctx.Err()
}
