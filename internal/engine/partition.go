package engine

import (
	"github.com/lnetd/lnetd/internal/list"
	"github.com/lnetd/lnetd/internal/lock"
	"github.com/lnetd/lnetd/internal/wheel"
)

// partition is a share of a node's lanes, with their messages, operations, deadlines and counters.
type partition struct {
	engine *Engine
	index  int

	mu         lock.Mutex
	deadlines  wheel.Wheel
	operations list.List[*operation]
	awaiting   map[uint64]*operation // those that have a response to come, by id
	lastID     uint64
	quota      quota

	freeOperations freeList[operation]
	freeOutbound   freeList[outbound]
	freeInbound    freeList[inbound]
	freeTransit    freeList[transit]

	stats      Stats
	puts, gets Latencies
}

func newPartition(e *Engine, index int) *partition {
	p := &partition{engine: e, index: index, awaiting: map[uint64]*operation{}}
	p.deadlines.Init(e.Clock, &p.mu)
	return p
}

// count changes the partition's counters.
func (p *partition) count(change func(*Stats)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.stats)
}

// maxFree bounds each free list, so that the memory of a burst returns.
const maxFree = 1024

// freeList recycles objects under its user's lock.
type freeList[T operation | outbound | inbound | transit | buffer] struct{ objects []*T }

// get returns a recycled object, or nil.
func (f *freeList[T]) get() (object *T) {
	if last := len(f.objects) - 1; last >= 0 {
		object, f.objects[last] = f.objects[last], nil
		f.objects = f.objects[:last]
	}
	return object
}

// put keeps an object, unless the list has limit already.
func (f *freeList[T]) put(object *T, limit int) {
	if len(f.objects) < limit {
		f.objects = append(f.objects, object)
	}
}
