package metrics

import (
	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/bit"
)

var (
	interfaceInfo    = gauge("lnetd_interface_info", "The net and the host's device of a local interface.", "nid", "net", "device")
	interfaceUp      = gauge("lnetd_interface_up", "Whether a local interface is up.", "nid")
	interfaceTraffic = newTrafficFamilies("lnetd_interface", "a local interface", "nid")
	interfaceHealth  = newHealthFamilies("lnetd_interface", "a local interface", "nid")
	interfaceCredits = newLevelFamilies("lnetd_interface_credits", "send credits of a local interface", "nid")
)

func collectInterfaces(out samples, interfaces []lnet.InterfaceInfo) {
	for _, i := range interfaces {
		id := i.NID.String()
		emit(out, interfaceInfo, 1, id, i.NID.Net().String(), i.Name)
		emit(out, interfaceUp, bit.Of(i.Up), id)
		interfaceTraffic.emit(out, i.Traffic, id)
		interfaceHealth.emit(out, i.Health, id)
		interfaceCredits.emit(out, i.Credits, id)
	}
}
