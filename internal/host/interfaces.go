// Package host reads this machine's interfaces, and who else uses them for LNet.
package host

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// ErrMissing is wrapped by errors about an interface or address that may yet appear.
var ErrMissing = errors.New("no such interface")

// Address is one address of a network interface.
type Address struct {
	Interface string
	Prefix    netip.Prefix // the address itself, with its subnet's length
	Label     string       // of an IPv4 address: the interface's name, or one of its own such as eth0:1
	Up        bool
	MTU       int
	loopback  bool
}

// Addresses lists the host's addresses that can be NIDs. Within an interface IPv4 comes first,
// and temporary IPv6 addresses last, so that one of those is a NID only if it is named.
func Addresses() ([]Address, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	entries, err := ask(unix.NETLINK_ROUTE, unix.RTM_GETADDR, netlink.Dump, make([]byte, unix.SizeofIfAddrmsg)) // package net leaves out labels and flags
	if err != nil {
		return nil, err
	}
	const lengthAt, flagsAt, indexAt = 1, 2, 4 // in struct ifaddrmsg
	const working = net.FlagUp | net.FlagRunning
	var all []Address
	for _, ifc := range interfaces {
		var temporary []Address
		for _, entry := range entries {
			header := entry.Data
			if len(header) < unix.SizeofIfAddrmsg || int(binary.NativeEndian.Uint32(header[indexAt:])) != ifc.Index {
				continue
			}
			byType := attributes(entry.Data[unix.SizeofIfAddrmsg:])
			local := byType[unix.IFA_LOCAL]
			if local == nil { // IPv6 has it only on a point-to-point link
				local = byType[unix.IFA_ADDRESS]
			}
			addr, isIP := netip.AddrFromSlice(local)
			prefix, label := netip.PrefixFrom(addr, int(header[lengthAt])), unix.ByteSliceToString(byType[unix.IFA_LABEL])
			a := Address{ifc.Name, prefix, label, ifc.Flags&working == working, ifc.MTU, ifc.Flags&net.FlagLoopback != 0}
			switch {
			case !isIP, addr.Is6() && addr.IsLinkLocalUnicast():
			case addr.Is6() && header[flagsAt]&unix.IFA_F_TEMPORARY != 0: // on IPv4 the flag means "secondary"
				temporary = append(temporary, a)
			default:
				all = append(all, a)
			}
		}
		all = append(all, temporary...)
	}
	return all, nil
}

// Has reports whether a is the given address. A loopback interface has its whole subnet.
func (a Address) Has(addr netip.Addr) bool {
	return a.Prefix.Addr() == addr || a.loopback && a.Prefix.Contains(addr)
}

// Find returns the address with the given interface name and IP address, either
// of which may be unset. With neither it takes the first interface that is up.
func Find(name string, addr netip.Addr) (Address, error) {
	all, err := Addresses()
	if err != nil {
		return Address{}, err
	}
	return Choose(all, name, addr)
}

// Choose is [Find] among the given addresses.
func Choose(all []Address, name string, addr netip.Addr) (Address, error) {
	var names []string
	for _, a := range all {
		if name != "" && a.Label == name {
			a.Interface = name
		}
		if (name == "" || a.Interface == name) && (a.Has(addr) || !addr.IsValid() && (name != "" || a.Up && !a.loopback)) {
			if addr.IsValid() {
				a.Prefix = netip.PrefixFrom(addr, a.Prefix.Bits())
			}
			return a, nil
		}
		names = append(names, a.Interface)
	}
	choices := strings.Join(slices.Compact(names), ", ")
	switch _, err := net.InterfaceByName(name); {
	case addr.IsValid():
		return Address{}, fmt.Errorf("%w: none has the address %v; use one that 'ip address' shows", ErrMissing, addr)
	case name == "":
		return Address{}, fmt.Errorf("%w: only loopback is up; bring one up, or name it, as in tcp(lo)", ErrMissing)
	case err == nil:
		return Address{}, fmt.Errorf("%w: %s has no IP address; give it one with 'ip address add', or use one of: %s", ErrMissing, name, choices)
	}
	return Address{}, fmt.Errorf("%w: %s; use one of: %s", ErrMissing, name, choices)
}

// SourceFor returns the address from which the kernel would reach to, but a lasting one before a temporary one. Nothing is sent.
func SourceFor(to netip.Addr) (netip.Addr, error) {
	const discardPort = 9
	const preferPublicSource = 0x0002 // IPV6_PREFER_SRC_PUBLIC, which x/sys lacks
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_ADDR_PREFERENCES, preferPublicSource) // IPv4 has no such choice
		})
	}}
	socket, err := dialer.Dial("udp", netip.AddrPortFrom(to, discardPort).String())
	if err != nil {
		return netip.Addr{}, fmt.Errorf("this host has no route to %v: see 'ip route get %[1]v'", to)
	}
	local, _ := socket.LocalAddr().(*net.UDPAddr)
	return local.AddrPort().Addr().Unmap(), socket.Close()
}

// IsDown reports whether an interface is known to have no link at this moment, which [Watch] tells only later.
func IsDown(name string) bool {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(socket) }() // nothing was written
	request, err := unix.NewIfreq(name)
	return err == nil && unix.IoctlIfreq(socket, unix.SIOCGIFFLAGS, request) == nil && request.Uint16()&unix.IFF_RUNNING == 0
}
