package engine

import (
	"time"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// Monitor is the control plane, as the data plane sees it.
type Monitor interface {
	// Notify must not block. The engine may hold its locks, except for a Pushed notice, so only then may Notify call an Ack.
	Notify(Notice)
	lnd.LimitRecorder
}

// NoticeKind says what has happened.
type NoticeKind uint8

// The kinds of notice, with the fields that each has.
const (
	Connected        NoticeKind = iota // Link, Process
	Disconnected                       // Link, Process, Cause
	Lost                               // Link, Cause: it had worked
	Degraded                           // Link: it needs pings, to connect it or to heal it
	NothingHeard                       // Link, Since: nothing has come over it while something was due
	InUse                              // Link: it has a sibling, and has carried a message
	FailedOver                         // Link, Other, Cause
	FailedBack                         // Link
	FirstContact                       // Link, Peer: it has not been discovered
	Pushed                             // Link, Peer, Data, Ack
	InterfaceChanged                   // Local: it may have gone down or come up
	SidePinged                         // Local: a ping has arrived on a net that was reported down for lack of pings
	HealthChanged                      // Local has lost health, or has some again after none
	Wanted                             // Link: it is unreachable, and messages in transit come for it
	OutOfMemory                        // Cause: a message for another node was dropped
	Asymmetric                         // Link, Process: a message from that process was dropped, since no route back leads through the link
)

// Subject is what a notice is about. Of two notices with one subject, the later makes the earlier needless.
type Subject struct {
	Kind  NoticeKind
	Link  *netstate.Link
	Peer  *netstate.Remote
	Local *netstate.Local
}

// Notice is news for the control plane.
type Notice struct {
	Subject
	Process wire.Process
	Other   *netstate.Link
	Cause   error
	Since   time.Duration // on the engine's clock
	Data    []byte
	// Ack answers a push. It is called once the push has been learnt, or a newer one has replaced it.
	Ack func()
}

func (e *Engine) notify(n Notice) { e.config.Monitor.Notify(n) }

func (e *Engine) notifyOf(kind NoticeKind, l *netstate.Link) {
	e.notify(Notice{Subject: Subject{Kind: kind, Link: l}})
}
