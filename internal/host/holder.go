package host

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/nid"
)

// Use says how far another LNet node on this host stands in the way of a NID.
type Use uint8

const (
	// Free means that no other node was found.
	Free Use = iota
	// PortTaken means that a kernel with other NIDs listens on every address.
	PortTaken
	// Held means that another node has the NID, or may have.
	Held
)

// Holder looks for another node with the NID n, on the given port. A second
// node with one NID makes servers drop the connections of the first. The text
// says what was seen. Sources that cannot be read count as showing nothing.
func Holder(n nid.NID, port uint16) (Use, string) {
	nis, err := os.ReadFile("/sys/kernel/debug/lnet/nis")
	if slices.Contains(strings.Fields(string(nis)), n.String()) {
		return Held, "the kernel's LNet has it"
	}
	addr := netip.AddrPortFrom(n.Addr(), port)
	if n.Net().Type == nid.O2IB {
		if owner, found := rdmaListener(addr); found {
			return Held, fmt.Sprintf("%s listens on RDMA port %v", owner, addr)
		}
		return Free, ""
	}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for _, listener := range parseListeners(string(text)) {
			wildcard := listener.Addr().IsUnspecified() && listener.Port() == port && (listener.Addr().Is6() || addr.Addr().Is4())
			seen := fmt.Sprintf("something listens on TCP port %v", listener)
			switch {
			case wildcard && (err == nil || addr.Addr().IsLoopback()): // a kernel has no loopback NIDs
				return PortTaken, seen
			case wildcard || listener == addr:
				return Held, seen
			}
		}
	}
	return Free, ""
}

// parseListeners reads a table like /proc/net/tcp.
func parseListeners(table string) (listeners []netip.AddrPort) {
	const stateListen = "0A"
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[3] != stateListen {
			continue
		}
		addrText, portText, _ := strings.Cut(fields[1], ":")
		words, _ := hex.DecodeString(addrText)
		port, _ := hex.DecodeString(portText)
		for w := words; len(w) >= 4; w = w[4:] {
			binary.NativeEndian.PutUint32(w, binary.BigEndian.Uint32(w))
		}
		if addr, ok := netip.AddrFromSlice(words); ok && len(port) == 2 {
			listeners = append(listeners, netip.AddrPortFrom(addr.Unmap(), binary.BigEndian.Uint16(port)))
		}
	}
	return listeners
}

// The kernel's RDMA netlink interface.
const (
	nldevGet      = 5<<10 | 1
	nldevGetCMIDs = 5<<10 | 11

	attrDeviceIndex = 1
	attrState       = 27
	attrKernelName  = 29
	attrCMIDs       = 30
	attrSource      = 33

	cmStateListen = 8
)

func attributes(data []byte) map[uint16][]byte {
	list, _ := netlink.UnmarshalAttributes(data)
	byType := map[uint16][]byte{}
	for _, a := range list {
		byType[a.Type&^netlink.Nested] = a.Data
	}
	return byType
}

// rdmaListener asks the kernel's resource tracker, which needs no privilege.
func rdmaListener(addr netip.AddrPort) (owner string, found bool) {
	socket, err := netlink.Dial(unix.NETLINK_RDMA, nil)
	if err != nil {
		return "", false
	}
	defer func() { _ = socket.Close() }()
	dump := func(request netlink.HeaderType, data []byte) []netlink.Message {
		replies, _ := socket.Execute(netlink.Message{Header: netlink.Header{Type: request, Flags: netlink.Request | netlink.Dump}, Data: data})
		return replies
	}
	for _, device := range dump(nldevGet, nil) {
		filter, _ := netlink.MarshalAttributes([]netlink.Attribute{{Type: attrDeviceIndex, Data: attributes(device.Data)[attrDeviceIndex]}})
		for _, reply := range dump(nldevGetCMIDs, filter) {
			entries, _ := netlink.UnmarshalAttributes(attributes(reply.Data)[attrCMIDs])
			for _, entry := range entries {
				id := attributes(entry.Data)
				source := id[attrSource]
				if len(source) < 8 || binary.NativeEndian.Uint16(source) != unix.AF_INET || !slices.Equal(id[attrState], []byte{cmStateListen}) ||
					addr != netip.AddrPortFrom(netip.AddrFrom4([4]byte(source[4:])), binary.BigEndian.Uint16(source[2:])) {
					continue
				}
				if module := unix.ByteSliceToString(id[attrKernelName]); module != "" {
					return "the kernel's " + module, true
				}
				return "another program", true
			}
		}
	}
	return "", false
}
