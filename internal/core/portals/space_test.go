package portals_test

import (
	"testing"

	"github.com/lnetd/lnetd/internal/core/portals"
)

func TestARemoteOffsetMayBeTheEndOfTheSpaceAndNoMore(t *testing.T) {
	for _, c := range []struct {
		offset, wanted uint32
		truncate, want bool
	}{
		{offset: 8, want: true},
		{offset: 8, wanted: 1},
		{offset: 8, wanted: 1, truncate: true, want: true},
		{offset: 9},
		{offset: 9, truncate: true},
	} {
		s := portals.Space{Length: 8, RemoteOffset: true, Truncate: c.truncate}
		if _, length, ok := s.Take(c.offset, c.wanted); ok != c.want || length != 0 {
			t.Errorf("%+v: took %d bytes, %v", c, length, ok)
		}
	}
}
