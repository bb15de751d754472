package fifo

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAQueueBehavesAsASlice(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var (
			q    Queue[int]
			want []int
		)
		for range 300 {
			switch v := 1 + random.IntN(9); random.IntN(4) {
			case 0:
				if got, ok := q.Pop(); ok != (len(want) > 0) || ok && got != want[0] {
					t.Fatalf("seed %d: popped %d, %v from %v", seed, got, ok, want)
				}
				want = want[min(1, len(want)):]
			case 1:
				i := slices.Index(want, v)
				if q.Remove(v) != (i >= 0) {
					t.Fatalf("seed %d: Remove(%d) is wrong about %v", seed, v, want)
				}
				if i >= 0 {
					want = slices.Delete(want, i, i+1)
				}
			default:
				q.Push(v)
				want = append(want, v)
			}
		}
		if got := q.Drain(); !slices.Equal(got, want) {
			t.Fatalf("seed %d: it held %v, want %v", seed, got, want)
		}
		if q.head != 0 || slices.ContainsFunc(q.ring, func(v int) bool { return v != 0 }) {
			t.Fatalf("seed %d: an empty queue keeps items alive: %+v", seed, q)
		}
	}
}
