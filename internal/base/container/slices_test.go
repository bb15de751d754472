package container

import (
	"slices"
	"testing"
)

func TestMedianIsTheMiddleValueAndReordersNothing(t *testing.T) {
	for want, values := range map[float64][]float64{0: nil, 7: {7}, 2: {9, 1, 2}, 3: {9, 4, 1, 2}} {
		before := slices.Clone(values)
		if got := Median(values); got != want || !slices.Equal(values, before) {
			t.Errorf("the median of %v is %v and leaves %v, want %v and no change", before, got, values, want)
		}
	}
}
