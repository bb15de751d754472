package engine

import "github.com/lnetd/lnetd/internal/wire"

// On o2ib the driver tells the sender of an exact GET that nothing has matched. tcp and routers have no such message, so
// between lnetd nodes the target refuses with an empty ACK. The sender invites that by a mark in its handle.
// A stock node only echoes handles, so it neither sends a refusal nor gets one.

// refuse answers a GET that no buffer takes, if its sender has invited that.
func (a *arrival) refuse() {
	if markOf(a.Header.Handle) == refusalMark {
		a.lane.acknowledge(a.From, a.Header, 0, a.Batch)
	}
}

// isRefusedLocked reports whether a response is a refusal that settles the operation.
// After a resend it does not: the other request may have used the buffer up, and its reply be on its way.
func (op *operation) isRefusedLocked(response *wire.Header) bool {
	return op.request.Exact && response.Type == wire.Ack && response.Count == 0 && op.resends == 0
}
