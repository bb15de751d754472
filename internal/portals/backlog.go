package portals

import (
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/lock"
)

// The limits of all lazy portals together. Beyond them PUTs are dropped.
const (
	maxBacklogMessages = 1 << 16
	maxBacklogBytes    = 64 << 20
)

// Backlog holds the PUTs that wait on lazy portals for a buffer. A kernel would leave such a PUT
// unread, and so block everything behind it on the connection. It is safe for concurrent use.
type Backlog[Put comparable] struct {
	lazy    [Count]atomic.Bool
	waiting [Count]atomic.Int32 // held, or being tried

	mu              lock.Mutex
	messages, bytes int
	held            [Count][]Put
}

// SetLazy says whether a portal holds PUTs.
func (b *Backlog[Put]) SetLazy(portal uint32, lazy bool) { b.lazy[portal].Store(lazy) }

// IsLazy reports whether a portal holds PUTs.
func (b *Backlog[Put]) IsLazy(portal uint32) bool { return portal < Count && b.lazy[portal].Load() }

// IsEmpty reports whether no PUT waits on a portal. It takes no lock.
func (b *Backlog[Put]) IsEmpty(portal uint32) bool { return b.waiting[portal].Load() == 0 }

// Reserve makes room for a PUT, if the limits allow it.
func (b *Backlog[Put]) Reserve(length int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.messages >= maxBacklogMessages || b.bytes+length > maxBacklogBytes {
		return false
	}
	b.messages++
	b.bytes += length
	return true
}

// Release undoes a Reserve.
func (b *Backlog[Put]) Release(length int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.messages--
	b.bytes -= length
}

// Hold keeps a PUT for which there is room.
func (b *Backlog[Put]) Hold(portal uint32, put Put) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held[portal] = append(b.held[portal], put)
	b.waiting[portal].Add(1)
}

// Replay offers a portal's PUTs in order, under no lock, and keeps those that are not taken. Calls must not overlap.
func (b *Backlog[Put]) Replay(portal uint32, take func(Put) bool) {
	b.mu.Lock()
	held := b.held[portal]
	b.held[portal] = nil
	b.mu.Unlock()
	var kept []Put
	for _, put := range held {
		if take(put) {
			b.waiting[portal].Add(-1)
		} else {
			kept = append(kept, put)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held[portal] = append(kept, b.held[portal]...)
}
