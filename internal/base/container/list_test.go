package container

import (
	"slices"
	"sync"
	"testing"
)

type item struct {
	node   Node[*item]
	number int
}

func fill(l *List[*item], count int) []item {
	items := make([]item, count)
	for i := range items {
		items[i].number = i
		l.Push(&items[i].node, &items[i])
	}
	return items
}

func TestItemsLeaveInOrderUnlessRemoved(t *testing.T) {
	var l List[*item]
	items := fill(&l, 4)
	if !items[1].node.Remove() || items[1].node.Remove() {
		t.Error("want the first Remove to succeed, and the second not")
	}
	var got []int
	for it, ok := l.Pop(); ok; it, ok = l.Pop() {
		got = append(got, it.number)
	}
	if want := []int{0, 2, 3}; !slices.Equal(got, want) || !l.Empty() {
		t.Errorf("popped %v, want %v and then an empty list", got, want)
	}
}

// countingLock knows how many items were picked in one hold.
type countingLock struct {
	sync.Mutex
	picked, most int
}

func (c *countingLock) Unlock() {
	c.most, c.picked = max(c.most, c.picked), 0
	c.Mutex.Unlock()
}

func TestWalkHoldsTheLockForOnePieceAndToleratesChanges(t *testing.T) {
	var (
		l    List[*item]
		mu   countingLock
		seen []int
	)
	items := fill(&l, 5*Piece)
	Walk(&l, &mu, func(it *item) (*item, bool) {
		mu.picked++
		return it, true
	}, func(it *item) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, it.number)
		it.node.Remove()
		l.Push(&it.node, it) // behind the walk's end
		items[len(items)-1].node.Remove()
	})
	if len(seen) != len(items)-1 || !slices.IsSorted(seen) || mu.most != Piece {
		t.Errorf("saw %d items, at most %d in a hold; want %d in order, and %d", len(seen), mu.most, len(items)-1, Piece)
	}
	if left := len(slices.Collect(l.All())); left != len(seen) {
		t.Errorf("%d items are left, want %d", left, len(seen))
	}
}
