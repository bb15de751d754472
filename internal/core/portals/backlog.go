package portals

import (
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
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
	laziness [Count]atomic.Int32
	waiting  [Count]atomic.Int32

	mu       lock.Mutex
	total    amount
	bySender map[nid.NID]amount
	held     [Count]queue[Put]
}

type amount struct{ messages, bytes int }

// A portal's laziness.
const (
	undecided = iota
	lazy
	eager
)

// SetLazy says whether a portal holds PUTs.
func (b *Backlog[Put]) SetLazy(portal uint32, holds bool) {
	if holds {
		b.laziness[portal].Store(lazy)
	} else {
		b.laziness[portal].Store(eager)
	}
}

// SuggestLazy makes a portal hold PUTs, unless SetLazy has said otherwise.
func (b *Backlog[Put]) SuggestLazy(portal uint32) {
	if b.laziness[portal].Load() == undecided { // so that a busy service does not write
		b.laziness[portal].CompareAndSwap(undecided, lazy)
	}
}

// IsLazy reports whether a portal holds PUTs.
func (b *Backlog[Put]) IsLazy(portal uint32) bool {
	return portal < Count && b.laziness[portal].Load() == lazy
}

// IsEmpty reports whether no PUT waits on a portal. It takes no lock.
func (b *Backlog[Put]) IsEmpty(portal uint32) bool { return b.waiting[portal].Load() == 0 }

// Reserve makes room for a PUT, if the limits allow it.
func (b *Backlog[Put]) Reserve(sender nid.NID, length int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	own := b.bySender[sender]
	if own.messages+b.total.messages >= maxBacklogMessages || own.bytes+b.total.bytes+2*length > maxBacklogBytes {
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
func (b *Backlog[Put]) Hold(h *Held[Put]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held[h.Portal].push(h)
	b.waiting[h.Portal].Add(1)
}

// Holds reports whether a PUT still waits.
func (b *Backlog[Put]) Holds(h *Held[Put]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return h.inOrder.Listed()
}

// Remove takes a PUT out, and reports whether it was there.
func (b *Backlog[Put]) Remove(h *Held[Put]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.removeLocked(h)
}

func (b *Backlog[Put]) removeLocked(h *Held[Put]) bool {
	if !h.inOrder.Listed() {
		return false
	}
	b.held[h.Portal].remove(h)
	b.waiting[h.Portal].Add(-1)
	return true
}

// Take removes the oldest of the wanted PUTs that accept agrees to. It returns the zero value if there is none.
// Its cost does not grow with the PUTs that are not wanted.
func (b *Backlog[Put]) Take(w Wanted, accept func(Put) bool) (put Put) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if h := b.held[w.Portal].oldest(w, accept); h != nil {
		b.removeLocked(h)
		put = h.Value
	}
	return put
}

// Walk calls visit for each of a portal's PUTs in order, under no lock.
func (b *Backlog[Put]) Walk(portal uint32, visit func(Put)) {
	container.Walk(&b.held[portal].inOrder, &b.mu, func(h *Held[Put]) (Put, bool) { return h.Value, true }, visit)
}
