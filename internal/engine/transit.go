package engine

import (
	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/internal/forward"
	"github.com/lnetd/lnetd/internal/paths"
	"github.com/lnetd/lnetd/lnd"
)

// transit is a message that passes through this node: one inbound leg, and an outbound one for each try.
// It belongs to the partition in which it arrived, and each outbound leg to that of its next hop.
type transit struct {
	claim forward.Claim
	transitState

	_ cpu.CacheLinePad
}

// transitState is what a transit forgets when it is recycled. Whoever is moving the message on has it.
type transitState struct {
	in      *inbound // until it has ended
	parked  bool
	ingress *lane
	header  lnd.Header
	data    []byte
	onward  paths.Path
	egress  *lane
	resends int
}

// onwardRequest keeps the header as it is: only the first sender chooses among the destination's NIDs.
func onwardRequest(h *lnd.Header) paths.Request {
	return paths.Request{To: h.Dst.NID, Exact: true, AnySource: true}
}

// acceptTransit finds a message for another net its way and, now or later, a buffer.
func (a *arrival) acceptTransit() (*inbound, DropCause) {
	p, e, h := a.lane.partition, a.lane.partition.engine, a.header
	switch topology := e.Topology(); {
	case !topology.Forwarding:
		return nil, DropNotRouter
	case !topology.Allows(h.Dst.NID):
		return nil, DropNotAllowed
	}
	onward, err := e.Choose(onwardRequest(h))
	if err != nil || onward.Link == nil {
		return nil, DropNoRoute
	}
	t, m := p.newTransit(), a.newInbound()
	m.Owner, m.transit = (*transitIn)(m), t
	t.transitState = transitState{in: m, ingress: a.lane, header: *h}
	t.setPath(onward)
	a.lane.link.Remote.State.Relayed.Advance(e.Clock.Now() + 1)
	need := forward.Need{
		Sender: a.hop, Length: int(h.Length), From: a.lane.link.Remote.State.Transit(true), Toward: onward.Link.Remote.State.Transit(true),
		Partition: p.index, InLane: a.lane.index, OutLane: t.egress.index,
	}
	need.From.Spread(len(lanesOf(a.lane.link)))
	need.Toward.Spread(len(lanesOf(onward.Link)))
	t.claim.Acquire(e.Pools, need, t)
	return m, ""
}

func (p *partition) newTransit() *transit {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.transits++
	p.inTransit++
	if t := p.freeTransit.get(); t != nil {
		return t
	}
	return new(transit)
}

// setPath keeps what came over one of several connections to one of the next hop's. What came over the only one takes them in turn.
func (t *transit) setPath(onward paths.Path) {
	e := t.ingress.partition.engine
	t.onward = onward
	in, out := len(lanesOf(t.ingress.link)), len(lanesOf(onward.Link))
	if out > 1 && in >= out && t.header.Length < bulkAnswer {
		t.egress = e.laneAt(onward.Link, t.ingress.index%out)
	} else {
		t.egress = e.pickLane(onward.Link, 0)
	}
}

// Park implements [forward.Transit].
func (t *transit) Park() {
	p := t.ingress.partition
	p.mu.Lock()
	defer p.mu.Unlock()
	t.parked = true
	t.in.parkLocked()
	t.in.startClockLocked()
}

// Fill implements [forward.Transit]. Without memory the message is dropped once it has been read.
func (t *transit) Fill(data []byte, stale bool, err error) {
	if err != nil {
		t.ingress.partition.engine.notify(Notice{Subject: Subject{Kind: OutOfMemory}, Cause: err})
	}
	t.data, t.in.Data, t.in.Stale = data, data, stale
	if t.parked {
		t.in.unpark()
	}
}

// transitIn is the inbound leg.
type transitIn inbound

// Done implements [lnd.Owner].
func (in *transitIn) Done(result lnd.Result) {
	m, t := (*inbound)(in), in.transit
	result.Err = m.blame(result, false)
	if result.Err != nil || len(t.data) < int(t.header.Length) {
		m.lane.countDrop(&m.Header, DropInTransit)
		t.end() // first, so that the claim leaves the message alone
		m.release(result, countReceived)
		return
	}
	if t.onward.Link.Status().Failure != nil { // it may have been lost while the message arrived
		if onward, err := m.lane.partition.engine.Choose(onwardRequest(&t.header)); err == nil && onward.Link != nil {
			t.setPath(onward)
		}
	}
	out := t.newOutbound()
	m.release(result, countReceived)
	out.send()
}

func (t *transit) newOutbound() *outbound {
	pid := uint32(lnd.DefaultPID)
	if t.header.Dst.IsUser() {
		pid = t.header.Dst.PID
	}
	m := t.egress.newOutbound(t.onward.Hop(pid), &t.header, noDeadline)
	m.Owner, m.transit, m.Data = (*transitOut)(m), t, t.data
	t.egress.partition.engine.takeTurn(&t.onward, m)
	return m
}

// transitOut is an outbound leg.
type transitOut outbound

// Done implements [lnd.Owner].
func (out *transitOut) Done(result lnd.Result) {
	m, t := (*outbound)(out), out.transit
	result.Err = m.blame(result, false)
	if resend := t.retry(result); resend != nil {
		m.release(result)
		resend.send()
		return
	}
	if result.Err != nil {
		m.lane.countDrop(&m.Header, DropInTransit)
	}
	t.end() // first, so that no buffer is in use once no message is
	m.release(result)
}

// retry returns a leg for another path, if the last has failed before it left.
func (t *transit) retry(result lnd.Result) *outbound {
	if result.Err == nil || !result.Unsent || !blamesPath(result.Err) {
		return nil
	}
	p := t.egress.partition
	onward, ok := p.engine.otherPath(onwardRequest(&t.header), t.onward.Link, t.resends)
	if !ok {
		return nil
	}
	t.resends++
	p.count(func(s *Stats) { s.Resends++ })
	t.setPath(onward)
	return t.newOutbound()
}

func (t *transit) end() {
	p := t.ingress.partition
	reusable := t.claim.Release()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inTransit--
	if reusable {
		p.freeTransit.put(t, maxFree)
	}
}
