package doctor

import (
	"fmt"
	"strconv"
	"strings"
)

// pcieLink is a speed in GT/s, and a number of lanes.
type pcieLink struct{ speed, width float64 }

func (l pcieLink) String() string { return fmt.Sprintf("%g GT/s x%g", l.speed, l.width) }

// gigabits returns the link's rate in each direction, less the cost of its encoding.
func (l pcieLink) gigabits() float64 {
	const firstWith128b130b = 8
	if l.speed < firstWith128b130b {
		return l.speed * l.width * 8 / 10
	}
	return l.speed * l.width * 128 / 130
}

// leadingNumber reads a file like "16.0 GT/s PCIe" or "100 Gb/sec (4X EDR)". It returns 0 for "Unknown".
func (e *exam) leadingNumber(path ...string) float64 {
	first, _, _ := strings.Cut(e.read(path...), " ")
	value, _ := strconv.ParseFloat(first, 64)
	return value
}

// pcie compares an adapter's PCIe link with its active ports. Software devices and virtual functions have none to read.
func (e *exam) pcie(device string) {
	e.topic = "pcie"
	link := func(which string) pcieLink {
		dir := deviceDir + "/" + device + "/device"
		return pcieLink{e.leadingNumber(dir, which+"_link_speed"), e.leadingNumber(dir, which+"_link_width")}
	}
	now, best := link("current"), link("max")
	if now.gigabits() == 0 {
		return
	}
	fastest := 0.0
	for _, port := range e.list(deviceDir, device, "ports") {
		if dir := portDir(device, port); strings.HasSuffix(e.read(dir, "state"), "ACTIVE") {
			fastest = max(fastest, e.leadingNumber(dir, "rate"))
		}
	}
	text := fmt.Sprintf("%s has a link of %v, which carries %.0f Gb/s", device, now, now.gigabits())
	switch {
	case now.gigabits() >= fastest:
		e.ok("%s", text)
	case best.gigabits() > now.gigabits():
		e.report(Warning, fmt.Sprintf("reseat the adapter, or move it to a slot that gives its %v", best), "%s, less than its port's %g", text, fastest)
	default: // some adapters reach the host over two links
		e.report(Warning, "expect no more than that, unless the adapter has a second PCIe link", "%s, less than its port's %g", text, fastest)
	}
}
