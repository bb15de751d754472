package engine

import (
	"sync"

	"github.com/lnetd/lnetd/internal/lock"
	"github.com/lnetd/lnetd/internal/recall"
	"github.com/lnetd/lnetd/internal/world"
	"github.com/lnetd/lnetd/lnd"
)

// loopback is the driver of 0@lo, which also carries what a node sends to its own NIDs.
type loopback struct {
	host    lnd.Host
	turn    world.Turn
	running sync.WaitGroup

	mu     lock.Mutex
	work   sync.Cond
	queue  recall.Queue[*lnd.Message]
	closed bool
}

func newLoopback(host lnd.Host, w world.World) *loopback {
	l := &loopback{host: host, turn: world.NewTurn(w)}
	l.work.L = &l.mu
	l.queue.Init(l, &l.mu, nil)
	l.running.Go(l.run)
	return l
}

func (l *loopback) run() {
	for {
		l.mu.Lock()
		for l.queue.Len() == 0 && !l.closed {
			l.work.Wait()
		}
		if l.queue.Len() == 0 {
			l.mu.Unlock()
			return
		}
		m := l.queue.Pop()
		l.mu.Unlock()
		l.turn.Wait()
		sink, err := l.host.Receive(m.Header.Src, nil, &m.Header)
		if sink != nil {
			copy(sink.Data, m.Data)
			sink.Owner.Done(lnd.Result{})
		}
		m.Owner.Done(lnd.Result{Err: err})
	}
}

func (l *loopback) Send(m *lnd.Message) error {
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

func (l *loopback) Pending(lnd.Process) *lnd.ConnError { return nil }
func (l *loopback) Reset(lnd.Process, error)           {}
func (l *loopback) Resume(lnd.Process)                 {}
func (l *loopback) SetConnsPerPeer(int)                {}
func (l *loopback) Connections() []lnd.Connection      { return nil }

func (l *loopback) Close() error {
	l.mu.Lock()
	l.closed = true
	l.work.Signal()
	l.mu.Unlock()
	l.running.Wait()
	return nil
}
