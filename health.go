package lnet

import (
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/engine"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

// MaxHealth is the health of an interface or a peer NID that has had no recent failure.
const MaxHealth = peers.MaxHealth

// Failure is one of LNet's classes of failed message.
type Failure string

// The classes. After the first six the message has surely not been delivered.
const (
	LocalInterrupt Failure = "local_interrupt" // only a [Fault] gives it
	LocalDropped   Failure = "local_dropped"   // this host could not make the connection
	LocalAborted   Failure = "local_aborted"   // canceled, or the node closed
	LocalNoRoute   Failure = "local_no_route"  // the interface is down
	LocalTimeout   Failure = "local_timeout"   // it was still queued
	RemoteDropped  Failure = "remote_dropped"  // no connection could be made, or it ended first
	LocalError     Failure = "local_error"
	RemoteError    Failure = "remote_error"   // the connection or the transfer failed under way
	RemoteTimeout  Failure = "remote_timeout" // no response came
	NetworkTimeout Failure = "network_timeout"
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
func healthOf(h *peers.Health, links []*peers.Link) Health {
	info := Health{Value: h.Value(), Pings: h.Pings.Load()}
	failures := map[engine.Failure]uint64{}
	for i, class := range engine.Failures {
		if count := h.Failures[i].Load(); count > 0 {
			failures[class] = count
		}
	}
	info.Failures = convertKeys[Failure](failures)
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
