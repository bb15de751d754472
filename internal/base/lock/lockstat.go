//go:build lockstat

package lock

import (
	"fmt"
	"path"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Records says whether this build records the use of mutexes.
const Records = true

// current is the [Record] in progress, or nil. Mutexes only read it, so recording makes them share no lock.
var current atomic.Pointer[recording]

type recording struct {
	began   time.Time
	withCPU bool
	entries atomic.Pointer[entry] // a list, to which each mutex adds itself once
}

// entry is one mutex's part of a recording. That mutex guards it.
type entry struct {
	recording *recording
	next      *entry
	use       Use
	first     stack
	longHolds map[stack]time.Duration
}

// stack is the innermost calls that led to a Lock or Unlock.
type stack [4]uintptr

// Mutex is a [sync.Mutex] that records its use.
type Mutex struct {
	mu       sync.Mutex
	entry    *entry        // nil if this hold is not being recorded
	since    time.Duration // when this hold began, in the recording's time
	sinceCPU time.Duration // the CPU time of the holder's thread then
}

// Lock is [sync.Mutex.Lock].
func (m *Mutex) Lock() {
	m.mu.Lock()
	m.beginHold()
}

// Unlock is [sync.Mutex.Unlock].
func (m *Mutex) Unlock() {
	m.endHold()
	m.mu.Unlock()
}

func (m *Mutex) beginHold() {
	r := current.Load()
	if r == nil {
		m.entry = nil
		return
	}
	if m.entry == nil || m.entry.recording != r {
		m.entry = &entry{recording: r, use: Use{Mutex: m}}
		m.entry.first.capture()
		r.add(m.entry)
	}
	m.since = time.Since(r.began)
	if r.withCPU {
		runtime.LockOSThread() // so that the thread's time is the holder's
		m.sinceCPU = threadTime()
	}
}

func (m *Mutex) endHold() {
	e := m.entry
	if e == nil {
		return
	}
	held := time.Since(e.recording.began) - m.since
	e.use.Count++
	e.use.Held += held
	e.use.Longest = max(e.use.Longest, held)
	if !e.recording.withCPU {
		return
	}
	defer runtime.UnlockOSThread()
	if held < Long {
		return // which spares most holds a system call
	}
	if used := min(threadTime()-m.sinceCPU, held); used >= Long {
		var place stack
		place.capture()
		e.addLongHold(place, used)
	}
}

func (e *entry) addLongHold(place stack, used time.Duration) {
	if e.longHolds == nil {
		e.longHolds = map[stack]time.Duration{}
	}
	e.longHolds[place] = max(e.longHolds[place], used)
}

// summary returns the use with its places named. The mutex must have let go of the entry.
func (e *entry) summary() Use {
	use := e.use
	use.Place = e.first.String()
	if e.longHolds != nil {
		use.LongHolds = map[string]time.Duration{}
	}
	for calls, used := range e.longHolds {
		place := calls.String()
		use.LongHolds[place] = max(use.LongHolds[place], used)
	}
	return use
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // it fails only on bad arguments
	return time.Duration(now.Nano())
}

func (r *recording) add(e *entry) {
	for {
		e.next = r.entries.Load()
		if r.entries.CompareAndSwap(e.next, e) {
			return
		}
	}
}

// Record calls work, and returns the use of each mutex that any goroutine took meanwhile. Its calls must not overlap.
func Record(work func()) []Use { return record(work, false) }

// RecordCPU is [Record] with [Use.LongHolds], at the cost of a system call in each hold.
// Each mutex must be unlocked by the goroutine that has locked it.
func RecordCPU(work func()) []Use { return record(work, true) }

func record(work func(), withCPU bool) (uses []Use) {
	r := &recording{began: time.Now(), withCPU: withCPU}
	current.Store(r)
	work()
	current.Store(nil)
	for e := r.entries.Load(); e != nil; e = e.next {
		m := e.use.Mutex
		m.mu.Lock()
		m.entry = nil
		m.mu.Unlock()
		uses = append(uses, e.summary())
	}
	return uses
}

func (s *stack) capture() {
	const ownFrames = 4 // Callers, capture, beginHold or endHold, and the mutex's method
	clear(s[:])
	runtime.Callers(ownFrames, s[:])
}

// String names the first caller that is more than a helper, such as [sync.Cond.Wait].
func (s stack) String() string {
	frames := runtime.CallersFrames(s[:])
	for {
		frame, more := frames.Next()
		function := path.Base(strings.ReplaceAll(frame.Function, "[...]", ""))
		pkg, _, _ := strings.Cut(function, ".")
		isHelper := pkg == "sync" || pkg == "runtime" || pkg == "list"
		if !isHelper || !more {
			return fmt.Sprintf("%s (%s:%d)", function, path.Base(frame.File), frame.Line)
		}
	}
}
