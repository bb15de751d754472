package selftest

import (
	"errors"
	"math/bits"
	"sync/atomic"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/wire"
)

const (
	maxBufferBytes = 256 << 20 // of all a server's bulk buffers; further transfers wait
	smallestClass  = 12        // a buffer of class n has 2^n bytes, from 4 KiB
	classCount     = 21
)

func classOf(size int) int { return max(bits.Len(uint(size-1)), smallestClass) }

// bulkMemory is a partition's memory for transfers. The partition's mutex guards it.
type bulkMemory struct {
	free     [classCount]spares[lnet.Region] // buffers that serve one transfer at a time
	constant *lnet.Region                    // the source of all reads of the stock pattern
	discard  *lnet.Region                    // the sink of all writes that nobody checks
}

// commonRegion returns the field for the region that a request can use together with others, or nil if it needs its own buffer.
func (m *bulkMemory) commonRegion(request *wire.Selftest) **lnet.Region {
	switch brw := request.BRW; {
	case brw.Direction == wire.Read && !patternOf(request).positional:
		return &m.constant
	case brw.Direction == wire.Write && brw.Check == wire.CheckNone:
		return &m.discard
	}
	return nil
}

// cachedMemory returns memory for x's transfer, or nil if the partition has none. A buffer
// that is sent from is always filled first, so it never shows one peer's bytes to another.
func (p *partition) cachedMemory(x *exchange) *lnet.Region {
	p.mu.Lock()
	defer p.mu.Unlock()
	if common := p.memory.commonRegion(&x.request); common != nil {
		return *common
	}
	x.buffer = p.memory.free[x.class()].pop()
	return x.buffer
}

func (p *partition) takeBuffer(class int) *lnet.Region {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.memory.free[class].pop()
}

// setBuffer takes the lock because the sweeper looks at who has buffers.
func (x *exchange) setBuffer(buffer *lnet.Region) {
	x.partition.mu.Lock()
	defer x.partition.mu.Unlock()
	x.buffer = buffer
}

// lender finds memory for transfers. While a partition has what its transfers need, they only
// read the count of waiters. The others wait in turn for one goroutine, which maps memory under no lock.
type lender struct {
	server       *Server
	queue        *sched.Worker
	freed        chan struct{} // there may be memory for the first waiter now
	waiters      atomic.Int32
	mapped       atomic.Int64 // bytes of buffers, without the common regions
	starvedSince atomic.Int64 // 1 more than the sweep at which the first waiter found no memory; else 0
}

// request starts x's transfer, now or when there is memory for it. A common region costs its client nothing.
func (l *lender) request(x *exchange) {
	p := x.partition
	if p.memory.commonRegion(&x.request) == nil {
		x.awaitsBuffer.Store(true)
		x.account.client.borrow(x)
	} else if region := p.cachedMemory(x); region != nil {
		x.startBulk(region)
	} else {
		l.enqueue(x)
	}
}

// lend finds a buffer for a transfer that is within its client's share.
func (l *lender) lend(x *exchange) {
	if l.waiters.Load() == 0 {
		if region := x.partition.cachedMemory(x); region != nil {
			x.awaitsBuffer.Store(false)
			x.startBulk(region)
			return
		}
	}
	l.enqueue(x)
}

func (l *lender) enqueue(x *exchange) {
	l.waiters.Add(1)
	l.queue.Post(func() {
		region, err := l.await(x)
		l.waiters.Add(-1)
		x.awaitsBuffer.Store(false)
		switch {
		case errors.Is(err, errExpired):
			x.drop()
		case err != nil:
			x.outOfMemory(err)
		default: // filling the buffer would hold up the next waiter
			go x.startBulk(region) // Close waits for the exchange
		}
	})
}

// starvedFor returns for how many sweeps the first waiter has found no memory.
func (l *lender) starvedFor(now uint32) uint32 {
	since := l.starvedSince.Load()
	if since == 0 {
		return 0
	}
	return now - uint32(since-1)
}

// wake says that a buffer has become free.
func (l *lender) wake() {
	if l.waiters.Load() > 0 {
		sched.Signal(l.freed)
	}
}

func (l *lender) await(x *exchange) (*lnet.Region, error) {
	defer l.starvedSince.Store(0)
	for !x.hasExpired() {
		region, err := l.find(x)
		if region != nil || err != nil {
			return region, err
		}
		l.starvedSince.CompareAndSwap(0, int64(l.server.sweeps.Load())+1)
		<-l.freed
	}
	return nil, errExpired
}

// find returns nil and no error if x has to wait.
func (l *lender) find(x *exchange) (*lnet.Region, error) {
	p := x.partition
	if region := p.cachedMemory(x); region != nil {
		return region, nil
	}
	if common := p.memory.commonRegion(&x.request); common != nil {
		return l.mapCommon(p, common)
	}
	size := int64(1) << x.class()
	if !l.hasRoom(size) {
		for other := range l.server.usedPartitions() {
			if region := other.takeBuffer(x.class()); region != nil {
				x.setBuffer(region)
				return region, nil
			}
		}
		if err := l.trim(); err != nil || !l.hasRoom(size) {
			return nil, err
		}
	}
	region, err := l.server.node.Alloc(int(size))
	if err != nil {
		return nil, err
	}
	l.mapped.Add(size)
	x.setBuffer(region)
	return region, nil
}

func (l *lender) hasRoom(size int64) bool { return l.mapped.Load()+size <= maxBufferBytes }

func (l *lender) mapCommon(p *partition, field **lnet.Region) (*lnet.Region, error) {
	region, err := l.server.node.Alloc(lnet.MTU)
	if err != nil {
		return nil, err
	}
	fillStock(region.Bytes())
	p.mu.Lock()
	defer p.mu.Unlock()
	*field = region
	return region, nil
}

// trim frees the memory that no transfer is using.
func (l *lender) trim() (err error) {
	for p := range l.server.usedPartitions() {
		err = errors.Join(err, l.free(p.takeUnusedMemory()))
	}
	return err
}

func (l *lender) free(unused bulkMemory) (err error) {
	for class, buffers := range unused.free {
		err = errors.Join(err, freeRegions(buffers.items...))
		l.mapped.Add(-int64(len(buffers.items)) << class)
	}
	return errors.Join(err, freeRegions(unused.constant, unused.discard))
}

func (p *partition) takeUnusedMemory() (unused bulkMemory) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.busy.Empty() {
		unused, p.memory = p.memory, unused
	} else {
		unused.free, p.memory.free = p.memory.free, unused.free
	}
	return unused
}

// freeRegions frees those of the regions that are not nil.
func freeRegions(regions ...*lnet.Region) (err error) {
	for _, region := range regions {
		if region != nil {
			err = errors.Join(err, region.Free())
		}
	}
	return err
}
