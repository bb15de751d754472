package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/nid"
)

// rails looks at interfaces that share a subnet. By default Linux answers ARP for
// any of its addresses on all of them, and sends everything through the first.
func (e *exam) rails(egress func(from, to netip.Addr) string) {
	e.topic = "rails"
	shared := false
	for _, a := range e.addresses {
		var others []string
		for _, other := range e.addresses {
			if other.Interface != a.Interface && other.Prefix.Masked() == a.Prefix.Masked() && !slices.Contains(others, other.Interface) {
				others = append(others, other.Interface)
			}
		}
		if peer := e.someOtherHost(a.Prefix); len(others) > 0 && a.Prefix.Addr().Is4() && peer.IsValid() {
			shared = true
			if e.usesAny(append(others, a.Interface)) {
				e.rail(a, others, egress(a.Prefix.Addr(), peer))
			} else {
				e.ok("%s shares %v with %s, and LNet uses none of them", a.Interface, a.Prefix.Masked(), strings.Join(others, ", "))
			}
		}
	}
	if !shared {
		e.ok("no two interfaces share an IPv4 subnet")
	}
}

// usesAny reports whether LNet uses one of some interfaces. Where nothing says, it may take the first, or any that has RDMA.
func (e *exam) usesAny(names []string) bool {
	if len(e.used) > 0 {
		return slices.ContainsFunc(names, func(name string) bool { return len(e.netsOn(name)) > 0 })
	}
	first, _ := host.Choose(e.addresses, "", netip.Addr{})
	candidates := []string{first.Interface}
	for _, device := range e.list(deviceDir) {
		for _, port := range e.list(deviceDir, device, "ports") {
			candidates = append(candidates, e.interfacesOf(device, port)...)
		}
	}
	return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(candidates, name) })
}

func (e *exam) someOtherHost(subnet netip.Prefix) netip.Addr {
	for addr := subnet.Masked().Addr().Next(); subnet.Contains(addr); addr = addr.Next() {
		if !slices.ContainsFunc(e.addresses, func(a host.Address) bool { return a.Prefix.Addr() == addr }) {
			return addr
		}
	}
	return netip.Addr{}
}

func (e *exam) rail(a host.Address, others []string, through string) {
	name, addr, before := a.Interface, a.Prefix.Addr(), len(e.findings)
	// The kernel uses the greater of the interface's value and that for all.
	setting := func(key string) int {
		return max(e.number("proc/sys/net/ipv4/conf", name, key), e.number("proc/sys/net/ipv4/conf/all", key))
	}
	set := func(key string, value int) string {
		return fmt.Sprintf("'sysctl -w net.ipv4.conf.%s.%s=%d'", strings.ReplaceAll(name, ".", "/"), key, value)
	}
	rail := fmt.Sprintf("%s shares %v with %s", name, a.Prefix.Masked(), strings.Join(others, ", "))
	// One tcp port works through any of them. Several do not share the load, and RDMA fails.
	kinds := e.netsOn(name)
	for _, other := range others {
		kinds = append(kinds, e.netsOn(other)...)
	}
	level := problemIf(!slices.Equal(kinds, []nid.Type{nid.TCP}))
	ownRoute := through == name
	filtersARP := setting("arp_filter") != 0 && ownRoute
	if ignore := setting("arp_ignore"); ignore != 1 && ignore != 2 && !filtersARP {
		e.report(level, set("arp_ignore", 1), "%s and answers ARP for their addresses too (arp_ignore is %d), so peers send to the wrong port", rail, ignore)
	}
	if announce := setting("arp_announce"); announce != 2 {
		e.report(Warning, set("arp_announce", 2), "%s and may name their addresses in its ARP requests (arp_announce is %d)", rail, announce)
	}
	if !a.Up {
		e.report(Warning, "'ip link set "+name+" up', and check the cable", "%s, and is down", rail)
	} else if isUsed := len(e.used) == 0 || len(e.netsOn(name)) > 0; isUsed && !ownRoute {
		table := 100 + e.number("sys/class/net", name, "ifindex")
		e.report(level, fmt.Sprintf("'ip route add %v dev %s src %v table %d' and 'ip rule add from %[3]v table %[4]d'", a.Prefix.Masked(), name, addr, table),
			"%s, and packets from %v leave through %s", rail, addr, cmp.Or(through, "no interface"))
		if setting("rp_filter") == 1 {
			e.report(Problem, "add that route, or "+set("rp_filter", 2), "%s, and drops what arrives because its answers would leave elsewhere (rp_filter is 1)", rail)
		}
	}
	if len(e.findings) == before {
		e.ok("%s, and has its own ARP and route", rail)
	}
}
