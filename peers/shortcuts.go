package peers

import (
	"math/bits"
	"sync/atomic"

	"github.com/lnetd/lnetd/nid"
)

// shortcuts find most NIDs in a sixth of the instructions that the table's index takes. They are only a cache:
// a NID whose slot another has taken is looked up in the index. A slot is filled by the first search that finds it free.
type shortcuts[S any] struct {
	slots atomic.Pointer[[]atomic.Pointer[NI[S]]]
}

// fit starts afresh with more slots, once there are fewer than two for each NID.
func (s *shortcuts[S]) fit(nids int) {
	if slots := s.slots.Load(); slots == nil || len(*slots) < 2*nids {
		s.slots.Store(new(make([]atomic.Pointer[NI[S]], max(16, 4*nids))))
	}
}

// slot spreads consecutive IPv4 addresses evenly. The IPv6 addresses of a site share one slot, and so take the index.
func (s *shortcuts[S]) slot(n nid.NID) *atomic.Pointer[NI[S]] {
	const goldenRatio = 0x9E3779B97F4A7C15
	slots := *s.slots.Load()
	i, _ := bits.Mul64(n.Short()*goldenRatio, uint64(len(slots)))
	return &slots[i]
}
