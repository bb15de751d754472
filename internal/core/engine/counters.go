package engine

import (
	"math/bits"
	"time"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// DropCause says why an incoming message was discarded. Package lnet describes each value.
type DropCause string

// The reasons to discard an incoming message.
const (
	DropNoMatch    DropCause = "no_match"
	DropNoRoom     DropCause = "no_room"
	DropStale      DropCause = "stale"
	DropNotRouter  DropCause = "not_router"
	DropNoRoute    DropCause = "no_route"
	DropInTransit  DropCause = "in_transit"
	DropAsymmetric DropCause = "asymmetric_route"
	DropNotAllowed DropCause = "not_allowed"
	DropOverloaded DropCause = "overloaded"
	DropFault      DropCause = "fault_rule"
	DropClosed     DropCause = "closed"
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

func (c *Counts) add(t wire.Type) {
	switch t {
	case wire.Put:
		c.Put++
	case wire.Get:
		c.Get++
	case wire.Reply:
		c.Reply++
	case wire.Ack:
		c.Ack++
	}
}

// Traffic counts messages and their payload bytes. Only those that succeed count as sent or received.
type Traffic struct {
	Sent          Counts `json:"sent"`
	Received      Counts `json:"received"`
	Dropped       Counts `json:"dropped"`
	SentBytes     uint64 `json:"sent_bytes"`
	ReceivedBytes uint64 `json:"received_bytes"`
	DroppedBytes  uint64 `json:"dropped_bytes"`
}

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

// Latencies is a histogram of the times that operations took to succeed.
type Latencies struct {
	// Counts[i] holds those under 2^i microseconds that no earlier count holds, and the last all the rest.
	Counts [28]uint64    `json:"counts"`
	Sum    time.Duration `json:"sum_ns"`
}

func (l *Latencies) add(d time.Duration) {
	l.Counts[min(bits.Len64(uint64(d.Microseconds())), len(l.Counts)-1)]++
	l.Sum += d
}

func increment[K ~string](counts *map[K]uint64, key K, by uint64) {
	if *counts == nil {
		*counts = map[K]uint64{}
	}
	(*counts)[key] += by
}

// countLocked books a message for its peer, its interface and, unless it is forwarded, the node.
func (l *lane) countLocked(forwarded bool, count func(*Traffic)) {
	count(&l.traffic)
	count(&l.share.traffic)
	if !forwarded {
		count(&l.partition.stats.Traffic)
	}
}

func (m *outbound) countSentLocked(result *lnd.Result) {
	length := uint64(m.Header.Length)
	m.lane.countLocked(m.transit != nil, func(t *Traffic) {
		t.Sent.add(m.Header.Type)
		t.SentBytes += length
		if result.Fetched {
			t.Received.Reply++
			t.ReceivedBytes += uint64(result.Length)
		}
	})
	if m.transit != nil {
		m.lane.partition.stats.Routed++
		m.lane.partition.stats.RoutedBytes += length
	}
}

func countReceived(m *inbound, t *Traffic) {
	t.Received.add(m.Header.Type)
	t.ReceivedBytes += uint64(len(m.Data))
}

// countServed books a GET that a driver has answered directly as a kernel does, so
// that lst reads our counters rightly: its bytes count, but no sent REPLY.
func countServed(m *inbound, t *Traffic) {
	t.Received.Get++
	t.SentBytes += uint64(len(m.Data))
}

// count books an arrival that needs no inbound message, of which length bytes were stored.
func (a *arrival) count(length int) {
	l := a.lane
	isWithNode := l.link != nil && !a.From.IsUser()
	if isWithNode && l.lacksHealth() {
		l.heal(true)
	}
	l.partition.mu.Lock()
	if isWithNode {
		l.startWatchLocked() // which keeps the clock current, so that the link's next arrival is timed rightly
	}
	if a.foreign {
		l.partition.transits++
	}
	l.countLocked(a.foreign, func(t *Traffic) {
		t.Received.add(a.Header.Type)
		t.ReceivedBytes += uint64(length)
	})
	l.partition.mu.Unlock()
}

func (l *lane) countDrop(h *wire.Header, cause DropCause) {
	l.partition.mu.Lock()
	defer l.partition.mu.Unlock()
	increment(&l.partition.stats.Drops, cause, 1)
	l.countLocked(false, func(t *Traffic) {
		t.Dropped.add(h.Type)
		t.DroppedBytes += uint64(h.Length)
	})
}

// countLocked books the end of an operation.
func (op *operation) countLocked() {
	p := op.partition
	switch {
	case op.resends > 0 && op.err != nil:
		p.count(func(s *Stats) { s.FailedResends++ })
	case op.resends > 0:
		p.count(func(s *Stats) { s.SuccessfulResends++ })
	}
	if op.err != nil || !p.engine.config.Latencies {
		return
	}
	if took := p.engine.Clock.Read() - op.began; op.request.Type == wire.Put {
		p.operations.puts.add(took)
	} else {
		p.operations.gets.add(took)
	}
}
