package o2ib

import (
	"errors"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/rdma"
)

// windowPool lends memory windows to a shard's connections, since making one takes a command to the firmware.
// A window opens only to the queue pair on which it is bound, so an earlier user's key is of no use to it.
type windowPool struct {
	device *device

	mu   lock.Mutex
	idle container.Ring[rdma.Window] // taken in turn, so that a key repeats as late as can be
}

// get returns a window with a new key.
func (p *windowPool) get() (w rdma.Window, err error) {
	p.mu.Lock()
	w, ok := p.idle.Pop()
	p.mu.Unlock()
	if !ok {
		if w, err = p.device.NewWindow(); err != nil {
			return rdma.Window{}, err
		}
	}
	return w.Next(), nil
}

// put takes back a window that is not bound.
func (p *windowPool) put(w rdma.Window) {
	p.mu.Lock()
	p.idle.Push(w)
	p.mu.Unlock()
}

func (p *windowPool) close() (err error) {
	for _, w := range p.idle.Drain() {
		err = errors.Join(err, p.device.FreeWindow(w))
	}
	return err
}

// freeWindowsLocked ends the windows of a connection that has closed. One that is still bound would make the queue pair's destroy fail.
func (c *connection) freeWindowsLocked() (err error) {
	free := func(w *rdma.Window) {
		if *w != (rdma.Window{}) {
			err = errors.Join(err, c.device.FreeWindow(*w))
			*w = rdma.Window{}
		}
	}
	free(&c.keys.bounce.window)
	for _, t := range c.transfers.all {
		free(&t.memory.window)
	}
	return err
}
