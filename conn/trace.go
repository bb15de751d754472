package conn

import (
	"cmp"
	"errors"
	"time"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/rdma"
)

func cmEvent(e rdma.CMEvent) lnd.Event {
	return lnd.Event{Name: e.Type.String(), FromCM: true, Status: e.Status, Reason: e.Reason(), Failure: e.IsFailure()}
}

func deviceEvent(e rdma.AsyncEvent) lnd.Event {
	return lnd.Event{Name: e.Type.String(), FromDevice: true, Reason: e.Error(), Failure: e.IsFailure()}
}

func (m *Manager) observe(e lnd.Event, detail error) {
	if m.config.Observe != nil {
		e.Time = cmp.Or(e.Time, m.world.Now())
		m.config.Observe(e, detail)
	}
}

func (l *listener) observe(cm rdma.CMEvent) {
	e := cmEvent(cm)
	e.Conn, e.Local = l.manager.traceBase+l.token, l.addr
	l.manager.observe(e, cm)
}

func (c *Conn) observe(e lnd.Event, detail error) {
	e.Conn, e.Local, e.Remote = c.manager.traceBase+c.token, c.local, c.remote
	c.manager.observe(e, detail)
}

func (c *Conn) trace(step string) { c.observe(lnd.Event{Name: step}, nil) }

// traceDial follows the request for the address, which picks the local port.
func (c *Conn) traceDial(began time.Time) {
	if c.manager.config.Observe != nil && c.id != nil {
		if route, err := c.id.Binding(); err == nil {
			c.local = route.Local
		}
	}
	c.observe(lnd.Event{Name: lnd.EventDial, Time: began}, nil)
}

func (c *Conn) traceRefusal(privateData []byte) {
	reject := rdma.CMEvent{Type: rdma.Rejected, Status: rdma.RejectApplication, PrivateData: privateData}
	e := cmEvent(reject)
	e.Name, e.FromCM = lnd.EventRefused, false
	c.observe(e, reject)
}

func (c *Conn) traceStop() {
	f := c.failure.Load()
	cm, _ := errors.AsType[rdma.CMEvent](f.Err)
	e := lnd.Event{Name: lnd.EventFailure, Failure: true}
	if errors.Is(f.Err, lnd.ErrClosed) || (f.State == Established && cm.Type == rdma.Disconnected) {
		e = lnd.Event{Name: lnd.EventClosing}
	}
	c.observe(e, f)
}
