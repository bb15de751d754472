package doctor

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/lnetd/lnetd/rdma"
)

const deviceDir = "sys/class/infiniband"

// devices reports each port of each RDMA device, and returns the names of the devices that o2ib could use.
func (e *exam) devices() (names []string) {
	e.topic = "devices"
	var unusable []int // findings
	ports := 0
	for _, name := range e.list(deviceDir) {
		if layer := e.read(portDir(name, "1"), "link_layer"); layer == "Unknown" || layer == "Unspecified" {
			e.ok("%s is neither InfiniBand nor RoCE nor iWARP, as an EFA is not, so o2ib does not use it", name)
			continue
		}
		names = append(names, name)
		for _, port := range e.list(deviceDir, name, "ports") {
			ports++
			if !e.port(name, port) {
				unusable = append(unusable, len(e.findings)-1)
				e.findings[len(e.findings)-1].Level = problemIf(e.carriesO2IB(name, port))
			}
		}
	}
	if len(names) == 0 {
		e.report(problemIf(len(e.used) > 0 && e.mayUseRDMA()), "for o2ib, load the adapter's driver; for Soft-RoCE run 'rdma link add rxe0 type rxe netdev INTERFACE'", "no RDMA device, so only tcp networks work")
	}
	if len(unusable) == ports && e.mayUseRDMA() { // otherwise they may be spare
		for _, i := range unusable {
			e.findings[i].Level = Problem
		}
	}
	return names
}

func portDir(device, port string) string { return deviceDir + "/" + device + "/ports/" + port }

// port reports whether o2ib could use a port.
func (e *exam) port(device, port string) bool {
	dir := portDir(device, port)
	_, state, _ := strings.Cut(e.read(dir, "state"), ": ")
	_, physical, _ := strings.Cut(e.read(dir, "phys_state"), ": ")
	text := fmt.Sprintf("%s port %s: %s, %s, %s", device, port, state, e.read(dir, "link_layer"), e.read(dir, "rate"))
	interfaces, usable := e.interfacesOf(device, port), false
	for _, name := range interfaces {
		description, hasAddress := e.describeInterface(name)
		text += "; " + description
		usable = usable || hasAddress
	}
	switch {
	case state == "INIT" || state == "ARMED":
		e.report(Warning, "start a subnet manager, such as opensm, on the fabric", "%s", text)
	case state != "ACTIVE":
		e.report(Warning, "check the cable and the switch port, and that the interface is up ('ip link')", "%s; the link is %s", text, physical)
	case len(interfaces) == 0:
		e.report(Warning, "on InfiniBand, 'modprobe ib_ipoib' and give the interface an address", "%s; no network interface", text)
	case !usable:
		e.report(Warning, "'ip address add ADDRESS/LENGTH dev "+interfaces[0]+"'", "%s; no IPv4 address, which o2ib needs", text)
	default:
		e.ok("%s", text)
		return true
	}
	return false
}

// libraries opens each device as a node would, since only that proves its provider.
func (e *exam) libraries(devices []string) {
	e.topic = "libraries"
	failed := func(subject string, err error) {
		what, remedy, _ := strings.Cut(strings.TrimPrefix(err.Error(), rdma.ErrUnavailable.Error()+": "), "; ")
		remedy = cmp.Or(remedy, "read the kernel's log, and see whether 'ibv_devinfo' works")
		e.report(problemIf(len(devices) > 0 && e.mayUseRDMA()), remedy, "%s%s", subject, what)
	}
	fabric, err := rdma.Open()
	if err != nil {
		failed("", err)
		return
	}
	defer func() { _ = fabric.Close() }()
	e.ok("libibverbs loads, and the connection manager opens")
	for _, name := range devices {
		device, err := fabric.OpenDevice(rdma.DeviceKey{Name: name})
		if err != nil {
			failed(name+": ", err)
			continue
		}
		if window, err := device.NewWindow(); err == nil {
			_ = device.FreeWindow(window) // it was never bound
			e.ok("%s opens, with memory windows", name)
		} else {
			e.ok("%s opens, without memory windows", name)
		}
		_ = device.Close()
	}
}
