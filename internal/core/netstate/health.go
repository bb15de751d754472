package netstate

import "sync/atomic"

// MaxHealth is the health of an interface or a NID that has had no recent failure.
const MaxHealth = 1000

// Health is the recent record of a local interface or a peer's NID. The zero value is full health. It is safe for concurrent use.
type Health struct {
	lost atomic.Int32
	// Failures counts failed messages by class. The data plane numbers the classes.
	Failures [10]atomic.Uint64
	// Pings counts those sent to recover it, or to make a standby ready.
	Pings atomic.Uint64
}

// Value returns the health, from 0 to [MaxHealth].
func (h *Health) Value() int { return MaxHealth - int(h.lost.Load()) }

// IsFull reports whether the value is [MaxHealth].
func (h *Health) IsFull() bool { return h.lost.Load() == 0 }

// Set replaces the value.
func (h *Health) Set(value int) { h.lost.Store(int32(MaxHealth - value)) }

// Add changes the value, within its range. At the end of the range it writes nothing.
func (h *Health) Add(points int) {
	for {
		was := h.lost.Load()
		lost := min(max(was-int32(points), 0), MaxHealth)
		if lost == was || h.lost.CompareAndSwap(was, lost) {
			return
		}
	}
}

// ResetStats zeroes the counters, and leaves the value.
func (h *Health) ResetStats() {
	for class := range h.Failures {
		h.Failures[class].Store(0)
	}
	h.Pings.Store(0)
}
