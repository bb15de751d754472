package portals_test

import (
	"testing"

	"github.com/lnetd/lnetd/internal/core/portals"
)

func acceptEveryPut(int) bool { return true }

// Indexing a PUT allocates, so allocations measure the work.
func TestTakingAPutDoesNotIndexTheUnwantedOnesAgain(t *testing.T) {
	const unwanted = 200
	var b portals.Backlog[int]
	for range unwanted {
		b.Hold(&portals.Held[int]{Bits: 1 << 10, Value: -1})
	}
	allocations := testing.AllocsPerRun(3, func() {
		for ignore := range uint64(2) { // two forms of match in turn
			b.Hold(&portals.Held[int]{Value: 1})
			if got := b.Take(portals.Wanted{Ignore: ignore}, acceptEveryPut); got != 1 {
				t.Errorf("took PUT %d, want 1", got)
			}
		}
	})
	if allocations >= unwanted {
		t.Errorf("two PUTs cost %v allocations beside %d unwanted ones, want far fewer", allocations, unwanted)
	}
}

func TestHoldingAPutCostsNoMoreAfterManyFormsOfMatch(t *testing.T) {
	const forms = 200
	var b portals.Backlog[int]
	b.Hold(&portals.Held[int]{Bits: 1 << 10, Value: -1})
	for ignore := range uint64(forms) {
		b.Take(portals.Wanted{Ignore: ignore}, acceptEveryPut)
	}
	allocations := testing.AllocsPerRun(3, func() { b.Hold(&portals.Held[int]{Value: 1}) })
	if allocations >= forms {
		t.Errorf("a PUT costs %v allocations after %d forms, want far fewer", allocations, forms)
	}
}
