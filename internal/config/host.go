package config

import (
	"cmp"
	"fmt"
	"math/bits"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/nid"
)

// Host is a machine, as far as it decides what a document means.
type Host struct {
	Addresses []host.Address
	// OmniPath says that it has an hfi or qib device.
	OmniPath bool
	// Speed, if set, returns that of an interface's link in Mbit/s, or 0.
	Speed func(name string) int
}

// connsPerPeer is ksocklnd's default for a link: 1 below 4 Gbit/s, and one more each time that the speed is four times as high.
func (h Host) connsPerPeer(name string) int {
	if h.Speed == nil {
		return 1
	}
	gigabits := max(h.Speed(name)/1000, 1)
	return (bits.Len(uint(gigabits))-1)/2 + 1
}

// ThisHost looks at the machine that the program runs on.
func ThisHost() (h Host, err error) {
	for _, kind := range []string{"hfi", "qib"} {
		devices, _ := filepath.Glob("/sys/class/infiniband/" + kind + "*") // the pattern is well formed
		h.OmniPath = h.OmniPath || len(devices) > 0
	}
	h.Speed = host.Speed
	h.Addresses, err = host.Addresses()
	return h, err
}

// ParseHost reads a description such as "eth0=192.0.2.10/24,ib0=203.0.113.10".
func ParseHost(text string) (h Host, err error) {
	for item := range strings.SplitSeq(text, ",") {
		name, address, _ := strings.Cut(strings.TrimSpace(item), "=")
		prefix, err := netip.ParsePrefix(address)
		if addr, bareErr := netip.ParseAddr(address); bareErr == nil {
			prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
		}
		if err != nil || name == "" {
			return h, fmt.Errorf("bad interface %q: write it like eth0=192.0.2.10/24", item)
		}
		h.Addresses = append(h.Addresses, host.Address{Interface: name, Prefix: prefix, Up: !prefix.Addr().IsLoopback()})
	}
	return h, nil
}

// find takes IPv4 before IPv6, as Lustre does.
func (h Host) find(name string, addr netip.Addr) (host.Address, error) {
	byFamily := func(a, b host.Address) int { return cmp.Compare(a.Prefix.Addr().BitLen(), b.Prefix.Addr().BitLen()) }
	return host.Choose(slices.SortedStableFunc(slices.Values(h.Addresses), byFamily), name, addr)
}

// defaultName returns the interface for a net that names none. It is empty for the first that is up.
func (h Host) defaultName(net nid.Net, defaultIB string) string {
	if net.Type != nid.O2IB {
		return ""
	}
	var names []string
	for _, a := range h.Addresses {
		if strings.HasPrefix(a.Interface, "ib") {
			names = append(names, a.Interface)
		}
	}
	if defaultIB != "" || len(names) == 0 {
		return defaultIB
	}
	return slices.Min(names)
}

// match returns the interfaces that a rule gives this host.
func (h Host) match(rule NetRule) (matched []InterfaceEntry) {
	fits := func(a host.Address) bool {
		return rule.Ranges.IsZero() || rule.Ranges.Contains(nid.FromAddr(a.Prefix.Addr(), nid.Net{Type: nid.TCP}))
	}
	for _, i := range rule.Interfaces {
		seen := map[string]bool{}
		for _, a := range h.Addresses {
			addr := a.Prefix.Addr()
			eligible := addr.Is4() && !addr.IsLoopback()
			if rule.Selects && i.Name != "" {
				eligible = a.Interface == i.Name || a.Label == i.Name
			}
			if !eligible || !fits(a) || seen[a.Interface] {
				continue
			}
			if !rule.Selects {
				return rule.Interfaces
			}
			seen[a.Interface] = true
			chosen := i
			chosen.Name, chosen.Addr = cmp.Or(i.Name, a.Interface), addr
			matched = append(matched, chosen)
		}
	}
	return matched
}
