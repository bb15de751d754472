package sched

import (
	"context"
	"time"
)

const (
	lastingFailures = 10 // which take about 0.75 s
	longestPause    = 250 * time.Millisecond
	// RetryCalm is the time without a failure that ends a run of failures.
	RetryCalm = time.Second
)

// Retry paces a call that is repeated after it has failed, and tells a passing failure from a lasting one. The zero value is ready.
type Retry struct {
	failures int
	last     time.Time
}

// Failed counts a failure, and returns the pause before the next try.
func (r *Retry) Failed(now time.Time) time.Duration {
	if now.Sub(r.last) >= RetryCalm {
		r.failures = 0
	}
	r.last = now
	r.failures = min(r.failures+1, lastingFailures)
	return min(time.Millisecond<<(r.failures-1), longestPause)
}

// Lasting reports whether the failures have gone on for long, and have not ceased.
func (r *Retry) Lasting(now time.Time) bool {
	return r.failures == lastingFailures && now.Sub(r.last) < RetryCalm
}

// Sleep waits on the real clock. If ctx ends first, it returns ctx's error.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
