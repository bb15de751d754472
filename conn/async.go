package conn

import (
	"fmt"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/rdma"
)

// OnEvent has handle told of the device's asynchronous events, on the manager's goroutine. Call it from [Handler.Prepare].
// The manager itself ends the connection of a queue pair that has failed, and all those of a device that has.
func (d *Device) OnEvent(handle func(rdma.AsyncEvent)) { d.handlers = append(d.handlers, handle) }

// watchDevice runs until the device closes. It waits for each event to be handled, so a queue pair's number is still its own.
func (m *Manager) watchDevice(d *Device) {
	turn := sched.NewTurn(m.world)
	err := d.WatchEvents(func(e rdma.AsyncEvent) {
		m.loop.Do(func() { m.dispatchAsync(d, e) })
		turn.Wait()
	})
	if err != nil {
		m.FailDevice(d, fmt.Errorf("the RDMA device's events cannot be read: %w", err))
	}
}

func (m *Manager) dispatchAsync(d *Device, e rdma.AsyncEvent) {
	c := d.conns[e.QP]
	switch {
	case e.QP == 0:
		m.observe(deviceEvent(e), nil)
	case c != nil && e.IsFailure():
		c.observe(deviceEvent(e), nil)
		c.Fail(e)
	}
	if e.Type == rdma.DeviceFatal {
		m.FailDevice(d, e)
	}
	for _, handle := range d.handlers {
		handle(e)
	}
}
