package credits

import "github.com/lnetd/lnetd/internal/base/container"

// queue is a first-in, first-out queue from which any item can be withdrawn in amortized constant time.
// A withdrawn item stays in the ring, and is skipped when it reaches the head.
type queue[T comparable] struct {
	ring container.Ring[T]
	// index is made by the first withdrawal from behind the head, and dropped when the
	// queue is empty. A queue from which nothing is withdrawn thus never hashes an item.
	index *index[T]
}

// index counts the ring's entries by value. Of equal entries, the withdrawn ones are the earliest.
type index[T comparable] struct {
	counts    map[T]count
	withdrawn int // in all
}

type count struct{ queued, withdrawn int32 }

func (x *index[T]) add(item T) {
	c := x.counts[item]
	c.queued++
	x.counts[item] = c
}

// drop uncounts the earliest entry of item, and reports whether that entry had been withdrawn.
func (x *index[T]) drop(item T) (withdrawn bool) {
	c := x.counts[item]
	withdrawn = c.withdrawn > 0
	if withdrawn {
		c.withdrawn--
		x.withdrawn--
	} else {
		c.queued--
	}
	if c == (count{}) {
		delete(x.counts, item)
	} else {
		x.counts[item] = c
	}
	return withdrawn
}

func (q *queue[T]) len() int {
	if q.index == nil {
		return q.ring.Len()
	}
	return q.ring.Len() - q.index.withdrawn
}

func (q *queue[T]) push(item T) {
	q.ring.Push(item)
	if q.index != nil {
		q.index.add(item)
	}
}

func (q *queue[T]) pop() (item T, ok bool) {
	item, ok = q.ring.Pop()
	if q.index == nil {
		return item, ok
	}
	for q.index.drop(item) { // an indexed queue has an item that is not withdrawn
		item, _ = q.ring.Pop()
	}
	q.resetIfEmpty()
	return item, true
}

func (q *queue[T]) resetIfEmpty() {
	if q.len() == 0 {
		*q = queue[T]{}
	}
}

// withdraw removes the first item that equals the given one, and reports whether there was one.
func (q *queue[T]) withdraw(item T) bool {
	if q.len() == 0 {
		return false
	}
	if q.index == nil {
		if q.ring.At(0) == item {
			q.ring.Pop()
			return true
		}
		q.index = &index[T]{counts: make(map[T]count, q.ring.Len())}
		for i := range q.ring.Len() {
			q.index.add(q.ring.At(i))
		}
	}
	c := q.index.counts[item]
	if c.queued == 0 {
		return false
	}
	q.index.counts[item] = count{c.queued - 1, c.withdrawn + 1}
	q.index.withdrawn++
	if q.index.withdrawn > q.len() {
		q.compact()
	}
	q.resetIfEmpty()
	return true
}

// compact frees the entries of withdrawn items, which would otherwise pile up behind a head that never moves.
func (q *queue[T]) compact() {
	for range q.ring.Len() {
		item, _ := q.ring.Pop()
		if !q.index.drop(item) {
			q.push(item)
		}
	}
}
