package tcp

import (
	"errors"
	"math"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

var (
	limitDials       = lnd.Limit{Name: "tcp_dials", Effect: "too many tcp dials are under way; further ones wait for their turn"}
	limitHandshakes  = lnd.Limit{Name: "tcp_handshakes", Effect: "too many incoming tcp handshakes; the oldest from the address that has most is closed"}
	limitDescriptors = lnd.Limit{Name: "tcp_descriptors", Effect: "file descriptors are nearly used up, and new tcp connections are refused; raise 'ulimit -n' or LimitNOFILE"}
	limitAddress     = lnd.Limit{Name: "tcp_address_connections", Effect: "one address has its share of the tcp connections; further ones from it are refused"}
	limitPeer        = lnd.Limit{Name: "tcp_peer_connections", Effect: "a peer has 255 tcp connections; further ones from it are refused"}
)

// descriptors is the process's limit on open files, which it divides among their uses.
//
// The kernel gives out the lowest free descriptor, so a new socket's number says how many are open at least, whoever has
// opened them. Each use keeps only sockets below its own ceiling, which leaves the numbers above to the other uses.
type descriptors int

// descriptorLimit reads RLIMIT_NOFILE each time, since prlimit can change it.
func descriptorLimit() descriptors {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // the usual limit stands in
	return descriptors(min(limit.Cur, math.MaxInt32))
}

// reserve is what no accepted connection may have: an eighth, or more of a small limit.
func (n descriptors) reserve() int { return int(max(n/8, min(n/2, 64))) }

func (n descriptors) acceptCeiling() int { return int(n) - n.reserve() }

// greetingCeiling leaves room to tell a dialer that it is refused.
func (n descriptors) greetingCeiling() int { return n.acceptCeiling() + n.reserve()/4 }

// dialCeiling leaves the last descriptors to the control socket, netlink and files.
func (n descriptors) dialCeiling() int { return int(n) - n.reserve()/4 }

// addressShare is how many connections an address may have whatever others have. Beyond it, it gets only the lower half of the descriptors.
func (n descriptors) addressShare() int { return min(maxConnsPerPeer, n.acceptCeiling()/4) }

func (n descriptors) greetings() int  { return min(1024, int(n)/4) }
func (n descriptors) freshDials() int { return min(256, max(n.reserve()/8, 1)) }
func (n descriptors) slowDials() int  { return min(4096, max(n.reserve()/4, 1)) }

// descriptorOf returns a socket's number, or 0 if it has closed.
func descriptorOf(raw syscall.RawConn) (number int) {
	_ = raw.Control(func(fd uintptr) { number = int(fd) })
	return number
}

func isOutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func remoteAddr(socket *net.TCPConn) netip.Addr { return addrPortOf(socket.RemoteAddr()).Addr() }

// admit counts an incoming connection against its source address, or says why there is no room for it.
func (d *driver) admit(n *newcomer, peer nid.NID) error {
	limit := d.descriptors()
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case n.descriptor >= limit.acceptCeiling():
		d.host.LimitReached(limitDescriptors, peer)
		return errors.New("too few file descriptors are free")
	case n.descriptor >= limit.acceptCeiling()/2 && d.accepted[n.from] >= limit.addressShare():
		d.host.LimitReached(limitAddress, peer)
		return errors.New("its address has its share of the connections")
	}
	d.accepted[n.from]++
	return nil
}

// dismiss undoes admit.
func (d *driver) dismiss(from netip.Addr) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.accepted[from]--
	if d.accepted[from] == 0 {
		delete(d.accepted, from)
	}
}
