package lnet

import "github.com/lnetd/lnetd/internal/core/engine"

// Counts is a number of messages by type.
type Counts = engine.Counts

// Traffic counts messages and their payload bytes.
type Traffic = engine.Traffic

// DropCause says why an incoming message was discarded.
type DropCause = engine.DropCause

// The causes.
const (
	DropNoMatch    = engine.DropNoMatch   // no buffer takes it
	DropNoRoom     = engine.DropNoRoom    // its offset or length lies outside the buffer
	DropStale      = engine.DropStale     // a response that nothing waits for
	DropNotRouter  = engine.DropNotRouter // it is for another node
	DropNoRoute    = engine.DropNoRoute
	DropInTransit  = engine.DropInTransit // one of its two legs through this router failed
	DropAsymmetric = engine.DropAsymmetric
	DropNotAllowed = engine.DropNotAllowed
	DropOverloaded = engine.DropOverloaded
	DropFault      = engine.DropFault
	DropClosed     = engine.DropClosed
)

// Stats holds a node's counters.
type Stats = engine.Stats

// Stats returns the node's counters.
func (n *Node) Stats() Stats { return n.engine.Stats() }

// ResetStats zeroes the counters of the node, its interfaces and its peers, and forgets past queueing.
func (n *Node) ResetStats() {
	n.engine.ResetStats()
	n.monitor.ResetLimits()
}

// Latencies is a histogram of the times that operations took to succeed.
type Latencies = engine.Latencies

// Latencies returns the times of this node's PUTs and GETs. They are empty without [WithLatencies].
func (n *Node) Latencies() (puts, gets Latencies) { return n.engine.Latencies() }
