package netstate

import (
	"errors"
	"net/netip"
	"sync/atomic"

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
	// On a router, Pinged is when another node's ping last arrived, and Heard when anything did. LastHeard is the link that brought it.
	Pinged, Heard Timestamp
	LastHeard     atomic.Pointer[Link]
	// HealthExhausted says that the interface's health is used up, and SideDown why this router takes the interface's net to be cut off.
	// With either, peers are told that the interface is down: see [Local.ReportedDown].
	HealthExhausted atomic.Bool
	SideDown        Cause
}

var errHealthExhausted = errors.New("its health is 0")

// ReportedDown returns why peers are told that the interface is down although it can send, or nil.
func (l *Local) ReportedDown() error {
	if l.HealthExhausted.Load() {
		return errHealthExhausted
	}
	return l.SideDown.Load()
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
	if cause := l.CarrierDown.Load(); cause != nil {
		return cause
	}
	return l.DriverDown.Load()
}
