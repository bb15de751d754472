package netstate

import (
	"cmp"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// ErrRemoved is why an interface is down once it is no longer the node's.
var ErrRemoved = errors.New("the interface was removed from the node")

// Cause holds an error, or nil, and is safe for concurrent use.
type Cause struct{ err atomic.Pointer[error] }

// Load returns the error.
func (c *Cause) Load() error {
	if err := c.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Store replaces the error.
func (c *Cause) Store(err error) { c.err.Store(&err) }

// Local is one of this node's interfaces, as the near end of links. It is safe for concurrent use.
type Local struct {
	NID    nid.NID
	Subnet netip.Prefix // unset on a simulated fabric
	Host   lnd.Host     // the engine's LocalNI for this interface

	Removed atomic.Bool
	// CarrierDown is why the host's interface is unusable, and DriverDown is the driver's reason for the same.
	CarrierDown, DriverDown Cause
	settings                atomic.Pointer[LocalSettings]
	Health                  Health
	// Credits bounds the messages in flight on the interface.
	Credits credits.Budget
	// Pinged is when another node's ping last arrived, while this node was a router.
	Pinged Timestamp
	// HealthExhausted says that the interface's health is used up, and Unpinged that no node has lately pinged this router on the interface's net.
	// With either, peers are told that the interface is down: see [Local.ReportedDown].
	HealthExhausted, Unpinged atomic.Bool
}

var (
	errSpent    = errors.New("its health is 0")
	errUnpinged = errors.New("no node has pinged this router on that net lately")
)

// ReportedDown returns why peers are told that the interface is down although it can send, or nil.
func (l *Local) ReportedDown() error {
	switch {
	case l.HealthExhausted.Load():
		return errSpent
	case l.Unpinged.Load():
		return errUnpinged
	}
	return nil
}

// LocalSettings are the settings of a [Local] that can change while it runs.
type LocalSettings struct {
	Credits, PeerCredits, PeerBufferCredits int
	Priorities                              Priorities
}

// Settings returns the current settings. Callers only read them.
func (l *Local) Settings() *LocalSettings { return l.settings.Load() }

// Configure replaces the settings. The settings for peers take effect with [Directory.Rewire].
func (l *Local) Configure(s LocalSettings) {
	l.settings.Store(&s)
	l.Credits.Resize(s.Credits)
}

// Down returns why the interface is unusable, or nil.
func (l *Local) Down() error {
	if l.Removed.Load() {
		return ErrRemoved
	}
	return cmp.Or(l.CarrierDown.Load(), l.DriverDown.Load())
}

// Link is a local interface paired with a neighbour's NID: the first hop of a path.
// All connections between the two are one link. It is safe for concurrent use.
type Link struct {
	Local  *Local
	Remote *Remote
	status atomic.Pointer[Status]
	// Lanes is replaced, never changed. It is nil before the link's first message.
	Lanes atomic.Pointer[[]Lane]

	OffSubnet  atomic.Bool   // another local interface is on the peer's subnet, and this one is not
	Preferred  atomic.Bool   // a selection rule prefers this local interface for the peer's NID
	FailedOver atomic.Bool   // a failover has moved traffic off the link, and no failback has followed
	Rotation   atomic.Uint64 // round-robin order: of equal links, the lowest is next; 0 if it was never chosen
	// Heard is when the peer last gave a sign of life, in nanoseconds on the node's clock.
	Heard atomic.Int64
	// Progressed is when a message last left over the link, or the link connected.
	Progressed Timestamp
	// These are when the link last became [Link.Suspect], [Link.Stalled] and [Link.Frozen].
	// A later Heard ends the first state, and a later Progressed ends the other two.
	SuspectedAt, StalledAt, FrozenAt Timestamp
	// Wanted is when a message to forward last found the link unreachable, to within a second.
	Wanted Timestamp
	Echo   Echo
	// NextPing is set while a ping is due that connects the link or heals it.
	NextPing atomic.Pointer[time.Time]
}

// Lane is the data plane's state for a link in one partition.
type Lane interface {
	// Load returns the number of messages that have not left, and of answers that are awaited. It takes no lock.
	Load() (sending, awaited int)
}

// Status says whether a link is connected. A Status is immutable: the link replaces it as a whole.
type Status struct {
	Connected bool
	Failure   error  // why the link was lost; nil once it is connected again
	Losses    uint32 // counts the losses, so that a message can tell whether one came after it was made
	LostAt    time.Time
	// Unreachable says that an attempt to connect has failed, for a reason outside this host.
	Unreachable bool
}

func newLink(local *Local, r *Remote) *Link {
	l := &Link{Local: local, Remote: r}
	l.status.Store(new(Status))
	return l
}

// Status returns the current status.
func (l *Link) Status() *Status { return l.status.Load() }

// Restore marks the link as connected, unless its status is no longer the one given.
func (l *Link) Restore(was *Status) bool {
	return l.status.CompareAndSwap(was, &Status{Connected: true, Losses: was.Losses})
}

// Lose marks the link as lost, and returns its earlier status.
func (l *Link) Lose(cause error, now time.Time) *Status {
	l.Remote.State.LastFailure.Store(cause)
	l.SuspectedAt.Store(0)
	failed, isConnError := errors.AsType[*lnd.ConnError](cause)
	unreachable := isConnError && failed.Stage != lnd.StageEstablished && failed.Stage != lnd.StageLocal
	for {
		was := l.Status()
		lost := &Status{Failure: cause, Losses: was.Losses + 1, LostAt: was.LostAt, Unreachable: unreachable}
		if was.Failure == nil {
			lost.LostAt = now
		}
		if l.status.CompareAndSwap(was, lost) {
			return was
		}
	}
}

// Works reports whether the link can carry a message at once.
func (l *Link) Works() bool { return l.Status().Connected && l.Local.Down() == nil }

// IsResponsive reports whether the link works, and is not suspect.
func (l *Link) IsResponsive() bool { return l.Works() && !l.Suspect() }

// Degraded reports whether the link is unconnected, suspect, reported down by its peer, or below full health at either end.
func (l *Link) Degraded() bool {
	remote := &l.Remote.State
	healthy := remote.Health.Value() == MaxHealth && l.Local.Health.Value() == MaxHealth
	return !healthy || !l.Status().Connected || remote.ReportedDown.Load() || l.Suspect()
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
