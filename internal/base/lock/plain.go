//go:build !lockstat

package lock

import "sync"

// Records says whether this build records the use of mutexes.
const Records = false

// Mutex is a [sync.Mutex].
type Mutex = sync.Mutex

// Record calls work. Without the build tag lockstat it records nothing.
func Record(work func()) []Use {
	work()
	return nil
}

// RecordCPU is [Record].
func RecordCPU(work func()) []Use { return Record(work) }
