package doctor

// Only what LNet uses can be a problem. Cloud and GPU nodes have many ports that it does not.

import (
	"errors"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/host/localnode"
	"github.com/lnetd/lnetd/nid"
)

// findUse collects the interfaces of the daemon, and of the kernel's LNet as it runs or as the host's files describe it.
func (e *exam) findUse(daemon []localnode.NI) {
	e.used = daemon
	if running, _ := e.kernel.Read(); running != nil { // a later finding says if it cannot be read
		e.used = slices.Concat(daemon, running.NIs)
		return
	}
	node, paths, err := config.KernelNode(e.root, config.Host{Addresses: e.addresses})
	remedy := "see 'lnetd config check " + strings.Join(paths, " ") + "'"
	switch {
	case errors.Is(err, host.ErrMissing):
		e.report(Problem, remedy, "the kernel's LNet would not start: %v", err)
	case err != nil:
		e.report(Unknown, remedy, "this host's LNet files cannot be understood: %v", err)
	case node != nil:
		for _, i := range node.Interfaces {
			e.used = append(e.used, localnode.NI{NID: nid.FromAddr(i.Addr, i.Net)})
		}
	}
}

// netsOn lists the kinds of net that use a network interface.
func (e *exam) netsOn(name string) (kinds []nid.Type) {
	for _, ni := range e.used {
		if a, err := host.Choose(e.addresses, "", ni.NID.Addr()); err == nil && a.Interface == name {
			kinds = append(kinds, ni.NID.Net().Type)
		}
	}
	return kinds
}

// mayUseRDMA is also true where nothing says which nets the host is to have.
func (e *exam) mayUseRDMA() bool {
	return len(e.used) == 0 || slices.ContainsFunc(e.used, func(ni localnode.NI) bool { return ni.NID.Net().Type == nid.O2IB })
}

// links comes first, since a fault here explains a fault everywhere.
func (e *exam) links() {
	e.topic = "interfaces"
	for _, ni := range e.used {
		a, err := host.Choose(e.addresses, "", ni.NID.Addr())
		kind := ni.NID.Net().Type
		isOnIP := kind == nid.TCP || kind == nid.O2IB
		switch {
		case isOnIP && err == nil && !a.Up:
			e.report(Problem, "check this host's cable and switch port, and 'ip link show "+a.Interface+"'", "the link of %s is down, and LNet has %v on it", a.Interface, ni.NID)
		case ni.Down != "":
			e.report(Problem, "see 'ip link' and 'rdma link'; a router also marks a side down from which it hears nothing", "%v is down: %s", ni.NID, ni.Down)
		case isOnIP && err != nil:
			e.report(Problem, "see 'ip address'", "no interface has the address of %v", ni.NID)
		case isOnIP:
			e.ok("%v is on %s, whose link is up", ni.NID, a.Interface)
		}
	}
}
