package portals

import (
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/lock"
	"github.com/lnetd/lnetd/nid"
)

// The limits of all lazy portals together. A sender may hold no more than is left free, so at most half. Beyond that PUTs are dropped.
const (
	maxBacklogMessages = 1 << 17
	maxBacklogBytes    = 128 << 20
)

// Backlog holds the PUTs that wait on lazy portals for a buffer. A kernel would leave such a PUT
// unread, and so block everything behind it on the connection. It is safe for concurrent use.
type Backlog[Put comparable] struct {
	lazy    [Count]atomic.Bool
	waiting [Count]atomic.Int32 // held, or being tried

	mu       lock.Mutex
	total    amount
	bySender map[nid.NID]amount
	held     [Count][]Put
}

type amount struct{ messages, bytes int }

// SetLazy says whether a portal holds PUTs.
func (b *Backlog[Put]) SetLazy(portal uint32, lazy bool) { b.lazy[portal].Store(lazy) }

// IsLazy reports whether a portal holds PUTs.
func (b *Backlog[Put]) IsLazy(portal uint32) bool { return portal < Count && b.lazy[portal].Load() }

// IsEmpty reports whether no PUT waits on a portal. It takes no lock.
func (b *Backlog[Put]) IsEmpty(portal uint32) bool { return b.waiting[portal].Load() == 0 }

// Reserve makes room for a PUT, if the limits allow it.
func (b *Backlog[Put]) Reserve(sender nid.NID, length int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	own := b.bySender[sender]
	if own.messages+b.total.messages >= maxBacklogMessages || own.bytes+b.total.bytes+length > maxBacklogBytes {
		return false
	}
	b.addLocked(sender, amount{1, length})
	return true
}

// Release undoes a Reserve.
func (b *Backlog[Put]) Release(sender nid.NID, length int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.addLocked(sender, amount{-1, -length})
}

func (b *Backlog[Put]) addLocked(sender nid.NID, change amount) {
	b.total = b.total.plus(change)
	own := b.bySender[sender].plus(change)
	if own.messages == 0 {
		delete(b.bySender, sender)
		return
	}
	if b.bySender == nil {
		b.bySender = map[nid.NID]amount{}
	}
	b.bySender[sender] = own
}

func (a amount) plus(b amount) amount { return amount{a.messages + b.messages, a.bytes + b.bytes} }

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
