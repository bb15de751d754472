package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// operation is a PUT or GET of ours. It stays in the partition of its first request.
type operation struct {
	partition *partition
	mu        *lock.Mutex // guards all operations of the partition
	done      chan Event  // for a caller who blocks
	wake      Handler     // sends to done
	batch     lnd.Batch   // that caller's

	id            uint64 // 0 once it has ended
	node          container.Node[*operation]
	deadline      sched.Deadline
	answerBuffers []Handle
	answerSpace   [2]Handle // backs answerBuffers for an RPC's two buffers (reply and bulk), in the operation's own cache lines
	waiter        waiter
	request       Request
	operationState

	_ cpu.CacheLinePad
}

// operationState is the part of an operation that is reset for reuse.
type operationState struct {
	handler   Handler
	target    wire.Process // as the latest request names it
	sending   *outbound    // the request, until it has ended
	receiving *inbound     // the response, while it arrives
	open      bool         // a response is awaited
	departed  bool         // a request may have reached the target
	refused   bool         // its only request has matched nothing: see refusal.go
	resends   int
	length    int
	began     time.Duration
	err       error // why it fails
}

func (p *partition) newOperation() *operation {
	op := &operation{partition: p, mu: &p.operations.mu, done: make(chan Event, 1), batch: lnd.Batch{OfCaller: true}}
	op.wake = func(e Event) { op.done <- e }
	return op
}

func (op *operation) handle() Handle { return Handle{op, op.id} }

// wireHandle names the operation to its target, which echoes the handle in the response.
func (op *operation) wireHandle() wire.Handle {
	h := wire.Handle{Instance: op.partition.engine.instance + uint64(op.partition.index), Object: op.id}
	switch r := &op.request; {
	case r.Exact:
		return marked(h, refusalMark)
	case r.Reliance != netstate.Unstated:
		return marked(h, relianceMarks+uint32(r.Reliance))
	}
	return h
}

// lockAwaiting returns the operation that a response names, locked, or nil.
func (e *Engine) lockAwaiting(h wire.Handle) *operation {
	index := h.Instance - e.instance
	if isMarked(h) {
		index = uint64(uint32(index))
	}
	if index >= uint64(len(e.partitions)) {
		return nil
	}
	all := &e.partitions[index].operations
	all.mu.Lock()
	op := all.awaiting.find(h.Object)
	if op == nil {
		all.mu.Unlock()
	}
	return op
}

// lockIfIs locks the operation, and reports true, if the operation still has that id.
func (op *operation) lockIfIs(id uint64) bool {
	op.mu.Lock()
	if op.id != id {
		op.mu.Unlock()
		return false
	}
	return true
}

// beginLocked makes an operation. Without a handler, its event goes to the caller that blocks in wait.
func (p *partition) beginLocked(r *Request, answerBuffers []Handle, handler Handler) (*operation, error) {
	e, all := p.engine, &p.operations
	if e.closed.Load() {
		return nil, lnd.ErrClosed
	}
	if err := all.quota.take(e); err != nil {
		return nil, err
	}
	op := all.free.get()
	if op == nil {
		op = p.newOperation()
	}

	all.lastID++
	op.id, op.handler = all.lastID, handler
	op.request = *r
	if r.PID == 0 {
		op.request.PID = wire.DefaultPID
	}
	if r.Timeout == 0 {
		op.request.Timeout = e.timeout()
	}
	op.answerBuffers = op.answerSpace[:0]
	for _, h := range answerBuffers { //nolint:staticcheck // appending them at once is a call into the runtime, even for none
		op.answerBuffers = append(op.answerBuffers, h)
	}
	if e.config.Latencies {
		op.began = e.Clock.Read()
	}
	all.all.Push(&op.node, op)
	all.deadlines.SetLocked(&op.deadline, op, op.request.Timeout)
	if r.Answered {
		all.awaiting.add(op)
	}
	return op, nil
}

// awaitAnswersLocked ties the operation, and the buffers that its target is to use, to the lane of a request that has left.
// It returns a resend, if that lane's link has been lost meanwhile.
func (op *operation) awaitAnswersLocked(m *outbound) *outbound {
	if m.lane.link == nil {
		return nil
	}
	for _, h := range op.answerBuffers {
		if b, ok := h.subject.(*buffer); ok {
			b.await(h.id, m)
		}
	}
	if !op.open {
		return nil
	}
	if lost := op.waiter.await(m, op.handle()); lost != nil {
		return op.answerLostLocked(m.lane.link, lost)
	}
	return nil
}

