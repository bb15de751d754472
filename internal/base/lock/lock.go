// Package lock has the mutex of everything that traffic needs. Under the build
// tag lockstat it records its use, which is how 'make scaling' sees sharing.
package lock

import "time"

// Long is the shortest hold whose place is recorded. Finding the place of every hold would take too long.
const Long = 50 * time.Microsecond

// Use is what one mutex has done during a [Record].
type Use struct {
	Mutex   *Mutex
	Place   string // the function that first took it
	Count   int
	Held    time.Duration // in all, by the wall clock
	Longest time.Duration // by the wall clock
	// LongHolds has, for each place that ended a hold of [Long] or more, the most CPU time
	// that the holder has used in one. Only [RecordCPU] sets it.
	LongHolds map[string]time.Duration
}
