// Package doctor says whether this host is ready for LNet. It only reads.
package doctor

import (
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/safchain/ethtool"

	"github.com/lnetd/lnetd/internal/base/verdict"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/host/localnode"
)

// Level says how much a finding matters.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Warning Level = "warning" // some uses will not work
	Unknown Level = "unknown" // it could not be seen
	Problem Level = "problem" // something that LNet uses does not work
)

// Verdict returns what a level counts as.
func (l Level) Verdict() verdict.Verdict {
	return map[Level]verdict.Verdict{OK: verdict.Pass, Warning: verdict.Pass, Problem: verdict.Fail}[l]
}

func problemIf(matters bool) Level {
	if matters {
		return Problem
	}
	return Warning
}

// Finding is one fact about the host. All but those that are [OK] have a remedy.
type Finding struct {
	Topic  string `json:"topic"`
	Level  Level  `json:"level"`
	Text   string `json:"finding"`
	Remedy string `json:"remedy"`
}

// Ports are LNet's.
type Ports struct{ TCP, RDMA uint16 }

// exam collects findings.
type exam struct {
	root      fs.FS // for /proc and /sys
	addresses []host.Address
	// interfaceCounters returns what 'ethtool -S' shows.
	interfaceCounters func(name string) (map[string]uint64, error)

	kernel kernel.Host
	used   []localnode.NI // by the daemon or the kernel. It is empty if nothing says

	topic    string
	findings []Finding
}

// Examine looks at the host, as this process sees it. daemon has the interfaces of one that is running.
func Examine(ports Ports, k kernel.Host, daemon []localnode.NI) []Finding {
	e := &exam{root: k.Files, kernel: k, interfaceCounters: ethtool.Stats, topic: "interfaces"}
	var err error
	if e.addresses, err = host.Addresses(); err != nil {
		e.report(Unknown, "see 'ip address'", "they cannot be listed: %v", err)
	}
	e.findUse(daemon)
	errorsBefore, watched := e.errorCounts(), time.After(watchTime)
	e.links()
	devices := e.devices()
	for _, device := range devices {
		e.pcie(device)
		for _, port := range e.list(deviceDir, device, "ports") {
			e.counters(device, port)
		}
	}
	e.libraries(devices)
	e.lockedMemory(len(devices) > 0 && e.mayUseRDMA(), lockedMemoryLimit())
	e.capabilities(ports)
	e.tracing()
	e.modules()
	kernelLNet := e.kernelLNet()
	e.mounted()
	var onRDMA []host.Listener
	if len(devices) > 0 { // otherwise asking would load a module
		onRDMA = host.RDMAListeners()
	}
	e.listeners("RDMA", ports.RDMA, onRDMA, kernelLNet)
	e.listeners("TCP", ports.TCP, host.TCPListeners(), kernelLNet)
	e.rails(host.Egress)
	if len(errorsBefore) > 0 {
		<-watched
		e.rising(errorsBefore, e.errorCounts())
	}
	return e.findings
}

func (e *exam) report(level Level, remedy, format string, args ...any) {
	e.findings = append(e.findings, Finding{e.topic, level, fmt.Sprintf(format, args...), remedy})
}

func (e *exam) ok(format string, args ...any) { e.report(OK, "", format, args...) }

func (e *exam) read(path ...string) string { return host.ReadText(e.root, path...) }

func (e *exam) number(path ...string) int {
	n, _ := strconv.Atoi(e.read(path...))
	return n
}

func (e *exam) list(path ...string) (names []string) {
	entries, _ := fs.ReadDir(e.root, strings.Join(path, "/"))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
