package host

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Egress names the interface through which the kernel would send from one IPv4 address to another. It is empty if none is found.
func Egress(from, to netip.Addr) string {
	header := [unix.SizeofRtMsg]byte{unix.AF_INET, 32, 32}
	query, _ := netlink.MarshalAttributes([]netlink.Attribute{{Type: unix.RTA_SRC, Data: from.AsSlice()}, {Type: unix.RTA_DST, Data: to.AsSlice()}})
	routes, _ := ask(unix.NETLINK_ROUTE, unix.RTM_GETROUTE, 0, append(header[:], query...))
	for _, route := range routes {
		if index := attributes(route.Data[min(len(route.Data), len(header)):])[unix.RTA_OIF]; len(index) == 4 {
			if through, err := net.InterfaceByIndex(int(binary.NativeEndian.Uint32(index))); err == nil {
				return through.Name
			}
		}
	}
	return ""
}
