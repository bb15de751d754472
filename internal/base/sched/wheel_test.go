package sched

import (
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type alarm struct {
	deadline Deadline
	rang     chan time.Time
	slowness time.Duration
}

func (a *alarm) Expire() {
	a.rang <- time.Now()
	time.Sleep(a.slowness)
}

type fixture struct {
	mu    sync.Mutex
	clock *Clock
	wheel Wheel
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{clock: NewClock(Real{})}
	f.wheel.Init(f.clock, &f.mu)
	t.Cleanup(f.clock.Stop)
	return f
}

func (f *fixture) set(after, slowness time.Duration) *alarm {
	a := &alarm{rang: make(chan time.Time, 1), slowness: slowness}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wheel.SetLocked(&a.deadline, a, after)
	return a
}

func TestADeadlineIsNeverEarlyAndAtMostTwoTicksLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		never := f.set(math.MaxInt64, 0)
		for _, after := range []time.Duration{0, 1, Tick - 1, Tick, Tick + 1, time.Minute} {
			time.Sleep(37 * time.Millisecond)
			began := time.Now()
			if took := (<-f.set(after, 0).rang).Sub(began); took < after || took > after+2*Tick {
				t.Errorf("a deadline of %v passed after %v, want at most two ticks more", after, took)
			}
		}
		if len(never.rang) > 0 {
			t.Error("the longest deadline has passed, want it to run on")
		}
	})
}

func TestSlowTurnsStretchNoDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, began := newFixture(t), time.Now()
		last := f.set(10*time.Second, 0)
		for i := range 8 {
			f.set(time.Duration(i)*time.Second, 900*time.Millisecond)
		}
		if took := (<-last.rang).Sub(began); took > 10*time.Second+2*Tick {
			t.Errorf("a deadline of 10s passed after %v, want at most two ticks more", took)
		}
	})
}

func TestTheClockRestsWithoutDeadlinesAndCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		stopped := f.set(time.Second, 0)
		f.mu.Lock()
		f.wheel.StopLocked(&stopped.deadline)
		f.mu.Unlock()
		time.Sleep(time.Hour)
		if now := f.clock.Now(); now > 2*Tick || len(stopped.rang) > 0 {
			t.Errorf("the clock turned until %v and %d deadlines passed, want at most two turns and none", now, len(stopped.rang))
		}
		f.set(time.Second, 0)
		if now := f.clock.Now(); now != time.Hour {
			t.Errorf("the clock woke at %v, want 1h", now)
		}
	})
}
