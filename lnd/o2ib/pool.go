package o2ib

import (
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/rdma"
)

const (
	// A chunk is the send buffers of one registration. The first is small, since a quiet shard needs no more.
	firstChunk, largestChunk = 2, 16
	keptChunks               = 4
	// trimPeriod is how long a further chunk must go unused to be freed.
	trimPeriod = 30 * time.Second
)

// sendBuffer is registered memory for one outgoing message.
type sendBuffer struct {
	bytes []byte
	lkey  uint32 // also names its chunk
}

type chunk struct {
	region *pinned.Region
	lkey   uint32
}

// bufferPool lends send buffers to a shard's connections, so that an idle one
// holds none. Their windows bound its size. Only bytes just written are sent.
type bufferPool struct {
	device *device
	size   int               // of each buffer
	post   func(task func()) // to the shard

	mu        lock.Mutex
	free      []*sendBuffer // a stack
	untouched int           // at the bottom of free, since the last trim
	chunks    []chunk
	nextChunk int // buffers; it doubles up to largestChunk
	trimTimer sched.Timer
}

// prime makes the first chunk, so that an open connection can always send sooner or later.
func (p *bufferPool) prime() error {
	p.mu.Lock()
	isPrimed := len(p.chunks) > 0
	p.mu.Unlock()
	if isPrimed {
		return nil
	}
	return p.grow(firstChunk)
}

// get gives out the last buffer only if the pool cannot grow. Its send must then ask for a completion, so that the buffer comes back.
func (p *bufferPool) get() (b *sendBuffer, isLast bool, err error) {
	p.mu.Lock()
	for len(p.free) <= 1 && err == nil {
		count := p.nextChunk
		p.mu.Unlock()
		err = p.grow(count)
		p.mu.Lock()
	}
	left := len(p.free) - 1
	if left < 0 {
		p.mu.Unlock()
		return b, false, err
	}
	b = p.free[left]
	p.free = p.free[:left]
	p.untouched = min(p.untouched, left)
	p.mu.Unlock()
	return b, left == 0, nil
}

// grow adds count buffers. It maps and registers them outside the mutex, which the shard's other connections need.
func (p *bufferPool) grow(count int) error {
	region, mr, err := p.device.newRegion(count*p.size, rdma.LocalWrite)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.nextChunk = min(2*count, largestChunk)
	p.chunks = append(p.chunks, chunk{region, mr.LKey})
	for b := region.Bytes(); len(b) > 0; b = b[p.size:] {
		p.free = append(p.free, &sendBuffer{b[:p.size], mr.LKey})
	}
	p.trimLaterLocked()
	return nil
}

func (p *bufferPool) put(b *sendBuffer) {
	p.mu.Lock()
	p.free = append(p.free, b)
	p.mu.Unlock()
}

// putFrom takes back the first count buffers of a queue.
func (p *bufferPool) putFrom(queue *container.Ring[*sendBuffer], count int) {
	if count == 0 {
		return
	}
	p.mu.Lock()
	for range count {
		b, _ := queue.Pop()
		p.free = append(p.free, b)
	}
	p.mu.Unlock()
}

func (p *bufferPool) trimLaterLocked() {
	if p.trimTimer == nil && len(p.chunks) > keptChunks {
		p.trimTimer = p.device.world.AfterFunc(trimPeriod, func() { p.post(p.trim) })
	}
}

// trim runs on the shard, so it never meets close.
func (p *bufferPool) trim() {
	for _, unused := range p.takeUnused() {
		p.device.free(unused.region)
	}
}

// takeUnused removes the chunks none of whose buffers has been lent since the last call.
func (p *bufferPool) takeUnused() (unused []chunk) {
	p.mu.Lock()
	defer p.mu.Unlock()
	idleBytes := map[uint32]int{}
	for _, b := range p.free[:p.untouched] {
		idleBytes[b.lkey] += p.size
	}
	gone := map[uint32]bool{}
	for _, c := range p.chunks[keptChunks:] {
		isSpare := len(p.free) > (len(unused)+1)*largestChunk // some buffer must stay free: see get
		if isSpare && idleBytes[c.lkey] == len(c.region.Bytes()) {
			gone[c.lkey] = true
			unused = append(unused, c)
		}
	}
	p.chunks = slices.DeleteFunc(p.chunks, func(c chunk) bool { return gone[c.lkey] })
	p.free = slices.DeleteFunc(p.free, func(b *sendBuffer) bool { return gone[b.lkey] })
	p.untouched = len(p.free)
	p.trimTimer = nil
	p.trimLaterLocked()
	return unused
}

func (p *bufferPool) close() {
	if p.trimTimer != nil {
		p.trimTimer.Stop()
	}
	for _, c := range p.chunks {
		p.device.free(c.region)
	}
}
