//go:build cgo && race

package rdma

import (
	"runtime"
	"unsafe"
)

// A receive completes only after it was posted, but that order passes through the device, where the
// race detector cannot see it. These two functions tell the detector, for one completion queue.

func racePosted(q *verbsCQ) { runtime.RaceReleaseMerge(unsafe.Pointer(q)) }

func racePolled(q *verbsCQ) { runtime.RaceAcquire(unsafe.Pointer(q)) }
