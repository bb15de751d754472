// Package wheel keeps deadlines on the monotonic clock. Setting or stopping one reads no clock,
// arms no timer and allocates nothing. A deadline never comes early, and is up to two ticks late.
package wheel

import (
	"sync"
	"time"

	"github.com/lnetd/lnetd/internal/list"
)

// Tick is the time between two turns of a wheel.
const Tick = 100 * time.Millisecond

// Owner is what has a deadline.
type Owner interface {
	// Expire is called under no lock. The deadline may have been stopped or set again since it passed.
	Expire()
}

// Deadline is a field of its owner. The wheel's lock guards it.
type Deadline struct {
	node  list.Node[*Deadline]
	owner Owner
	after time.Duration
	fired bool
}

// IsSet reports whether the deadline is running.
func (d *Deadline) IsSet() bool { return d.node.Listed() }

// HasFired reports whether the deadline ever passed. Its owner must then not be recycled: Expire may still be to come.
func (d *Deadline) HasFired() bool { return d.fired }

// Wheel holds deadlines under its user's lock. A new deadline gets its time only at the next turn, and most are stopped before that.
type Wheel struct {
	clock *Clock
	mu    sync.Locker

	turning bool // the clock has it in its list
	used    bool // a deadline was set since the last turn
	count   int
	fresh   list.List[*Deadline]
	slots   map[int64]*list.List[*Deadline] // by tick
	next    int64                           // the first tick whose slot has not been emptied
}

// Init readies a wheel whose users hold mu.
func (w *Wheel) Init(clock *Clock, mu sync.Locker) { w.clock, w.mu = clock, mu }

// SetLocked has owner expire after a time, in the place of any earlier setting. With 0 that is at the next turn.
func (w *Wheel) SetLocked(d *Deadline, owner Owner, after time.Duration) {
	w.StopLocked(d)
	d.owner, d.after = owner, after
	w.fresh.Push(&d.node, d)
	w.count++
	w.used = true
	if !w.turning {
		w.turning = true
		w.clock.add(w)
		w.next = int64(w.clock.Now() / Tick)
	}
}

// StopLocked ends a deadline, if it is running.
func (w *Wheel) StopLocked(d *Deadline) {
	if d.node.Remove() {
		w.count--
	}
}

// turn expires what is due, and reports whether the wheel needs another turn.
func (w *Wheel) turn(now time.Duration) bool {
	w.schedule()
	for slot := w.nextDue(now); slot != nil; slot = w.nextDue(now) {
		list.Walk(slot, w.mu, w.fireLocked, Owner.Expire)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.count == 0 {
		w.slots = nil
	}
	w.turning = w.count > 0 || w.used
	w.used = false
	return w.turning
}

// schedule gives the new deadlines their slots.
func (w *Wheel) schedule() {
	// The walk fixes which deadlines it covers before this reads the clock, so that none starts in the past.
	now := sync.OnceValue(w.clock.Read)
	list.Walk(&w.fresh, w.mu, func(d *Deadline) (Owner, bool) {
		if d.after <= 0 {
			return w.fireLocked(d)
		}
		d.node.Remove()
		w.slotLocked(tickAfter(now(), d.after)).Push(&d.node, d)
		return nil, false
	}, Owner.Expire)
}

// tickAfter returns the first tick that is not before now+d, without overflow.
func tickAfter(now, d time.Duration) int64 {
	return int64(now/Tick + d/Tick + (now%Tick+d%Tick+Tick-1)/Tick)
}

func (w *Wheel) slotLocked(tick int64) *list.List[*Deadline] {
	if w.slots == nil {
		w.slots = map[int64]*list.List[*Deadline]{}
	}
	if w.slots[tick] == nil {
		w.slots[tick] = new(list.List[*Deadline])
	}
	return w.slots[tick]
}

func (w *Wheel) nextDue(now time.Duration) *list.List[*Deadline] {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ; w.next <= int64(now/Tick); w.next++ {
		if slot := w.slots[w.next]; slot != nil {
			delete(w.slots, w.next)
			return slot
		}
	}
	return nil
}

func (w *Wheel) fireLocked(d *Deadline) (Owner, bool) {
	w.StopLocked(d)
	d.fired = true
	return d.owner, true
}
