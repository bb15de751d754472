package sched

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/internal/base/lock"
)

// Clock advances the wheels that have deadlines. While none has, it costs nothing.
type Clock struct {
	world World
	epoch time.Time
	now   atomic.Int64
	ticks sync.WaitGroup

	mu      lock.Mutex // taken after a wheel's lock, and only when that wheel wakes up
	wheels  []*Wheel
	timer   Timer // nil while idle
	stopped bool
}

// NewClock returns a clock that counts from now.
func NewClock(w World) *Clock { return &Clock{world: w, epoch: w.Now()} }

// Read returns the exact time since the clock was made.
func (c *Clock) Read() time.Duration { return c.world.Now().Sub(c.epoch) }

// Now is [Clock.Read] as of the last tick. It is current only while a deadline is set.
func (c *Clock) Now() time.Duration { return time.Duration(c.now.Load()) }

func (c *Clock) add(w *Wheel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wheels = append(c.wheels, w)
	if c.timer == nil && !c.stopped {
		c.now.Store(int64(c.Read()))
		c.ticks.Add(1)
		c.timer = c.world.AfterFunc(Tick, c.tick)
	}
}

func (c *Clock) tick() {
	now := c.Read()
	c.now.Store(int64(now))
	c.mu.Lock()
	wheels := c.wheels
	c.wheels = nil
	c.mu.Unlock()

	wheels = slices.DeleteFunc(wheels, func(w *Wheel) bool { return !w.tick(now) })

	c.mu.Lock()
	defer c.mu.Unlock()
	c.wheels = append(wheels, c.wheels...)
	if len(c.wheels) > 0 && !c.stopped {
		c.timer.Reset(Tick)
		return
	}
	c.timer = nil
	c.ticks.Done()
}

// Stop ends the ticks for good, and waits for one that is under way.
func (c *Clock) Stop() {
	c.mu.Lock()
	c.stopped = true
	if c.timer != nil && c.timer.Stop() {
		c.timer = nil
		c.ticks.Done()
	}
	c.mu.Unlock()
	c.ticks.Wait()
}
