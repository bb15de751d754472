package lnet

import (
	"cmp"
	"errors"
	"slices"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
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

// Stats holds a node's counters.
type Stats struct {
	Traffic
	Messages         uint64 `json:"messages"` // in progress now
	MaxMessages      uint64 `json:"max_messages"`
	ResponseTimeouts uint64 `json:"response_timeouts"`
	// ProtocolErrors counts the times that a peer was cut off for breaking the rules.
	ProtocolErrors uint64 `json:"protocol_errors"`
	// Messages that failed, by cause.
	Timeouts     uint64 `json:"timeouts"`
	Aborted      uint64 `json:"aborted"`       // canceled, or the node closed
	Unreachable  uint64 `json:"unreachable"`   // no connection could be made
	RemoteErrors uint64 `json:"remote_errors"` // the connection or the transfer failed otherwise
}

// Stats returns the node's counters.
func (n *Node) Stats() Stats {
	n.mu.Lock()
	defer n.mu.Unlock()
	stats := n.stats
	stats.Messages = uint64(n.messages.inUse())
	return stats
}

// ledgers lists where a message is counted.
func (m *message) ledgers(into *[3]*Traffic) []*Traffic {
	into[0], into[1] = &m.node.stats.Traffic, &m.ni.traffic
	if m.peer == nil {
		return into[:2]
	}
	into[2] = &m.peer.State.traffic
	return into[:]
}

// countLocked books a GET that a driver answers directly as a kernel does, so
// that lst reads our counters rightly: its bytes count, but no sent REPLY.
func (n *Node) countLocked(m *message, result lnd.Result) {
	if result.Err != nil {
		n.stats.countFailure(result.Err)
		return
	}
	var ledgers [3]*Traffic
	for _, t := range m.ledgers(&ledgers) {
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
}

func (s *Stats) countFailure(err error) {
	failure, isConnError := errors.AsType[*ConnError](err)
	switch {
	case errors.Is(err, ErrCanceled), errors.Is(err, ErrClosed):
		s.Aborted++
	case errors.Is(err, ErrTimeout):
		s.Timeouts++
	case isConnError && failure.Stage != lnd.StageEstablished:
		s.Unreachable++
	default:
		s.RemoteErrors++
	}
}

// dropLocked counts and frees an incoming message that nothing takes.
func (n *Node) dropLocked(m *message) {
	var ledgers [3]*Traffic
	for _, t := range m.ledgers(&ledgers) {
		t.Dropped.add(m.Header.Type)
		t.DroppedBytes += uint64(m.Header.Length)
	}
	n.freeMessageLocked(m)
}

// InterfaceInfo is a snapshot of a local interface.
type InterfaceInfo struct {
	NID          nid.NID       `json:"nid"`
	Name         string        `json:"name,omitempty"`
	Up           bool          `json:"up"`
	DownBecause  string        `json:"down_because,omitempty"`
	Credits      credits.Level `json:"credits"`
	PeerCredits  int           `json:"peer_credits"`
	ConnsPerPeer int           `json:"conns_per_peer"`
	Traffic      Traffic       `json:"traffic"`
}

// Interfaces describes the local interfaces, 0@lo first.
func (n *Node) Interfaces() (list []InterfaceInfo) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, ni := range append([]*netIf{n.loopback}, n.nis...) {
		list = append(list, InterfaceInfo{
			NID: ni.nid, Name: ni.config.Name, Up: ni.downLocked() == nil, DownBecause: errorText(ni.downLocked()),
			Credits: ni.budget.Level(), PeerCredits: ni.config.PeerCredits, ConnsPerPeer: ni.config.ConnsPerPeer, Traffic: ni.traffic,
		})
	}
	return list
}

// ConnectionInfo is a snapshot of a connection or an attempt.
type ConnectionInfo struct {
	Local nid.NID `json:"local"`
	lnd.Connection
	LastFailure string `json:"last_failure,omitempty"` // of any connection to that NID
}

// Connections describes all connections, ordered by peer. A peer NID that has
// lost its last, or could not be reached, is listed in the state "closed".
func (n *Node) Connections() (list []ConnectionInfo) {
	for _, ni := range n.nis {
		for _, c := range ni.driver.Connections() {
			list = append(list, ConnectionInfo{Local: ni.nid, Connection: c})
		}
	}
	listed := map[nid.NID]bool{}
	n.mu.Lock()
	for i, c := range list {
		if peer := n.peers.Find(c.Peer.NID); peer != nil {
			list[i].LastFailure, listed[peer.NID] = errorText(peer.State.lastFailure), true
		}
	}
	for p := range n.peers.All() {
		for _, ni := range p.NIs {
			if err := ni.State.lastFailure; err != nil && !listed[ni.NID] {
				closed := lnd.Connection{Peer: Process{NID: ni.NID, PID: lnd.DefaultPID}, State: "closed"}
				list = append(list, ConnectionInfo{Connection: closed, LastFailure: err.Error()})
			}
		}
	}
	n.mu.Unlock()
	slices.SortStableFunc(list, func(a, b ConnectionInfo) int {
		return cmp.Or(a.Peer.NID.Compare(b.Peer.NID), cmp.Compare(a.Peer.PID, b.Peer.PID))
	})
	return list
}
