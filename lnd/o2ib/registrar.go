package o2ib

import (
	"errors"
	"os"
	"sync"

	"github.com/lnetd/lnetd/internal/lock"
	"github.com/lnetd/lnetd/internal/world"
	"github.com/lnetd/lnetd/rdma"
)

// largeRegion is the size above which pinning a region would hold up a shard's other connections for milliseconds.
const largeRegion = 8 << 20

// registrar registers large regions in the background. Until one is ready, each transfer registers only its own part of it.
type registrar struct {
	running sync.WaitGroup

	mu        lock.Mutex
	underWay  map[*rdma.Region]bool
	hasFailed bool // from then on a transfer registers the region itself, and so can report the cause
}

// isRegistering reports whether a region is being registered in the background, and starts that if it is due.
func (dev *device) isRegistering(region *rdma.Region) bool {
	if len(region.Bytes()) <= largeRegion || region.Pooled() || region.IsRegistered(dev.Device, dev.keys.regionAccess()) {
		return false
	}
	r := &dev.registrar
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hasFailed {
		return false
	}
	if !r.underWay[region] {
		r.underWay[region] = true
		turn := world.NewTurn(dev.world)
		r.running.Go(func() {
			turn.Wait()
			dev.registerAhead(region)
		})
	}
	return true
}

func (dev *device) registerAhead(region *rdma.Region) {
	_, err := dev.registerRegion(region)
	r := &dev.registrar
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.underWay, region)
	r.hasFailed = r.hasFailed || (err != nil && !errors.Is(err, os.ErrClosed))
}

// close waits for the registrations that are under way. No transfer may be left.
func (r *registrar) close(w world.World) {
	turn := world.NewTurn(w)
	r.running.Wait()
	turn.Wait()
}
