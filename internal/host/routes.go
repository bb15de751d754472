package host

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Presence is what ARP, or IPv6's neighbour discovery, says of an address.
type Presence uint8

const (
	// Unknown means that the address is behind a router, or was last heard long ago.
	Unknown Presence = iota
	// Present means that a host has answered for it lately.
	Present
	// Absent means that none answers.
	Absent
)

// Neighbours reads the kernel's table. It is empty if that cannot be read.
func Neighbours() map[netip.Addr]Presence {
	const stateAt = 8
	table := map[netip.Addr]Presence{}
	entries, _ := ask(unix.NETLINK_ROUTE, unix.RTM_GETNEIGH, netlink.Dump, make([]byte, unix.SizeofNdMsg))
	for _, entry := range entries {
		if len(entry.Data) < unix.SizeofNdMsg {
			continue
		}
		addr, _ := netip.AddrFromSlice(attributes(entry.Data[unix.SizeofNdMsg:])[unix.NDA_DST])
		switch state := binary.NativeEndian.Uint16(entry.Data[stateAt:]); {
		case state&unix.NUD_REACHABLE != 0:
			table[addr] = Present
		case state&(unix.NUD_INCOMPLETE|unix.NUD_FAILED) != 0 && table[addr] != Present:
			table[addr] = Absent
		}
	}
	return table
}

// Egress returns the interface through which the kernel would send from one IPv4 address to another.
func Egress(from, to netip.Addr) (*net.Interface, error) {
	query, err := netlink.MarshalAttributes([]netlink.Attribute{{Type: unix.RTA_SRC, Data: from.AsSlice()}, {Type: unix.RTA_DST, Data: to.AsSlice()}})
	if err != nil {
		return nil, err
	}
	header := [unix.SizeofRtMsg]byte{unix.AF_INET, 32, 32}
	routes, err := ask(unix.NETLINK_ROUTE, unix.RTM_GETROUTE, 0, append(header[:], query...))
	if err != nil {
		return nil, err
	}
	for _, route := range routes {
		if index := attributes(route.Data[min(len(route.Data), len(header)):])[unix.RTA_OIF]; len(index) == 4 {
			return net.InterfaceByIndex(int(binary.NativeEndian.Uint32(index)))
		}
	}
	return nil, errors.New("the route has no interface")
}
