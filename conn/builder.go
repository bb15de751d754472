package conn

// An adapter's firmware takes about a millisecond to make a queue pair, and as long for each change of its
// state, but works on many at once. On the manager's goroutine alone, thousands of peers would wait in turn.

import (
	"github.com/lnetd/lnetd/internal/worker"
	"github.com/lnetd/lnetd/internal/world"
	"github.com/lnetd/lnetd/rdma"
)

// maxBuilding is how many connections may be busy at once. At that number the manager reads no further event.
const maxBuilding = 16

// Builder is a [Handler] whose queue pair is made and connected beside those of other connections.
type Builder interface {
	Handler
	// Build follows Prepare, on a goroutine of its own, and no other method is called until it returns.
	// It takes over two of Prepare's duties: it calls [Conn.NewQP], and posts receives.
	Build(c *Conn) error
}

// heldInput came while its connection was busy.
type heldInput struct {
	input input
	event rdma.Event
}

// slowly runs a slow call, and then goes on with next on the manager's goroutine. For a [Builder] the
// call runs elsewhere. The connection's inputs wait meanwhile, so the table sees them as if they had come later.
func (c *Conn) slowly(call func() error, next func(error)) {
	if _, ok := c.handler.(Builder); !ok {
		next(call())
		return
	}
	m := c.manager
	c.isBusy = true
	m.building.Add(1)
	m.aside(func() {
		err := call()
		m.loop.Post(func() {
			c.isBusy = false
			next(err)
			c.takeHeldInputs()
			m.building.Add(-1)
			worker.Signal(m.built)
		})
	})
}

func (c *Conn) takeHeldInputs() {
	for len(c.heldInputs) > 0 && !c.isBusy {
		first := c.heldInputs[0]
		c.heldInputs = c.heldInputs[1:]
		c.step(first.input, first.event)
	}
}

// awaitBuilders leaves a flood of requests in the kernel's queue while too many connections are busy.
func (m *Manager) awaitBuilders(turn world.Turn) {
	for m.building.Load() >= maxBuilding {
		<-m.built
		turn.Wait()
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
		c.slowly(func() error { return builder.Build(c) }, built)
	} else {
		built(err)
	}
}
