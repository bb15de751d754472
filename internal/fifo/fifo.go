// Package fifo is a queue that stops allocating once it has reached its working size.
package fifo

import "github.com/lnetd/lnetd/internal/prefetch"

// Queue is a ring buffer that grows on demand. The zero value is empty. Its head is
// outside the ring, so a queue that seldom holds more touches no memory but its owner's.
type Queue[T comparable] struct {
	size, second int32
	head         T
	ring         []T // its length is a power of two
}

// Len returns the number of queued items.
func (q *Queue[T]) Len() int { return int(q.size) }

// At returns the item i places behind the head.
func (q *Queue[T]) At(i int) T { return *q.slot(i) }

func (q *Queue[T]) slot(i int) *T {
	if i == 0 {
		return &q.head
	}
	return &q.ring[(int(q.second)+i-1)&(len(q.ring)-1)]
}

// Push adds v at the tail.
func (q *Queue[T]) Push(v T) {
	if q.Len() > len(q.ring) {
		ring := make([]T, max(4, 2*len(q.ring)))
		n := copy(ring, q.ring[q.second:])
		copy(ring[n:], q.ring[:q.second])
		q.ring, q.second = ring, 0
	}
	*q.slot(q.Len()) = v
	q.size++
}

// Pop removes the head, if there is one.
func (q *Queue[T]) Pop() (v T, ok bool) {
	if q.size == 0 {
		return v, false
	}
	var zero T
	v, q.head = q.head, zero
	if q.size--; q.size > 0 {
		q.head, q.ring[q.second] = q.ring[q.second], zero
		q.second = (q.second + 1) & int32(len(q.ring)-1)
	}
	return v, true
}

// Prefetch asks for the memory that the next Pop needs.
func (q *Queue[T]) Prefetch() {
	if q.size > 1 {
		prefetch.Object(q.slot(1))
	}
}

// Remove deletes the first item equal to v and reports whether there was one.
func (q *Queue[T]) Remove(v T) bool {
	for i := range q.Len() {
		if q.At(i) != v {
			continue
		}
		for ; i > 0; i-- {
			*q.slot(i) = q.At(i - 1)
		}
		q.Pop()
		return true
	}
	return false
}

// Drain empties the queue and returns what it held.
func (q *Queue[T]) Drain() []T {
	items := make([]T, q.size)
	for i := range items {
		items[i], _ = q.Pop()
	}
	return items
}
