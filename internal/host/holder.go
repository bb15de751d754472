package host

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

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

// KernelHas reports whether the kernel's LNet is known to have a NID.
func KernelHas(n nid.NID) bool {
	has, _ := kernelHas(n)
	return has
}

func kernelHas(n nid.NID) (bool, error) {
	nis, err := os.ReadFile("/sys/kernel/debug/lnet/nis")
	return slices.Contains(strings.Fields(string(nis)), n.String()), err
}

// Holder looks for another node with the NID n, on the given port. A second
// node with one NID makes servers drop the connections of the first. The text
// says what was seen. Sources that cannot be read count as showing nothing.
func Holder(n nid.NID, port uint16) (Use, string) {
	has, err := kernelHas(n)
	if has {
		return Held, "the kernel's LNet has it"
	}
	addr := netip.AddrPortFrom(n.Addr(), port)
	if n.Net().Type == nid.O2IB {
		for _, l := range RDMAListeners() {
			if owner := "another program"; l.Addr == addr {
				if l.Module != "" {
					owner = l.Owner()
				}
				return Held, fmt.Sprintf("%s listens on RDMA port %v", owner, addr)
			}
		}
		return Free, ""
	}
	for _, l := range TCPListeners() {
		wildcard := l.Addr.Addr().IsUnspecified() && l.Addr.Port() == port && (l.Addr.Addr().Is6() || addr.Addr().Is4())
		seen := fmt.Sprintf("something listens on TCP port %v", l.Addr)
		switch {
		case wildcard && (err == nil || addr.Addr().IsLoopback()): // a kernel has no loopback NIDs
			return PortTaken, seen
		case wildcard || l.Addr == addr:
			return Held, seen
		}
	}
	return Free, ""
}
