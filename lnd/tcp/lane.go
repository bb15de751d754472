package tcp

import (
	"slices"
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/lock"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// lane is a peer's connections in one partition. Traffic in one lane takes no lock of another lane, nor the peer's.
type lane struct {
	partition int
	// hasBulk says that the host has sent a large message in this partition. The peer's mutex guards it.
	hasBulk bool

	// corks counts the readers that are handling messages. They write what is
	// queued meanwhile before they wait again, so senders need wake nobody.
	corks atomic.Int32

	mu    lock.Mutex    // taken after the peer's. It also guards the connections' queues
	conns []*connection // changed under both mutexes

	_ [64]byte // lanes are made one after another, and must not share a cache line
}

// uncork writes what was queued while the caller held a cork.
func (l *lane) uncork() {
	l.corks.Add(-1)
	for i := 0; ; i++ {
		l.mu.Lock()
		for i < len(l.conns) && !l.conns[i].claimLocked() {
			i++
		}
		if i >= len(l.conns) {
			l.mu.Unlock()
			return
		}
		c := l.conns[i]
		l.mu.Unlock()
		c.pump(false)
	}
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

// placeLocked adds c to the lane of its partition. A host without partitions has one lane for each peer.
func (p *peer) placeLocked(c *connection) {
	c.number = p.numberLocked(c.kind)
	partition := 0
	if placer := p.driver.placer; placer != nil {
		partition, c.way = placer.Place(p.id, c.number)
	}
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
	// routes has one for each lane that can send. The first also serves partitions that have
	// none. It is empty while a dial runs: a kernel that has something large to answer wants the bulk connections to be there.
	routes []route
}

// route says which connections carry one partition's messages. Small frames stay together,
// where one write carries many, and large ones are spread. Receivers take any frame on any connection.
type route struct {
	partition int
	small     *connection
	large     []*connection
	// lends says that other partitions use this one's bulk connections, until it has a large message itself.
	lends bool
}

// publishLocked makes the layout, after any change to the connections or the dial.
func (p *peer) publishLocked() {
	if len(p.conns) == 0 {
		p.layout.Store(nil)
		return
	}
	l := &layout{conns: p.conns}
	if p.dial == nil {
		l.routes = routesOver(p.conns, int(p.driver.bulkConns.Load()))
	}
	p.layout.Store(l)
}

// routesOver makes the routes of a peer's connections, of which this node would itself have opened ownPairs bulk pairs.
//
// A kernel may open more, and sends all its requests on the control connection, so that one partition has
// all the replies. Every partition therefore spreads its large messages over the surplus pairs that are idle too.
func routesOver(conns []*connection, ownPairs int) (routes []route) {
	var lent []*connection
	for _, c := range conns {
		if c != c.lane.conns[0] {
			continue
		}
		r := routeWithin(c.lane.conns)
		if r.small.kind == wire.ConnBulkIn {
			continue // a kernel expects only acks from that side, so it is the last resort
		}
		r.lends = r.small.number >= ownPairs && !c.lane.hasBulk
		if r.lends {
			lent = append(lent, r.large...)
		}
		routes = append(routes, r)
	}
	if len(routes) == 0 {
		return []route{routeWithin(conns)}
	}
	for i := range routes {
		if r := &routes[i]; !r.lends {
			r.large = append(r.large, lent...)
		}
	}
	return routes
}

func routeWithin(conns []*connection) route {
	rank := [...]int{wire.ConnControl: 0, wire.ConnAny: 1, wire.ConnBulkOut: 2, wire.ConnBulkIn: 3}
	r := route{small: slices.MinFunc(conns, func(a, b *connection) int { return rank[a.kind] - rank[b.kind] })}
	r.partition = r.small.lane.partition
	largeKind := r.small.kind
	if slices.ContainsFunc(conns, func(c *connection) bool { return c.kind == wire.ConnBulkOut }) {
		largeKind = wire.ConnBulkOut
	}
	for _, c := range conns {
		if c.kind == largeKind {
			r.large = append(r.large, c)
		}
	}
	return r
}

// routeFor returns the route of m's partition, or else the first, or nil if messages must wait.
func (p *peer) routeFor(m *lnd.Message) *route {
	l := p.layout.Load()
	if l == nil || len(l.routes) == 0 {
		return nil
	}
	for i := range l.routes {
		if l.routes[i].partition == m.Partition {
			return &l.routes[i]
		}
	}
	return &l.routes[0]
}

func isLarge(m *lnd.Message) bool { return m.Header.Length > copyLimit }

// endsLoan reports whether m is the first large message of a lane that lends its connections.
func (r *route) endsLoan(m *lnd.Message) bool { return r.lends && isLarge(m) }

func (r *route) pick(m *lnd.Message) *connection {
	if !isLarge(m) {
		return r.small
	}
	best := r.large[0]
	for _, c := range r.large[1:] {
		if c.queuedBulk.Load() < best.queuedBulk.Load() {
			best = c
		}
	}
	return best
}

// trySend queues m under the lock of one lane only. It returns false if m needs [peer.sendLocked].
func (p *peer) trySend(m *lnd.Message) bool {
	r := p.routeFor(m)
	return r != nil && !r.endsLoan(m) && r.pick(m).enqueue(m)
}
