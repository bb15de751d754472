package tcp

import (
	"slices"
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// lane is a peer's connections in one partition. Traffic in one lane takes no lock of another lane, nor the peer's.
type lane struct {
	partition int

	// corks counts the readers that are handling messages. They write what is
	// queued meanwhile before they wait again, so senders need wake nobody.
	corks atomic.Int32

	mu    lock.Mutex    // taken after the peer's. It also guards the connections' queues
	conns []*connection // changed under both mutexes

	_ [64]byte // lanes are made one after another, and must not share a cache line
}

// uncork leaves to b the writing of what was queued while the caller held a cork.
func (l *lane) uncork(b *lnd.Batch) {
	l.corks.Add(-1)
	l.mu.Lock()
	for _, c := range l.conns {
		if c.claimLocked() {
			b.Add(c)
		}
	}
	l.mu.Unlock()
}

func isBulk(kind wire.ConnType) bool { return kind == wire.ConnBulkIn || kind == wire.ConnBulkOut }

// numberLocked returns the number of a new connection: 0 for control, and for bulk the first pair that lacks its type.
// A dialer opens the pairs in order, so both ends give a socket the same number.
func (p *peer) numberLocked(kind wire.ConnType) (n int) {
	hasIt := func(c *connection) bool { return c.kind == kind && c.number == n }
	for isBulk(kind) && slices.ContainsFunc(p.conns, hasIt) {
		n++
	}
	return n
}

// placeLocked adds c to the lane of its partition.
func (p *peer) placeLocked(c *connection) {
	c.number = p.numberLocked(c.kind)
	partition, inbox := p.driver.host.Place(p.id, c.number)
	c.inbox = inbox
	if i := slices.IndexFunc(p.conns, func(other *connection) bool { return other.lane.partition == partition }); i >= 0 {
		c.lane = p.conns[i].lane
	} else {
		c.lane = &lane{partition: partition}
	}
	c.queue.Init(p.driver, &c.lane.mu, c.dequeuedLocked)
	c.lane.mu.Lock()
	defer c.lane.mu.Unlock()
	c.lane.conns = append(c.lane.conns, c)
}

// layout is a peer's connections as senders see them, without a lock. It never changes.
type layout struct {
	conns []*connection
	// outlets has one for each lane that can send. The first also serves partitions that have
	// none. It is empty while a dial runs: a kernel that has something large to answer wants the bulk connections to be there.
	outlets []outlet
}

// outlet says which connections carry one partition's messages. Small frames stay together,
// where one write carries many, and large ones are spread. Receivers take any frame on any connection.
type outlet struct {
	partition int
	small     *connection
	large     []*connection
}

// publishLocked makes the layout, after any change to the connections or the dial.
func (p *peer) publishLocked() {
	if len(p.conns) == 0 {
		p.layout.Store(nil)
		return
	}
	l := &layout{conns: p.conns}
	if p.dial == nil {
		l.outlets = outletsOver(p.conns)
	}
	p.layout.Store(l)
}

// outletsOver makes an outlet for each lane of a peer's connections.
func outletsOver(conns []*connection) (outlets []outlet) {
	for _, c := range conns {
		if c != c.lane.conns[0] {
			continue
		}
		// A kernel expects only acks on a bulk-in connection, so that is the last resort.
		if o := outletWithin(c.lane.conns); o.small.kind != wire.ConnBulkIn {
			outlets = append(outlets, o)
		}
	}
	if len(outlets) == 0 {
		return []outlet{outletWithin(conns)}
	}
	return outlets
}

func outletWithin(conns []*connection) outlet {
	rank := [...]int{wire.ConnControl: 0, wire.ConnAny: 1, wire.ConnBulkOut: 2, wire.ConnBulkIn: 3}
	o := outlet{small: slices.MinFunc(conns, func(a, b *connection) int { return rank[a.kind] - rank[b.kind] })}
	o.partition = o.small.lane.partition
	largeKind := o.small.kind
	if slices.ContainsFunc(conns, func(c *connection) bool { return c.kind == wire.ConnBulkOut }) {
		largeKind = wire.ConnBulkOut
	}
	for _, c := range conns {
		if c.kind == largeKind {
			o.large = append(o.large, c)
		}
	}
	return o
}

// outletFor returns the outlet of m's partition, or else the first, or nil if messages must wait.
func (p *peer) outletFor(m *lnd.Message) *outlet {
	l := p.layout.Load()
	if l == nil || len(l.outlets) == 0 {
		return nil
	}
	for i := range l.outlets {
		if l.outlets[i].partition == m.Partition {
			return &l.outlets[i]
		}
	}
	return &l.outlets[0]
}

func isLarge(m *lnd.Message) bool { return m.Header.Length > copyLimit }

func (o *outlet) pick(m *lnd.Message) *connection {
	if !isLarge(m) {
		return o.small
	}
	best := o.large[0]
	for _, c := range o.large[1:] {
		if c.queuedBulk.Load() < best.queuedBulk.Load() {
			best = c
		}
	}
	return best
}

// trySend queues m under the lock of one lane only. It returns false if m needs [peer.sendLocked].
func (p *peer) trySend(m *lnd.Message, b *lnd.Batch) bool {
	o := p.outletFor(m)
	return o != nil && o.pick(m).enqueue(m, b)
}
