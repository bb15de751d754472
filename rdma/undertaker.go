package rdma

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/internal/worker"
)

const destroyPatience = 100 * time.Millisecond

// undertaker destroys queue pairs without letting one hold up its caller.
//
// Soft-RoCE's destroy waits up to 50 s for the queue pair's packets to leave the network
// adapter, which they do not on a link that is down or paused. Those packets are copies,
// so a queue pair that has been reset has no more use for anyone's memory.
//
// The nil undertaker is that of other devices, and has nothing to wait for.
type undertaker struct {
	queue   *worker.Queue
	pending atomic.Int32
	err     error // only the queue touches it
}

func newUndertaker() *undertaker { return &undertaker{queue: worker.Start()} }

// take queues a destroy, and waits for it a moment unless an earlier one is stuck. Its error is left for close.
func (u *undertaker) take(destroy func() error) {
	stuck, done := u.pending.Add(1) > 1, make(chan struct{})
	u.queue.Post(func() {
		u.err = errors.Join(u.err, destroy())
		u.pending.Add(-1)
		close(done)
	})
	if !stuck {
		select {
		case <-done:
		case <-time.After(destroyPatience):
		}
	}
}

// wait comes before the end of anything that a queue pair may still be attached to.
func (u *undertaker) wait() {
	if u != nil {
		u.queue.Do(func() {})
	}
}

func (u *undertaker) close() error {
	if u == nil {
		return nil
	}
	u.queue.Close()
	return u.err
}
