package forward

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/internal/driver/pinned"
)

// idleAge is how long a pool keeps its memory once nothing uses it.
const idleAge = time.Minute

// usage says for how long a pool has not been used.
type usage struct {
	used      atomic.Bool   // since the last call of Age
	idleSince time.Duration // belongs to Age
}

func (u *usage) touch() {
	if !u.used.Load() {
		u.used.Store(true)
	}
}

// isRegistered reports whether an RDMA device knows some of the pool's memory.
func (p *pool) isRegistered() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.regions, (*pinned.Region).HasRegistrations)
}

// Age frees the memory of the pools that have not been used for a minute. Calls must not overlap.
// A pool that is registered stays, as a kernel's does. The next burst would wait for a command to the adapter's firmware for each buffer.
func (ps *Pools) Age(now time.Duration) (err error) {
	for i := range ps {
		u := &ps[i].usage
		if u.used.Swap(false) {
			u.idleSince = now
		}
		if now-u.idleSince >= idleAge && !ps[i].isRegistered() {
			err = errors.Join(err, ps[i].freeIfIdle())
		}
	}
	return err
}