// shutLocked stops a response from finding the operation.
func (op *operation) shutLocked() {
	op.open = false
	op.waiter.leave(op.err == nil)
}

// endLocked fills a blank d with the operation's event, once no response is awaited and none of its messages is in progress.
func (op *operation) endLocked(d *delivery) {
	if op.open || op.sending != nil || op.receiving != nil {
		return
	}
	d.event.Kind, d.event.Last, d.event.Handle = EventSent, true, op.handle()
	if op.request.Type == wire.Get {
		d.event.Kind = EventFetched
	}
	if op.err == nil {
		d.event.Data = op.request.Buffer[:op.length]
		op.err = op.shortfallLocked()
	}
	d.event.Err = op.err
	if op.err != nil && op.departed && !op.refused && op.request.Portal != wire.PingPortal {
		d.event.Err = fmt.Errorf("%w (%w)", op.err, ErrUncertain)
	}
	blocking := op.handler == nil
	if blocking {
		d.handler = op.wake
	} else {
		d.handler, d.event.Partition = op.handler, op.partition.id()
	}
	op.leaveLocked(!blocking)
}

// shortfallLocked returns an error if the response covers less than the whole of a PUT or of an exact GET.
// A push is exempt, since a peer may truncate it to the size that it expects.
func (op *operation) shortfallLocked() error {
	r := &op.request
	mustBeWhole := r.Exact || (r.Type == wire.Put && r.Portal != wire.PingPortal)
	switch {
	case op.refused:
		return lnd.ErrNoMatch
	case mustBeWhole && op.length < len(r.Buffer):
		return fmt.Errorf("%w: %d of %d bytes", lnd.ErrTruncated, op.length, len(r.Buffer))
	}
	return nil
}

// leaveLocked undoes beginLocked.
func (op *operation) leaveLocked(recycle bool) {
	all := &op.partition.operations
	op.countLocked()
	if op.request.Answered {
		all.awaiting.remove(op)
	}
	op.node.Remove()
	all.deadlines.StopLocked(&op.deadline)
	all.quota.giveBack(op.partition.engine)
	op.id, op.request.Buffer, op.operationState = 0, nil, operationState{}
	if recycle {
		op.recycleLocked()
	}
}

func (op *operation) recycleLocked() {
	if !op.deadline.HasFired() {
		op.partition.operations.free.put(op, maxFree)
	}
}

