package engine

import (
	"time"

	"github.com/lnetd/lnetd/internal/core/portals"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// backlogLooks is how often in the node's timeout the held PUTs are checked for their age.
const backlogLooks = 8

// heldPut is a copy of a PUT that waits on a lazy portal for a buffer.
type heldPut struct {
	place  portals.Held[*heldPut]
	lane   *lane
	hop    wire.Process
	header wire.Header
	data   []byte
	since  time.Duration // on the engine's clock
}

func (p *heldPut) arrival() arrival {
	return arrival{Arrival: &lnd.Arrival{From: p.hop, Header: &p.header}, lane: p.lane}
}

// SetLazy says whether a portal holds unmatched PUTs. Turning that off drops those held.
func (e *Engine) SetLazy(portal uint32, lazy bool) {
	e.buffers.backlog.SetLazy(portal, lazy)
	e.reviewLater(portal)
}

// acceptLazyPut takes a PUT that no buffer matches, if its portal is lazy.
func (a *arrival) acceptLazyPut() (*inbound, DropCause) {
	backlog := &a.lane.partition.engine.buffers.backlog
	if !backlog.IsLazy(a.Header.Portal) {
		return nil, DropNoMatch
	}
	if !backlog.Reserve(a.Header.Src.NID, int(a.Header.Length)) {
		a.lane.partition.engine.limitReached(backlogLimit, a.Header.Src.NID)
		return nil, DropOverloaded
	}
	m := a.newInbound()
	m.Owner, m.Data = (*lazyPut)(m), make([]byte, a.Header.Length)
	return m, ""
}

// lazyPut is an inbound PUT on its way into the backlog.
type lazyPut inbound

// Done implements [lnd.Owner].
func (p *lazyPut) Done(result lnd.Result, _ *lnd.Batch) {
	m, e := (*inbound)(p), p.lane.partition.engine
	held := &heldPut{lane: m.lane, hop: m.Hop, header: m.Header, data: m.Data, since: e.Clock.Read()}
	m.blame(&result, false)
	m.release(result, func(*inbound, *Traffic) {}) // it counts when a buffer takes it
	if result.Err != nil {
		e.buffers.backlog.Release(held.header.Src.NID, len(held.data))
		return
	}
	held.place = portals.Held[*heldPut]{Portal: held.header.Portal, Bits: held.header.MatchBits, Sender: held.header.Src.NID, Value: held}
	e.buffers.backlog.Hold(&held.place)
	e.watchBacklog()
	// A buffer may have been attached, or the portal changed, while the payload was arriving.
	a := held.arrival()
	b := a.lockMatch()
	if b != nil {
		b.stripe.mu.Unlock()
	}
	if b != nil || !e.buffers.backlog.IsLazy(held.header.Portal) {
		e.later.Post(held.review)
	}
}

// watchBacklog has the held PUTs looked at again, so that none outlives the node's timeout by much.
func (e *Engine) watchBacklog() {
	p := e.partitions[0]
	p.mu.Lock()
	defer p.mu.Unlock()
	if !e.buffers.ageing.IsSet() {
		p.deadlines.SetLocked(&e.buffers.ageing, &e.buffers, e.timeout()/backlogLooks)
	}
}

// Expire is that look.
func (t *bufferTable) Expire() {
	for portal := range uint32(portals.Count) {
		if !t.backlog.IsEmpty(portal) {
			t.engine.reviewLater(portal)
			t.engine.watchBacklog()
		}
	}
}

// The rest runs on the engine's own goroutine, which alone takes PUTs out of the backlog.

func (e *Engine) reviewLater(portal uint32) {
	e.later.Post(func() { e.buffers.backlog.Walk(portal, (*heldPut).review) })
}

// review gives the PUT to a buffer if there is one. It drops one whose sender has long given up, or whose portal is no longer lazy.
func (p *heldPut) review() {
	e, a := p.lane.partition.engine, p.arrival()
	backlog := &e.buffers.backlog
	isStale := p.since < e.Clock.Read()-e.timeout()
	for !isStale && backlog.Holds(&p.place) {
		b := a.lockMatch()
		if b == nil || !b.takeHeldAndUnlock() { // an older PUT goes first
			break
		}
	}
	if (isStale || !backlog.IsLazy(p.header.Portal)) && backlog.Remove(&p.place) {
		backlog.Release(p.header.Src.NID, len(p.data))
		p.lane.countDrop(&p.header, DropNoMatch)
	}
}

// fill gives a new buffer the PUTs that have waited for it, for as long as it has room.
func (b *buffer) fill(id uint64) {
	for more := true; more; {
		b.stripe.mu.Lock()
		if b.id != id || !b.open {
			b.stripe.mu.Unlock()
			return
		}
		more = b.takeHeldAndUnlock()
	}
}

// takeHeldAndUnlock gives an open buffer the oldest PUT that waits for it, and reports whether there was one. The caller has locked its stripe.
func (b *buffer) takeHeldAndUnlock() bool {
	e := b.stripe.engine
	var p *heldPut
	if b.puts {
		wanted := portals.Wanted{Portal: b.portal, Bits: b.entry.Bits, Ignore: b.entry.Ignore}
		if b.from.NID.IsValid() {
			wanted.Senders = e.Peers.NIDsOf(b.from.NID)
		}
		p = e.buffers.backlog.Take(wanted, func(p *heldPut) bool { return b.takesLocked(&p.header) })
	}
	if p == nil {
		b.stripe.mu.Unlock()
		return false
	}
	a := p.arrival()
	m, drop := a.placePutAndUnlock(b)
	e.buffers.backlog.Release(p.header.Src.NID, len(p.data))
	if sink := a.conclude(m, drop); sink != nil {
		copy(sink.Data, p.data)
		sink.Owner.Done(lnd.Result{}, nil)
	}
	return true
}
