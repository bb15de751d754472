package engine

import "github.com/lnetd/lnetd/lnd"

// bulkAnswer is the size from which answers take a link's lanes in rotation, instead of their request's lane.
// A kernel sends all small messages over one tcp connection, and expects bulk on all.
const bulkAnswer = 64 << 10

// answer is an outbound ACK or REPLY.
type answer outbound

func (l *lane) newAnswer(hop lnd.Process, request *lnd.Header, h lnd.Header) *outbound {
	e := l.partition.engine
	h.Dst, h.Src, h.Handle = request.Src, lnd.Process{NID: request.Dst.NID, PID: e.config.PID}, request.Handle
	terms := sendTerms{timeout: e.timeout()}
	if isPing(request) {
		terms.resendClass = pingOrPush
	}
	m := l.newOutbound(hop, &h, &terms)
	m.Owner = (*answer)(m)
	m.isExcess = l.waiting() >= assuredAnswers
	if m.isExcess {
		e.excessAnswers.Add(1)
	}
	return m
}

// newAck returns the ACK of a PUT, or nil if none is wanted or the sender has too much queued.
func (l *lane) newAck(hop lnd.Process, put *lnd.Header, accepted int) *outbound {
	if put.Handle == lnd.NoAck() || !l.takesAnswer() {
		return nil
	}
	return l.newAnswer(hop, put, lnd.Header{Type: lnd.Ack, MatchBits: put.MatchBits, Count: uint32(accepted)})
}

func (l *lane) newReply(hop lnd.Process, get *lnd.Header, data []byte) *outbound {
	if len(data) >= bulkAnswer {
		l = l.partition.engine.pickLane(l.link, 0)
	}
	m := l.newAnswer(hop, get, lnd.Header{Type: lnd.Reply, Length: uint32(len(data))})
	m.Data = data
	return m
}

// Done implements [lnd.Owner].
func (a *answer) Done(result lnd.Result) {
	m, b := (*outbound)(a), a.buffer
	result.Err = m.blame(result, false)
	if m.isExcess {
		m.lane.partition.engine.excessAnswers.Add(-1)
	}
	var d delivery
	b.takeBack(&m.message, result.Err, &d)
	m.release(result)
	b.deliver(&d)
}
