package netstate

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/lnd"
)

// Link is a local interface paired with a neighbour's NID: the first hop of a path.
// All connections between the two are one link. It is safe for concurrent use.
type Link struct {
	Local  *Local
	Remote *Remote
	status atomic.Pointer[Status] // see status.go
	// Lanes is replaced, never changed. It is nil before the link's first message.
	Lanes atomic.Pointer[[]Lane]

	OffSubnet atomic.Bool   // another local interface is on the peer's subnet, and this one is not
	Preferred atomic.Bool   // a selection rule prefers this local interface for the peer's NID
	Rotation  atomic.Uint64 // round-robin order: of equal links, the lowest is next; 0 if it was never chosen

	// Heard is when the peer last gave a sign of life, and Progressed when a message last left or the link connected.
	Heard, Progressed Timestamp
	// Wanted is when a message to forward last found the link unreachable, to within a second.
	Wanted    Timestamp
	PingTimes PingTimes
	// NextPing is set while a ping is due that connects the link or heals it.
	NextPing atomic.Pointer[time.Time]
}

// Lane is the data plane's state for a link in one partition.
type Lane interface {
	// Load returns the number of messages that have not left, and of answers that are awaited. It takes no lock.
	Load() (sending, awaited int)
}

func newLink(local *Local, r *Remote) *Link {
	l := &Link{Local: local, Remote: r}
	l.status.Store(new(Status))
	return l
}

// Status returns the current status.
func (l *Link) Status() *Status { return l.status.Load() }

// Observe steps the link's state machine, and returns the earlier status.
func (l *Link) Observe(o Observation, now time.Duration) *Status {
	for {
		if was := l.Status(); l.stepFrom(was, o, now) {
			return was
		}
	}
}

// ObserveUnlessLost applies an observation unless the link has been lost since it had the status before. It reports whether it did.
func (l *Link) ObserveUnlessLost(before *Status, kind ObservationKind, now time.Duration) bool {
	for was := l.Status(); was.Losses == before.Losses; was = l.Status() {
		if l.stepFrom(was, Observation{Kind: kind}, now) {
			return true
		}
	}
	return false
}

func (l *Link) stepFrom(was *Status, o Observation, now time.Duration) bool {
	return l.status.CompareAndSwap(was, new(step(*was, o, now)))
}

// LossBy returns the observation that a link has failed.
func LossBy(cause error) Observation {
	failed, isConnError := errors.AsType[*lnd.ConnError](cause)
	if isConnError && failed.Stage != lnd.StageEstablished && failed.Stage != lnd.StageLocal {
		return Observation{Kind: FailedDial, Cause: cause}
	}
	return Observation{Kind: Loss, Cause: cause}
}

// Works reports whether the link is connected and its interface is up. It may still be silent.
func (l *Link) Works() bool { return l.Status().Connected() && l.Local.Down() == nil }

// IsResponsive reports whether the link works, and is not silent.
func (l *Link) IsResponsive() bool { return l.Status().Answers() && l.Local.Down() == nil }

// Degraded reports whether pings could help the link: it is not in service, its peer reports it down, or either end lacks health.
func (l *Link) Degraded() bool {
	remote := &l.Remote.State
	isHealthy := remote.Health.Value() == MaxHealth && l.Local.Health.Value() == MaxHealth
	return !l.Status().InService() || !isHealthy || remote.ReportedDown.Load()
}

// Load is the sum of [Lane.Load].
func (l *Link) Load() (sending, awaited int) {
	if lanes := l.Lanes.Load(); lanes != nil {
		for _, lane := range *lanes {
			s, a := lane.Load()
			sending += s
			awaited += a
		}
	}
	return sending, awaited
}
