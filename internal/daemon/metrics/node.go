package metrics

import (
	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/lnd"
)

var (
	nodeMessages     = counter("lnetd_messages_total", "Messages from and to this node.", "direction", "type")
	nodeBytes        = counter("lnetd_bytes_total", "Payload bytes from and to this node.", "direction")
	drops            = counter("lnetd_drops_total", "Incoming messages that were discarded.", "cause")
	failures         = counter("lnetd_failures_total", "Messages that failed, by LNet's classes.", "class")
	violations       = counter("lnetd_protocol_errors_total", "Times that a peer was cut off for breaking the protocol.", "violation")
	responseTimeouts = counter("lnetd_response_timeouts_total", "Operations whose ACK or REPLY did not come in time.")
	resends          = counter("lnetd_resends_total", "Further tries of a message, on another path.")
	resentOperations = counter("lnetd_resent_operations_total", "Operations that ended after one or more resends.", "result")
	failovers        = counter("lnetd_failovers_total", "Times that traffic moved off a path.")
	failbacks        = counter("lnetd_failbacks_total", "Times that traffic returned to a path.")
	activeMessages   = gauge("lnetd_active_messages", "Messages in progress.")
	mostMessages     = gauge("lnetd_active_messages_highest", "The most messages in progress since the start or 'stats reset'.")
	awaitedResponses = gauge("lnetd_awaited_responses", "Operations that wait for an ACK or a REPLY.")

	dropCauses = []lnet.DropCause{
		lnet.DropNoMatch, lnet.DropNoRoom, lnet.DropStale, lnet.DropNotRouter, lnet.DropNoRoute, lnet.DropInTransit,
		lnet.DropAsymmetric, lnet.DropNotAllowed, lnet.DropOverloaded, lnet.DropFault, lnet.DropClosed,
	}
	failureClasses = []lnet.Failure{
		lnet.LocalInterrupt, lnet.LocalDropped, lnet.LocalAborted, lnet.LocalNoRoute, lnet.LocalTimeout,
		lnet.LocalError, lnet.RemoteDropped, lnet.RemoteError, lnet.RemoteTimeout, lnet.NetworkTimeout,
	}
	violationKinds = []lnd.Violation{lnd.Malformed, lnd.Misaddressed, lnd.Overdrawn, lnd.BadAnswer}
)

func collectStats(out samples, s lnet.Stats) {
	for _, f := range flowsOf(s.Traffic) {
		emit(out, nodeMessages, f.messages.Put, f.direction, "put")
		emit(out, nodeMessages, f.messages.Get, f.direction, "get")
		emit(out, nodeMessages, f.messages.Reply, f.direction, "reply")
		emit(out, nodeMessages, f.messages.Ack, f.direction, "ack")
		emit(out, nodeBytes, f.bytes, f.direction)
	}
	emitEach(out, drops, s.Drops, dropCauses)
	emitEach(out, failures, s.Failures, failureClasses)
	emitEach(out, violations, s.Violations, violationKinds)
	emit(out, responseTimeouts, s.ResponseTimeouts)
	emit(out, resends, s.Resends)
	emit(out, resentOperations, s.SuccessfulResends, "success")
	emit(out, resentOperations, s.FailedResends, "failure")
	emit(out, failovers, s.Failovers)
	emit(out, failbacks, s.Failbacks)
	emit(out, activeMessages, s.Messages)
	emit(out, mostMessages, s.MaxMessages)
	emit(out, awaitedResponses, s.Awaiting)
}
