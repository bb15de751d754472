package conn

import (
	"net/netip"
	"time"

	"github.com/lnetd/lnetd/rdma"
)

// Step is what a [Trace] reports.
type Step uint8

// The steps.
const (
	Dialed    Step = iota
	Received       // the CM event in Event
	Refused        // we sent the reject in Event
	Opened         // the connection can send
	Stopping       // for the cause in Failure
	Released       // the last reference was dropped
	Destroyed      // the queue pair and the id are gone
	Reported       // by the device: the event in Async
)

// Trace is a step in the life of a connection, or an event of a listener, which has no Remote, or of a device, which has no Conn either.
type Trace struct {
	Time          time.Time
	Conn          uint64 // tells it from the others of this process
	Local, Remote netip.AddrPort
	Step          Step
	Event         rdma.CMEvent
	Failure       *Failure
	Async         rdma.AsyncEvent
}

func (m *Manager) trace(token uint64, t Trace) {
	if m.config.Observe != nil {
		t.Conn = m.traceBase + token
		if t.Time.IsZero() {
			t.Time = m.world.Now()
		}
		m.config.Observe(t)
	}
}

func (m *Manager) traceDevice(e rdma.AsyncEvent) {
	if m.config.Observe != nil {
		m.config.Observe(Trace{Time: m.world.Now(), Step: Reported, Async: e})
	}
}

func (c *Conn) trace(t Trace) {
	t.Local, t.Remote = c.local, c.remote
	c.manager.trace(c.token, t)
}

// traceDial follows the request for the address, which picks the local port.
func (c *Conn) traceDial(began time.Time) {
	if c.manager.config.Observe == nil {
		return
	}
	if c.id != nil {
		if route, err := c.id.Binding(); err == nil {
			c.local = route.Local
		}
	}
	c.trace(Trace{Time: began, Step: Dialed})
}
