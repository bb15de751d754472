package container

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAQueueBehavesAsASlice(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var (
			q    Ring[int]
			want []int
		)
		for range 300 {
			if random.IntN(5) < 2 {
				if got, ok := q.Pop(); ok != (len(want) > 0) || ok && got != want[0] {
					t.Fatalf("seed %d: popped %d, %v; want the head of %v", seed, got, ok, want)
				}
				want = want[min(1, len(want)):]
			} else {
				v := 1 + random.IntN(9)
				q.Push(v)
				want = append(want, v)
			}
		}
		if got := q.Drain(); !slices.Equal(got, want) {
			t.Fatalf("seed %d: it held %v, want %v", seed, got, want)
		}
		if slices.ContainsFunc(q.items, func(v int) bool { return v != 0 }) {
			t.Fatalf("seed %d: an empty queue is %+v, want a zeroed ring", seed, q)
		}
	}
}
