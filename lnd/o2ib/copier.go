package o2ib

import (
	"runtime"

	"github.com/lnetd/lnetd/internal/base/sched"
)

// copier empties a staging buffer on a goroutine of its own. A large copy on the shard would
// hold up the requests that keep the link busy, and limit a connection to the speed of one core.
type copier struct {
	conn     *connection
	transfer *transfer
	turn     sched.Turn
	// These are its methods, bound once so that a copy allocates nothing.
	boundCopy, boundFinish func()
}

func (k *copier) startLocked(c *connection, t *transfer) {
	if k.conn == nil {
		*k = copier{conn: c, boundCopy: k.copy, boundFinish: k.finish}
	}
	t.holds++
	c.link.Ref() // or a destroy could hand the sink back to its owner during the copy
	k.transfer = t
	k.turn = sched.NewTurn(c.driver.world)
	go k.boundCopy()
}

func (k *copier) copy() {
	runtime.Gosched() // a new goroutine runs ahead of those that were waiting, and a stream of copies would starve them
	k.turn.Wait()
	k.transfer.emptySlot()
	k.conn.shard.post(k.boundFinish)
}

// finish runs on the shard.
func (k *copier) finish() {
	c := k.conn
	defer c.link.Unref()
	c.shard.enter(c)
	defer c.shard.leave(c)
	c.unholdLocked(k.transfer)
}
