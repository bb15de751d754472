package host

// A connection to one's own address goes through the loopback interface, so it says nothing of the firewall on a real one.
// A multicast packet with a TTL of 0 never leaves the host, and its copy comes back as if the real interface had received it.
// A raw socket may give that packet any addresses. Another raw socket sees it only if netfilter lets it in, and TCP ignores it.

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// peerPort is the last source port that LNet would dial from, and controlPort one that it never takes.
const peerPort, controlPort = 512, 511

// FirewallSurvey finds out what this host's own firewall does with TCP connections. It sends nothing on any network.
// It needs CAP_NET_RAW, and works for IPv4. A nil survey finds nothing. It is not safe for concurrent use.
type FirewallSurvey struct {
	socket  int
	port    uint16
	asked   map[[2]netip.Addr]sending // by this host's address and the peer's
	arrived map[flow]bool
}

// sending is what has become of a pair's packets on their way out.
type sending struct{ areAllSent, isDialRefused bool }

// NewFirewallSurvey returns nil if this process may not make one. port is the one at which both ends listen.
func NewFirewallSurvey(port uint16) *FirewallSurvey {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.IPPROTO_TCP)
	if err != nil {
		return nil
	}
	s := &FirewallSurvey{socket: socket, port: port, asked: map[[2]netip.Addr]sending{}, arrived: map[flow]bool{}}
	if keepOnly(socket, unix.BPF_B, ttlAt, 0) != nil || unix.SetsockoptInt(socket, unix.IPPROTO_IP, unix.IP_HDRINCL, 1) != nil {
		s.Close()
		return nil
	}
	return s
}

func (s *FirewallSurvey) dial(from, to netip.Addr, sourcePort uint16) flow {
	return flow{netip.AddrPortFrom(from, sourcePort), netip.AddrPortFrom(to, s.port)}
}

// Ask plays a dial from a peer, and for comparison a dial to it with its answer. It reports whether it has done so just now.
func (s *FirewallSurvey) Ask(own, peer netip.Addr) bool {
	if s == nil || s.socket < 0 || !own.Is4() || !peer.Is4() || own == peer {
		return false
	}
	key := [2]netip.Addr{own, peer}
	if _, wasAsked := s.asked[key]; wasAsked {
		return false
	}
	inbound, outbound := s.dial(peer, own, peerPort), s.dial(own, peer, controlPort)
	s.read() // so that the socket has room
	inboundErr := s.send(own, inbound, flagSYN)
	outboundErr := s.send(own, outbound, flagSYN)
	answerErr := s.send(own, outbound.reversed(), flagSYN|flagACK)
	isRefused := errors.Is(outboundErr, unix.EPERM)
	if isRefused { // a strict rule admits only LNet's own source ports
		isRefused = errors.Is(s.send(own, s.dial(own, peer, peerPort), flagSYN), unix.EPERM)
	}
	s.asked[key] = sending{errors.Join(inboundErr, outboundErr, answerErr) == nil, isRefused}
	return true
}

// BlocksOutbound reports whether a dial to a peer was stopped on its way out.
func (s *FirewallSurvey) BlocksOutbound(own, peer netip.Addr) bool {
	return s != nil && s.asked[[2]netip.Addr{own, peer}].isDialRefused
}

// BlocksInbound reports whether a peer's dial was dropped, while its answer to ours came through. Call it some time after [FirewallSurvey.Ask].
func (s *FirewallSurvey) BlocksInbound(own, peer netip.Addr) bool {
	if s == nil || !s.asked[[2]netip.Addr{own, peer}].areAllSent {
		return false
	}
	s.read()
	return s.arrived[s.dial(own, peer, controlPort).reversed()] && !s.arrived[s.dial(peer, own, peerPort)]
}

func (s *FirewallSurvey) send(own netip.Addr, f flow, flags byte) error {
	if err := unix.SetsockoptInet4Addr(s.socket, unix.IPPROTO_IP, unix.IP_MULTICAST_IF, own.As4()); err != nil {
		return err
	}
	ip := slices.Concat([]byte{0x45, 0, 0, segmentSize, 0, 0, 0x40, 0, 0, unix.IPPROTO_TCP, 0, 0}, f.from.Addr().AsSlice(), f.to.Addr().AsSlice())
	return unix.Sendto(s.socket, append(ip, f.segment(flags)...), 0, &unix.SockaddrInet4{Addr: [4]byte(net.IPv4allsys.To4())})
}

func (s *FirewallSurvey) read() {
	packet := make([]byte, segmentSize)
	for {
		if _, err := unix.Read(s.socket, packet); err != nil {
			return
		}
		s.arrived[flowOf(packet)] = true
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
