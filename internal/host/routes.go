package host

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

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
