// Package fifo is a queue that stops allocating once it has reached its working size.
package fifo

// Queue is a ring buffer that grows on demand. The zero value is empty.
type Queue[T comparable] struct {
	ring       []T // its length is a power of two
	head, size int
}

// Len returns the number of queued items.
func (q *Queue[T]) Len() int { return q.size }

// At returns the item i places behind the head.
func (q *Queue[T]) At(i int) T { return *q.slot(i) }

func (q *Queue[T]) slot(i int) *T { return &q.ring[(q.head+i)&(len(q.ring)-1)] }

// Push adds v at the tail.
func (q *Queue[T]) Push(v T) {
	if q.size == len(q.ring) {
		ring := make([]T, max(4, 2*q.size))
		n := copy(ring, q.ring[q.head:])
		copy(ring[n:], q.ring[:q.head])
		q.ring, q.head = ring, 0
	}
	*q.slot(q.size) = v
	q.size++
}

// Pop removes the head, if there is one.
func (q *Queue[T]) Pop() (v T, ok bool) {
	if q.size == 0 {
		return v, false
	}
	head := q.slot(0)
	v, *head = *head, v
	q.head = (q.head + 1) & (len(q.ring) - 1)
	q.size--
	return v, true
}

// Remove deletes the first item equal to v and reports whether there was one.
func (q *Queue[T]) Remove(v T) bool {
	for i := range q.size {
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
