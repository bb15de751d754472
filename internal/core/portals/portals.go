// Package portals matches incoming PUTs and GETs to buffers, and holds the PUTs that wait on lazy portals.
package portals

import (
	"math/bits"

	"github.com/lnetd/lnetd/internal/base/container"
)

// Count is the number of portals.
const Count = 64

// keptBuckets is the largest hash table that an empty portal keeps.
const keptBuckets = 64

// Entry is a match entry. Its user embeds it in T.
type Entry[T comparable] struct {
	Bits, Ignore uint64
	Value        T
	node         container.Node[*Entry[T]]
}

// Portal holds entries, under its user's lock. Those with ignore bits are tried first, as in a kernel; otherwise the older wins.
type Portal[T comparable] struct {
	masked  container.List[*Entry[T]]
	buckets []container.List[*Entry[T]] // by hash of the bits; a power of two
	size    int
}

func (p *Portal[T]) bucket(matchBits uint64) *container.List[*Entry[T]] {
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
		p.masked.Push(&e.node, e)
	} else {
		p.bucket(e.Bits).Push(&e.node, e)
	}
}

func (p *Portal[T]) grow() {
	old := p.buckets
	p.buckets = make([]container.List[*Entry[T]], max(16, 4*len(old)))
	for i := range old {
		for e, ok := old[i].Pop(); ok; e, ok = old[i].Pop() {
			p.bucket(e.Bits).Push(&e.node, e)
		}
	}
}

// Remove takes e out, if it is in.
func (p *Portal[T]) Remove(e *Entry[T]) {
	if !e.node.Remove() {
		return
	}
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
	for _, list := range [...]*container.List[*Entry[T]]{&p.masked, p.bucket(matchBits)} {
		for e := range list.All() {
			if (e.Bits^matchBits)&^e.Ignore == 0 && accept(e.Value) {
				return e.Value, true
			}
		}
	}
	return value, false
}
