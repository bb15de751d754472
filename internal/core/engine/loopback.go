package engine

import (
	"sync"
	"time"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/recall"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// loopback is the driver of 0@lo, which also carries what a node sends to its own NIDs.
type loopback struct {
	receiver lnd.Receiver
	arrival  lnd.Arrival
	world    sched.World
	running  sync.WaitGroup

	mu     lock.Mutex
	work   sync.Cond
	queue  recall.Queue[*lnd.Message]
	closed bool
}

func newLoopback(receiver lnd.Receiver, w sched.World) *loopback {
	l := &loopback{receiver: receiver, world: w}
	l.work.L = &l.mu
	l.queue.Init(l, &l.mu, nil)
	sched.Go(w, &l.running, l.run)
	return l
}

func (l *loopback) run() {
	for {
		var m *lnd.Message
		sched.Block(l.world, func() { m = l.next() })
		if m == nil {
			return
		}
		l.arrival.From, l.arrival.Header = m.Header.Src, &m.Header
		sink, err := l.receiver.Receive(&l.arrival)
		if sink != nil {
			copy(sink.Data, m.Data)
			sink.Owner.Done(lnd.Result{}, nil)
		}
		m.Owner.Done(lnd.Result{Err: err}, nil)
	}
}

// next waits for a message. It returns nil once the driver is closed and has none.
func (l *loopback) next() *lnd.Message {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.queue.Len() == 0 {
		if l.closed {
			return nil
		}
		l.work.Wait()
	}
	return l.queue.Pop()
}

func (l *loopback) Send(m *lnd.Message, _ *lnd.Batch) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return lnd.ErrClosed
	}
	l.queue.Push(m, 0)
	l.work.Signal()
	return nil
}

func (l *loopback) Recall(m *lnd.Message) bool { return recall.Take(l, m) }

func (l *loopback) Pending(wire.Process) *lnd.ConnError { return nil }
func (l *loopback) Reset(wire.Process, error)           {}
func (l *loopback) Resume(wire.Process)                 {}
func (l *loopback) Tune(int, time.Duration)             {}
func (l *loopback) Connections() []lnd.Connection       { return nil }

func (l *loopback) Close() error {
	l.mu.Lock()
	l.closed = true
	l.work.Signal()
	l.mu.Unlock()
	l.running.Wait()
	return nil
}
