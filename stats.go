package lnet

import (
	"time"

	"github.com/lnetd/lnetd/internal/engine"
	"github.com/lnetd/lnetd/lnd"
)

// Counts is a number of messages by type.
type Counts struct {
	Put   uint64 `json:"put"`
	Get   uint64 `json:"get"`
	Reply uint64 `json:"reply"`
	Ack   uint64 `json:"ack"`
}

// Total returns the sum over all types.
func (c Counts) Total() uint64 { return c.Put + c.Get + c.Reply + c.Ack }

// Traffic counts messages and their payload bytes. Only those that succeed count as sent or received.
type Traffic struct {
	Sent          Counts `json:"sent"`
	Received      Counts `json:"received"`
	Dropped       Counts `json:"dropped"`
	SentBytes     uint64 `json:"sent_bytes"`
	ReceivedBytes uint64 `json:"received_bytes"`
	DroppedBytes  uint64 `json:"dropped_bytes"`
}

// DropCause says why an incoming message was discarded.
type DropCause string

// The causes.
const (
	DropNoMatch    DropCause = "no_match"   // no buffer takes it
	DropNoRoom     DropCause = "no_room"    // its offset or length lies outside the buffer
	DropStale      DropCause = "stale"      // a response that nothing waits for
	DropNotRouter  DropCause = "not_router" // it is for another node
	DropNoRoute    DropCause = "no_route"
	DropInTransit  DropCause = "in_transit" // one of its two legs through this router failed
	DropAsymmetric DropCause = "asymmetric_route"
	DropNotAllowed DropCause = "not_allowed"
	DropOverloaded DropCause = "overloaded"
	DropFault      DropCause = "fault_rule"
	DropClosed     DropCause = "closed"
)

// Stats holds a node's counters. Its Traffic leaves out what the node forwards.
type Stats struct {
	Traffic
	Routed           uint64 `json:"routed"`
	RoutedBytes      uint64 `json:"routed_bytes"`
	Messages         uint64 `json:"messages"`     // in progress now
	MaxMessages      uint64 `json:"max_messages"` // the sum of each partition's peak
	Awaiting         uint64 `json:"awaiting"`     // operations that wait for a response now
	ResponseTimeouts uint64 `json:"response_timeouts"`
	// Resends counts each try on another path, and the next two the operations that had any.
	Resends           uint64 `json:"resends"`
	SuccessfulResends uint64 `json:"successful_resends"`
	FailedResends     uint64 `json:"failed_resends"`
	// Failovers counts the times that traffic moved off a path, and Failbacks that it returned.
	Failovers uint64               `json:"failovers"`
	Failbacks uint64               `json:"failbacks"`
	Failures  map[Failure]uint64   `json:"failures,omitempty"`
	Drops     map[DropCause]uint64 `json:"drops,omitempty"`
	// Violations counts the times that a peer was cut off for breaking the rules.
	Violations map[lnd.Violation]uint64 `json:"violations,omitempty"`
}

// ProtocolErrors returns the sum of the violations.
func (s Stats) ProtocolErrors() (total uint64) {
	for _, count := range s.Violations {
		total += count
	}
	return total
}

func trafficOf(t engine.Traffic) Traffic {
	return Traffic{Counts(t.Sent), Counts(t.Received), Counts(t.Dropped), t.SentBytes, t.ReceivedBytes, t.DroppedBytes}
}

func convertKeys[To, From ~string](from map[From]uint64) map[To]uint64 {
	if len(from) == 0 {
		return nil
	}
	to := make(map[To]uint64, len(from))
	for key, count := range from {
		to[To(key)] = count
	}
	return to
}

// Stats returns the node's counters.
func (n *Node) Stats() Stats {
	s := n.engine.Stats()
	return Stats{
		Traffic: trafficOf(s.Traffic), Routed: s.Routed, RoutedBytes: s.RoutedBytes, Messages: s.Messages, MaxMessages: s.MaxMessages,
		Awaiting: s.Awaiting, ResponseTimeouts: s.ResponseTimeouts, Resends: s.Resends, SuccessfulResends: s.SuccessfulResends,
		FailedResends: s.FailedResends, Failovers: s.Failovers, Failbacks: s.Failbacks,
		Failures: convertKeys[Failure](s.Failures), Drops: convertKeys[DropCause](s.Drops), Violations: s.Violations,
	}
}

// ResetStats zeroes the counters of the node, its interfaces and its peers, and forgets past queueing.
func (n *Node) ResetStats() {
	n.engine.ResetStats()
	n.monitor.ResetLimits()
}

// Latencies is a histogram of the times that operations took to succeed.
type Latencies struct {
	// Counts[i] holds those under 2^i microseconds that no earlier count holds, and the last all the rest.
	Counts [28]uint64    `json:"counts"`
	Sum    time.Duration `json:"sum_ns"`
}

// Latencies returns the times of this node's PUTs and GETs. They are empty without [WithLatencies].
func (n *Node) Latencies() (puts, gets Latencies) {
	p, g := n.engine.Latencies()
	return Latencies(p), Latencies(g)
}
