package doctor

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lnetd/lnetd/nid"
)

// watchTime is between the two readings of the error counters.
const watchTime = 500 * time.Millisecond

// harmless matches the errors that only say that a receiver was busy for a moment.
var harmless = regexp.MustCompile(`rnr|out_of_buffer`)

// errorCounts reads those of the interfaces and RDMA ports that LNet uses, by a name that says where each is.
func (e *exam) errorCounts() map[string]uint64 {
	const receivedAt, sentAt = 2, 10
	counts := map[string]uint64{}
	for line := range strings.Lines(e.read("proc/self/net/dev")) { // unlike sysfs, it is always that of this network namespace
		name, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		if words := strings.Fields(rest); len(words) > sentAt && name != "lo" && len(e.netsOn(name)) > 0 {
			counts[name+" rx_errors"], _ = strconv.ParseUint(words[receivedAt], 10, 64)
			counts[name+" tx_errors"], _ = strconv.ParseUint(words[sentAt], 10, 64)
		}
	}
	for _, device := range e.list(deviceDir) {
		for _, port := range e.list(deviceDir, device, "ports") {
			if !e.carriesO2IB(device, port) {
				continue
			}
			for name, value := range e.portCounters(device, port) {
				if kindOfCounter(name) == "errors" && !harmless.MatchString(name) {
					counts[fmt.Sprintf("%s port %s %s", device, port, name)] = value
				}
			}
		}
	}
	return counts
}

func (e *exam) carriesO2IB(device, port string) bool {
	return slices.ContainsFunc(e.interfacesOf(device, port), func(name string) bool { return slices.Contains(e.netsOn(name), nid.O2IB) })
}

// rising compares two readings. Only a counter that moves proves a present fault.
func (e *exam) rising(before, after map[string]uint64) {
	e.topic = "counters"
	var risen []string
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if after[name] > before[name] {
			risen = append(risen, fmt.Sprintf("%s +%d", name, after[name]-before[name]))
		}
	}
	if len(risen) > 0 {
		e.report(Problem, "check the cable and the switch port; 'lnetd check' shows whether one peer's path loses the packets", "errors are rising: %s", strings.Join(risen, ", "))
	} else {
		e.ok("no error counter of LNet's ports has risen in %v", watchTime)
	}
}
