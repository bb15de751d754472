package engine

import (
	"iter"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/portals"
	"github.com/lnetd/lnetd/internal/wire"
)

const (
	exactStripeBits = 10
	maxFreeBuffers  = 32 // in each stripe
)

// bufferTable holds the attached buffers, in stripes that are made when they are first needed.
// An arrival tries the stripe of its partition, the masked stripe of its portal, the exact stripe
// of its match bits, and last the stripes of the other partitions.
type bufferTable struct {
	engine *Engine
	local  []atomic.Pointer[stripe] // by partition
	masked [portals.Count]atomic.Pointer[stripe]
	exact  [1 << exactStripeBits]atomic.Pointer[stripe]

	hasLocal [portals.Count]atomic.Bool // a buffer of that portal has named a partition
	backlog  portals.Backlog[*heldPut]
	ageing   sched.Deadline // of the backlog; the first partition's mutex guards it
}

// stripe is a share of the attached buffers, with their deadlines.
type stripe struct {
	engine *Engine
	open   atomic.Int32 // the number of entries, so that an empty stripe need not be locked

	mu        lock.Mutex
	entries   portals.Portal[*buffer]
	buffers   container.List[*buffer] // the open ones, and those that are still in use
	deadlines sched.Wheel
	lastID    uint64
	quota     quota
	free      freeList[buffer]

	_ cpu.CacheLinePad
}

func (t *bufferTable) init(e *Engine) {
	t.engine, t.local = e, make([]atomic.Pointer[stripe], len(e.partitions))
}

// exactSlot looks only at the low half of the bits. Consecutive values spread over all stripes,
// and a thread that counts in the high half keeps to one.
func (t *bufferTable) exactSlot(portal uint32, bits uint64) *atomic.Pointer[stripe] {
	low := uint32(bits)
	folded := low + low>>exactStripeBits + low>>(2*exactStripeBits) + low>>(3*exactStripeBits)
	return &t.exact[(folded+portal*uint32(len(t.exact)/portals.Count))%uint32(len(t.exact))]
}

func (t *bufferTable) stripeFor(a *Attachment) *stripe {
	slot := t.exactSlot(a.Portal, a.Bits)
	switch {
	case a.Partition > 0:
		slot = &t.local[a.Partition-1]
		if !t.hasLocal[a.Portal].Load() {
			t.hasLocal[a.Portal].Store(true)
		}
	case a.Ignore != 0:
		slot = &t.masked[a.Portal]
	}
	if slot.Load() == nil {
		s := &stripe{engine: t.engine}
		s.deadlines.Init(t.engine.Clock, &s.mu)
		slot.CompareAndSwap(nil, s)
	}
	return slot.Load()
}

func (t *bufferTable) stripes() iter.Seq[*stripe] {
	return func(yield func(*stripe) bool) {
		for _, slots := range [][]atomic.Pointer[stripe]{t.local, t.masked[:], t.exact[:]} {
			for i := range slots {
				if s := slots[i].Load(); s != nil && !yield(s) {
					return
				}
			}
		}
	}
}

// lockMatch returns the first buffer that takes a PUT or GET, with its stripe locked, or nil.
func (a *arrival) lockMatch() *buffer {
	t, h, own := &a.lane.partition.engine.buffers, a.Header, a.lane.partition.index
	if h.Portal >= portals.Count {
		return nil
	}
	hasLocal := t.hasLocal[h.Portal].Load()
	if hasLocal {
		if b := t.local[own].Load().lockMatch(h); b != nil {
			return b
		}
	}
	if b := t.masked[h.Portal].Load().lockMatch(h); b != nil {
		return b
	}
	if b := t.exactSlot(h.Portal, h.MatchBits).Load().lockMatch(h); b != nil || !hasLocal {
		return b
	}
	for i := 1; i < len(t.local); i++ {
		if b := t.local[(own+i)%len(t.local)].Load().lockMatch(h); b != nil {
			return b
		}
	}
	return nil
}

// lockMatch leaves the stripe locked if it returns a buffer. A nil stripe is empty.
func (s *stripe) lockMatch(h *wire.Header) *buffer {
	if s == nil || s.open.Load() == 0 {
		return nil
	}
	s.mu.Lock()
	b, found := s.entries.Find(h.MatchBits, func(b *buffer) bool { return b.takesLocked(h) })
	if !found {
		s.mu.Unlock()
	}
	return b
}

func (b *buffer) takesLocked(h *wire.Header) bool {
	allowed := b.puts
	if h.Type == wire.Get {
		allowed = b.gets
	}
	fromProcess := b.from.PID == 0 || b.from.PID == h.Src.PID
	if !allowed || !fromProcess || b.portal != h.Portal {
		return false
	}
	return !b.from.NID.IsValid() || b.stripe.engine.Peers.Same(b.from.NID, h.Src.NID)
}

// sender names the source of a PUT or GET by its primary NID. A user process has only the NID that it has dialed from.
func (a *arrival) sender() wire.Process {
	from, link := a.Header.Src, a.lane.link
	if link == nil || from.IsUser() {
		return from
	}
	known := link.Remote
	if known.NID != from.NID {
		known = a.lane.partition.engine.Peers.Entry(from.NID)
	}
	if known != nil {
		from.NID = known.Primary()
	}
	return from
}
