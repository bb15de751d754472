package sched

import "github.com/lnetd/lnetd/internal/base/lock"

// chunkSize bounds the work that is copied under the lock when the list grows.
const chunkSize = 1024

// Worker runs functions one after another on a goroutine of its own. Its queue has no bound.
type Worker struct {
	wake chan struct{}
	done chan struct{}
	turn Turn

	mu      lock.Mutex
	pending [][]func() // in chunks
	holds   int        // see Hold
	closing bool
	ended   bool
}

// NewWorker starts a worker.
func NewWorker(w World) *Worker {
	q := &Worker{wake: make(chan struct{}, 1), done: make(chan struct{}), turn: NewTurn(w)}
	go q.run()
	return q
}

func (q *Worker) run() {
	defer close(q.done)
	q.turn.Wait()
	for {
		q.mu.Lock()
		batch := q.pending
		q.pending = nil
		q.ended = q.closing && len(batch) == 0 && q.holds == 0
		ended := q.ended
		q.mu.Unlock()
		if ended {
			return
		}
		if len(batch) == 0 {
			<-q.wake
			q.turn.Wait()
		}
		for _, chunk := range batch {
			for _, f := range chunk {
				f()
				q.turn.Wait() // f may have woken another goroutine
			}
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

// Post queues f and never blocks. Once the worker has ended it drops f and returns false.
func (q *Worker) Post(f func()) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ended {
		return false
	}
	last := len(q.pending) - 1
	if last < 0 || len(q.pending[last]) == chunkSize {
		q.pending = append(q.pending, nil)
		last++
	}
	q.pending[last] = append(q.pending[last], f)
	Signal(q.wake)
	return true
}

// Hold keeps the worker from ending until Release, for a caller whose Post must not be dropped.
func (q *Worker) Hold() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.holds++
}

// Release undoes Hold.
func (q *Worker) Release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.holds--
	if q.closing {
		Signal(q.wake)
	}
}

// Do is Post that waits for f.
func (q *Worker) Do(f func()) {
	ran := make(chan struct{})
	posted := q.Post(func() {
		f()
		close(ran)
	})
	if posted {
		<-ran
	}
}

// Close waits for the holds, the queued work and any that it queues, then ends the goroutine.
func (q *Worker) Close() {
	q.mu.Lock()
	q.closing = true
	Signal(q.wake)
	q.mu.Unlock()
	<-q.done
}
