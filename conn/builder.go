package conn

// An adapter's firmware takes about a millisecond to make a queue pair, and as long for each change of its
// state, but works on many at once. On the manager's goroutine alone, thousands of peers would wait in turn.

import "github.com/lnetd/lnetd/rdma"

// maxBuilding is how many connections may be busy at once. Further ones, and new requests, wait their turn.
const maxBuilding = 16

// Builder is a [Handler] whose queue pair is made and connected beside those of other connections.
type Builder interface {
	Handler
	// Build follows Prepare, on a goroutine of its own, and no other method is called until it returns.
	// It takes over two of Prepare's duties: it calls [Conn.NewQP], and posts receives.
	Build(c *Conn) error
}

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

// runAside runs a slow call, and then goes on with next on the manager's goroutine. For a [Builder] the
// call runs elsewhere. The connection's inputs wait meanwhile, so the table sees them as if they had come later.
func (c *Conn) runAside(call func() error, next func(error)) {
	if _, ok := c.handler.(Builder); !ok {
		next(call())
		return
	}
	m := c.manager
	c.inbox.isBusy = true
	m.calls.Push(func() {
		m.aside(func() {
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
	built := func(err error) {
		if c.qp != nil {
			c.device.conns[c.qp.Number()] = c
		} else if err == nil {
			err = errNoQueuePair
		}
		next(privateData, err)
	}
	if builder, ok := c.handler.(Builder); ok && err == nil {
		c.runAside(func() error { return builder.Build(c) }, built)
	} else {
		built(err)
	}
}
