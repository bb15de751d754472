package pinned_test

import (
	"errors"
	"testing"

	"github.com/lnetd/lnetd/internal/driver/pinned"
)

func TestRegionsAreFoundByAnyOfTheirSlices(t *testing.T) {
	var (
		set     pinned.Regions
		regions []*pinned.Region
	)
	for range 5 {
		r, err := set.Alloc(8192)
		if err != nil {
			t.Fatal(err)
		}
		regions = append(regions, r)
	}
	for _, r := range regions {
		b := r.Bytes()
		if set.Find(b) != r || set.Find(b[8191:]) != r || set.Find(make([]byte, 1<<16)) != nil {
			t.Error("the wrong region was found, want the slice's own, and none for heap memory")
		}
		if err := errors.Join(r.Free(), r.Free()); err != nil || set.Find(b) != nil {
			t.Errorf("freeing twice gave %v, want no error and the region no longer found", err)
		}
	}
}
