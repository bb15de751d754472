package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// counterKinds sorts counters by their names, which each driver chooses for itself. The first match counts.
var counterKinds = []struct {
	kind  string
	names *regexp.Regexp
}{
	{"pause", regexp.MustCompile(`pause|pfc|xoff`)},
	{"congestion", regexp.MustCompile(`cnp|ecn|xmit_wait`)},
	{"errors", regexp.MustCompile(`err|discard|drop|downed|out_of_|timeout|exceeded`)},
}

// counters shows those of a port's counters that are not 0. They count from the driver's start, so they prove no present fault.
func (e *exam) counters(device, port string) {
	e.topic = "counters"
	values := e.portCounters(device, port)
	for _, ifc := range e.adapterInterfaces(device, port) { // only Ethernet's driver counts pause frames
		stats, _ := e.interfaceCounters(ifc) // a driver may have none
		for name, value := range stats {
			if kindOfCounter(name) == "pause" {
				values[name] += value
			}
		}
	}
	if len(values) > 0 {
		e.ok("%s port %s: %s", device, port, describeCounters(values))
	}
}

func (e *exam) portCounters(device, port string) map[string]uint64 {
	dir, values := portDir(device, port), map[string]uint64{}
	for _, folder := range []string{"counters", "hw_counters"} {
		for _, name := range e.list(dir, folder) {
			if value, err := strconv.ParseUint(e.read(dir, folder, name), 10, 64); err == nil {
				values[name] = value
			}
		}
	}
	return values
}

func kindOfCounter(name string) string {
	for _, k := range counterKinds {
		if k.names.MatchString(strings.ToLower(name)) {
			return k.kind
		}
	}
	return ""
}

// describeCounters tells a kind of counter that is 0 from one that the port does not have.
func describeCounters(values map[string]uint64) string {
	var parts []string
	for _, k := range slices.Backward(counterKinds) {
		text := "not counted"
		var raised []string
		for _, name := range slices.Sorted(maps.Keys(values)) {
			if kindOfCounter(name) != k.kind {
				continue
			}
			text = "none"
			if values[name] > 0 {
				raised = append(raised, fmt.Sprint(name, " ", values[name]))
			}
		}
		parts = append(parts, k.kind+": "+cmp.Or(strings.Join(raised, ", "), text))
	}
	return strings.Join(parts, "; ")
}
