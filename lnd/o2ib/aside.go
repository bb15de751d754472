package o2ib

import (
	"runtime"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/wire"
)

// leastAside is the size of sink from which the work outweighs handing it over.
const leastAside = 64 << 10

// aside clears a large sink, or fills it from its staging buffer, on a goroutine of its own. On the shard that would
// hold up the requests that keep the link busy, and limit a connection to the speed of one core.
type aside struct {
	conn     *connection
	transfer *transfer
	clears   bool
	turn     sched.Turn

	// These are its methods, bound once so that a transfer allocates nothing.
	boundRun, boundFinish func()
}

// setAsideLocked clears t's sink and then offers it to the peer, or else fills it.
func (c *connection) setAsideLocked(t *transfer, clears bool) {
	if t.aside == nil {
		a := &aside{conn: c, transfer: t}
		a.boundRun, a.boundFinish = a.run, a.finish
		t.aside = a
	}
	t.holds++
	c.link.Ref() // or a destroy could hand the sink back to its owner meanwhile
	t.aside.clears, t.aside.turn = clears, sched.NewTurn(c.driver.world)
	go t.aside.boundRun()
}

func (a *aside) run() {
	runtime.Gosched() // a new goroutine runs ahead of those that were waiting, and a stream of them would starve those
	a.turn.Wait()
	if a.clears {
		clear(a.transfer.message.Data)
	} else {
		a.transfer.emptySlot()
	}
	a.conn.shard.post(a.boundFinish)
}

// finish runs on the shard.
func (a *aside) finish() {
	c := a.conn
	defer c.link.Unref()
	c.shard.enter(c)
	defer c.shard.leave(c)
	if a.clears {
		c.enqueueLocked(a.transfer, wire.PutAck)
	}
	c.unholdLocked(a.transfer)
}
