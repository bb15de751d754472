package report

import (
	"maps"
	"slices"
	"testing"
)

func TestEachFieldOfARecordHasOneColumn(t *testing.T) {
	fields, written := slices.Sorted(maps.Keys(columns)), slices.Sorted(slices.Values(columnOrder))
	if !slices.Equal(fields, written) {
		t.Errorf("a record has the fields\n%v\nand the columns\n%v", fields, written)
	}
}
