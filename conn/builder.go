package conn

// An adapter's firmware takes about a millisecond to make a queue pair, and as long for each change of its
// state, but works on many at once. On the manager's goroutine alone, thousands of peers would wait in turn.

import (
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/rdma"
)

// maxBuilding is how many connections may be busy at once. Further ones, and new requests, wait their turn.
const maxBuilding = 16

// inbox keeps the inputs that come while a connection is busy with a slow call. Only the manager's goroutine touches it.
type inbox struct {
	isBusy  bool
	waiting []waitingInput
}

type waitingInput struct {
	state State
	input input
	event rdma.CMEvent
}

// runAside runs a slow call on a goroutine of its own, and then goes on with next on the manager's.
// The connection's inputs wait meanwhile, so the table sees them as if they had come later.
func (c *Conn) runAside(call func() error, next func(error)) {
	m := c.manager
	c.inbox.isBusy = true
	m.calls.Push(func() {
		sched.Go(m.world, &m.goroutines, func() {
			err := call()
			m.loop.Post(func() {
				c.inbox.isBusy = false
				m.building--
				next(err)
				c.takeWaitingInputs()
				m.admit()
			})
		})
	})
	m.startCalls()
}

func (m *Manager) startCalls() {
	for m.building < maxBuilding && m.calls.Len() > 0 {
		start, _ := m.calls.Pop()
		m.building++
		start()
	}
}

// admit gives the free builders to the connections that have begun, and then to new requests.
func (m *Manager) admit() {
	m.startCalls()
	for m.building < maxBuilding && m.requests.Len() > 0 {
		r, _ := m.requests.Pop()
		m.noteHandled()
		m.handleRequest(r)
	}
}

func (c *Conn) takeWaitingInputs() {
	for in := &c.inbox; len(in.waiting) > 0 && !in.isBusy; {
		first := in.waiting[0]
		in.waiting = in.waiting[1:]
		isOutdated := first.input == expired && first.state != c.State()
		if !isOutdated {
			c.step(first.input, first.event)
		}
	}
}

// prepare has the handler make the queue pair, and then goes on with next.
func (c *Conn) prepare(next func(privateData []byte, err error)) {
	privateData, err := c.handler.Prepare(c)
	if err != nil {
		next(nil, err)
		return
	}
	c.runAside(func() error { return c.handler.Build(c) }, func(err error) {
		if c.qp != nil {
			c.device.conns[c.qp.Number()] = c
		} else if err == nil {
			err = errNoQueuePair
		}
		next(privateData, err)
	})
}
