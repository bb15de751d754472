package table_test

import (
	"slices"
	"testing"

	"github.com/lnetd/lnetd/internal/driver/table"
)

func TestAWalkIsInOrderAndMayChangeTheTable(t *testing.T) {
	var (
		squares   table.Table[int, int]
		got, want []int
	)
	for key := 300; key > 0; key-- {
		want = append(want, squares.Add(key, key*key))
	}
	if kept := squares.Add(3, -1); kept != 9 {
		t.Errorf("adding a key again gave %d, want its first value, 9", kept)
	}
	squares.Each(func(value int) {
		squares.Delete(300 - len(got))
		squares.Add(-value, 1)
		got = append(got, value)
	})
	if !slices.Equal(got, want) {
		t.Errorf("the walk gave %v, want %v", got, want)
	}
	if deleted, added := squares.Get(3), squares.Get(-9); deleted != 0 || added != 1 {
		t.Errorf("a deleted key has %d and an added one %d, want 0 and 1", deleted, added)
	}
}

func TestALookUpAllocatesNothing(t *testing.T) {
	var names table.Table[[3]uint64, string]
	key := [3]uint64{1, 2, 3}
	names.Add(key, "peer")
	if allocations := testing.AllocsPerRun(100, func() { names.Get(key) }); allocations != 0 {
		t.Errorf("Get allocates %v times, want 0", allocations)
	}
}
