package lnet

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// MaxHealth is the health of an interface or a peer NID that has had no recent failure.
const MaxHealth = 1000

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

var (
	undelivered = []Failure{LocalInterrupt, LocalDropped, LocalAborted, LocalNoRoute, LocalTimeout, RemoteDropped}
	allFailures = append([]Failure{LocalError, RemoteError, RemoteTimeout, NetworkTimeout}, undelivered...)
)

// blames says which end of a link a failure counts against.
func (f Failure) blames() (local, remote bool) {
	remote = f == RemoteDropped || f == RemoteError || f == RemoteTimeout
	return !remote, remote || f == NetworkTimeout
}

func classify(ni *netIf, result lnd.Result) Failure {
	err := result.Err
	if injected, ok := errors.AsType[injectedError](err); ok {
		return injected.class
	}
	lost, isLost := errors.AsType[*ConnError](err)
	switch {
	case errors.Is(err, ErrCanceled), errors.Is(err, ErrClosed):
		return LocalAborted
	case ni.downLocked() != nil && result.Unsent:
		return LocalNoRoute
	case ni.downLocked() != nil:
		return LocalError
	case errors.Is(err, ErrTimeout) && result.Unsent && !isLost:
		return LocalTimeout
	case errors.Is(err, ErrTimeout) && !result.Unsent:
		return NetworkTimeout
	case isLost && lost.Stage == lnd.StageLocal:
		return LocalDropped
	case isLost && result.Unsent:
		return RemoteDropped
	case result.Unsent:
		return LocalError
	}
	return RemoteError
}

// health is the recent record of an interface or a peer NID. The zero value is full health.
type health struct {
	lost     int
	failures map[Failure]uint64
	pings    uint64
}

func (h *health) change(by int) { h.lost = min(max(h.lost-by, 0), MaxHealth) }

// Health is a snapshot of an interface's or a peer NID's health.
type Health struct {
	Value    int                `json:"value"` // 0 to MaxHealth
	Failures map[Failure]uint64 `json:"failures,omitempty"`
	// Pings counts those sent to recover it or to make a standby ready, and NextPing is when one is due.
	Pings    uint64    `json:"pings"`
	NextPing time.Time `json:"next_ping,omitzero"`
}

func (h *health) describe() Health {
	return Health{Value: MaxHealth - h.lost, Failures: maps.Clone(h.failures), Pings: h.pings}
}

// expect notes a link's next ping, if it is the soonest.
func (h *Health) expect(l *link) {
	if s := &l.standby; s.timer != nil && (h.NextPing.IsZero() || s.due.Before(h.NextPing)) {
		h.NextPing = s.due
	}
}

// failedLocked books a message that failed, and returns its error as the caller should see it.
func (n *Node) failedLocked(m *message, result lnd.Result) error {
	l := m.link
	if l != nil {
		result.Err = l.reword(result.Err)
	}
	class, err := classify(m.ni, result), result.Err
	increment(&n.stats.Failures, class)
	if l == nil {
		return err
	}
	l.record(class)
	if !blamesPath(err) || m.descriptor != nil && m.descriptor.err != nil && !errors.Is(err, ErrTimeout) || m.Hop.IsUser() {
		return err
	}
	// A pair of NIDs that cannot reach each other says nothing of the peer's, if others reach that.
	if !m.unmetered || !slices.ContainsFunc(l.peer.State.links, (*link).works) {
		n.chargeLocked(l, class, err)
	}
	return n.markLostLocked(l, err)
}

// blamesPath reports whether another path might have done better.
func blamesPath(err error) bool {
	_, lost := errors.AsType[*ConnError](err)
	_, injected := errors.AsType[injectedError](err)
	return lost || injected || errors.Is(err, ErrTimeout)
}

func (l *link) record(class Failure) {
	if _, remote := class.blames(); remote {
		increment(&l.peer.State.health.failures, class)
	} else {
		increment(&l.ni.health.failures, class)
	}
}

// chargeLocked lowers the health of what a failure points to, so that traffic goes
// elsewhere until pings have shown it sound. With nowhere else to go that would be useless.
func (n *Node) chargeLocked(l *link, class Failure, cause error) {
	other := n.alternativeLocked(l)
	if other == nil {
		return
	}
	cost := n.config.Tunables.HealthSensitivity
	local, remote := class.blames()
	if local {
		l.ni.health.change(-cost)
	}
	if remote {
		l.peer.State.health.change(-cost)
	}
	if l.turn != 0 && !l.displaced && (cost > 0 || !l.connected) {
		l.displaced = true
		n.stats.Failovers++
		n.logMove("traffic moved off a path", l, zap.Stringer("to_ni", other.ni.nid), zap.Stringer("to_peer", other.peer.NID), zap.Error(cause))
	}
	n.armLocked(l)
}

// takeTurnLocked records that traffic which had a choice goes over l.
func (n *Node) takeTurnLocked(l *link) {
	n.turns++
	if l.turn = n.turns; l.displaced && l.connected {
		l.displaced = false
		n.stats.Failbacks++
		n.logMove("traffic returned to a path", l)
	}
}

func (n *Node) logMove(what string, l *link, fields ...zap.Field) {
	fields = append([]zap.Field{zap.Stringer("ni", l.ni.nid), zap.Stringer("peer", l.peer.NID)}, fields...)
	n.later.Post(func() { n.log.Warn(what, fields...) })
}

// succeededLocked credits a link with a message. Only one that was received shows that the peer is there.
func (n *Node) succeededLocked(l *link, received bool) {
	gain := n.config.Tunables.HealthSensitivity
	if l.ni.health.lost > 0 {
		l.ni.health.change(gain)
	}
	if h := &l.peer.State.health; received && h.lost > 0 {
		if n.config.Routing || n.gatewayLocked(l.peer) != nil {
			gain = MaxHealth
		}
		h.change(gain)
	}
}

// SetHealth sets the health of a local interface or a peer NID, to test or steer
// path choice. Pings then raise it again, as after a failure.
func (n *Node) SetHealth(id nid.NID, value int) error {
	if value < 0 || value > MaxHealth {
		return fmt.Errorf("health %d: it goes from 0 to %d", value, MaxHealth)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if ni := n.localLocked(id); ni != nil {
		ni.health.lost = MaxHealth - value
		return nil
	}
	peer := n.peers.Find(id)
	if peer == nil {
		return fmt.Errorf("%v is neither this node's NID nor a known peer's", id)
	}
	peer.State.health.lost = MaxHealth - value
	for _, l := range n.linksLocked(peer) {
		n.armLocked(l)
	}
	return nil
}
