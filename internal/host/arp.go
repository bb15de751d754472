package host

import (
	"bytes"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// The start of an ARP packet for IPv4 on Ethernet, and the places in the rest.
var arpRequest, arpReply = []byte{0, 1, 8, 0, 6, 4, 0, 1}, []byte{0, 1, 8, 0, 6, 4, 0, 2}

const ethernetAddressSize, arpSenderAt, arpSenderIPAt, arpSize = 6, 8, 14, 28

// ARPSurvey finds out who answers for addresses. The kernel's own table keeps only one answer, so it cannot show that two hosts have one address.
// It needs CAP_NET_RAW, and works for IPv4 on Ethernet. Elsewhere nobody seems to answer. A nil survey asks nothing.
type ARPSurvey struct {
	socket    *os.File
	addresses []Address
	links     map[string]net.Interface
	reading   sync.WaitGroup

	mu      sync.Mutex
	answers map[placed][]string // has a key for each address that was asked for
}

// placed is an address on the interface with an index.
type placed struct {
	index int
	addr  netip.Addr
}

// NewARPSurvey returns nil if this process may not make one.
func NewARPSurvey() *ARPSurvey {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(bigEndian(unix.ETH_P_ARP)))
	if err != nil {
		return nil
	}
	s := &ARPSurvey{socket: os.NewFile(uintptr(fd), "arp"), links: map[string]net.Interface{}, answers: map[placed][]string{}}
	s.addresses, _ = Addresses() // without them nothing is asked
	links, _ := net.Interfaces()
	for _, link := range links {
		s.links[link.Name] = link
	}
	s.reading.Go(s.read)
	return s
}

// linkFor returns the interface that has the address from, if to is its neighbour.
func (s *ARPSurvey) linkFor(from, to netip.Addr) (link net.Interface, found bool) {
	own, err := Choose(s.addresses, "", from)
	link = s.links[own.Interface]
	return link, err == nil && to.Is4() && own.Prefix.Contains(to) && len(link.HardwareAddr) == ethernetAddressSize && link.Flags&net.FlagBroadcast != 0
}

// Ask broadcasts one request for the address to, which may be from itself, and reports whether it has done so just now.
// The request has no sender's address, so it changes no host's table.
func (s *ARPSurvey) Ask(from, to netip.Addr) bool {
	if s == nil {
		return false
	}
	link, found := s.linkFor(from, to)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, wasAsked := s.answers[placed{link.Index, to}]; wasAsked || !found {
		return false
	}
	s.answers[placed{link.Index, to}] = nil
	request := slices.Concat(arpRequest, link.HardwareAddr, make([]byte, 4+ethernetAddressSize), to.AsSlice())
	everyone := &unix.SockaddrLinklayer{Protocol: bigEndian(unix.ETH_P_ARP), Ifindex: link.Index, Halen: ethernetAddressSize}
	copy(everyone.Addr[:], bytes.Repeat([]byte{0xff}, ethernetAddressSize))
	raw, err := s.socket.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { err = unix.Sendto(int(fd), request, 0, everyone) })
	}
	return err == nil
}

// AskForOwn asks who has one of this host's addresses. To detect a proxy, it also asks for the subnet's network address, which no host has.
func (s *ARPSurvey) AskForOwn(own netip.Addr) bool {
	isNew := s.Ask(own, own)
	if isNew {
		s.Ask(own, s.subnetOf(own))
	}
	return isNew
}

// IsProxied reports whether something answers for every address, as on some virtual networks.
func (s *ARPSurvey) IsProxied(own netip.Addr) bool {
	return s != nil && s.subnetOf(own) != own && slices.Equal(s.Answers(own, s.subnetOf(own)), s.Answers(own, own))
}

func (s *ARPSurvey) subnetOf(own netip.Addr) netip.Addr {
	address, _ := Choose(s.addresses, "", own)
	return address.Prefix.Masked().Addr()
}

func (s *ARPSurvey) read() {
	raw, err := s.socket.SyscallConn()
	if err != nil {
		return
	}
	packet := make([]byte, arpSize)
	_ = raw.Read(func(fd uintptr) bool { // until the socket closes
		for {
			n, from, err := unix.Recvfrom(int(fd), packet, 0)
			if err != nil {
				return false
			}
			if link, ok := from.(*unix.SockaddrLinklayer); ok && n == arpSize && bytes.HasPrefix(packet, arpReply) {
				s.record(placed{link.Ifindex, netip.AddrFrom4([4]byte(packet[arpSenderIPAt:]))}, packet[arpSenderAt:arpSenderIPAt])
			}
		}
	})
}

func (s *ARPSurvey) record(at placed, sender net.HardwareAddr) {
	const mostAnswers = 8
	for _, own := range s.links {
		if bytes.Equal(own.HardwareAddr, sender) {
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if known, wasAsked := s.answers[at]; wasAsked && len(known) < mostAnswers && !slices.Contains(known, sender.String()) {
		s.answers[at] = append(known, sender.String())
	}
}

// Answers lists the hardware addresses, other than this host's, that have answered for an address since [ARPSurvey.Ask].
func (s *ARPSurvey) Answers(from, to netip.Addr) []string {
	if s == nil {
		return nil
	}
	link, _ := s.linkFor(from, to)
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(slices.Values(s.answers[placed{link.Index, to}]))
}

// Close ends the survey. Its answers stay.
func (s *ARPSurvey) Close() {
	if s != nil {
		_ = s.socket.Close() // it holds no data
		s.reading.Wait()
	}
}
