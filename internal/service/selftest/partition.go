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
	"github.com/lnetd/lnetd/internal/core/monitor"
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
	idle        []*exchange
	untouched   int // how many at the bottom of idle have not been used since the sweeper last looked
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
	x, a := p.reuseExchange(from)
	if x == nil && a != nil {
		x = p.newExchange(a)
	}
	if x == nil {
		monitor.Of(p.server.node).LimitReached(requestLimit, from)
		return nil
	}
	return x
}

// reuseExchange returns no account if the client has its share, and no exchange if none is idle.
func (p *partition) reuseExchange(from nid.NID) (x *exchange, a *account) {
	p.mu.Lock()
	p.received++
	if a = p.chargeLocked(from); a != nil {
		x = pop(&p.idle)
		p.untouched = min(p.untouched, len(p.idle))
	}
	if x != nil {
		p.enlistLocked(x, a)
	}
	p.mu.Unlock()
	return x, a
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
	x.account, x.began = a, p.server.sweeper.sweeps.Load()
	x.serial.Add(1)
	p.busy.Push(&x.node, x)
}

// endExchange takes back an exchange and its bulk buffer.
func (p *partition) endExchange(x *exchange) {
	p.mu.Lock()
	buffer, reserved, a := x.buffer, x.reserved, x.account
	x.buffer, x.reserved, x.account = nil, 0, nil
	x.node.Remove()
	push(&p.idle, x)
	p.refundLocked(a)
	p.ended.Broadcast()
	if buffer != nil {
		p.memory.keep(buffer)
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
	count := len(p.idle)
	p.idle, p.untouched = nil, 0
	p.mu.Unlock()
	p.server.exchanges.Add(-int32(count))
}

// dropUntouchedExchanges drops those that have been idle since the last call.
func (p *partition) dropUntouchedExchanges() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.server.exchanges.Add(-int32(p.untouched))
	p.idle = slices.Delete(p.idle, 0, p.untouched)
	p.untouched = len(p.idle)
}

// cancel detaches the partition's inboxes, and cancels the operations of its exchanges.
func (p *partition) cancel() {
	for i := range p.inboxes {
		p.inboxes[i].cancel(p.server.node)
	}
	every := func(x *exchange) (*exchange, bool) { return x, true }
	container.Walk(&p.busy, &p.mu, every, (*exchange).cancel)
}

// push adds an item to a stack. A new stack takes whole cache lines, so that no other partition's lies in them.
func push[T exchange | lnet.Region](stack *[]*T, item *T) {
	if *stack == nil {
		*stack = make([]*T, 0, 16)
	}
	*stack = append(*stack, item)
}

// pop removes the last item of a stack, which is the likeliest to be in the CPU's cache. It returns nil if there is none.
func pop[T exchange | lnet.Region](stack *[]*T) *T {
	last := len(*stack) - 1
	if last < 0 {
		return nil
	}
	item := (*stack)[last]
	(*stack)[last] = nil
	*stack = (*stack)[:last]
	return item
}
