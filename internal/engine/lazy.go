package engine

import "github.com/lnetd/lnetd/lnd"

// heldPut is a copy of a PUT that waits on a lazy portal for a buffer.
type heldPut struct {
	lane   *lane
	hop    lnd.Process
	header lnd.Header
	data   []byte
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
	if !backlog.Reserve(int(a.header.Length)) {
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
	held := &heldPut{lane: m.lane, hop: m.Hop, header: m.Header, data: m.Data}
	result.Err = m.blame(result, false)
	m.release(result, func(*inbound, *Traffic) {}) // it counts when a buffer takes it
	if result.Err != nil {
		e.buffers.backlog.Release(len(held.data))
		return
	}
	portal := held.header.Portal
	e.buffers.backlog.Hold(portal, held)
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

func (e *Engine) replayLater(portal uint32) {
	if e.buffers.replaying[portal].CompareAndSwap(false, true) {
		e.later.Post(func() { e.replay(portal) })
	}
}

func (e *Engine) replay(portal uint32) {
	e.buffers.replaying[portal].Store(false)
	anyKept := false
	e.buffers.backlog.Replay(portal, func(p *heldPut) bool {
		taken := p.deliver(anyKept)
		anyKept = anyKept || !taken
		return taken
	})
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
	backlog.Release(len(p.data))
	if sink := a.conclude(m, drop); sink != nil {
		copy(sink.Data, p.data)
		sink.Owner.Done(lnd.Result{})
	}
	return true
}
