package rdmasim

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/rdma"
)

const (
	// lastReceiveTime is how long a device with [Profile.CleansCompletions] takes to stop a queue pair.
	lastReceiveTime = time.Millisecond
	// eventTime is how long after a queue pair's flushed completions the event with their cause comes.
	eventTime = 100 * time.Microsecond
	// VendorCode is in every completion that has an error of its own.
	VendorCode = 0x81
)

// asyncEvent is an event that has not been read. It is dropped if its object is destroyed first.
type asyncEvent struct {
	rdma.AsyncEvent
	of *object
}

// WatchEvents implements [rdma.Device].
func (d *device) WatchEvents(handle func(rdma.AsyncEvent)) error {
	for {
		d.net.mu.Lock()
		e, found := d.events.Pop()
		isStale, closed := found && e.of.destroyed, d.destroyed
		d.net.mu.Unlock()
		switch {
		case closed:
			return nil
		case !found:
			<-d.wake
			d.turn.Wait()
		case !isStale:
			handle(e.AsyncEvent)
		}
	}
}

func (d *device) raise(of *object, e rdma.AsyncEvent) {
	if d.net.trace != nil {
		of.record(e.Type.String())
	}
	d.events.Push(asyncEvent{e, of})
	sched.Signal(d.wake)
}

// fail stops q for a cause that no completion of its own gives.
func (q *qp) fail(cause rdma.AsyncType) {
	q.stop()
	q.net.after(eventTime, func() { q.device.raise(&q.object, rdma.AsyncEvent{Type: cause, QP: q.number}) })
}

// leaveSharedQueue follows the first stop of a queue pair on a shared receive queue.
func (q *qp) leaveSharedQueue() {
	report := func() {
		if !q.net.profile.NoLastReceiveEvent {
			q.device.raise(&q.object, rdma.AsyncEvent{Type: rdma.LastReceive, QP: q.number})
		}
	}
	if !q.net.profile.CleansCompletions {
		report()
		return
	}
	wr, taken := q.receives.Pop()
	q.net.after(lastReceiveTime, func() {
		if taken && !q.destroyed {
			q.complete(wr.ID, rdma.StatusFlushed, 0)
		}
		report()
	})
}

// clean deletes a queue pair's completions.
func (c *cq) clean(queuePair uint32) {
	for _, wc := range c.entries.Drain() {
		if wc.QP != queuePair {
			c.entries.Push(wc)
		}
	}
}

// FailDevice has a device report a fatal error to all who have it open. It works again when it is opened afresh.
func (n *Network) FailDevice(addr netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, d := range n.adapters[addr].contexts {
		d.raise(&d.object, rdma.AsyncEvent{Type: rdma.DeviceFatal})
	}
}

// connected returns the queue pair of the connection from one address to another.
func (n *Network) connected(from, to netip.Addr) *qp {
	ids := n.adapters[from].ids
	return ids[slices.IndexFunc(ids, func(i *id) bool { return i.state == connected && i.remote.Addr() == to })].qp
}

// FailQueuePair has the queue pair of a connection from one address to another fail.
func (n *Network) FailQueuePair(from, to netip.Addr) {
	n.locked(func() { n.connected(from, to).fail(qpFatal) })
}

// Overrun has the completion queue of a connection from one address to another overrun. It takes no completions from then on.
func (n *Network) Overrun(from, to netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	c := n.connected(from, to).cq
	c.overran = true
	c.device.raise(&c.object, rdma.AsyncEvent{Type: cqOverrun, CQ: c})
}
