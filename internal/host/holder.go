package host

import (
	"fmt"
	"net/netip"
	"os"
	"slices"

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

// Holder looks for another node with the NID n, on any of the given ports. A second
// node with one NID makes servers drop the connections of the first. The text
// says what was seen. Sources that cannot be read count as showing nothing.
func Holder(n nid.NID, ports ...uint16) (use Use, seen string) {
	nids, err := kernelNIDs(os.DirFS("/sys"), n.Net().Type, ports)
	if slices.Contains(nids, n) {
		return Held, "the kernel's LNet has it"
	}
	for _, port := range slices.Compact(slices.Clone(ports)) {
		if u, s := listenerOn(n, port, err == nil); u > use {
			use, seen = u, s
		}
	}
	return use, seen
}

// listenerOn judges by who listens. kernelLacksIt says that the kernel's LNet is known not to have the NID.
func listenerOn(n nid.NID, port uint16, kernelLacksIt bool) (Use, string) {
	addr := netip.AddrPortFrom(n.Addr(), port)
	if n.Net().Type == nid.O2IB {
		for _, l := range RDMAListeners() {
			switch {
			case l.Addr == addr && l.Module != "":
				return Held, fmt.Sprintf("%s listens on RDMA port %v", l.Owner(), addr)
			case l.Addr == addr:
				return Held, fmt.Sprintf("another program listens on RDMA port %v", addr)
			}
		}
		return Free, ""
	}
	for _, l := range TCPListeners() {
		wildcard := l.Addr.Addr().IsUnspecified() && l.Addr.Port() == port && (l.Addr.Addr().Is6() || addr.Addr().Is4())
		seen := fmt.Sprintf("something listens on TCP port %v", l.Addr)
		switch {
		case wildcard && (kernelLacksIt || addr.Addr().IsLoopback()): // a kernel has no loopback NIDs
			return PortTaken, seen
		case wildcard || l.Addr == addr:
			return Held, seen
		}
	}
	return Free, ""
}
