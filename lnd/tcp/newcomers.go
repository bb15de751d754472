package tcp

import (
	"net"
	"net/netip"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/nid"
)

// newcomer is a socket that has been accepted, and has yet to say HELLO.
type newcomer struct {
	socket     *net.TCPConn
	descriptor int
	from       netip.Addr

	node     container.Node[*newcomer]
	siblings *int // the newcomers from its address
}

// newcomers is a set of them. The zero value is empty.
type newcomers struct {
	byAge     container.List[*newcomer] // oldest first
	byAddress map[netip.Addr]*int
	count     int
}

func (s *newcomers) add(n *newcomer) {
	if s.byAddress == nil {
		s.byAddress = map[netip.Addr]*int{}
	}
	if s.byAddress[n.from] == nil {
		s.byAddress[n.from] = new(int)
	}
	n.siblings = s.byAddress[n.from]
	*n.siblings++
	s.count++
	s.byAge.Push(&n.node, n)
}

func (s *newcomers) remove(n *newcomer) {
	if !n.node.Remove() {
		return
	}
	s.count--
	*n.siblings--
	if *n.siblings == 0 {
		delete(s.byAddress, n.from)
	}
}

// evict removes the oldest newcomer of the address that has most, so that silent connections lock nobody else out. The set is not empty.
func (s *newcomers) evict() (chosen *newcomer) {
	for n := range s.byAge.All() {
		if chosen == nil || *n.siblings > *chosen.siblings {
			chosen = n
		}
	}
	s.remove(chosen)
	return chosen
}

// addNewcomer returns nil if it has closed the socket instead.
func (d *driver) addNewcomer(socket *net.TCPConn) *newcomer {
	n, limit := &newcomer{socket: socket, from: remoteAddr(socket)}, d.descriptors()
	if raw, err := socket.SyscallConn(); err == nil {
		n.descriptor = descriptorOf(raw)
	}
	if n.descriptor >= limit.greetingCeiling() {
		d.host.LimitReached(limitDescriptors, d.nidOf(n.from))
		_ = socket.Close()
		return nil
	}
	most := limit.greetings()
	d.mu.Lock()
	d.newcomers.add(n)
	if d.closed {
		most = 0
	}
	d.mu.Unlock()
	if last := d.dropNewcomersAbove(most); last != nil && most > 0 {
		d.host.LimitReached(limitHandshakes, d.nidOf(last.from))
	}
	return n
}

func (d *driver) nidOf(addr netip.Addr) nid.NID { return nid.FromAddr(addr, d.config.NID.Net()) }

// keepNewcomer takes n out of the set after a read that gave err. It fails if n has been evicted: that socket
// is about to be closed, so it must not become a connection, which uses its descriptor directly.
func (d *driver) keepNewcomer(n *newcomer, err error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil && !n.node.Listed() {
		return net.ErrClosed
	}
	d.newcomers.remove(n)
	return err
}

// dropNewcomersAbove closes newcomers until limit are left, and returns the last that it has closed.
func (d *driver) dropNewcomersAbove(limit int) (last *newcomer) {
	for {
		d.mu.Lock()
		if d.newcomers.count <= limit {
			d.mu.Unlock()
			return last
		}
		last = d.newcomers.evict()
		d.mu.Unlock()
		_ = last.socket.Close() // its goroutine reports the failure
	}
}
