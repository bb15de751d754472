package host

// A connection to one's own address goes through the loopback interface, so it says nothing of the firewall on a real one.
// A multicast packet with a TTL of 0 never leaves the host, and its copy comes back as if the real interface had received it.
// A raw socket may give that packet any addresses. Another raw socket sees it only if netfilter lets it in, and TCP ignores it.

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// peerPort is the source port that LNet tries first.
const peerPort = 1023

// FirewallSurvey finds out what this host's own firewall does with TCP connections. It sends nothing on any network.
// It needs CAP_NET_RAW, and works for IPv4. A nil survey finds nothing. It is not safe for concurrent use.
type FirewallSurvey struct {
	socket int
	port   uint16
	// asked has the dials from peers, and admitted those that have come through, or that a real connection vouches for.
	asked, admitted map[uint32]bool // by sequence number, which a NAT on this host leaves alone
	refusalsSeen    map[uint32]bool
}

// NewFirewallSurvey returns nil if this process may not make one. port is the one at which both ends listen.
func NewFirewallSurvey(port uint16) *FirewallSurvey {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.IPPROTO_TCP)
	if err != nil {
		return nil
	}
	s := &FirewallSurvey{socket, port, map[uint32]bool{}, map[uint32]bool{}, map[uint32]bool{}}
	if keepOnly(socket, unix.BPF_B, ttlAt, 0) != nil || unix.SetsockoptInt(socket, unix.IPPROTO_IP, unix.IP_HDRINCL, 1) != nil {
		s.Close()
		return nil
	}
	for _, c := range tcpSockets() {
		if c.local.Port() == port && c.state != stateListen {
			s.admitted[s.dial(c.remote.Addr(), peerPort, c.local.Addr()).sequence()] = true
		}
	}
	return s
}

func (s *FirewallSurvey) dial(from netip.Addr, sourcePort uint16, to netip.Addr) flow {
	return flow{netip.AddrPortFrom(from, sourcePort), netip.AddrPortFrom(to, s.port)}
}

// Ask imitates a dial from a peer, and reports whether it has done so just now. It skips a peer that has dialed this host, whose connection the imitation could disturb.
func (s *FirewallSurvey) Ask(own, peer netip.Addr) bool {
	if s == nil || !own.Is4() || !peer.Is4() {
		return false
	}
	dial := s.dial(peer, peerPort, own)
	if s.asked[dial.sequence()] || s.admitted[dial.sequence()] {
		return false
	}
	s.read() // so that the socket has room
	s.asked[dial.sequence()] = s.imitate(own, dial) == nil
	return true
}

// Admits says, some time after [FirewallSurvey.Ask], whether a peer's dial comes through.
// A dial counts as blocked only if the reset that was sent after it did come through, which shows that the method works here.
func (s *FirewallSurvey) Admits(own, peer netip.Addr) (admits, isKnown bool) {
	if s == nil {
		return false, false
	}
	s.read()
	sequence := s.dial(peer, peerPort, own).sequence()
	return s.admitted[sequence], s.admitted[sequence] || (s.asked[sequence] && s.refusalsSeen[sequence])
}

// StopsDial reports whether a dial that has failed was stopped on its way out.
func (s *FirewallSurvey) StopsDial(from netip.AddrPort, peer netip.Addr) bool {
	return s != nil && peer.Is4() && errors.Is(s.imitate(from.Addr(), s.dial(from.Addr(), from.Port(), peer)), unix.EPERM)
}

// imitate sends a dial and its refusal, which makes netfilter forget the connection.
func (s *FirewallSurvey) imitate(own netip.Addr, dial flow) error {
	if err := unix.SetsockoptInet4Addr(s.socket, unix.IPPROTO_IP, unix.IP_MULTICAST_IF, own.As4()); err != nil {
		return err
	}
	if err := s.send(dial, flagSYN); err != nil {
		return err
	}
	_ = s.send(dial.reversed(), flagRST|flagACK) // if it is stopped, it is not seen either
	return nil
}

func (s *FirewallSurvey) send(f flow, flags byte) error {
	ip := slices.Concat([]byte{0x45, 0, 0, segmentSize, 0, 0, 0x40, 0, 0, unix.IPPROTO_TCP, 0, 0}, f.from.Addr().AsSlice(), f.to.Addr().AsSlice())
	return unix.Sendto(s.socket, append(ip, f.segment(flags)...), 0, &unix.SockaddrInet4{Addr: [4]byte(net.IPv4allsys.To4())})
}

func (s *FirewallSurvey) read() {
	packet := make([]byte, segmentSize)
	for _, err := unix.Read(s.socket, packet); err == nil; _, err = unix.Read(s.socket, packet) {
		if packet[flagsAt] == flagSYN {
			s.admitted[binary.BigEndian.Uint32(packet[sequenceAt:])] = true
		} else {
			s.refusalsSeen[binary.BigEndian.Uint32(packet[ackAt:])-1] = true
		}
	}
}

// Close ends the survey. What it has found stays.
func (s *FirewallSurvey) Close() {
	if s != nil {
		s.read()
		_ = unix.Close(s.socket) // it holds no data
		s.socket = -1
	}
}
