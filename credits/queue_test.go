package credits

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestAQueueWithWithdrawalsBehavesAsASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			q    queue[int]
			want []int
		)
		for _, action := range rapid.SliceOfN(rapid.IntRange(0, 29), 50, 500).Draw(t, "actions") {
			switch item := action % 6; action / 6 {
			case 0:
				got, ok := q.pop()
				if ok != (len(want) > 0) || ok && got != want[0] {
					t.Fatalf("popped %d, %v; want the head of %v", got, ok, want)
				}
				want = want[min(1, len(want)):]
			case 1, 2:
				i := slices.Index(want, item)
				if got := q.withdraw(item); got != (i >= 0) {
					t.Fatalf("withdrawing %d from %v gave %v, want %v", item, want, got, !got)
				}
				if i >= 0 {
					want = slices.Delete(want, i, i+1)
				}
			default:
				q.push(item)
				want = append(want, item)
			}
			if q.len() != len(want) {
				t.Fatalf("the length is %d, want %d", q.len(), len(want))
			}
		}
	})
}

func TestWithdrawnItemsDoNotPileUpBehindAStalledHead(t *testing.T) {
	var q queue[int]
	q.push(0)
	for item := 1; item < 10_000; item++ {
		q.push(item)
		q.withdraw(item)
	}
	if q.ring.Len() > 2 {
		t.Errorf("the ring has %d entries for one item, want at most 2", q.ring.Len())
	}
}

// A scan for each item would take minutes.
func TestManyWithdrawalsInAnyOrderAreQuick(t *testing.T) {
	const items, limit = 400_000, 20 * time.Second
	scheduler := NewScheduler[int](8, 8, 0)
	for item := range items {
		scheduler.Enqueue(Immediate+Kind(item%2), item)
	}
	began := time.Now()
	for _, item := range rand.New(rand.NewPCG(1, 0)).Perm(items) {
		if !scheduler.Withdraw(item) {
			t.Fatalf("item %d was not found, want it withdrawn", item)
		}
		if time.Since(began) > limit {
			t.Fatalf("%d items are left after %v, want none", scheduler.Queued(), limit)
		}
	}
	if reserve := scheduler.Window().Reserve; reserve != 8 {
		t.Errorf("the reserve is %d, want all 8 back", reserve)
	}
}
