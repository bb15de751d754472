package rdma

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// ErrUnavailable is wrapped by errors that say why this host or build cannot use RDMA.
var ErrUnavailable = errors.New("RDMA is not available")

// IsUnsupported reports whether the failure to make a window or a shared receive queue says
// that the device has none at all, and not only none to spare. Drivers differ in the errno that they give.
func IsUnsupported(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL)
}

// Status is the status of a [Completion]. One that is not 0 is an error.
type Status uint32

// StatusFlushed is that of a work request whose queue pair has stopped.
const StatusFlushed Status = 5

func (s Status) Error() string {
	texts := [...]string{
		"success", "local length error", "local queue pair error", "local EE context error",
		"local protection error", "the queue pair has stopped", "memory window bind error", "bad response",
		"local access error", "the peer found the request invalid", "the peer refused access to its memory",
		"remote operation error", "the peer stopped answering", "the peer had no receive buffer",
	}
	if uint64(s) >= uint64(len(texts)) {
		return fmt.Sprintf("work request failed with status %d", uint32(s))
	}
	return fmt.Sprintf("%s (completion status %d)", texts[s], uint32(s))
}

// LockedMemoryError says that RLIMIT_MEMLOCK is too low.
type LockedMemoryError struct {
	Needed, Limit uint64 // bytes
}

func (e *LockedMemoryError) Error() string {
	return fmt.Sprintf("too little locked memory: at least %d bytes are needed and the limit is %d; "+
		"raise it with 'ulimit -l unlimited', or LimitMEMLOCK=infinity in the systemd unit", e.Needed, e.Limit)
}

// Unwrap returns ENOMEM.
func (e *LockedMemoryError) Unwrap() error { return unix.ENOMEM }
