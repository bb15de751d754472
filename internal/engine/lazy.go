package engine

import (
	"time"

	"github.com/lnetd/lnetd/internal/portals"
	"github.com/lnetd/lnetd/lnd"
)

// backlogLooks is how often in the node's timeout the held PUTs are checked for their age.
const backlogLooks = 8

// heldPut is a copy of a PUT that waits on a lazy portal for a buffer.
type heldPut struct {
	lane   *lane
	hop    lnd.Process
	header lnd.Header
	data   []byte
	since  time.Duration // on the engine's clock
}

func (p *heldPut) arrival() arrival { return arrival{lane: p.lane, hop: p.hop, header: &p.header} }

// SetLazy says whether a portal holds unmatched PUTs. Turning that off drops those held.
func (e *Engine) SetLazy(portal uint32, lazy bool) {
	e.buffers.backlog.SetLazy(portal, lazy)
	e.replayLater(portal)
}

// acceptLazyPut takes a PUT that no buffer matches, if its portal is lazy.
func (a *arrival) acceptLazyPut() (*inbound, DropCause) {
	backlog := &a.lane.partition.engine.buffers.backlog
	if !backlog.IsLazy(a.header.Portal) {
		return nil, DropNoMatch
	}
	if !backlog.Reserve(a.header.Src.NID, int(a.header.Length)) {
		a.lane.partition.engine.limitReached(backlogLimit, a.header.Src.NID)
		return nil, DropOverloaded
	}
	m := a.newInbound()
	m.Owner, m.Data = (*lazyPut)(m), make([]byte, a.header.Length)
	return m, ""
}

// lazyPut is an inbound PUT on its way into the backlog.
type lazyPut inbound

// Done implements [lnd.Owner].
func (p *lazyPut) Done(result lnd.Result) {
	m, e := (*inbound)(p), p.lane.partition.engine
	held := &heldPut{lane: m.lane, hop: m.Hop, header: m.Header, data: m.Data, since: e.Clock.Read()}
	result.Err = m.blame(result, false)
	m.release(result, func(*inbound, *Traffic) {}) // it counts when a buffer takes it
	if result.Err != nil {
		e.buffers.backlog.Release(held.header.Src.NID, len(held.data))
		return
	}
	portal := held.header.Portal
	e.buffers.backlog.Hold(portal, held)
	e.watchBacklog()
	// A buffer may have been attached, or the portal changed, while the payload was arriving.
	a := held.arrival()
	b := a.lockMatch()
	if b != nil {
		b.stripe.mu.Unlock()
	}
	if b != nil || !e.buffers.backlog.IsLazy(portal) {
		e.replayLater(portal)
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
			t.engine.replayLater(portal)
			t.engine.watchBacklog()
		}
	}
}

func (e *Engine) replayLater(portal uint32) {
	if e.buffers.replaying[portal].CompareAndSwap(false, true) {
		e.later.Post(func() { e.replay(portal) })
	}
}

func (e *Engine) replay(portal uint32) {
	e.buffers.replaying[portal].Store(false)
	anyKept, oldest := false, e.Clock.Read()-e.timeout()
	e.buffers.backlog.Replay(portal, func(p *heldPut) bool {
		if p.since < oldest {
			p.expire()
			return true
		}
		taken := p.deliver(anyKept)
		anyKept = anyKept || !taken
		return taken
	})
}

// expire drops a PUT whose sender has long given up.
func (p *heldPut) expire() {
	p.lane.partition.engine.buffers.backlog.Release(p.header.Src.NID, len(p.data))
	p.lane.countDrop(&p.header, DropNoMatch)
}

// deliver reports whether the PUT has been taken or dropped. hasElder says that an older PUT has just found no buffer.
func (p *heldPut) deliver(hasElder bool) bool {
	table := &p.lane.partition.engine.buffers
	backlog, a := &table.backlog, p.arrival()
	b := a.lockMatch()
	if b == nil && backlog.IsLazy(p.header.Portal) {
		return false
	}
	// The buffer may be newer than that look. The replay that its Attach has queued offers it to the elder first.
	if b != nil && hasElder && table.replaying[p.header.Portal].Load() {
		b.stripe.mu.Unlock()
		return false
	}
	var m *inbound
	drop := DropNoMatch
	if b != nil {
		m, drop = a.placePutLocked(b)
		b.stripe.mu.Unlock()
	}
	backlog.Release(p.header.Src.NID, len(p.data))
	if sink := a.conclude(m, drop); sink != nil {
		copy(sink.Data, p.data)
		sink.Owner.Done(lnd.Result{})
	}
	return true
}
