//go:build cgo

package rdma

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// raiseLockedMemory lifts the soft limit to the hard one. If that fails, pinning will say so.
func raiseLockedMemory() {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil {
		limit.Cur = limit.Max
		_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit)
	}
}

// explainPinning returns a [*LockedMemoryError] if the limit is why size more bytes could not be pinned.
func explainPinning(err error, size int) error {
	var limit unix.Rlimit
	mayBeTheLimit := errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.EPERM)
	if !mayBeTheLimit || unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return err
	}
	var pinnedKiB uint64
	status, _ := os.ReadFile("/proc/self/status")
	if _, rest, found := strings.Cut(string(status), "VmPin:"); found {
		_, _ = fmt.Sscan(rest, &pinnedKiB)
	}
	if limit.Cur == unix.RLIM_INFINITY {
		return err
	}
	// Another transfer may have ended since, so the sum alone could come out under the limit.
	needed := max(pinnedKiB<<10, limit.Cur-min(limit.Cur, uint64(size)-1)) + uint64(size)
	return &LockedMemoryError{Needed: needed, Limit: limit.Cur}
}
