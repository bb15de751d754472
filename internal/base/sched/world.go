// Package sched has time and background work: a clock that a simulation can replace,
// deadlines that cost almost nothing to set, and workers that run functions in order.
package sched

import (
	"math/rand/v2"
	"sync"
	"time"
)

// World is a clock and a source of random numbers. A simulation replaces both, so that it can repeat a run.
// It is safe for concurrent use.
type World interface {
	Now() time.Time
	// AfterFunc is [time.AfterFunc].
	AfterFunc(d time.Duration, f func()) Timer
	rand.Source
}

// Timer is the part of [time.Timer] that goes with AfterFunc.
type Timer interface {
	Stop() bool
	Reset(d time.Duration) bool
}

// Real is the system's clock and the runtime's random numbers.
type Real struct{}

// Now implements [World].
func (Real) Now() time.Time { return time.Now() }

// AfterFunc implements [World].
func (Real) AfterFunc(d time.Duration, f func()) Timer { return time.AfterFunc(d, f) }

// Uint64 implements [World].
func (Real) Uint64() uint64 { return rand.Uint64() }

// WorldOf returns the world of a simulated fabric, which implements [World] itself. Any other is in the real one.
func WorldOf[Fabric comparable](fabric Fabric) World {
	if simulated, ok := any(fabric).(World); ok {
		return simulated
	}
	return Real{}
}

// Turn lets a simulation decide when a goroutine runs. A goroutine that another one starts
// or wakes calls [Turn.Wait], holding no lock, before it touches anything that they share.
// [Go] and [Block] do that.
type Turn func()

// NewTurn returns a turn for one goroutine. It is nil unless w is a simulation that runs one goroutine at a time.
func NewTurn(w World) Turn {
	if simulated, ok := w.(interface{ NewTurn() Turn }); ok {
		return simulated.NewTurn()
	}
	return nil
}

// Wait returns when all other goroutines of the simulation are blocked. A nil Turn returns at once.
func (t Turn) Wait() {
	if t != nil {
		t()
	}
}

// Go is [sync.WaitGroup.Go] for a goroutine that waits for its turn before it calls f.
func Go(w World, running *sync.WaitGroup, f func()) {
	turn := NewTurn(w)
	running.Go(func() {
		turn.Wait()
		f()
	})
}

// Block calls wait, which another goroutine ends, and then waits for the caller's turn.
func Block(w World, wait func()) {
	turn := NewTurn(w)
	wait()
	turn.Wait()
}

// Preempt marks a place where the runtime may set a goroutine aside for any time, so that a simulation does. The caller holds no lock.
func Preempt(w World) {
	if simulated, ok := w.(interface{ Preempt() }); ok {
		simulated.Preempt()
	}
}

// Jitter returns a random duration from 0 up to limit.
func Jitter(w World, limit time.Duration) time.Duration {
	return time.Duration(w.Uint64() % uint64(limit+1))
}
