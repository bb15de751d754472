// Package worker runs functions one after another on a goroutine of their own.
package worker

import "sync"

// Queue is a goroutine with an unbounded list of work.
type Queue struct {
	wake chan struct{}
	done chan struct{}

	mu      sync.Mutex
	pending []func()
	closing bool
	ended   bool
}

// Start returns a running queue.
func Start() *Queue {
	q := &Queue{wake: make(chan struct{}, 1), done: make(chan struct{})}
	go q.run()
	return q
}

func (q *Queue) run() {
	defer close(q.done)
	for {
		q.mu.Lock()
		batch := q.pending
		q.pending, q.ended = nil, q.closing && len(batch) == 0
		ended := q.ended
		q.mu.Unlock()
		if ended {
			return
		}
		if len(batch) == 0 {
			<-q.wake
		}
		for _, f := range batch {
			f()
		}
	}
}

// Signal wakes whoever waits on a channel of capacity one. It never blocks, and wake-ups coalesce.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Post queues f and never blocks. Once the queue has ended it drops f and returns false.
func (q *Queue) Post(f func()) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.ended {
		q.pending = append(q.pending, f)
		Signal(q.wake)
	}
	return !q.ended
}

// Do is Post that waits for f.
func (q *Queue) Do(f func()) {
	ran := make(chan struct{})
	if q.Post(func() { f(); close(ran) }) {
		<-ran
	}
}

// Close waits for the queued work, and any that it queues, then ends the goroutine.
func (q *Queue) Close() {
	q.mu.Lock()
	q.closing = true
	Signal(q.wake)
	q.mu.Unlock()
	<-q.done
}
