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
	file   *os.File
	source eventSource
	// The queue is armed again only once its event is taken, so at most one is ever waiting.
	armed bool
}

// pollable returns a file with which to wait for one of libibverbs' descriptors. It is a duplicate, since the library closes the original.
func pollable(fd int, name string) (*os.File, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, describe("configure "+name, err)
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, describe("duplicate "+name, err)
	}
	return os.NewFile(uintptr(duplicate), name), nil
}

func newWatcher(fd int, source eventSource) (*watcher, error) {
	file, err := pollable(fd, "completion channel")
	if err != nil {
		return nil, err
	}
	return &watcher{file: file, source: source}, nil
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
