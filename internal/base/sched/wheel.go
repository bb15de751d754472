package sched

import (
	"sync"
	"time"

	"github.com/lnetd/lnetd/internal/base/container"
)

// Tick is the time between two looks at the deadlines.
const Tick = 100 * time.Millisecond

// Expirer is what has a deadline.
type Expirer interface {
	// Expire is called under no lock. The deadline may have been stopped or set again since it passed.
	Expire()
}

// Deadline is a field of its owner. The wheel's lock guards it.
type Deadline struct {
	node  container.Node[*Deadline]
	owner Expirer
	after time.Duration
	due   int64 // the tick, once a tick has seen it
	fired bool
}

// IsSet reports whether the deadline is running.
func (d *Deadline) IsSet() bool { return d.node.Listed() }

// HasFired reports whether the deadline ever passed. Its owner must then not be recycled: Expire may still be to come.
func (d *Deadline) HasFired() bool { return d.fired }

// Wheel holds deadlines under its user's lock. Setting or stopping one reads no clock, arms no timer
// and allocates nothing. A deadline never comes early, and is up to two ticks late.
//
// Most are stopped at once, so a new
// deadline gets its time only at the next tick, and its slot at the tick after that.
type Wheel struct {
	clock *Clock
	mu    sync.Locker

	ticking bool // the clock has it in its list
	used    bool // a deadline was set since the last tick
	count   int
	fresh   container.List[*Deadline]            // without a time
	timed   container.List[*Deadline]            // without a slot
	batch   container.List[*Deadline]            // that the tick is working on
	slots   map[int64]*container.List[*Deadline] // by tick
	next    int64                                // the first tick whose slot has not been emptied
}

// Init readies a wheel whose users hold mu.
func (w *Wheel) Init(clock *Clock, mu sync.Locker) { w.clock, w.mu = clock, mu }

// SetLocked has owner expire after a time, in the place of any earlier setting. With 0 that is at the next tick.
func (w *Wheel) SetLocked(d *Deadline, owner Expirer, after time.Duration) {
	w.StopLocked(d)
	d.owner, d.after = owner, after
	w.fresh.Push(&d.node, d)
	w.count++
	w.used = true
	if !w.ticking {
		w.ticking = true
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

// tick expires what is due, and reports whether the wheel needs another tick.
func (w *Wheel) tick(now time.Duration) bool {
	w.take(&w.timed)
	w.work(w.slotLocked)
	w.take(&w.fresh)
	start := w.clock.Read() // after the take, so that no deadline starts in the past
	w.work(func(d *Deadline) bool { return w.timeLocked(d, start) })
	for more := true; more; {
		more = w.takeNextSlot(now)
	}
	w.work(func(*Deadline) bool { return true })
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.count == 0 {
		w.slots = nil
	}
	w.ticking = w.count > 0 || w.used
	w.used = false
	return w.ticking
}

func (w *Wheel) take(from *container.List[*Deadline]) {
	w.mu.Lock()
	defer w.mu.Unlock()
	from.MoveTo(&w.batch)
}

func (w *Wheel) takeNextSlot(now time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.next > int64(now/Tick) {
		return false
	}
	if slot := w.slots[w.next]; slot != nil {
		slot.MoveTo(&w.batch)
		delete(w.slots, w.next)
	}
	w.next++
	return true
}

// work empties the batch, a piece for each hold of the lock. handle puts a deadline in another list, or says that it expires.
func (w *Wheel) work(handle func(*Deadline) (expires bool)) {
	var room [container.Piece]Expirer
	for more := true; more; {
		expired := room[:0]
		w.mu.Lock()
		for i := 0; i < container.Piece && !w.batch.Empty(); i++ {
			d, _ := w.batch.Pop()
			if handle(d) {
				w.count--
				d.fired = true
				expired = append(expired, d.owner)
			}
		}
		more = !w.batch.Empty()
		w.mu.Unlock()
		for _, owner := range expired {
			owner.Expire()
		}
	}
}

func (w *Wheel) timeLocked(d *Deadline, start time.Duration) (expires bool) {
	if d.after <= 0 {
		return true
	}
	// The first tick that is not before start+after, without overflow.
	d.due = int64(start/Tick + d.after/Tick + (start%Tick+d.after%Tick+Tick-1)/Tick)
	w.timed.Push(&d.node, d)
	return false
}

func (w *Wheel) slotLocked(d *Deadline) (expires bool) {
	if w.slots == nil {
		w.slots = map[int64]*container.List[*Deadline]{}
	}
	if w.slots[d.due] == nil {
		w.slots[d.due] = new(container.List[*Deadline])
	}
	w.slots[d.due].Push(&d.node, d)
	return false
}
