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

// observe passes an event of the manager on, with what only LNet can read in it.
func (c Config) observe(e lnd.Event, detail error) {
	e.Transport = nid.O2IB
	if e.FromDevice {
		e.Local = cmp.Or(e.Local, c.address(c.NID))
	}
	if f, ok := errors.AsType[*conn.Failure](detail); ok {
		e.Reason = explain(nid.NID{}, 0, f).Err.Error()
	} else if rejected, ok := errors.AsType[*rdma.RejectError](detail); ok {
		describeReject(&e, rejected)
	}
	c.Observe(e)
}

func describeReject(e *lnd.Event, rejected *rdma.RejectError) {
	e.Reject = rejected.Text()
	if reject, ok := wire.ParseReject(rejected.PrivateData); ok {
		e.Reason = reject.Reason.String()
		if reject.Reason <= wire.RejectEarly {
			e.Reject = e.Reason
		}
	}
}
