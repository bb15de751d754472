// Package spin lets a goroutine poll for its next message for a moment, where it would otherwise sleep.
//
// A wake-up costs several times what a small message does. Polling saves it, but only pays while
// messages follow each other closely and a core has nothing else to do. So a poll is short, gives way to
// any other thread, and is tried less and less often while it finds nothing.
package spin

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// window is how long one wait may poll.
	window = 500 * time.Microsecond
	// pollsPerYield is how often a poller asks before it offers its core to other threads.
	pollsPerYield = 8
	// maxBackoff is the most waits that sleep at once between two that poll in vain.
	maxBackoff = 255
)

// Cores limits how many goroutines poll at once. A nil Cores lets none.
type Cores struct {
	spare atomic.Int32
	spent atomic.Int64 // the time of polls that found nothing
}

var processCores = sync.OnceValue(func() *Cores { return newCores(min(runtime.GOMAXPROCS(0), runtime.NumCPU())) })

// CoresIf returns the limit that all nodes of the process share, or nil if polling is not wanted or there is only one core.
func CoresIf(wanted bool) *Cores {
	if !wanted {
		return nil
	}
	return processCores()
}

// Spent returns how long this process has polled in vain, which is CPU time but no work. It leaves out the last few polls of each wait.
func Spent() time.Duration {
	if c := processCores(); c != nil {
		return time.Duration(c.spent.Load())
	}
	return 0
}

// newCores returns the limit for so many cores. One always stays free for other goroutines.
func newCores(total int) *Cores {
	if total < 2 {
		return nil
	}
	c := new(Cores)
	c.spare.Store(int32(total - 1))
	return c
}

func (c *Cores) take() bool {
	for {
		spare := c.spare.Load()
		if spare == 0 {
			return false
		}
		if c.spare.CompareAndSwap(spare, spare-1) {
			return true
		}
	}
}

// Poller is one goroutine's polling. It keeps its core from one wait to the next, until it sleeps.
type Poller struct {
	Cores   *Cores
	hasCore bool
	backoff int           // the waits to skip after the latest miss
	skips   int           // those of them that are left
	spent   time.Duration // that Cores has yet to hear of
}

// Begin reports whether this wait may poll. If so, the caller calls [Poller.Until].
func (p *Poller) Begin() bool {
	if p.Cores == nil {
		return false
	}
	if p.spent >= window {
		p.Cores.spent.Add(int64(p.spent))
		p.spent = 0
	}
	if p.skips > 0 {
		p.skips--
		return false
	}
	if !p.hasCore {
		p.hasCore = p.Cores.take()
	}
	return p.hasCore
}

// Until calls found until it returns true. If that takes too long it returns false, and the caller sleeps.
func (p *Poller) Until(found func() bool) bool {
	var waited time.Duration
	for began := time.Now(); waited < window; waited = time.Since(began) {
		for range pollsPerYield {
			if found() {
				p.backoff /= 2
				p.spent += waited
				return true
			}
		}
		yield()
	}
	p.spent += waited
	p.backoff = min(2*p.backoff+1, maxBackoff)
	p.skips = p.backoff
	p.Rest()
	return false
}

// Rest gives up the core. The goroutine calls it before it blocks for any other reason, and before it ends.
func (p *Poller) Rest() {
	if p.hasCore {
		p.hasCore = false
		p.Cores.spare.Add(1)
	}
}

// yield runs another thread that waits for this core. The time that the other takes counts towards the window.
func yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) } // it cannot fail
