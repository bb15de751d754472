package lnet

import (
	"maps"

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
	Messages         uint64 `json:"messages"` // in progress now
	MaxMessages      uint64 `json:"max_messages"`
	Awaiting         uint64 `json:"awaiting"` // operations that wait for a response now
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

func increment[K comparable](counts *map[K]uint64, key K) {
	if *counts == nil {
		*counts = map[K]uint64{}
	}
	(*counts)[key]++
}

// Stats returns the node's counters.
func (n *Node) Stats() Stats {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := n.stats
	s.Failures, s.Drops, s.Violations = maps.Clone(s.Failures), maps.Clone(s.Drops), maps.Clone(s.Violations)
	s.Messages = uint64(n.messages.inUse())
	for _, d := range n.descriptors.all {
		if d.open && d.kind != EventDetached {
			s.Awaiting++
		}
	}
	return s
}

// ResetStats zeroes the counters of the node, its interfaces and its peers, and forgets past queueing.
func (n *Node) ResetStats() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stats, n.loopback.traffic = Stats{}, Traffic{}
	for _, ni := range n.nis {
		ni.traffic, ni.health = Traffic{}, health{lost: ni.health.lost}
		ni.budget.ResetMin()
	}
	for class := range n.pools {
		n.pools[class].budget.ResetMin()
	}
	for p := range n.peers.All() {
		for _, rail := range p.NIs {
			s := &rail.State
			s.traffic, s.health = Traffic{}, health{lost: s.health.lost}
			if s.budget.ResetMin(); s.transit != nil {
				s.transit.from.ResetMin()
			}
		}
	}
}

// ledgers lists where a message is counted, the node last.
func (m *message) ledgers(into *[3]*Traffic) []*Traffic {
	into[1], into[2] = &m.ni.traffic, &m.node.stats.Traffic
	if m.link == nil {
		return into[1:]
	}
	into[0] = &m.link.peer.State.traffic
	return into[:]
}

// progressBytes is the payload above which a finished send shows that the peer is taking data.
const progressBytes = 8 << 10

// countLocked books a message that has succeeded. A GET that a driver answers directly is
// booked as a kernel does, so that lst reads our counters rightly: its bytes count, but no sent REPLY.
func (n *Node) countLocked(m *message, result lnd.Result) {
	var room [3]*Traffic
	ledgers := m.ledgers(&room)
	if m.inTransit() {
		ledgers = ledgers[:2]
	}
	for _, t := range ledgers {
		switch m.role {
		case holding, idle: // a held PUT counts when a buffer takes it
		case sending:
			t.Sent.add(m.Header.Type)
			t.SentBytes += uint64(m.Header.Length)
			if result.Fetched {
				t.Received.Reply++
				t.ReceivedBytes += uint64(result.Length)
			}
		case serving:
			t.Received.Get++
			t.SentBytes += uint64(len(m.Data))
		case receiving, learning:
			t.Received.add(m.Header.Type)
			t.ReceivedBytes += min(uint64(m.Header.Length), uint64(len(m.Data)))
		}
	}
	if l := m.link; l != nil && !m.Hop.IsUser() {
		if n.succeededLocked(l, m.role != sending || result.Fetched); len(m.Data) > progressBytes || result.Fetched {
			l.hear(n.clock.now)
		}
	}
}

func (n *Node) countDropLocked(m *message, cause DropCause) {
	increment(&n.stats.Drops, cause)
	var ledgers [3]*Traffic
	for _, t := range m.ledgers(&ledgers) {
		t.Dropped.add(m.Header.Type)
		t.DroppedBytes += uint64(m.Header.Length)
	}
}

// dropLocked counts and frees an incoming message that nothing takes.
func (n *Node) dropLocked(m *message, cause DropCause) {
	n.countDropLocked(m, cause)
	n.freeMessageLocked(m)
}
