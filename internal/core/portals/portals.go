// Package portals matches incoming PUTs and GETs to buffers, and holds the PUTs that wait on lazy portals.
package portals

import "math/bits"

// Count is the number of portals.
const Count = 64

// keptBuckets is the largest hash table that an empty portal keeps.
const keptBuckets = 64

// Entry is a match entry. Its user embeds it in T.
type Entry[T comparable] struct {
	Bits, Ignore uint64
	Value        T
	chain        *chain[T]
	prev, next   *Entry[T]
}

type chain[T comparable] struct{ head, tail *Entry[T] }

func (l *chain[T]) push(e *Entry[T]) {
	e.chain, e.prev, e.next = l, l.tail, nil
	if l.tail == nil {
		l.head = e
	} else {
		l.tail.next = e
	}
	l.tail = e
}

// Portal holds entries, under its user's lock. Those with ignore bits are tried first, as in a kernel; otherwise the older wins.
type Portal[T comparable] struct {
	masked  chain[T]
	buckets []chain[T] // by hash of the bits; a power of two
	size    int
}

func (p *Portal[T]) bucket(matchBits uint64) *chain[T] {
	const goldenRatio = 0x9E3779B97F4A7C15
	i, _ := bits.Mul64(matchBits*goldenRatio, uint64(len(p.buckets)))
	return &p.buckets[i]
}

// Insert adds e behind the entries that are there.
func (p *Portal[T]) Insert(e *Entry[T]) {
	p.size++
	if p.size > len(p.buckets) {
		p.grow()
	}
	if e.Ignore != 0 {
		p.masked.push(e)
	} else {
		p.bucket(e.Bits).push(e)
	}
}

func (p *Portal[T]) grow() {
	old := p.buckets
	p.buckets = make([]chain[T], max(16, 4*len(old)))
	for _, l := range old {
		for e := l.head; e != nil; {
			next := e.next
			p.bucket(e.Bits).push(e)
			e = next
		}
	}
}

// Remove takes e out, if it is in.
func (p *Portal[T]) Remove(e *Entry[T]) {
	l := e.chain
	if l == nil {
		return
	}
	if e.prev == nil {
		l.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		l.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.chain, e.prev, e.next = nil, nil, nil
	p.size--
	if p.size == 0 && len(p.buckets) > keptBuckets {
		p.buckets = nil
	}
}

// Find returns the value of the first entry that agrees with matchBits and that accept takes.
func (p *Portal[T]) Find(matchBits uint64, accept func(T) bool) (value T, ok bool) {
	if p.size == 0 {
		return value, false
	}
	for _, e := range [...]*Entry[T]{p.masked.head, p.bucket(matchBits).head} {
		for ; e != nil; e = e.next {
			if (e.Bits^matchBits)&^e.Ignore == 0 && accept(e.Value) {
				return e.Value, true
			}
		}
	}
	return value, false
}
