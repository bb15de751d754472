package engine

// The steps of a receive, in the order of the functions below:
//
//  1. The driver offers a header to Receive, on the goroutine of its connection's partition.
//  2. screen finds the sender's lane, and applies the access list and the fault rules.
//  3. A PUT or GET is matched to an attached buffer, and an ACK or REPLY to its operation.
//     A GET is answered here. transit.go forwards a message for another node.
//  4. The driver stores the payload in the message that Receive returns.
//  5. The driver calls Done, which counts the message, sends the ACK and runs the handler.
//
// A message that matches no buffer or operation is counted and dropped, unless a lazy portal holds it (lazy.go).

import (
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// arrival is an incoming message of which the driver has offered only the header so far.
type arrival struct {
	lane        *lane
	hop         lnd.Process
	header      *lnd.Header
	foreign     bool          // the destination is another node
	delay       time.Duration // how long a fault rule holds the message
	resendClass resendClass
}

// Receive implements [lnd.Receiver].
func (l *lane) Receive(from lnd.Process, h *lnd.Header) (*lnd.Message, error) {
	a := arrival{lane: l, hop: from, header: h}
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

// ServeGet implements [lnd.Receiver].
func (l *lane) ServeGet(from lnd.Process, h *lnd.Header) (*lnd.Message, error) {
	a := arrival{lane: l, hop: from, header: h}
	drop, err := a.screen()
	if err != nil {
		return nil, err
	}
	var m *inbound
	if drop == "" {
		m, drop = a.acceptDirectGet()
	}
	return a.conclude(m, drop), nil
}

// screen returns a cause to drop the arrival, if its header alone gives one. An error ends the connection.
func (a *arrival) screen() (DropCause, error) {
	ni := a.lane.ni
	e, t, h := ni.engine, ni.engine.Topology(), a.header
	if a.hop.IsUser() {
		h.Src = a.hop
	}
	if ni != e.Loopback {
		a.foreign = h.Dst.NID != ni.NID
		if a.foreign && (h.Dst.NID.Net() == ni.NID.Net() || t.IsSelf(h.Dst.NID)) {
			return "", lnd.Misaddressed.Because(fmt.Errorf("a message for %v arrived at %v", h.Dst.NID, ni.NID))
		}
		a.lane = a.lane.current(a.hop.NID)
		if a.lane.link == nil {
			return DropOverloaded, nil
		}
		if !a.hop.IsUser() {
			a.lane.hear()
		}
	}
	relayed := a.lane.link != nil && h.Src.NID != a.hop.NID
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
	if h.Type == lnd.Get && h.Portal == wire.PingPortal {
		a.noteSideAlive()
	}
	if routed && !a.foreign {
		a.touchSource()
	}
	return a.injectFault(), nil
}

// isAsymmetric applies drop_asym_route, which concerns only the messages for this node.
func (a *arrival) isAsymmetric() bool {
	t := a.lane.partition.engine.Topology()
	return t.Tunables.DropAsymmetricRoute && !a.foreign && !t.Routes.LeadsThrough(a.header.Src.NID.Net(), a.lane.link.Remote)
}

// touchSource keeps a sender beyond a gateway from ageing out of the peer table, since it has no connection to keep it there.
func (a *arrival) touchSource() {
	if source := a.lane.partition.engine.Peers.Find(a.header.Src.NID); source != nil {
		source.Touch()
	}
}

// accept returns the message that takes the payload, if there is one, or says why to drop the arrival.
func (a *arrival) accept() (*inbound, DropCause) {
	switch h := a.header; {
	case a.foreign:
		return a.acceptTransit()
	case h.Type == lnd.Put && isPing(h):
		return a.acceptPush(), ""
	case h.Type == lnd.Put:
		return a.acceptPut()
	case h.Type == lnd.Get:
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
	defer b.stripe.mu.Unlock()
	return a.placePutLocked(b)
}

func (a *arrival) placePutLocked(b *buffer) (*inbound, DropCause) {
	part, ok := b.takeLocked(a.header)
	if !ok {
		return nil, DropNoRoom
	}
	m := a.newInbound()
	m.Owner, m.wantsAck = (*put)(m), !b.noAck
	b.lendLocked(&m.message, a, part)
	return m, ""
}

// findSource returns what a GET asks for. If an attached buffer holds the data, it is returned with its stripe locked.
func (a *arrival) findSource() (b *buffer, part bufferPart, drop DropCause) {
	if isPing(a.header) {
		return nil, bufferPart{data: a.answerPing()}, ""
	}
	if b = a.lockMatch(); b == nil {
		return nil, part, DropNoMatch
	}
	part, ok := b.takeLocked(a.header)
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
	b, part, drop := a.findSource()
	if drop != "" {
		a.refuse()
		return drop
	}
	reply := a.lane.newReply(a.hop, a.header, part.data)
	if b != nil {
		b.lendLocked(&reply.message, a, part)
		b.stripe.mu.Unlock()
	}
	a.countGet()
	if a.delay > 0 {
		reply.delay(a.delay)
	} else {
		reply.send()
	}
	return ""
}

// acceptDirectGet returns a message with the data that the driver writes straight into the sender's buffer.
func (a *arrival) acceptDirectGet() (*inbound, DropCause) {
	if a.foreign {
		return nil, DropNoRoute // the sender's buffer can be written only over this connection
	}
	b, part, drop := a.findSource()
	if drop != "" {
		return nil, drop
	}
	m := a.newInbound()
	m.Owner, m.Data = (*directGet)(m), part.data
	if b != nil {
		b.lendLocked(&m.message, a, part)
		b.stripe.mu.Unlock()
	}
	return m, ""
}

// acceptResponse finds the operation by its handle alone, as LNet does.
func (a *arrival) acceptResponse() (*inbound, DropCause) {
	h := a.header
	asked, length := lnd.Get, h.Length
	if h.Type == lnd.Ack {
		asked, length = lnd.Put, h.Count
	}
	op := a.lane.partition.engine.lockAwaiting(h.Handle)
	if op == nil {
		return nil, DropStale
	}
	defer op.mu.Unlock()
	isRefusal := op.isRefusedLocked(h)
	if !op.open || (op.request.Type != asked && !isRefusal) {
		return nil, DropStale
	}
	if uint64(max(length, h.Length)) > uint64(len(op.request.Buffer)) {
		return nil, DropNoRoom
	}
	a.resendClass = op.resendClassLocked(!op.request.Source.IsValid())
	m := a.newInbound()
	m.Owner, m.operation = (*response)(m), op
	if h.Type == lnd.Reply {
		m.Data = op.request.Buffer[:length]
	}
	op.shutLocked()
	op.receiving, op.length, op.refused = m, int(length), isRefusal
	return m, ""
}

// conclude counts a drop, and returns the message for the driver, or nil.
func (a *arrival) conclude(m *inbound, drop DropCause) *lnd.Message {
	if drop != "" {
		a.lane.countDrop(a.header, drop)
	}
	if m == nil {
		return nil
	}
	return &m.Message
}

// put is an inbound PUT that an attached buffer takes.
type put inbound

// Done implements [lnd.Owner].
func (p *put) Done(result lnd.Result) {
	m, b := (*inbound)(p), p.buffer
	result.Err = m.blame(result, false)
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
		ack.send()
	}
	b.deliver(&d)
}

// directGet is an inbound GET that its driver answers without a REPLY.
type directGet inbound

// Done implements [lnd.Owner].
func (g *directGet) Done(result lnd.Result) {
	m, b := (*inbound)(g), g.buffer
	result.Err = m.blame(result, false)
	var d delivery
	b.takeBack(&m.message, result.Err, &d)
	m.release(result, countServed)
	b.deliver(&d)
}

// response is an inbound ACK or REPLY.
type response inbound

// Done implements [lnd.Owner].
func (r *response) Done(result lnd.Result) {
	m, op := (*inbound)(r), r.operation
	result.Err = m.blame(result, false)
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
		resend.send()
	}
	d.run(op.partition.engine)
}
