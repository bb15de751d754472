package o2ib

import (
	"errors"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/rdma"
)

const (
	// largeRegion is the size above which pinning a region would hold up a shard's other connections for milliseconds.
	largeRegion = 8 << 20
	// registrarPause follows a failure, which is likely to repeat.
	registrarPause = 30 * time.Second
)

// registrar registers large regions in the background. Until one is ready, each transfer registers only its own part of it.
type registrar struct {
	log     *zap.Logger
	running sync.WaitGroup

	mu       lock.Mutex
	underWay map[*pinned.Region]bool
	resumeAt time.Time
}

// registerPartLocked registers b alone if its region is one for the registrar. Otherwise, or if that fails, it returns false.
func (c *connection) registerPartLocked(region *pinned.Region, b []byte, access rdma.Access) (memory, bool) {
	dev := c.device
	if len(region.Bytes()) <= largeRegion || region.Pooled() || region.IsRegistered(dev.Device, dev.keys.regionAccess()) {
		return memory{}, false
	}
	dev.startRegistering(region)
	m, err := c.registerLocked(b, access)
	return m, err == nil // the region itself may have taken the room
}

func (dev *device) startRegistering(region *pinned.Region) {
	r := &dev.registrar
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.underWay[region] || dev.world.Now().Before(r.resumeAt) {
		return
	}
	r.underWay[region] = true
	sched.Go(dev.world, &r.running, func() { dev.registerInBackground(region) })
}

func (dev *device) registerInBackground(region *pinned.Region) {
	_, err := dev.registerRegion(region)
	failed := err != nil && !errors.Is(err, os.ErrClosed)
	r := &dev.registrar
	if failed {
		r.log.Warn("cannot register a region, so each transfer registers its own part, which is slower", zap.Error(err))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.underWay, region)
	if failed {
		r.resumeAt = dev.world.Now().Add(registrarPause)
	}
}

// close waits for the registrations that are under way. No transfer may be left.
func (r *registrar) close(w sched.World) {
	sched.Block(w, r.running.Wait)
}
