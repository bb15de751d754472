package monitor

import (
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
)

const (
	// stuckTimeouts is how many of TCP's timeouts in a row, about 1.6 s in all, show that a socket is stuck.
	stuckTimeouts = 3
	// lossyTimeouts replaces that on a link whose timeouts have been seen to pass, since random loss may explain a few.
	lossyTimeouts = 5
)

var errStuck = fmt.Errorf("%w: one of its connections delivers nothing, while small packets pass", engine.ErrTimeout)

// sockets is the tcp driver. A link there has several connections, so the peer may answer pings while one of them is stuck.
// On o2ib a ping waits behind what its queue pair cannot deliver, and the link falls silent.
type sockets interface {
	KeepAlive(to wire.Process, within time.Duration) (acknowledged bool)
	Unacknowledged(to wire.Process) (some bool, timeouts int)
}

func socketsOf(l *netstate.Link) (driver sockets, isTCP bool) {
	driver, isTCP = l.Local.Host.(*engine.LocalNI).Driver.(sockets)
	return driver, isTCP
}

func peerOf(l *netstate.Link) wire.Process {
	return wire.Process{NID: l.Remote.NID, PID: wire.DefaultPID}
}

// socketWatch follows the timeouts of a link's sockets. Its times are on the engine's clock.
type socketWatch struct {
	timeouts int
	roseAt   time.Duration // when timeouts was seen to rise, which TCP does as it sends again
	passing  time.Duration // since when keepalives have been acknowledged, or 0
	healedAt time.Duration // when timeouts last fell
}

// checkSockets gives a link up if a socket keeps losing a segment while small packets pass. It reports whether anything is unacknowledged.
// A link that passes nothing at all keeps its connections for the path timeout, since it may only be having an outage.
func (m *Monitor) checkSockets(l *netstate.Link, w *socketWatch) (isUnacknowledged bool) {
	driver, isTCP := socketsOf(l)
	if !isTCP {
		return false
	}
	isUnacknowledged, timeouts := driver.Unacknowledged(peerOf(l))
	now := m.Engine.Clock.Read()
	switch {
	case timeouts < w.timeouts:
		*w = socketWatch{healedAt: now}
	case timeouts > w.timeouts:
		w.roseAt = now
	}
	w.timeouts = timeouts
	if timeouts == 0 || !driver.KeepAlive(peerOf(l), recentAck) {
		w.passing = 0
		return isUnacknowledged
	}
	if w.passing == 0 {
		w.passing = now
	}
	if w.isStuck(now) && m.siblingHeardSince(l, w.passing) {
		m.Engine.Abandon(l, errStuck)
		*w = socketWatch{}
	}
	return true
}

// isStuck reports whether the last of enough tries was made while keepalives passed, and has had the time to be acknowledged.
func (w *socketWatch) isStuck(now time.Duration) bool {
	enough := stuckTimeouts
	if w.healedAt != 0 && now-w.healedAt < time.Minute {
		enough = lossyTimeouts
	}
	return w.timeouts >= enough && w.roseAt > w.passing && now-w.roseAt >= recentAck
}
