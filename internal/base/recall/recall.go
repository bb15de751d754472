// Package recall is the queue in which a driver keeps the messages that have not begun to go out.
// Each message knows its queue, so taking it back needs no search and no lock but that queue's.
package recall

import (
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
)

// Message is a pointer to something that has a [Slot].
type Message[M comparable] interface {
	comparable
	DriverSlot() *Slot[M]
}

// Driver is the owner of some queues.
type Driver[M comparable] interface{ Recall(M) bool }

// Slot is a message's place in at most one [Queue]. It is zero while the message is in none.
type Slot[M comparable] struct {
	queue atomic.Pointer[state[M]] // changed only under that queue's mutex
	node  container.Node[M]
	tag   int
}

// state is a [Queue] without the constraint on M, which a message's own field could not meet.
type state[M comparable] struct {
	driver   Driver[M]
	mu       *lock.Mutex
	recalled func(m M, tag int)
	messages container.List[M]
	len      int
}

func (s *Slot[M]) unlink(from *state[M]) {
	s.node.Remove()
	s.tag = 0
	from.len--
}

// Queue holds messages in order. All its methods but Init need its mutex held. It must not be copied.
type Queue[M Message[M]] struct{ state state[M] }

// Init names the queue's driver and mutex. If recalled is set, [Take] calls it under that mutex with each message that it has removed.
func (q *Queue[M]) Init(driver Driver[M], mu *lock.Mutex, recalled func(m M, tag int)) {
	q.state = state[M]{driver: driver, mu: mu, recalled: recalled}
}

// Len returns the number of messages.
func (q *Queue[M]) Len() int { return q.state.len }

// Push adds m at the tail, with a number of the driver's choice. If m is in another queue, whose
// mutex the caller must then hold too, it moves in one step, so that [Take] cannot miss it.
func (q *Queue[M]) Push(m M, tag int) {
	s := m.DriverSlot()
	if from := s.queue.Load(); from != nil {
		s.unlink(from)
	}
	q.state.messages.Push(&s.node, m)
	q.state.len++
	s.tag = tag
	s.queue.Store(&q.state)
}

// Head returns the first message, or nil.
func (q *Queue[M]) Head() M { return q.state.messages.Head() }

// Remove takes out m, if it is in this queue.
func (q *Queue[M]) Remove(m M) {
	if s := m.DriverSlot(); s.queue.Load() == &q.state {
		s.unlink(&q.state)
		s.queue.Store(nil)
	}
}

// Pop removes the first message. The queue must not be empty.
func (q *Queue[M]) Pop() M {
	m := q.Head()
	q.Remove(m)
	return m
}

// Drain empties the queue and returns what it held.
func (q *Queue[M]) Drain() []M {
	messages := make([]M, q.Len())
	for i := range messages {
		messages[i] = q.Pop()
	}
	return messages
}

// Take removes m from whichever of driver's queues holds it, and reports whether one did. Unless one
// does, it reads only an atomic pointer of m, so another goroutine may be filling in or reusing m.
func Take[M Message[M]](driver Driver[M], m M) bool {
	s := m.DriverSlot()
	for {
		q := s.queue.Load()
		if q == nil || q.driver != driver {
			return false
		}
		if s.takeFrom(q, m) {
			return true
		}
	}
}

// takeFrom returns false if m has left q since the caller looked.
func (s *Slot[M]) takeFrom(q *state[M], m M) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if s.queue.Load() != q {
		return false
	}
	tag := s.tag
	s.unlink(q)
	s.queue.Store(nil)
	if q.recalled != nil {
		q.recalled(m, tag)
	}
	return true
}