func (op *operation) wait(ctx context.Context, h Handle) (int, error) {
	p := op.partition
	var e Event
	sched.Block(p.engine.config.World, func() {
		select {
		case e = <-op.done:
		case <-ctx.Done():
		}
	})
	if !e.Last {
		h.abort(context.Cause(ctx))
		sched.Block(p.engine.config.World, func() { e = <-op.done })
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	op.recycleLocked()
	return len(e.Data), e.Err
}

// Expire ends an operation that is overdue.
func (op *operation) Expire() {
	op.mu.Lock()
	if op.id == 0 || op.err != nil {
		op.mu.Unlock()
		return
	}
	cause := fmt.Errorf("%w waiting for %v: it is down or stalled, or has no buffer that matches", ErrTimeout, op.target.NID)
	if op.sending == nil {
		op.responseMissedLocked(cause)
	}
	op.abortAndUnlock(cause)
}

// responseMissedLocked blames the target for an answer that did not come. A gateway is not to blame for what lies beyond it.
func (op *operation) responseMissedLocked(cause error) {
	const trackGets, trackPuts = 1, 2
	e, l := op.partition.engine, op.waiter.lane
	op.partition.count(func(s *Stats) { s.ResponseTimeouts++ })
	kind := trackPuts
	if op.request.Type == wire.Get {
		kind = trackGets
	}
	tracked := e.Topology().Tunables.ResponseTracking&kind != 0
	if tracked && l != nil && l.link.Remote.NID == op.target.NID && !op.target.IsUser() {
		record(l.link, RemoteTimeout)
		e.charge(l.link, RemoteTimeout, cause)
	}
}

func (op *operation) abort(id uint64, cause error) {
	if op.lockIfIs(id) {
		op.abortAndUnlock(cause)
	}
}

func (op *operation) abortAndUnlock(cause error) {
	e := op.partition.engine
	e.later.Hold()
	op.failLocked(cause)
	var d delivery
	op.endLocked(&d)
	op.mu.Unlock()
	sched.Preempt(e.config.World)
	d.runLater(e)
}

// failLocked keeps the first cause, and stops the operation's messages.
func (op *operation) failLocked(cause error) {
	if op.err != nil {
		return
	}
	op.err = cause
	op.shutLocked()
	if m := op.sending; m != nil {
		op.err = m.explain(cause)
		m.interrupt(op.err, cancelGrace)
		m.withdraw(op.err)
	}
	if m := op.receiving; m != nil {
		m.interrupt(op.err, cancelGrace)
	}
}

func (op *operation) answerLost(id uint64, l *lane, cause error) {
	if !op.lockIfIs(id) {
		return
	}
	var (
		resend *outbound
		d      delivery
	)
	op.partition.engine.later.Hold()
	if op.waiter.lane == l {
		resend = op.answerLostLocked(l.link, cause)
		op.endLocked(&d)
	}
	op.mu.Unlock()
	if resend != nil {
		resend.send(nil)
	}
	d.runLater(op.partition.engine)
}

func (op *operation) answerLostLocked(link *netstate.Link, cause error) *outbound {
	return op.retryLocked(link, lnd.Result{Err: op.partition.engine.wrapPathLost(link, cause)})
}

func (op *operation) isIdleLocked() bool {
	return op.err == nil && op.sending == nil && op.receiving == nil
}

// retryLocked returns a new request for another path, if that is safe and there is one. Otherwise the operation fails.
func (op *operation) retryLocked(failed *netstate.Link, result lnd.Result) *outbound {
	r := &op.request
	if op.isIdleLocked() && errors.Is(result.Err, errMoved) {
		return op.moveLocked(failed)
	}
	safe := result.Unsent || r.Repeatable || r.Portal == wire.PingPortal // pings and pushes are harmless twice
	if safe && failed != nil && op.isIdleLocked() && blamesPath(result.Err) {
		if resend := op.resendLocked(failed, func(*netstate.Link) bool { return true }); resend != nil {
			return resend
		}
		if op.mayTryAgainLocked(failed, result) {
			return op.resendLocked(nil, func(*netstate.Link) bool { return true })
		}
	}
	op.failLocked(result.Err)
	return nil
}

// mayTryAgainLocked reports whether a request that found no other path may be resent on the link that failed. As in the kernel,
// it may if the peer is Multi-Rail, the link is still connected, and the request has not left.
func (op *operation) mayTryAgainLocked(failed *netstate.Link, result lnd.Result) bool {
	isRecoveryPing := op.request.SkipsCredits
	return failed.Works() && result.Unsent && !isRecoveryPing && op.partition.engine.Topology().HasSibling(failed)
}

// resendLocked returns a new request, if there is a path other than failed and its link passes a test.
func (op *operation) resendLocked(failed *netstate.Link, test func(*netstate.Link) bool) *outbound {
	e, r := op.partition.engine, &op.request
	path, ok := e.otherPath(r.pathRequest(), failed, op.resends)
	if !ok || !test(path.Link) || e.checkQueue(path.Link) != nil {
		return nil
	}
	op.resends++
	op.partition.count(func(s *Stats) { s.Resends++ })
	op.waiter.leave(false)
	return op.dispatchLocked(&path, e.pickLane(path.Link, r.wantedPartition()))
}

// moveLocked returns a new request for the path that is now best, which may be the old one. It uses up none of the resends.
func (op *operation) moveLocked(silent *netstate.Link) *outbound {
	e, r := op.partition.engine, &op.request
	path, err := e.Choose(r.pathRequest())
	if err != nil {
		op.failLocked(err)
		return nil
	}
	if path.Link != silent {
		op.partition.count(func(s *Stats) { s.Resends++ })
	}
	return op.dispatchLocked(&path, e.pickLane(path.Link, r.wantedPartition()))
}

func isNoMatch(err error) bool { return err != nil && errors.Is(err, lnd.ErrNoMatch) }
