package forward

import (
	"errors"
	"sync/atomic"
	"time"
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

// Age frees the memory of the pools that have not been used for a minute. Calls must not overlap.
func (ps *Pools) Age(now time.Duration) (err error) {
	for i := range ps {
		u := &ps[i].usage
		if u.used.Swap(false) {
			u.idleSince = now
		}
		if now-u.idleSince < idleAge {
			continue
		}
		for _, region := range ps[i].takeRegionsIfIdle() {
			err = errors.Join(err, region.Free())
		}
	}
	return err
}
