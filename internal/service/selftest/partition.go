package selftest

import (
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// maxExchanges is the most requests in progress on a server. Further ones are dropped.
const maxExchanges = 1 << 16

// partition is what a server needs for the requests that arrive in one of the node's
// partitions. Requests in different partitions share no lock and write no common memory.
type partition struct {
	server  *Server
	inboxes [inboxesPerPartition]inbox
	opened  atomic.Bool // the inboxes have been attached

	dropped, failed  atomic.Uint32
	bulkGet, bulkPut atomic.Uint64

	mu          lock.Mutex
	received    uint32
	ended       sync.Cond // signals the end of an exchange
	busy        container.List[*exchange]
	idle        spares[exchange]
	memory      bulkMemory
	accounts    map[nid.NID]*account
	lastAccount *account                 // requests come in runs
	accountList container.List[*account] // the same, for the sweeper to walk

	_ cpu.CacheLinePad
}

// partition returns the server's state for one of the node's partitions, which it makes at first use.
func (s *Server) partition(id lnet.Partition) *partition {
	slot := &s.partitions[id]
	if slot.Load() == nil {
		slot.CompareAndSwap(nil, &partition{server: s})
	}
	return slot.Load()
}

// usedPartitions yields the partitions in which a request has arrived.
func (s *Server) usedPartitions() iter.Seq[*partition] {
	return func(yield func(*partition) bool) {
		for i := range s.partitions {
			if p := s.partitions[i].Load(); p != nil && !yield(p) {
				return
			}
		}
	}
}

// openInboxes gives the partition inboxes of its own for test requests, unless it has them.
func (p *partition) openInboxes(id lnet.Partition) {
	if p.opened.Load() || p.opened.Swap(true) {
		return
	}
	for i := range p.inboxes {
		p.server.reportLostInbox(p.inboxes[i].open(p.server, wire.TestPortal, id))
	}
}

// beginExchange returns nil if the server, or the client, has too many requests in progress.
func (p *partition) beginExchange(from nid.NID) *exchange {
	p.mu.Lock()
	p.received++
	a := p.chargeLocked(from)
	if a == nil {
		p.mu.Unlock()
		return nil
	}
	x := p.idle.pop()
	if x == nil {
		p.mu.Unlock()
		return p.newExchange(a)
	}
	p.enlistLocked(x, a)
	p.mu.Unlock()
	return x
}

func (p *partition) newExchange(a *account) *exchange {
	s := p.server
	if s.exchanges.Load() >= maxExchanges {
		for other := range s.usedPartitions() {
			other.dropIdleExchanges()
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.exchanges.Add(1) > maxExchanges {
		s.exchanges.Add(-1)
		p.refundLocked(a)
		return nil
	}
	x := &exchange{server: s, partition: p}
	// A method's value would copy each event once more.
	x.afterBulk = func(e lnet.Event) { x.bulkDone(&e) }
	x.afterReply = func(e lnet.Event) { x.replied(e.Err) }
	p.enlistLocked(x, a)
	return x
}

func (p *partition) enlistLocked(x *exchange, a *account) {
	x.account, x.began = a, p.server.sweeps.Load()
	x.serial.Add(1)
	p.busy.Push(&x.node, x)
}

// release returns an exchange and its bulk buffer to their partition.
func (x *exchange) release() {
	p := x.partition
	p.mu.Lock()
	buffer, reserved, a := x.buffer, x.reserved, x.account
	x.buffer, x.reserved, x.account = nil, 0, nil
	x.node.Remove()
	p.idle.push(x)
	p.refundLocked(a)
	p.ended.Broadcast()
	if buffer != nil {
		p.memory.free[classOf(len(buffer.Bytes()))].push(buffer)
	}
	p.mu.Unlock()
	if buffer != nil {
		p.server.lender.wake()
	}
	if reserved > 0 {
		a.client.giveBack(reserved)
	}
}

// drain waits until no exchange is in progress.
func (p *partition) drain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended.L = &p.mu
	for !p.busy.Empty() {
		p.ended.Wait()
	}
}

func (p *partition) requestCount() uint32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.received
}

func (p *partition) dropIdleExchanges() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.server.exchanges.Add(-int32(len(p.idle.items)))
	p.idle = spares[exchange]{}
}

// dropUntouched drops the exchanges, and takes the buffers, that have been idle since the last call.
func (p *partition) dropUntouched() (unused bulkMemory) {
	p.mu.Lock()
	defer p.mu.Unlock()
	dropped := p.idle.takeUntouched()
	p.server.exchanges.Add(-int32(len(dropped)))
	for class := range p.memory.free {
		unused.free[class].items = p.memory.free[class].takeUntouched()
	}
	return unused
}

// cancel detaches the partition's inboxes, and cancels the operations of its exchanges.
func (p *partition) cancel() {
	for i := range p.inboxes {
		p.inboxes[i].cancel(p.server.node)
	}
	every := func(x *exchange) (*exchange, bool) { return x, true }
	container.Walk(&p.busy, &p.mu, every, (*exchange).cancel)
}

// spares is a stack of idle items. Its top is the likeliest to be in the CPU's cache.
type spares[T exchange | lnet.Region] struct {
	items     []*T
	untouched int // how many at the bottom have not been used since the last takeUntouched
}

func (s *spares[T]) push(item *T) {
	if s.items == nil {
		s.items = make([]*T, 0, 16) // whole cache lines, so that no other partition's stack lies in them
	}
	s.items = append(s.items, item)
}

// pop returns nil if there is no item.
func (s *spares[T]) pop() *T {
	last := len(s.items) - 1
	if last < 0 {
		return nil
	}
	item := s.items[last]
	s.items[last] = nil
	s.items = s.items[:last]
	s.untouched = min(s.untouched, last)
	return item
}

func (s *spares[T]) takeUntouched() []*T {
	taken := slices.Clone(s.items[:s.untouched])
	s.items = slices.Delete(s.items, 0, s.untouched)
	s.untouched = len(s.items)
	return taken
}
