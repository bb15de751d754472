// Package world passes in the clock and the randomness, so that a simulation can replace both and repeat a run.
package world

import (
	"math/rand/v2"
	"time"
)

// World is a clock and a source of random numbers. It is safe for concurrent use.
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

// Of returns the world of a simulated fabric, which implements [World] itself. Any other is in the real one.
func Of[Fabric comparable](fabric Fabric) World {
	if simulated, ok := any(fabric).(World); ok {
		return simulated
	}
	return Real{}
}

// Turn lets a simulation decide when a goroutine runs. A goroutine that another one starts
// or wakes calls [Turn.Wait], holding no lock, before it touches anything that they share.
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
