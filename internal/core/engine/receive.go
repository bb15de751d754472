package engine

import (
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// The steps of a receive, in the order of the functions below:
//
//  1. The driver offers a header to Receive, on the goroutine of its connection's partition.
//  2. screen finds the sender's lane, and applies the access list and the fault rules.
//  3. A PUT or GET is matched to an attached buffer, and an ACK or REPLY to its operation.
//     A GET is answered here. transit.go forwards a message for another node.
//  4. A payload that has arrived whole is copied at once. For any other, Receive returns a message, in which the driver stores it.
//  5. Then, or when the driver calls Done, the message is counted, its ACK is sent and the handler runs.
//
// A message that matches no buffer or operation is counted and dropped, unless a lazy portal holds it (lazy.go).

// arrival is an incoming message that the driver is offering.
type arrival struct {
	*lnd.Arrival
	lane        *lane
	foreign     bool          // the destination is another node
	delay       time.Duration // how long a fault rule holds the message
	resendClass resendClass
	isAnswer    bool
}

// isReady reports whether the payload can be stored now.
func (a *arrival) isReady() bool { return a.Whole && a.delay == 0 }

// Receive implements [lnd.Receiver].
func (l *lane) Receive(offered *lnd.Arrival) (*lnd.Message, error) {
	a := arrival{Arrival: offered, lane: l}
	drop, err := a.screen()
	if err != nil {
		return nil, err
	}
	var m *inbound
	if drop == "" {
		m, drop = a.accept()
	}
	return a.conclude(m, drop), nil
}

// screen returns a cause to drop the arrival, if its header alone gives one. An error ends the connection.
func (a *arrival) screen() (DropCause, error) {
	ni := a.lane.ni
	e, t, h := ni.engine, ni.engine.Topology(), a.Header
	if a.From.IsUser() {
		h.Src = a.From
	}
	if ni != e.Loopback {
		a.foreign = h.Dst.NID != ni.NID
		if a.foreign && (h.Dst.NID.Net() == ni.NID.Net() || t.IsSelf(h.Dst.NID)) {
			return "", lnd.Misaddressed.Because(fmt.Errorf("a message for %v arrived at %v", h.Dst.NID, ni.NID))
		}
		if link := a.lane.link; link == nil || link.Remote.Peer() == nil {
			a.lane = a.lane.renewed(a.From.NID)
		}
		if a.lane.link == nil {
			return DropOverloaded, nil
		}
		if !a.From.IsUser() {
			a.lane.hear()
		}
	}
	relayed := a.lane.link != nil && h.Src.NID != a.From.NID
	routed := relayed && !t.HasNet(h.Src.NID.Net())
	switch {
	case e.closed.Load():
		return DropClosed, nil
	case !h.Src.NID.IsValid(), relayed && !t.Allows(h.Src.NID):
		return DropNotAllowed, nil
	case routed && a.isAsymmetric():
		e.notify(Notice{Subject: Subject{Kind: Asymmetric, Link: a.lane.link}, Process: h.Src})
		return DropAsymmetric, nil
	}
	if h.Type == wire.Get && h.Portal == wire.PingPortal {
		a.noteSideAlive()
	}
	if routed && !a.foreign {
		a.touchSource()
	}
	if e.Faults.isEmpty() {
		return "", nil
	}
	return a.injectFault(), nil
}

// isAsymmetric applies drop_asym_route, which concerns only the messages for this node.
func (a *arrival) isAsymmetric() bool {
	t := a.lane.partition.engine.Topology()
	return t.Tunables.DropAsymmetricRoute && !a.foreign && !t.Routes.LeadsThrough(a.Header.Src.NID.Net(), a.lane.link.Remote)
}

// touchSource keeps a sender beyond a gateway from ageing out of the peer table, since it has no connection to keep it there.
func (a *arrival) touchSource() {
	if source := a.lane.partition.engine.Peers.Find(a.Header.Src.NID); source != nil {
		source.Touch()
	}
}

// accept returns the message that takes the payload, if there is one, or says why to drop the arrival.
func (a *arrival) accept() (*inbound, DropCause) {
	switch h := a.Header; {
	case a.Direct:
		return a.acceptDirectGet()
	case a.foreign:
		return a.acceptTransit()
	case h.Type == wire.Put && isPing(h):
		return a.acceptPush(), ""
	case h.Type == wire.Put:
		return a.acceptPut()
	case h.Type == wire.Get:
		return nil, a.answerGet()
	default:
		return a.acceptResponse()
	}
}

func (a *arrival) acceptPut() (*inbound, DropCause) {
	b := a.lockMatch()
	if b == nil {
		return a.acceptLazyPut()
	}
	return a.placePutAndUnlock(b)
}

// placePutAndUnlock gives a PUT its part of a buffer whose stripe the caller has locked.
func (a *arrival) placePutAndUnlock(b *buffer) (*inbound, DropCause) {
	s, wantsAck := b.stripe, !b.noAck
	part, ok := b.takeLocked(a.Header)
	if !ok {
		s.mu.Unlock()
		return nil, DropNoRoom
	}
	if !a.isReady() {
		m := a.newInbound()
		m.Owner, m.wantsAck = (*put)(m), wantsAck
		b.lendLocked(&m.message, a, &part)
		s.mu.Unlock()
		return m, ""
	}

	var d delivery
	b.holdLocked(&d.event, a, &part)
	copy(part.data, a.Payload)
	b.endUseLocked(&d)
	s.mu.Unlock()

	a.count(len(part.data))
	if wantsAck {
		a.lane.acknowledge(a.From, a.Header, len(part.data), a.Batch)
	}
	b.deliver(&d)
	return nil, ""
}

// findGetData returns what a GET asks for. If an attached buffer holds the data, it is returned with its stripe locked.
func (a *arrival) findGetData() (b *buffer, part bufferPart, drop DropCause) {
	if isPing(a.Header) {
		return nil, bufferPart{data: a.answerPing()}, ""
	}
	if b = a.lockMatch(); b == nil {
		return nil, part, DropNoMatch
	}
	part, ok := b.takeLocked(a.Header)
	if !ok {
		b.stripe.mu.Unlock()
		return nil, part, DropNoRoom
	}
	return b, part, ""
}

// answerGet sends the REPLY.
func (a *arrival) answerGet() DropCause {
	if !a.lane.takesAnswer() {
		return DropOverloaded
	}
	b, part, drop := a.findGetData()
	if drop != "" {
		a.refuse()
		return drop
	}
	reply := a.lane.newReply(a.From, a.Header, part.data)
	if b != nil {
		b.lendLocked(&reply.message, a, &part)
		b.stripe.mu.Unlock()
	}
	a.count(0)
	if a.delay > 0 {
		reply.delay(a.delay)
	} else {
		reply.send(a.Batch)
	}
	return ""
}

// acceptDirectGet returns a message with the data that the driver writes straight into the sender's buffer.
func (a *arrival) acceptDirectGet() (*inbound, DropCause) {
	if a.foreign {
		return nil, DropNoRoute // the sender's buffer can be written only over this connection
	}
	b, part, drop := a.findGetData()
	if drop != "" {
		return nil, drop
	}
	m := a.newInbound()
	m.Owner, m.Data = (*directGet)(m), part.data
	if b != nil {
		b.lendLocked(&m.message, a, &part)
		b.stripe.mu.Unlock()
	}
	return m, ""
}

// acceptResponse finds the operation by its handle alone, as LNet does.
func (a *arrival) acceptResponse() (*inbound, DropCause) {
	e, h := a.lane.partition.engine, a.Header
	op := e.lockAwaiting(h.Handle)
	if op == nil {
		return nil, DropStale
	}
	if drop := op.takeResponseLocked(h); drop != "" {
		op.mu.Unlock()
		return nil, drop
	}
	var sink []byte
	if h.Type == wire.Reply {
		sink = op.request.Buffer[:h.Length]
	}
	if !a.isReady() {
		a.resendClass, a.isAnswer = op.resendClassLocked(!op.request.Source.IsValid()), true
		m := a.newInbound()
		m.Owner, m.operation, m.Data = (*response)(m), op, sink
		op.receiving = m
		op.mu.Unlock()
		return m, ""
	}

	var d delivery
	copy(sink, a.Payload)
	op.departed = true
	op.endLocked(&d)
	op.mu.Unlock()

	a.count(len(sink))
	d.run(e)
	return nil, ""
}

// takeResponseLocked shuts the operation, unless the response is not the one that it awaits.
func (op *operation) takeResponseLocked(h *wire.Header) DropCause {
	asked, length := wire.Get, h.Length
	if h.Type == wire.Ack {
		asked, length = wire.Put, h.Count
	}
	isRefusal := op.isRefusedLocked(h)
	switch {
	case !op.open || (op.request.Type != asked && !isRefusal):
		return DropStale
	case uint64(max(length, h.Length)) > uint64(len(op.request.Buffer)):
		return DropNoRoom
	}
	op.shutLocked()
	op.length, op.refused = int(length), isRefusal
	return ""
}

// conclude counts a drop, and returns the message for the driver, or nil.
func (a *arrival) conclude(m *inbound, drop DropCause) *lnd.Message {
	if drop != "" {
		a.lane.countDrop(a.Header, drop)
	}
	if m == nil {
		return nil
	}
	return &m.Message
}

// put is an inbound PUT that an attached buffer takes.
type put inbound

// Done implements [lnd.Owner].
func (p *put) Done(result lnd.Result, batch *lnd.Batch) {
	m, b := (*inbound)(p), p.buffer
	m.blame(&result, false)
	var (
		d   delivery
		ack *outbound
	)
	b.takeBack(&m.message, result.Err, &d)
	if result.Err == nil && m.wantsAck {
		ack = m.lane.newAck(m.Hop, &m.Header, len(m.Data))
	}
	m.release(result, countReceived)
	if ack != nil {
		ack.send(batch)
	}
	b.deliver(&d)
}

// directGet is an inbound GET that its driver answers without a REPLY.
type directGet inbound

// Done implements [lnd.Owner].
func (g *directGet) Done(result lnd.Result, _ *lnd.Batch) {
	m, b := (*inbound)(g), g.buffer
	m.blame(&result, false)
	if b == nil { // a ping
		m.release(result, countServed)
		return
	}

	var d delivery
	b.takeBack(&m.message, result.Err, &d)
	m.release(result, countServed)
	b.deliver(&d)
}

// response is an inbound ACK or REPLY.
type response inbound

// Done implements [lnd.Owner].
func (r *response) Done(result lnd.Result, batch *lnd.Batch) {
	m, op := (*inbound)(r), r.operation
	m.blame(&result, false)
	var (
		d      delivery
		resend *outbound
	)
	op.mu.Lock()
	op.receiving, op.departed = nil, true
	if result.Err != nil {
		resend = op.retryLocked(m.lane.link, lnd.Result{Err: result.Err})
	}
	op.endLocked(&d)
	op.mu.Unlock()
	m.release(result, countReceived)
	if resend != nil {
		resend.send(batch)
	}
	d.run(op.partition.engine)
}
