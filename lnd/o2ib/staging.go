package o2ib

// On a device with the quirk SlowKeys, no transfer can wait for a key to be made and ended. Memory that would be
// registered for one transfer is instead copied, to or from a staging buffer that stays registered.
// Such a buffer belongs to one connection for life. So the user's memory is never exposed, and a peer
// that abuses a key it was given can spoil only its own data.

import (
	"math/bits"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/rdma"
)

const (
	// stagingPeriod is how long a staging buffer must go unused to be freed.
	stagingPeriod = 5 * time.Second
	// maxIdleStaging bounds the bytes of a device's staging buffers that no transfer is using.
	maxIdleStaging = 256 << 20
)

// stagingClass is what makes staging buffers interchangeable.
type stagingClass struct {
	size   int // a power of two
	access rdma.Access
}

type stagingBuffer struct {
	stagingClass
	region *pinned.Region
	mr     rdma.MR
	used   bool // since the last trim
}

// stagingPool holds a connection's idle staging buffers. The connection's mutex guards it.
type stagingPool struct {
	idle      []*stagingBuffer // the most recently used is last
	trimTimer sched.Timer
}

// stageLocked returns memory whose slot has size bytes. A sink's are zero.
func (c *connection) stageLocked(size int, access rdma.Access) (memory, error) {
	class := stagingClass{1 << bits.Len(uint(size-1)), access}
	b := c.takeStagingLocked(class)
	if b == nil {
		region, mr, err := c.device.newRegion(class.size, access)
		if err != nil {
			return memory{}, err
		}
		b = &stagingBuffer{stagingClass: class, region: region, mr: mr}
	}
	slot := b.region.Bytes()[:size]
	return memory{mr: b.mr, staging: b, slot: slot, addr: rdma.Addr(slot), rkey: b.mr.RKey}, nil
}

func (c *connection) takeStagingLocked(class stagingClass) *stagingBuffer {
	pool := &c.keys.staging
	for i, b := range slices.Backward(pool.idle) {
		if b.stagingClass == class {
			pool.idle = slices.Delete(pool.idle, i, i+1)
			c.device.idleStaging.Add(-int64(b.size))
			return b
		}
	}
	return nil
}

func (c *connection) putStagingLocked(b *stagingBuffer) {
	if c.device.idleStaging.Add(int64(b.size)) > maxIdleStaging {
		c.device.freeStaging(b)
		return
	}
	b.used = true
	c.keys.staging.idle = append(c.keys.staging.idle, b)
	c.trimStagingLaterLocked()
}

// freeStaging frees a buffer that counts as idle.
func (dev *device) freeStaging(b *stagingBuffer) {
	dev.idleStaging.Add(-int64(b.size))
	dev.free(b.region)
}

func (c *connection) trimStagingLaterLocked() {
	if pool := &c.keys.staging; pool.trimTimer == nil && len(pool.idle) > 0 && c.isOpen {
		pool.trimTimer = c.driver.world.AfterFunc(stagingPeriod, c.trimStaging)
	}
}

func (c *connection) trimStaging() {
	c.mu.Lock()
	defer c.mu.Unlock()
	pool := &c.keys.staging
	var kept []*stagingBuffer
	for _, b := range pool.idle {
		if b.used {
			b.used = false
			kept = append(kept, b)
		} else {
			c.device.freeStaging(b)
		}
	}
	*pool = stagingPool{idle: kept}
	c.trimStagingLaterLocked()
}

func (p *stagingPool) close(dev *device) {
	if p.trimTimer != nil {
		p.trimTimer.Stop()
	}
	for _, b := range p.idle {
		dev.freeStaging(b)
	}
	*p = stagingPool{}
}
