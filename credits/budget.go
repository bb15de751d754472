package credits

import "github.com/lnetd/lnetd/internal/fifo"

// Budget limits how many messages an interface or a peer has in flight. Those
// over the limit wait in order. It is local accounting, never seen on the wire.
type Budget[T comparable] struct {
	size, available, lowest int
	waiting                 fifo.Queue[T]
}

// Level is a snapshot of a [Budget], in lnetctl's terms: -n means that n are waiting.
type Level struct {
	Max       int `json:"max"`
	Available int `json:"available"`
	Min       int `json:"min"` // the lowest that Available has been
}

// NewBudget returns a budget of size credits.
func NewBudget[T comparable](size int) Budget[T] {
	return Budget[T]{size: size, available: size, lowest: size}
}

// Level returns the current counters.
func (b *Budget[T]) Level() Level { return Level{b.size, b.available, b.lowest} }

// Take gives item a credit, or queues it and returns false.
func (b *Budget[T]) Take(item T) bool {
	b.available--
	b.lowest = min(b.lowest, b.available)
	if b.available < 0 {
		b.waiting.Push(item)
	}
	return b.available >= 0
}

// Return gives a credit back. If an item was waiting, it now holds that credit.
func (b *Budget[T]) Return() (next T, ok bool) {
	b.available++
	return b.waiting.Pop()
}

// Withdraw takes a waiting item out of the queue.
func (b *Budget[T]) Withdraw(item T) bool {
	if !b.waiting.Remove(item) {
		return false
	}
	b.available++
	return true
}
