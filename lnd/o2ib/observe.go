package o2ib

import (
	"cmp"
	"errors"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// observer passes the manager's traces on, with what only LNet can read in them.
func (c Config) observer() func(conn.Trace) {
	if c.Observe == nil {
		return nil
	}
	return func(t conn.Trace) {
		e := lnd.Event{Time: t.Time, Transport: nid.O2IB, Conn: t.Conn, Local: t.Local, Remote: t.Remote}
		switch t.Step {
		case conn.Dialed:
			e.Name = lnd.EventDial
		case conn.Received:
			e.Name, e.FromCM = t.Event.Type.String(), true
			describeEvent(&e, t.Event)
		case conn.Refused:
			e.Name = lnd.EventRefused
			describeEvent(&e, t.Event)
		case conn.Opened:
			e.Name = lnd.EventEstablished
		case conn.Stopping:
			describeStop(&e, t.Failure)
		case conn.Released:
			e.Name = lnd.EventReleased
		case conn.Destroyed:
			e.Name = lnd.EventDestroyed
		case conn.Reported:
			e.Name, e.FromDevice = t.Async.Type.String(), true
			e.Reason, e.Failure = t.Async.Error(), t.Async.IsFailure()
			e.Local = cmp.Or(e.Local, c.address(c.NID))
		}
		c.Observe(e)
	}
}

func describeEvent(e *lnd.Event, cm rdma.CMEvent) {
	e.Status, e.Reason, e.Failure = cm.Status, cm.Reason(), cm.IsFailure()
	if cm.Type != rdma.Rejected {
		return
	}
	e.Reject = (&rdma.RejectError{Reason: cm.Status}).Text()
	if reject, ok := wire.ParseReject(cm.PrivateData); ok {
		e.Reason = reject.Reason.String()
		if reject.Reason <= wire.RejectEarly {
			e.Reject = e.Reason
		}
	}
}

func describeStop(e *lnd.Event, f *conn.Failure) {
	cause := explain(nid.NID{}, 0, f).Err
	event, isEvent := errors.AsType[*rdma.EventError](f.Err)
	e.Name, e.Reason = lnd.EventClosing, cause.Error()
	peerDisconnected := f.State == conn.Established && isEvent && event.Type == rdma.Disconnected
	if !peerDisconnected && !errors.Is(cause, lnd.ErrClosed) {
		e.Name, e.Failure = lnd.EventFailure, true
	}
}
