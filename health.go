package lnet

import (
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/nid"
)

// MaxHealth is the health of an interface or a peer NID that has had no recent failure.
const MaxHealth = netstate.MaxHealth

// Failure is one of LNet's classes of failed message.
type Failure = engine.Failure

// The classes. After the first six the message has surely not been delivered.
const (
	LocalInterrupt = engine.LocalInterrupt // only a [Fault] gives it
	LocalDropped   = engine.LocalDropped   // this host could not make the connection
	LocalAborted   = engine.LocalAborted   // canceled, or the node closed
	LocalNoRoute   = engine.LocalNoRoute   // the interface is down
	LocalTimeout   = engine.LocalTimeout   // it was still queued
	RemoteDropped  = engine.RemoteDropped  // no connection could be made, or it ended first
	LocalError     = engine.LocalError
	RemoteError    = engine.RemoteError   // the connection or the transfer failed under way
	RemoteTimeout  = engine.RemoteTimeout // no response came
	NetworkTimeout = engine.NetworkTimeout
)

// Health is a snapshot of an interface's or a peer NID's health.
type Health struct {
	Value    int                `json:"value"` // 0 to MaxHealth
	Failures map[Failure]uint64 `json:"failures,omitempty"`
	// Pings counts those sent to recover it or to make a standby ready, and NextPing is when one is due.
	Pings    uint64    `json:"pings"`
	NextPing time.Time `json:"next_ping,omitzero"`
}

// healthOf takes the next ping from links.
func healthOf(h *netstate.Health, links []*netstate.Link) Health {
	info := Health{Value: h.Value(), Pings: h.Pings.Load()}
	info.Failures = engine.CountFailures(h)
	for _, l := range links {
		if due := l.NextPing.Load(); due != nil && (info.NextPing.IsZero() || due.Before(info.NextPing)) {
			info.NextPing = *due
		}
	}
	return info
}

// SetHealth sets the health of a local interface or a peer NID, to test or steer
// path choice. Pings then raise it again, as after a failure.
func (n *Node) SetHealth(id nid.NID, value int) error {
	if value < 0 || value > MaxHealth {
		return fmt.Errorf("health %d: it goes from 0 to %d", value, MaxHealth)
	}
	return n.monitor.SetHealth(id, value)
}
