package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const netDir = "sys/class/net"

// interfacesOf finds a port's own network interfaces, and then the IPoIB children, bonds and VLANs that stand on them.
func (e *exam) interfacesOf(device, port string) (names []string) {
	dir := portDir(device, port)
	add := func(more ...string) {
		for _, name := range more {
			if name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	add(e.adapterInterfaces(device, port)...)
	add(e.read(deviceDir, device, "parent")) // Soft-RoCE's
	for _, index := range e.list(dir, "gid_attrs/ndevs") {
		add(e.read(dir, "gid_attrs/ndevs", index))
	}
	if len(names) == 0 {
		add(e.withHardwareAddress(e.read(dir, "gids/0"))...)
	}
	for i := 0; i < len(names); i++ { // the list grows meanwhile
		for _, entry := range e.list(netDir, names[i]) {
			if upper, ok := strings.CutPrefix(entry, "upper_"); ok {
				add(upper)
			}
		}
	}
	return names
}

// adapterInterfaces lists those of the adapter's interfaces that are on a port. An IPoIB child does not say which port it is on, but names its parent.
func (e *exam) adapterInterfaces(device, port string) (names []string) {
	for _, name := range e.list(deviceDir, device, "device/net") {
		own := cmp.Or(e.read(netDir, name, "parent"), name)
		if fmt.Sprint(e.number(netDir, own, "dev_port")+1) == port {
			names = append(names, name)
		}
	}
	return names
}

// withHardwareAddress finds an iWARP port's interface, whose hardware address its GID begins with.
func (e *exam) withHardwareAddress(gid string) (names []string) {
	const digits = 12
	gid = strings.ReplaceAll(gid, ":", "")
	for _, name := range e.list(netDir) {
		address := strings.ReplaceAll(e.read(netDir, name, "address"), ":", "")
		if len(address) == digits && strings.Trim(address, "0") != "" && strings.HasPrefix(gid, address) {
			names = append(names, name)
		}
	}
	return names
}

// describeInterface gives an interface's MTU, its part in a bond, and its IPv4 addresses.
func (e *exam) describeInterface(name string) (text string, hasAddress bool) {
	facts := []string{fmt.Sprint("MTU ", e.number(netDir, name, "mtu"))}
	if state := e.read(netDir, name, "bonding_slave/state"); state != "" {
		facts = append(facts, state+" in its bond")
	}
	if mode, _, _ := strings.Cut(e.read(netDir, name, "bonding/mode"), " "); mode != "" {
		facts = append(facts, mode+" bond")
	}
	text = fmt.Sprintf("%s (%s)", name, strings.Join(facts, ", "))
	for _, a := range e.addresses {
		if a.Interface == name && a.Prefix.Addr().Is4() {
			text += " " + a.Prefix.String()
			hasAddress = true
		}
	}
	return text, hasAddress
}
