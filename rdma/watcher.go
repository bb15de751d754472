//go:build cgo

package rdma

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// eventSource is a completion queue with a channel.
type eventSource interface {
	arm() error
	takeEvent() (bool, error)
}

// watcher parks a goroutine in the netpoller until a completion channel has an event.
type watcher struct {
	file   *os.File // a duplicate, since libibverbs closes the original
	source eventSource
	// The queue is armed again only once its event is taken, so at most one is ever waiting.
	armed bool
}

func newWatcher(fd int, source eventSource) (*watcher, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, describe("configure completion channel", err)
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, describe("duplicate completion channel", err)
	}
	return &watcher{file: os.NewFile(uintptr(duplicate), "completion channel"), source: source}, nil
}

// Wake interrupts the wait with a deadline in the past.
func (w *watcher) Wake() { _ = w.file.SetReadDeadline(time.Unix(1, 0)) }

func (w *watcher) Watch(drain func() bool) error {
	raw, err := w.file.SyscallConn()
	if err != nil {
		return err
	}
	wake := func(uintptr) (stop bool) {
		if !drain() {
			return true
		}
		if w.armed {
			var fired bool
			fired, err = w.source.takeEvent()
			if !fired || err != nil {
				return err != nil
			}
		}
		err = w.source.arm()
		w.armed = err == nil
		return err != nil || !drain() // for what came before the arming
	}
	for {
		if waitErr := raw.Read(wake); !errors.Is(waitErr, os.ErrDeadlineExceeded) {
			return errors.Join(waitErr, err)
		}
		if err := w.file.SetReadDeadline(time.Time{}); err != nil {
			return err
		}
	}
}
