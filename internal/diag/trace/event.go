// Package trace follows this host's LNet connections, the kernel's as well as lnetd's. It
// joins what eBPF probes see in the kernel with the daemon's own view, into a timeline
// for each connection. Nothing depends on it for correctness.
package trace

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// View says who saw an event.
type View string

// The views.
const (
	Kernel View = "kernel"
	Daemon View = "daemon"
)

// Lost names the event that counts those which could not be kept.
const Lost = "LOST"

// Line is a line of a trace.
type Line struct {
	Time   time.Time `json:"time"`
	Name   string    `json:"event"`
	Status int       `json:"status"` // a negative errno, or a reject's CM reason
	Reason string    `json:"reason"`
	// Src is this host's end and Dst the peer's, whoever dialed. The kernel does not always know them.
	Src       netip.AddrPort `json:"src"`
	Dst       netip.AddrPort `json:"dst"`
	Transport string         `json:"transport,omitempty"`
	View      View           `json:"view,omitempty"`
	Failure   bool           `json:"failure"`
	// Conn numbers the connections of one trace from 1.
	Conn int `json:"conn,omitempty"`
	// StepMicros is the time since the connection's previous event.
	StepMicros int64 `json:"step_us,omitempty"`
	Count      int   `json:"count,omitempty"`
}

// Text returns the event's name with its reason.
func (e Line) Text() string {
	if e.Reason == "" {
		return e.Name
	}
	return e.Name + ": " + e.Reason
}

// Timeline is all that was seen of one connection.
type Timeline struct {
	Conn      int            `json:"conn"`
	Transport string         `json:"transport"`
	Src       netip.AddrPort `json:"src"`
	Dst       netip.AddrPort `json:"dst"`
	// Outcome is the cause if it failed, and otherwise "closed" or "open".
	Outcome string `json:"outcome"`
	Failed  bool   `json:"failed"`
	Events  []Line `json:"events"`
	// Omitted counts events that were left out of the middle of a long timeline.
	Omitted int `json:"omitted,omitempty"`
}

// role is what an event means for its connection.
type role uint16

const (
	opens       role = 1 << iota // no event of its view comes before it
	dials                        // no event of any view does
	establishes                  // the handshake is over
	finishing                    // one side has begun an orderly close
	ends                         // its view has no more to say, but for a last reset or reject
	echoes                       // the daemon was told of it by the kernel
	leads                        // the thread's next ib_cma event belongs to the same connection
	hidden                       // the event is not shown, and only helps to join others
	alone                        // it is a device's, and belongs to no connection
	reset
)

// sighting is an event before it has joined a connection.
type sighting struct {
	Line
	role   role
	id     uint64 // the CM's number, the socket or the daemon's number; 0 if it has none
	ibID   uint32 // the only name of a connection in an ib_cma event
	thread uint32
}

func (s *sighting) is(r role) bool { return s.role&r != 0 }

func (s *sighting) onTCP() bool { return s.Transport == nid.TCP.String() }

func fromDaemon(e lnd.Event) sighting {
	s := sighting{id: e.Conn, Line: Line{
		Time: e.Time, Name: e.Name, Status: e.Status, Reason: e.Reason, Src: e.Local, Dst: e.Remote,
		Transport: e.Transport.String(), View: Daemon, Failure: e.Failure,
	}}
	if e.FromCM {
		s.role = echoes
	}
	switch {
	case e.FromDevice && e.Conn == 0:
		s.role = alone
	case e.Name == lnd.EventDial:
		s.role |= opens | dials
	case e.Name == rdma.ConnectRequest.String():
		s.role |= opens
	case e.Name == lnd.EventEstablished && s.onTCP():
		s.role |= opens | establishes
	case e.Name == lnd.EventEstablished:
		s.role |= establishes
	case e.Name == lnd.EventDestroyed, s.onTCP():
		s.role |= ends
	}
	return s
}

// Tally is how many connections to one peer had one outcome.
type Tally struct {
	Peer      netip.Addr
	Transport string
	Outcome   string
	Failed    bool
}

// Summary counts connections by peer and outcome.
type Summary map[Tally]int

// Add counts a connection.
func (s Summary) Add(t Timeline) { s[Tally{t.Dst.Addr(), t.Transport, t.Outcome, t.Failed}]++ }

// Sorted lists the tallies by peer, and each peer's commonest first.
func (s Summary) Sorted() []Tally {
	return slices.SortedFunc(maps.Keys(s), func(a, b Tally) int {
		return cmp.Or(a.Peer.Compare(b.Peer), cmp.Compare(a.Transport, b.Transport), cmp.Compare(s[b], s[a]), cmp.Compare(a.Outcome, b.Outcome))
	})
}
