package engine

import (
	"math/bits"
	"time"

	"github.com/lnetd/lnetd/lnd"
)

// DropCause has the values of lnet.DropCause, which documents them.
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
type Counts struct{ Put, Get, Reply, Ack uint64 }

func (c *Counts) add(t lnd.Type) {
	switch t {
	case lnd.Put:
		c.Put++
	case lnd.Get:
		c.Get++
	case lnd.Reply:
		c.Reply++
	case lnd.Ack:
		c.Ack++
	}
}

// Traffic counts messages and their payload bytes.
type Traffic struct {
	Sent, Received, Dropped                Counts
	SentBytes, ReceivedBytes, DroppedBytes uint64
}

// Stats has the fields of lnet.Stats, which documents them.
type Stats struct {
	Traffic
	Routed, RoutedBytes                       uint64
	Messages, MaxMessages                     uint64
	Awaiting, ResponseTimeouts                uint64
	Resends, SuccessfulResends, FailedResends uint64
	Failovers, Failbacks                      uint64
	Failures                                  map[Failure]uint64
	Drops                                     map[DropCause]uint64
	Violations                                map[lnd.Violation]uint64
}

// Latencies has the fields of lnet.Latencies, which documents them.
type Latencies struct {
	Counts [28]uint64
	Sum    time.Duration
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
	count(l.niTraffic)
	if !forwarded {
		count(&l.partition.stats.Traffic)
	}
}

func (m *outbound) countSentLocked(result lnd.Result) {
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

// countGet books a GET that gets a REPLY. It has no inbound message.
func (a *arrival) countGet() {
	l := a.lane
	if l.link != nil && !a.hop.IsUser() {
		l.heal(true)
	}
	l.partition.mu.Lock()
	defer l.partition.mu.Unlock()
	l.countLocked(false, func(t *Traffic) { t.Received.Get++ })
}

func (l *lane) countDrop(h *lnd.Header, cause DropCause) {
	l.partition.mu.Lock()
	defer l.partition.mu.Unlock()
	increment(&l.partition.stats.Drops, cause, 1)
	l.countLocked(false, func(t *Traffic) {
		t.Dropped.add(h.Type)
		t.DroppedBytes += uint64(h.Length)
	})
}

// countOperationLocked books the end of an operation. The caller holds the operation's lock too.
func (p *partition) countOperationLocked(op *operation, took time.Duration) {
	if op.err != nil {
		if op.resends > 0 {
			p.stats.FailedResends++
		}
		return
	}
	if op.resends > 0 {
		p.stats.SuccessfulResends++
	}
	if !p.engine.config.Latencies {
		return
	}
	if op.request.Type == lnd.Put {
		p.puts.add(took)
	} else {
		p.gets.add(took)
	}
}
