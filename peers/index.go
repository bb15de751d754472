package peers

import (
	"hash/maphash"
	"iter"

	"github.com/lnetd/lnetd/internal/prefetch"
	"github.com/lnetd/lnetd/nid"
)

// index finds an entry by its NID, with linear probing. With thousands of busy peers a look-up
// is all cache misses: a map has three in a row before the entry's own, and this has one.
type index[S any] struct {
	seed  maphash.Seed // peers choose their NIDs, but cannot choose collisions
	slots []slot[S]    // a power of two, at most half full
	count int
}

type slot[S any] struct {
	hash uint64
	ni   *NI[S]
}

func newIndex[S any]() index[S] {
	return index[S]{seed: maphash.MakeSeed(), slots: make([]slot[S], 8)}
}

func (x *index[S]) mask() uint64 { return uint64(len(x.slots) - 1) }

// locate returns the place of a NID, or the free one where it would go.
func (x *index[S]) locate(n nid.NID) (place, hash uint64) {
	hash = maphash.Comparable(x.seed, n)
	for place = hash & x.mask(); x.slots[place].ni != nil; place = (place + 1) & x.mask() {
		if s := x.slots[place]; s.hash == hash {
			if prefetch.Object(s.ni); s.ni.NID == n {
				break
			}
		}
	}
	return place, hash
}

func (x *index[S]) find(n nid.NID) *NI[S] {
	place, _ := x.locate(n)
	return x.slots[place].ni
}

// add takes an entry whose NID is new.
func (x *index[S]) add(ni *NI[S]) {
	if x.count++; 2*x.count > len(x.slots) {
		old := x.slots
		x.slots = make([]slot[S], 2*len(old))
		for _, s := range old {
			if s.ni != nil {
				x.put(s.ni)
			}
		}
	}
	x.put(ni)
}

func (x *index[S]) put(ni *NI[S]) {
	place, hash := x.locate(ni.NID)
	x.slots[place] = slot[S]{hash, ni}
}

// remove drops an entry that is there, and moves back those whose search would now end at its gap.
func (x *index[S]) remove(ni *NI[S]) {
	gap, _ := x.locate(ni.NID)
	for next := (gap + 1) & x.mask(); x.slots[next].ni != nil; next = (next + 1) & x.mask() {
		if fromHome := (next - x.slots[next].hash) & x.mask(); fromHome >= (next-gap)&x.mask() {
			x.slots[gap], gap = x.slots[next], next
		}
	}
	x.slots[gap] = slot[S]{}
	x.count--
}

// all yields the entries. Some may be added meanwhile, but none removed.
func (x *index[S]) all() iter.Seq[*NI[S]] {
	return func(yield func(*NI[S]) bool) {
		for _, s := range x.slots {
			if s.ni != nil && !yield(s.ni) {
				return
			}
		}
	}
}
