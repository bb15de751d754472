package engine

import (
	"errors"

	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/internal/core/forward"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// transit is a message that passes through this node: one inbound leg, and an outbound one for each try.
// The transit belongs to the partition in which it arrived. Each outbound leg belongs to a partition of its next hop.
type transit struct {
	claim  forward.Claim
	header wire.Header
	transitState

	_ cpu.CacheLinePad
}

// transitState is the part of a transit that is reset for reuse. Only the goroutine that is advancing the message uses it.
type transitState struct {
	in      *inbound // the inbound leg; invalid once that leg has ended
	parked  bool
	refused bool // the message got no buffer, so it is read and then dropped
	ingress *lane
	data    []byte
	onward  paths.Path
	egress  *lane
	resends int
}

// acceptTransit chooses the next hop of a message for another net, and claims a router buffer, for which the message may wait.
func (a *arrival) acceptTransit() (*inbound, DropCause) {
	p, e, h := a.lane.partition, a.lane.partition.engine, a.Header
	switch topology := e.Topology(); {
	case !topology.Forwarding:
		return nil, DropNotRouter
	case !topology.Allows(h.Dst.NID):
		return nil, DropNotAllowed
	}
	known, drop := a.admitDestination()
	if drop != "" {
		return nil, drop
	}

	t := p.newTransit(a.lane)
	a.lane.link.Remote.State.Relayed.Advance(e.Clock.Now() + 1)
	t.header = *h
	if drop := t.route(known); drop != "" {
		t.free(true)
		return nil, drop
	}
	c := &t.claim
	need := forward.Need{Sender: a.From, Length: int(h.Length), From: t.ingress.asNeighbour(), Toward: t.egress.asNeighbour(), Buffers: &p.routerBuffers}
	if c.Begin(e.Pools, &need) && a.isReady() {
		if data, _, err := c.Memory(); err == nil {
			t.data = data
			copy(data, a.Payload)
			c.Arrived()
			a.count(len(data))
			t.forward(t.newOutbound(), a.Batch)
			return nil, ""
		}
	}
	m := a.newInbound()
	m.Owner, m.transit, t.in = (*transitIn)(m), t, m
	c.Await(t)
	return m, ""
}

func (l *lane) asNeighbour() forward.Neighbour {
	return forward.Neighbour{Credits: l.link.Remote.State.Transit(), Caches: &l.transitCredits}
}

func (p *partition) newTransit(ingress *lane) *transit {
	p.mu.Lock()
	p.inTransit++
	ingress.startWatchLocked() // which makes the clock current
	t := p.freeTransit.get()
	p.mu.Unlock()

	if t == nil {
		t = new(transit)
	}
	t.transitState = transitState{}
	t.ingress = ingress
	return t
}

// route chooses the first way on, or says why to drop the message.
func (t *transit) route(known *netstate.Remote) DropCause {
	e, h, onward := t.ingress.partition.engine, &t.header, &t.onward
	switch found := e.chooseOnward(onward, h, known, nil); {
	case !found:
		return DropNoRoute
	case isHopDown(onward, h):
		return DropInTransit
	case onward.Link.Status().Flow == netstate.Frozen && !e.Pools.HasRoomForStalled(int(h.Length), onward.Link.Remote.State.Transit()):
		e.limitReached(frozenHopLimit, onward.Link.Remote.NID)
		return DropOverloaded
	}
	t.pickEgress()
	return ""
}

// reroute chooses the way on again, and reports whether there is one.
func (t *transit) reroute(avoid *netstate.Link) bool {
	var onward paths.Path
	if !t.ingress.partition.engine.chooseOnward(&onward, &t.header, nil, avoid) {
		return false
	}
	t.onward = onward
	t.pickEgress()
	return true
}

// pickEgress sets the onward lane. If the inbound link has at least as many lanes as the onward one, the small messages
// of one inbound lane all take the same onward lane. Other messages take the onward lanes in rotation.
func (t *transit) pickEgress() {
	e, onward := t.ingress.partition.engine, &t.onward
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
func (in *transitIn) Done(result lnd.Result, batch *lnd.Batch) {
	m, t := (*inbound)(in), in.transit
	m.blame(&result, false)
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
	t.forward(out, batch)
}

// confirmPath chooses again if the next hop was lost while the message arrived, and reports whether the message can be forwarded.
func (t *transit) confirmPath() bool {
	if t.onward.Link.Status().Failure == nil {
		return true
	}
	t.reroute(nil)
	return !isHopDown(&t.onward, &t.header)
}

func (t *transit) newOutbound() *outbound {
	e, m := t.egress.partition.engine, t.egress.lockOutbound()
	m.Header = t.header
	h := &m.Header
	h.Dst.NID = t.onward.To
	pid := uint32(wire.DefaultPID)
	if h.Dst.IsUser() {
		pid = h.Dst.PID
	}
	m.Owner, m.transit, m.Data = (*transitOut)(m), t, t.data
	m.Hop, m.timeout, m.movable = t.onward.Hop(pid), e.timeout(), !h.Dst.IsUser()
	m.enlistAndUnlock()
	e.recordChoice(&t.onward, m)
	// The last router must know the destination's other NIDs before the named one fails.
	isLastHop := m.Hop.NID == h.Dst.NID && !h.Dst.IsUser()
	if isLastHop && !isPing(h) && t.onward.Link.Status().Connected() {
		e.noteFirstContact(&t.onward)
	}
	return m
}

// forward sends an outbound leg. The sender gets its router credit back early if the next hop is unconnected or stalled,
// or if a stall has just held the sender back. A message that does not fit a frozen hop's share is dropped.
func (t *transit) forward(out *outbound, batch *lnd.Batch) {
	keepsCredit := out.isFlowing() && !t.bypassesSenderCredit()
	if keepsCredit || t.claim.ReturnSenderCredit() || out.lane.link.Status().Flow != netstate.Frozen {
		out.send(batch)
		return
	}
	out.lane.partition.engine.limitReached(frozenHopLimit, out.Hop.NID)
	out.finishLater(lnd.Result{Err: errFrozenHop, Unsent: true})
}

func (t *transit) bypassesSenderCredit() bool {
	heldBack := t.ingress.link.Remote.State.Transit().HeldBack.Time()
	return heldBack != 0 && t.ingress.partition.engine.Clock.Now()-heldBack < senderCreditBypass
}

// transitOut is an outbound leg.
type transitOut outbound

// Done implements [lnd.Owner].
func (out *transitOut) Done(result lnd.Result, batch *lnd.Batch) {
	m, t := (*outbound)(out), out.transit
	m.blame(&result, false)
	if resend := t.retry(&result); resend != nil {
		m.release(&result)
		t.forward(resend, batch)
		return
	}
	if result.Err != nil {
		m.lane.countDrop(&m.Header, DropInTransit)
	}
	t.end() // first, so that the buffer is free before the count of messages can reach 0
	m.release(&result)
}

// retry returns a leg for another path, if the last leg failed before any of it was sent.
func (t *transit) retry(result *lnd.Result) *outbound {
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
	if !t.reroute(failed) || t.onward.Link.OffSubnet.Load() || isHopDown(&t.onward, &t.header) {
		return nil
	}
	t.resends++
	p.count(func(s *Stats) { s.Resends++ })
	return t.newOutbound()
}

// move returns a leg for the path that is now best, which may be the old one.
func (t *transit) move() *outbound {
	if !t.reroute(nil) {
		return nil
	}
	return t.newOutbound()
}

func (t *transit) end() { t.free(t.claim.Release()) }

func (t *transit) free(reusable bool) {
	p := t.ingress.partition
	p.mu.Lock()
	p.inTransit--
	if reusable {
		p.freeTransit.put(t, maxFree)
	}
	p.mu.Unlock()
}
