package conn

// On iWARP a handshake is a TCP connection's, and calls can wait for it: a connect for as long as TCP
// tries, and a destroy until the peer answers. One silent peer would so stop the manager or the reaper.

import (
	"errors"
	"syscall"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/rdma"
)

// interruptible is an id whose connect can be ended early.
type interruptible interface{ Interrupt() }

func (c *Conn) connectAside(privateData []byte) {
	c.Ref()
	c.isInConnect.Store(true)
	sched.Go(c.manager.world, &c.manager.goroutines, func() {
		defer c.Unref()
		defer c.isInConnect.Store(false)
		if err := c.id.Connect(c.qp, privateData); err != nil {
			c.Fail(asEvent(err))
		}
	})
}

// asEvent gives the failure of a connect that has waited the form in which other devices report it later.
func asEvent(err error) error {
	switch errno, _ := errors.AsType[syscall.Errno](err); errno { //nolint:exhaustive // the rest are this host's own failures
	case syscall.ECONNREFUSED, syscall.ECONNRESET:
		return rdma.CMEvent{Type: rdma.Rejected, Status: -int(errno)}
	case syscall.ETIMEDOUT, syscall.EHOSTUNREACH, syscall.ENETUNREACH:
		return rdma.CMEvent{Type: rdma.Unreachable, Status: -int(errno)}
	}
	return err
}

// leaveHandshake runs when a connection stops. If its handshake may still be under way, nothing is to wait for that.
func (c *Conn) leaveHandshake() {
	isUnderWay := c.State() < Established || c.isInConnect.Load() // an event can overtake the call
	c.destroyMayWait = c.qp != nil && c.device.quirks.BlockingHandshake && isUnderWay
	if id, ok := c.id.(interruptible); ok && c.destroyMayWait {
		id.Interrupt()
	}
}
