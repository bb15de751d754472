package rdmasim

import (
	"cmp"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
)

// maxTurnDelay is the longest that a goroutine waits for its turn. The seed picks each wait, and thus the order of the goroutines.
const maxTurnDelay = 20 * time.Microsecond

// scheduler takes the choice of what runs next away from Go's runtime. It fires one timer
// at an instant, and only when every other goroutine of the bubble is blocked. A goroutine
// that another has woken waits for its [sched.Turn], which is one more such timer.
type scheduler struct {
	changed chan struct{}

	mu       sync.Mutex
	random   stream
	timers   []*timer // the next to fire is last
	waiters  []waiter // that have no timer yet
	lastID   uint64   // of timers
	lastTurn uint64
	stopping bool
}

type timer struct {
	scheduler *scheduler
	action    func() // must not block
	when      time.Time
	id        uint64 // orders timers that are due together
}

// waiter is a goroutine that waits for its turn.
type waiter struct {
	turn   uint64
	resume *timer // ends the wait
}

// Serialize has the network and its worlds run one goroutine at a time, in an order that the seed decides,
// whatever GOMAXPROCS is. Call it in a synctest bubble before anything is opened, and call stop once all is closed.
// In between, nothing else may call [synctest.Wait].
func (n *Network) Serialize() (stop func()) {
	s := &scheduler{changed: make(chan struct{}, 1), random: newStream(n.seed, "scheduler")}
	n.scheduler = s
	var running sync.WaitGroup
	running.Go(s.run)
	return func() {
		s.mu.Lock()
		s.stopping = true
		s.mu.Unlock()
		sched.Signal(s.changed)
		running.Wait()
	}
}

func (s *scheduler) run() {
	alarm := time.NewTimer(never)
	defer alarm.Stop()
	var lastFired time.Time
	for {
		synctest.Wait()
		due, wait, stopping := s.next(lastFired.Add(1))
		switch {
		case stopping:
			return
		case due != nil:
			lastFired = time.Now()
			due.action()
		default:
			alarm.Reset(wait)
			select {
			case <-alarm.C:
			case <-s.changed: // a timer of package time has woken a goroutine
			}
		}
	}
}

// never is the wait of a scheduler without timers.
const never = 24 * time.Hour

// next removes the timer that is due, or says how long to wait for one. None is due before earliest.
func (s *scheduler) next(earliest time.Time) (due *timer, wait time.Duration, stopping bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scheduleWaitersLocked()
	select {
	case <-s.changed:
	default:
	}
	if s.stopping || len(s.timers) == 0 {
		return nil, never, s.stopping
	}
	last := len(s.timers) - 1
	first := s.timers[last]
	if wait := max(time.Until(first.when), time.Until(earliest)); wait > 0 {
		return nil, wait, false
	}
	s.timers = s.timers[:last]
	return first, 0, false
}

// scheduleWaitersLocked sorts the waiters first, because the order in which they arrived was the runtime's choice.
func (s *scheduler) scheduleWaitersLocked() {
	slices.SortFunc(s.waiters, func(a, b waiter) int { return cmp.Compare(a.turn, b.turn) })
	for _, w := range s.waiters {
		delay := time.Duration(s.random.below(int64(maxTurnDelay)))
		s.insertLocked(w.resume, delay)
	}
	s.waiters = s.waiters[:0]
}

func (s *scheduler) newTurn() sched.Turn {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastTurn++
	resumed := make(chan struct{}, 1)
	w := waiter{turn: s.lastTurn, resume: &timer{action: func() { resumed <- struct{}{} }}}
	return func() {
		s.mu.Lock()
		s.waiters = append(s.waiters, w)
		s.mu.Unlock()
		sched.Signal(s.changed)
		<-resumed
	}
}

func (s *scheduler) after(delay time.Duration, action func()) *timer {
	t := &timer{scheduler: s, action: action}
	t.Reset(delay)
	return t
}

func latestFirst(a, b *timer) int { return cmp.Or(b.when.Compare(a.when), cmp.Compare(b.id, a.id)) }

func (s *scheduler) insertLocked(t *timer, delay time.Duration) {
	s.lastID++
	t.when, t.id = time.Now().Add(delay), s.lastID
	i, _ := slices.BinarySearchFunc(s.timers, t, latestFirst)
	s.timers = slices.Insert(s.timers, i, t)
}

func (s *scheduler) removeLocked(t *timer) (pending bool) {
	i, pending := slices.BinarySearchFunc(s.timers, t, latestFirst)
	if pending {
		s.timers = slices.Delete(s.timers, i, i+1)
	}
	return pending
}

func (t *timer) Stop() bool {
	t.scheduler.mu.Lock()
	defer t.scheduler.mu.Unlock()
	return t.scheduler.removeLocked(t)
}

func (t *timer) Reset(delay time.Duration) bool {
	s := t.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	pending := s.removeLocked(t)
	s.insertLocked(t, delay)
	sched.Signal(s.changed)
	return pending
}
