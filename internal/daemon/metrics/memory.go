package metrics

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"
)

var (
	lockedMemory      = gauge("lnetd_locked_memory_bytes", "Memory that the kernel has pinned for this process's RDMA.")
	lockedMemoryLimit = gauge("lnetd_locked_memory_limit_bytes", "RLIMIT_MEMLOCK, or +Inf if there is none or CAP_IPC_LOCK lifts it.")
)

func collectLockedMemory(out samples) {
	var limit unix.Rlimit
	status, err := os.ReadFile("/proc/self/status")
	err = errors.Join(err, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	if err == nil {
		err = emitLockedMemory(out, string(status), limit.Cur)
	}
	if err != nil {
		out <- prometheus.NewInvalidMetric(lockedMemory.desc, err)
	}
}

// emitLockedMemory gives the two numbers that the kernel compares when memory is registered.
func emitLockedMemory(out samples, status string, limit uint64) error {
	pinnedKiB, pinErr := statusField(status, "VmPin", "%d")
	capabilities, capErr := statusField(status, "CapEff", "%x")
	if err := errors.Join(pinErr, capErr); err != nil {
		return err
	}
	emit(out, lockedMemory, pinnedKiB<<10)
	if limit == unix.RLIM_INFINITY || capabilities&(1<<unix.CAP_IPC_LOCK) != 0 {
		emit(out, lockedMemoryLimit, math.Inf(1))
	} else {
		emit(out, lockedMemoryLimit, limit)
	}
	return nil
}

func statusField(status, name, format string) (value uint64, err error) {
	_, rest, _ := strings.Cut(status, "\n"+name+":")
	if _, err := fmt.Sscanf(rest, format, &value); err != nil {
		return 0, fmt.Errorf("no %s in /proc/self/status: %w", name, err)
	}
	return value, nil
}
