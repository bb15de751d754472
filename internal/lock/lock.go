// Package lock has the mutex of everything that traffic needs. Under the build
// tag lockstat it records its use, which is how 'make scaling' sees sharing.
package lock

import "time"

// Use is what one mutex has done during a [Record].
type Use struct {
	Mutex   *Mutex
	Place   string // the function that first took it
	Count   int
	Held    time.Duration // in all, by the wall clock
	Longest time.Duration // by the wall clock
	// LongestCPU is the most CPU time that a holder has used in one hold. Only [RecordCPU] sets it.
	LongestCPU time.Duration
	// LongestPlace is the function that ended the longest hold: by CPU time, if that is recorded.
	LongestPlace string
}
