package doctor

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/host"
)

const (
	// leastLocked is about what one connection pins, with its shard's buffers.
	leastLocked = 1 << 20
	// enoughLocked is what 32 transfers of 1 MiB pin, with room for some hundred connections.
	enoughLocked = 64 << 20
)

func (e *exam) may(capability int) bool {
	_, rest, _ := strings.Cut(e.read("proc/self/status"), "CapEff:")
	line, _, _ := strings.Cut(rest, "\n")
	effective, _ := strconv.ParseUint(strings.TrimSpace(line), 16, 64)
	return effective&(1<<capability) != 0
}

// lockedMemoryLimit returns the hard limit, to which a node raises the soft one.
func lockedMemoryLimit() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // Getrlimit fails only on bad arguments
	return limit.Max
}

func (e *exam) lockedMemory(hasRDMA bool, limit uint64) {
	const remedy = "'ulimit -l unlimited', memlock in /etc/security/limits.conf, or LimitMEMLOCK=infinity in the systemd unit"
	e.topic = "memory"
	switch {
	case limit == unix.RLIM_INFINITY:
		e.ok("locked memory is unlimited")
	case e.may(unix.CAP_IPC_LOCK) && limit < enoughLocked && e.hasSoftIWARP():
		e.report(Warning, remedy, "locked memory is limited to %d KiB, and the Soft-iWARP of Linux 6.1 holds even root to that", limit>>10)
	case e.may(unix.CAP_IPC_LOCK):
		e.ok("locked memory is limited to %d KiB, but CAP_IPC_LOCK lifts that", limit>>10)
	case limit >= enoughLocked:
		e.ok("locked memory is limited to %d KiB", limit>>10)
	case !hasRDMA:
		e.ok("locked memory is limited to %d KiB, and tcp needs none", limit>>10)
	case limit < leastLocked:
		e.report(Problem, remedy, "locked memory is limited to %d KiB, too little for o2ib", limit>>10)
	default:
		e.report(Warning, remedy, "locked memory is limited to %d KiB: enough to ping, too little for bulk or many peers on o2ib", limit>>10)
	}
}

func (e *exam) hasSoftIWARP() bool {
	return slices.ContainsFunc(e.list(deviceDir), func(device string) bool {
		return strings.HasPrefix(e.read(deviceDir, device, "node_desc"), "Software iWARP")
	})
}

func (e *exam) capabilities(ports Ports) {
	e.topic = "capabilities"
	firstFree := uint64(1024)
	if n, err := strconv.ParseUint(e.read("proc/sys/net/ipv4/ip_unprivileged_port_start"), 10, 16); err == nil {
		firstFree = n
	}
	const lowestSourcePort = 512
	switch {
	case e.may(unix.CAP_NET_BIND_SERVICE):
		e.ok("CAP_NET_BIND_SERVICE: may listen on LNet's ports, and dial from a port below 1024")
	case firstFree <= uint64(min(lowestSourcePort, ports.TCP, ports.RDMA)):
		e.ok("any user may take ports from %d up", firstFree)
	default:
		e.report(Warning, "run as root, or 'setcap cap_net_bind_service=ep' on the program",
			"no CAP_NET_BIND_SERVICE: cannot listen on a port below 1024, and stock tcp peers refuse other source ports")
	}
}

func (e *exam) tracing() {
	e.topic = "tracing"
	const alone = "so 'lnetd trace' shows only a daemon's view"
	dir, err := host.Tracefs()
	mayProbe := e.may(unix.CAP_BPF) && e.may(unix.CAP_PERFMON)
	switch {
	case !e.may(unix.CAP_SYS_ADMIN) && !mayProbe:
		e.report(Warning, "run it as root, or with those capabilities", "no CAP_BPF and CAP_PERFMON, %s", alone)
	case !e.may(unix.CAP_SYS_ADMIN) && e.number("proc/sys/kernel/perf_event_paranoid") > 2: // Debian's and Ubuntu's own levels
		e.report(Warning, "run it as root, or 'sysctl -w kernel.perf_event_paranoid=2'", "perf events are for root only, %s", alone)
	case err != nil:
		what, remedy, _ := strings.Cut(err.Error(), ": ")
		e.report(Warning, remedy, "%s, %s", what, alone)
	case len(e.list(dir[1:], "events/rdma_cma")) == 0:
		e.report(Warning, "for o2ib, 'modprobe rdma_cm'", "the kernel has no rdma_cma tracepoints now, so 'lnetd trace' sees only tcp")
	default:
		e.ok("may use eBPF, and the kernel has the rdma_cma tracepoints")
	}
}
