package rdma

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
)

const destroyPatience = 100 * time.Millisecond

// asyncDestroyer destroys queue pairs without letting one hold up its caller.
//
// It serves devices with the quirk SlowDestroy, whose destroy waits for the queue pair's packets to leave the network
// adapter. Those packets are copies, so a queue pair that has been reset has no more use for anyone's memory.
//
// The nil asyncDestroyer is that of other devices, and has nothing to wait for.
type asyncDestroyer struct {
	queue   *sched.Worker
	pending atomic.Int32
	err     error // only the queue touches it
}

func newAsyncDestroyer() *asyncDestroyer {
	return &asyncDestroyer{queue: sched.NewWorker(sched.Real{})}
}

// take queues a destroy, and waits for it a moment unless an earlier one is stuck. Its error is left for close.
func (a *asyncDestroyer) take(destroy func() error) {
	stuck := a.pending.Add(1) > 1
	done := make(chan struct{})
	a.queue.Post(func() {
		a.err = errors.Join(a.err, destroy())
		a.pending.Add(-1)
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
func (a *asyncDestroyer) wait() {
	if a != nil {
		a.queue.Do(func() {})
	}
}

func (a *asyncDestroyer) close() error {
	if a == nil {
		return nil
	}
	a.queue.Close()
	return a.err
}
