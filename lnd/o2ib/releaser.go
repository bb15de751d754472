package o2ib

import (
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/driver/pinned"
)

const (
	// releaseWorkers is how many deregistrations wait at once. They all wait for the same grace period.
	releaseWorkers = 64
	// maxReleasing bounds the regions that wait to be freed. Beyond it the caller frees its own, which slows it down.
	maxReleasing = 1024
)

// releaser frees regions in the background, on a device with the quirk SlowDeregister. That of other devices is nil.
type releaser struct {
	workers  [releaseWorkers]*sched.Worker
	rotation atomic.Uint32
	pending  atomic.Int32
}

func newReleaser(w sched.World) *releaser {
	r := new(releaser)
	for i := range r.workers {
		r.workers[i] = sched.NewWorker(w)
	}
	return r
}

// free ends a region of the driver's own, which the device no longer uses.
func (dev *device) free(region *pinned.Region) {
	r := dev.releaser
	if r == nil || r.pending.Load() >= maxReleasing {
		dev.report(region.Free())
		return
	}
	r.pending.Add(1)
	r.workers[r.rotation.Add(1)%releaseWorkers].Post(func() {
		dev.report(region.Free())
		r.pending.Add(-1)
	})
}

// close waits until every region has been freed.
func (r *releaser) close(w sched.World) {
	if r == nil {
		return
	}
	for _, queue := range r.workers {
		sched.Block(w, queue.Close)
	}
}
