//go:build cgo

package rdma

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
)

// asyncChannel is where a device's asynchronous events come from.
type asyncChannel struct {
	file   *os.File
	closed atomic.Bool

	mu     sync.Mutex
	queues map[uintptr]*verbsCQ // by the library's handle, which is all that an event has
}

func (a *asyncChannel) add(q *verbsCQ) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.queues[uintptr(q.cq)] = q
}

// remove follows the queue's destroy, so its handle may already be another's.
func (a *asyncChannel) remove(q *verbsCQ) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.queues[uintptr(q.cq)] == q {
		delete(a.queues, uintptr(q.cq))
	}
}

func (a *asyncChannel) queue(handle uintptr) CQ {
	a.mu.Lock()
	defer a.mu.Unlock()
	if q := a.queues[handle]; q != nil {
		return q
	}
	return nil
}

// close returns once no event is being handled.
func (a *asyncChannel) close() error {
	a.closed.Store(true)
	return a.file.Close()
}

func (d *verbsDevice) WatchEvents(handle func(AsyncEvent)) error {
	var readErr error
	raw, err := d.async.file.SyscallConn()
	if err == nil {
		err = raw.Read(func(uintptr) (stop bool) {
			for found := true; found && readErr == nil; {
				found, readErr = d.takeAsyncEvent(handle)
			}
			return readErr != nil
		})
	}
	if d.async.closed.Load() {
		return nil
	}
	return errors.Join(err, readErr)
}
