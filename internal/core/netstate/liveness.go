package netstate

import (
	"sync/atomic"
	"time"
)

// Timestamp is a time in nanoseconds on the node's clock. 0 is never.
type Timestamp struct{ atomic.Int64 }

// Advance moves the timestamp forward. It writes nothing if the clock has not ticked, so many cores may call it often.
func (m *Timestamp) Advance(now time.Duration) {
	if m.Load() < int64(now) {
		m.Store(int64(now))
	}
}

// Time returns the timestamp as a duration.
func (m *Timestamp) Time() time.Duration { return time.Duration(m.Load()) }

// Suspect reports whether the link has been silent since another was seen to answer in its place.
func (l *Link) Suspect() bool { return l.SuspectedAt.Load() > l.Heard.Load() }

// Stalled reports whether the link has had messages queued for two ticks or more, and has sent none since.
func (l *Link) Stalled() bool { return l.StalledAt.Load() > l.Progressed.Load() }

// Frozen reports whether the link leads to a router's next hop that is stalled, and is also silent or has been stalled for the path timeout.
func (l *Link) Frozen() bool { return l.FrozenAt.Load() > l.Progressed.Load() }

// Echo is what the pings over a link have found. One goroutine records, and any may read.
type Echo struct {
	// Asked is when the latest ping that has been answered was sent.
	Asked          Timestamp
	last, previous atomic.Int64
}

// Record takes in the round trip of a ping.
func (e *Echo) Record(roundTrip time.Duration) {
	e.previous.Store(e.last.Swap(int64(roundTrip)))
}

// RoundTrip returns the shorter of the last two round trips, so that one outage does not count. It is 0 before the second.
func (e *Echo) RoundTrip() time.Duration {
	return time.Duration(min(e.last.Load(), e.previous.Load()))
}
