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

// PingTimes is what the pings over a link have found. One goroutine records, and any may read.
type PingTimes struct {
	// Asked is when the latest ping that has been answered was sent.
	Asked Timestamp
	// Late is when an answer last came so late that its link could have been taken for silent.
	Late           Timestamp
	last, previous atomic.Int64
}

// Record takes in the round trip of a ping.
func (t *PingTimes) Record(roundTrip time.Duration) {
	t.previous.Store(t.last.Swap(int64(roundTrip)))
}

// RoundTrip returns the shorter of the last two round trips, so that one outage does not count. It is 0 before the second.
func (t *PingTimes) RoundTrip() time.Duration {
	return time.Duration(min(t.last.Load(), t.previous.Load()))
}
