package container

// Ring is a first-in, first-out queue that stops allocating once it has reached its working size. The zero value is empty.
type Ring[T any] struct {
	head, size int32
	items      []T // its length is a power of two
}

// Len returns the number of queued items.
func (q *Ring[T]) Len() int { return int(q.size) }

// At returns the item i places behind the head.
func (q *Ring[T]) At(i int) T { return *q.slot(i) }

func (q *Ring[T]) slot(i int) *T { return &q.items[(int(q.head)+i)&(len(q.items)-1)] }

// Push adds v at the tail.
func (q *Ring[T]) Push(v T) {
	if q.Len() == len(q.items) {
		q.grow()
	}
	*q.slot(q.Len()) = v
	q.size++
}

func (q *Ring[T]) grow() {
	ring := make([]T, max(1, 2*len(q.items)))
	n := copy(ring, q.items[q.head:])
	copy(ring[n:], q.items[:q.head])
	q.items = ring
	q.head = 0
}

// Pop removes the head, if there is one.
func (q *Ring[T]) Pop() (v T, ok bool) {
	var zero T
	if q.size == 0 {
		return zero, false
	}
	v = q.items[q.head]
	q.items[q.head] = zero
	q.head = (q.head + 1) & int32(len(q.items)-1)
	q.size--
	return v, true
}

// Drain empties the queue and returns what it held.
func (q *Ring[T]) Drain() []T {
	items := make([]T, q.size)
	for i := range items {
		items[i], _ = q.Pop()
	}
	return items
}
