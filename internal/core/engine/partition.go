package engine

import (
	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/forward"
)

// PartitionID names one of a node's partitions, counted from 1. 0 names none.
type PartitionID int

// partition is a share of a node's lanes, with their messages, operations, deadlines and counters.
type partition struct {
	engine *Engine
	index  int

	handling   lock.Mutex // held while a handler runs, and taken under no other lock
	operations operations

	mu            lock.Mutex
	deadlines     sched.Wheel
	freeOutbound  freeList[outbound]
	freeInbound   freeList[inbound]
	freeTransit   freeList[transit]
	routerBuffers forward.BufferCaches
	transits      uint64 // that have ever arrived
	inTransit     int
	stats         Stats

	_ cpu.CacheLinePad
}

// operations are those of one partition. A resend or a response may be in another, so they have a lock of their own.
type operations struct {
	mu         lock.Mutex
	all        container.List[*operation]
	awaiting   operationTable // those that have a response to come
	deadlines  sched.Wheel
	lastID     uint64
	quota      quota
	free       freeList[operation]
	puts, gets Latencies
}

func (p *partition) id() PartitionID { return PartitionID(p.index + 1) }

func newPartition(e *Engine, index int) *partition {
	p := &partition{engine: e, index: index}
	p.deadlines.Init(e.Clock, &p.mu)
	p.routerBuffers.Init(&p.mu)
	p.operations.deadlines.Init(e.Clock, &p.operations.mu)
	return p
}

// count changes the partition's counters.
func (p *partition) count(change func(*Stats)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.stats)
}

// operationTable finds operations by id. Most lie in a slot, and only the rest in a map: Go puts
// the maps of different partitions into one cache line, and each insertion writes that line.
// With only a map, two flows that send reach 0.89 of the rate of two nodes, and with the slots 0.99.
type operationTable struct {
	slots    [256]*operation
	overflow map[uint64]*operation
	count    int
}

func (t *operationTable) slot(id uint64) **operation { return &t.slots[id%uint64(len(t.slots))] }

func (t *operationTable) add(op *operation) {
	t.count++
	if slot := t.slot(op.id); *slot == nil {
		*slot = op
		return
	}
	if t.overflow == nil {
		t.overflow = map[uint64]*operation{}
	}
	t.overflow[op.id] = op
}

func (t *operationTable) find(id uint64) *operation {
	if op := *t.slot(id); op != nil && op.id == id {
		return op
	}
	return t.overflow[id]
}

func (t *operationTable) remove(op *operation) {
	t.count--
	if slot := t.slot(op.id); *slot == op {
		*slot = nil
	} else {
		delete(t.overflow, op.id)
	}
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
	if f.objects == nil {
		f.objects = make([]*T, 0, 16) // whole cache lines, so that no other list lies in them
	}
	if len(f.objects) < limit {
		f.objects = append(f.objects, object)
	}
}
