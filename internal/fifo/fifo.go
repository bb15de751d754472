// Package fifo is a queue that stops allocating once it has reached its working size.
package fifo

// Queue is a ring buffer that grows on demand. The zero value is empty.
type Queue[T comparable] struct {
	head, size int32
	ring       []T // its length is a power of two
}

// Len returns the number of queued items.
func (q *Queue[T]) Len() int { return int(q.size) }

// At returns the item i places behind the head.
func (q *Queue[T]) At(i int) T { return *q.slot(i) }

func (q *Queue[T]) slot(i int) *T { return &q.ring[(int(q.head)+i)&(len(q.ring)-1)] }

// Push adds v at the tail.
func (q *Queue[T]) Push(v T) {
	if q.Len() == len(q.ring) {
		q.grow()
	}
	*q.slot(q.Len()) = v
	q.size++
}

func (q *Queue[T]) grow() {
	ring := make([]T, max(1, 2*len(q.ring)))
	n := copy(ring, q.ring[q.head:])
	copy(ring[n:], q.ring[:q.head])
	q.ring = ring
	q.head = 0
}

// Pop removes the head, if there is one.
func (q *Queue[T]) Pop() (v T, ok bool) {
	var zero T
	if q.size == 0 {
		return zero, false
	}
	v = q.ring[q.head]
	q.ring[q.head] = zero
	q.head = (q.head + 1) & int32(len(q.ring)-1)
	q.size--
	return v, true
}

// Drain empties the queue and returns what it held.
func (q *Queue[T]) Drain() []T {
	items := make([]T, q.size)
	for i := range items {
		items[i], _ = q.Pop()
	}
	return items
}
