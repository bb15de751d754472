package credits

// Budget limits how many messages an interface or a peer has in flight. Those
// over the limit wait in order. It is local accounting, never seen on the wire.
type Budget[T comparable] struct {
	size, available, lowest int
	waiting                 queue[T]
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
		b.waiting.push(item)
	}
	return b.available >= 0
}

// Return gives a credit back. If an item was waiting, it now holds that credit.
func (b *Budget[T]) Return() (next T, ok bool) {
	b.available++
	if b.available+b.waiting.len() <= 0 { // the budget has shrunk, and too many credits are still out
		return next, false
	}
	return b.waiting.pop()
}

// Resize changes the number of credits. Credits in use stay in use, and waiting items proceed only as credits are returned.
func (b *Budget[T]) Resize(size int) {
	b.available += size - b.size
	b.lowest += size - b.size
	b.size = size
}

// ResetMin forgets past queueing.
func (b *Budget[T]) ResetMin() { b.lowest = b.available }

// Withdraw takes a waiting item out of the queue, in amortized constant time.
func (b *Budget[T]) Withdraw(item T) bool {
	if !b.waiting.withdraw(item) {
		return false
	}
	b.available++
	return true
}
