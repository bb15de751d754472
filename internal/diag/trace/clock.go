package trace

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// clock turns the kernel's time stamps into wall time. An error in it puts the daemon's news before its cause.
type clock struct {
	boot time.Time // by the wall clock, when the kernel's was 0
}

func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // ClockGettime fails only on bad arguments
	return time.Duration(now.Nano())
}

// set goes by the quickest of several readings: the first is slow, and any may be preempted.
// It then follows a step of the wall clock, and nothing smaller, which would reorder events.
func (c *clock) set(uptime func() time.Duration) {
	const readings, step = 16, 5 * time.Millisecond
	var boot time.Time
	quickest := time.Duration(math.MaxInt64)
	for range readings {
		before, up, after := time.Now(), uptime(), time.Now()
		if took := after.Sub(before); took < quickest {
			boot, quickest = after.Round(0).Add(-up-took/2), took
		}
	}
	if c.boot.IsZero() || boot.Sub(c.boot).Abs() > step+quickest {
		c.boot = boot
	}
}
