package engine

import (
	"errors"

	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/internal/core/forward"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/lnd"
)

// transit is a message that passes through this node: one inbound leg, and an outbound one for each try.
// The transit belongs to the partition in which it arrived. Each outbound leg belongs to a partition of its next hop.
type transit struct {
	claim forward.Claim
	transitState

	_ cpu.CacheLinePad
}

// transitState is the part of a transit that is reset for reuse. Only the goroutine that is advancing the message uses it.
type transitState struct {
	in      *inbound // the inbound leg; invalid once that leg has ended
	parked  bool
	refused bool // the message got no buffer, so it is read and then dropped
	ingress *lane
	header  lnd.Header
	data    []byte
	onward  paths.Path
	egress  *lane
	resends int
}

// acceptTransit chooses the next hop of a message for another net, and claims a router buffer, for which the message may wait.
func (a *arrival) acceptTransit() (*inbound, DropCause) {
	p, e, h := a.lane.partition, a.lane.partition.engine, a.header
	switch topology := e.Topology(); {
	case !topology.Forwarding:
		return nil, DropNotRouter
	case !topology.Allows(h.Dst.NID):
		return nil, DropNotAllowed
	}
	a.lane.link.Remote.State.Relayed.Advance(e.Clock.Now() + 1)
	if drop := a.admitDestination(); drop != "" {
		return nil, drop
	}
	onward, found := e.nextHop(h, nil)
	switch {
	case !found:
		return nil, DropNoRoute
	case isHopDown(&onward, h):
		return nil, DropInTransit
	case onward.Link.Status().Flow == netstate.Frozen && !e.Pools.HoldsStalled(int(h.Length), onward.Link.Remote.State.Transit(true)):
		e.limitReached(frozenHopLimit, onward.Link.Remote.NID)
		return nil, DropOverloaded
	}
	t, m := p.newTransit(), a.newInbound()
	m.Owner, m.transit = (*transitIn)(m), t
	t.transitState = transitState{in: m, ingress: a.lane, header: *h}
	t.setPath(onward)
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

// setPath sets the onward path and its lane. If the inbound link has at least as many lanes as the onward one, the small messages
// of one inbound lane all take the same onward lane. Other messages take the onward lanes in rotation.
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

// Refuse implements [forward.Transit].
func (t *transit) Refuse() {
	t.refused = true
	t.in.unpark()
}

// transitIn is the inbound leg.
type transitIn inbound

// Done implements [lnd.Owner].
func (in *transitIn) Done(result lnd.Result) {
	m, t := (*inbound)(in), in.transit
	result.Err = m.blame(result, false)
	isWhole := result.Err == nil && !t.refused && len(t.data) == int(t.header.Length)
	if !isWhole || !t.confirmPath() {
		m.lane.countDrop(&m.Header, DropInTransit)
		t.end() // first, so that a late grant of a buffer cannot touch the recycled message
		m.release(result, countReceived)
		return
	}
	t.claim.Arrived()
	out := t.newOutbound()
	m.release(result, countReceived)
	t.forward(out)
}

// confirmPath chooses again if the next hop was lost while the message arrived, and reports whether the message can be forwarded.
func (t *transit) confirmPath() bool {
	if t.onward.Link.Status().Failure == nil {
		return true
	}
	if onward, found := t.ingress.partition.engine.nextHop(&t.header, nil); found {
		t.setPath(onward)
	}
	return !isHopDown(&t.onward, &t.header)
}

func (t *transit) newOutbound() *outbound {
	e, h := t.egress.partition.engine, t.header
	h.Dst.NID = t.onward.To
	pid := uint32(lnd.DefaultPID)
	if h.Dst.IsUser() {
		pid = h.Dst.PID
	}
	m := t.egress.newOutbound(t.onward.Hop(pid), &h, &sendTerms{movable: !h.Dst.IsUser(), transit: t})
	m.Owner, m.Data = (*transitOut)(m), t.data
	e.recordChoice(&t.onward, m)
	// The last router must know the destination's other NIDs before the named one fails.
	isLastHop := m.Hop.NID == h.Dst.NID && !h.Dst.IsUser()
	if isLastHop && !isPing(&h) && t.onward.Link.Status().Connected() {
		e.noteFirstContact(&t.onward)
	}
	return m
}

// forward sends an outbound leg. If the next hop is unconnected or stalled, the sender gets its router credit back early.
func (t *transit) forward(out *outbound) {
	keepsCredit := out.isFlowing() && !t.isOnHoliday()
	if keepsCredit || t.claim.ReturnSenderCredit() || out.lane.link.Status().Flow != netstate.Frozen {
		out.send()
		return
	}
	out.lane.partition.engine.limitReached(frozenHopLimit, out.Hop.NID)
	out.finishLater(lnd.Result{Err: errFrozenHop, Unsent: true})
}

func (t *transit) isOnHoliday() bool {
	heldBack := t.ingress.link.Remote.State.Transit(true).HeldBack.Time()
	return heldBack != 0 && t.ingress.partition.engine.Clock.Now()-heldBack < creditHoliday
}

// transitOut is an outbound leg.
type transitOut outbound

// Done implements [lnd.Owner].
func (out *transitOut) Done(result lnd.Result) {
	m, t := (*outbound)(out), out.transit
	result.Err = m.blame(result, false)
	if resend := t.retry(result); resend != nil {
		m.release(result)
		t.forward(resend)
		return
	}
	if result.Err != nil {
		m.lane.countDrop(&m.Header, DropInTransit)
	}
	t.end() // first, so that the buffer is free before the count of messages can reach 0
	m.release(result)
}

// retry returns a leg for another path, if the last leg failed before any of it was sent.
func (t *transit) retry(result lnd.Result) *outbound {
	if result.Err == nil || !result.Unsent {
		return nil
	}
	p, failed := t.egress.partition, t.onward.Link
	if errors.Is(result.Err, errMoved) {
		return t.move()
	}
	if failed.Status().Phase == netstate.Unreachable {
		p.engine.noteWanted(failed)
	}
	if !blamesPath(result.Err) || !p.engine.mayResend(t.resends) {
		return nil
	}
	onward, found := p.engine.nextHop(&t.header, failed)
	if !found || onward.Link.OffSubnet.Load() || isHopDown(&onward, &t.header) {
		return nil
	}
	t.resends++
	p.count(func(s *Stats) { s.Resends++ })
	t.setPath(onward)
	return t.newOutbound()
}

// move returns a leg for the path that is now best, which may be the old one.
func (t *transit) move() *outbound {
	onward, found := t.egress.partition.engine.nextHop(&t.header, nil)
	if !found {
		return nil
	}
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
