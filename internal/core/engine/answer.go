package engine

import (
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// bulkAnswer is the size from which answers take a link's lanes in rotation, instead of their request's lane.
// A kernel sends all small messages over one tcp connection, and expects bulk on all.
const bulkAnswer = 64 << 10

// answer is an outbound ACK or REPLY.
type answer outbound

// lockAnswer returns an empty ACK, as lockOutbound does.
func (l *lane) lockAnswer(hop wire.Process, request *wire.Header) *outbound {
	e, m := l.partition.engine, l.lockOutbound()
	m.Owner, m.Hop, m.timeout = (*answer)(m), hop, e.timeout()
	m.Header = wire.Header{}
	h := &m.Header
	h.Dst, h.Src, h.Handle = request.Src, wire.Process{NID: request.Dst.NID, PID: e.config.PID}, request.Handle
	if isPing(request) {
		m.resendClass = pingOrPush
	}
	if m.isExcess = l.waiting() >= assuredAnswers; m.isExcess {
		e.excessAnswers.Add(1)
	}
	return m
}

// newAck returns the ACK of a PUT, or nil if none is wanted or the sender has too much queued.
func (l *lane) newAck(hop wire.Process, put *wire.Header, accepted int) *outbound {
	if put.Handle == wire.NoAck() || !l.takesAnswer() {
		return nil
	}
	m := l.lockAnswer(hop, put)
	m.Header.Type, m.Header.MatchBits, m.Header.Count = wire.Ack, put.MatchBits, uint32(accepted)
	m.enlistAndUnlock()
	return m
}

func (l *lane) acknowledge(hop wire.Process, put *wire.Header, accepted int, batch *lnd.Batch) {
	if ack := l.newAck(hop, put, accepted); ack != nil {
		ack.send(batch)
	}
}

func (l *lane) newReply(hop wire.Process, get *wire.Header, data []byte) *outbound {
	if len(data) >= bulkAnswer {
		l = l.partition.engine.pickLane(l.link, 0)
	}
	m := l.lockAnswer(hop, get)
	m.Header.Type, m.Header.Length, m.Data = wire.Reply, uint32(len(data)), data
	m.enlistAndUnlock()
	return m
}

// Done implements [lnd.Owner].
func (a *answer) Done(result lnd.Result, batch *lnd.Batch) {
	m, b := (*outbound)(a), a.buffer
	m.blame(&result, false)
	if m.isExcess {
		m.lane.partition.engine.excessAnswers.Add(-1)
	}
	if b == nil {
		m.release(&result)
		return
	}

	var d delivery
	b.takeBack(&m.message, result.Err, &d)
	if batch == nil || !batch.OfCaller {
		m.release(&result)
		b.deliver(&d)
		return
	}
	later, own := b.stripe.engine.later, d
	later.Hold()
	m.release(&result)
	later.Post(func() { b.deliver(&own) })
	later.Release()
}
