package engine

// The steps of a send, in the order of the functions below:
//
//  1. Start or Run makes the operation: the state of one PUT or GET, across its resends.
//  2. Choose picks a path, without a lock, and the path gives a lane (see lane.go) and so a partition.
//  3. dispatchLocked makes the request: the outbound message of one attempt.
//  4. The request takes a credit of its peer, and then one of its interface. It may wait for each.
//     If the interface is short of credits, a message for an unconnected or stalled peer skips the interface credit.
//  5. submit hands the request to the driver.
//  6. The driver calls Done. The operation now waits for its ACK or REPLY, is resent, or ends.
//  7. release counts the message, and returns its credits.
//
// An ACK, a REPLY and a message for another node join at step 4.

import (
	"cmp"
	"context"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// Start begins an operation. Unless Start returns an error, handler gets exactly one event.
// The buffers in answers are detached if the path that has carried the request is lost.
func (e *Engine) Start(r *Request, answers []Handle, handler Handler) (Handle, error) {
	if e.closed.Load() {
		return Handle{}, lnd.ErrClosed
	}
	path, err := e.Choose(r.pathRequest())
	if err == nil {
		err = e.checkQueue(path.Link)
	}
	if err != nil {
		return Handle{}, err
	}
	l := e.pickLane(path.Link, r.wantedPartition())
	op := l.partition.newOperation()
	op.mu.Lock()
	if err := op.beginLocked(r, answers, handler); err != nil {
		op.mu.Unlock()
		return Handle{}, err
	}
	h, m := op.handle(), op.dispatchLocked(&path, l)
	op.mu.Unlock()
	m.send()
	return h, nil
}

// Run is Start that waits for the event, even if ctx ends. It returns the length of the data.
func (e *Engine) Run(ctx context.Context, r *Request, answers []Handle) (int, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	h, err := e.Start(r, answers, nil)
	if err != nil {
		return 0, err
	}
	return h.subject.(*operation).wait(ctx, h)
}

// Choose picks a path, and adds the destination to the peer table if it is on a local net.
func (e *Engine) Choose(r paths.Request) (paths.Path, error) {
	t := e.Topology()
	if t.IsSelf(r.To) && !dialsItself(t, &r) {
		return paths.Path{From: r.To, To: r.To}, nil
	}
	named := e.Peers.Find(r.To)
	if named == nil && t.HasNet(r.To.Net()) {
		var err error
		if named, err = e.Peers.Get(r.To); err != nil {
			e.limitReached(PeerTableLimit, r.To)
			return paths.Path{}, err
		}
	}
	if named != nil {
		named.Touch()
	}
	path, err := t.Choose(r, named)
	if err == nil && path.Sticky && path.Peer.State.Source.Load() != path.Link.Local {
		path.Peer.State.Source.Store(path.Link.Local)
	}
	return path, err
}

// dialsItself reports whether a message for the node itself is to take a connection, and not loopback.
func dialsItself(t *paths.Topology, r *paths.Request) bool {
	local := t.Local(r.To)
	if !r.IsPing || local == nil || local.Down() != nil || !t.Allows(r.To) || t.Transient {
		return false
	}
	driver, ok := local.Host.(*LocalNI).Driver.(interface{ ReachesItself() bool })
	isFromItsNet := !r.Source.IsValid() || (r.Source.Net() == r.To.Net() && r.Source.IsLarge() == r.To.IsLarge())
	return ok && driver.ReachesItself() && isFromItsNet
}

// dispatchLocked makes an operation's request for a path. The caller sends the request after unlocking the operation.
func (op *operation) dispatchLocked(path *paths.Path, l *lane) *outbound {
	e, r := op.partition.engine, &op.request
	h := lnd.Header{
		Dst: lnd.Process{NID: path.To, PID: cmp.Or(r.PID, lnd.DefaultPID)}, Src: lnd.Process{NID: path.From, PID: e.config.PID},
		Type: r.Type, Handle: lnd.NoAck(), MatchBits: r.MatchBits, HeaderData: r.HeaderData, Portal: r.Portal, Offset: r.Offset,
	}
	if r.Type == lnd.Put {
		h.Length = uint32(len(r.Buffer))
		op.length = len(r.Buffer)
	} else {
		h.Count = uint32(len(r.Buffer))
	}
	if r.Answered {
		h.Handle = op.wireHandle()
	}
	isTraffic := path.Link != nil && r.Portal != wire.PingPortal && !h.Dst.IsUser()
	hasChoice := isTraffic && !r.onlyVia && (!r.Source.IsValid() || path.Link.Remote != path.Peer)
	// The operation's deadline covers this message.
	m := l.newOutbound(path.Hop(h.Dst.PID), &h, &sendTerms{
		resendClass: op.resendClassLocked(hasChoice), skipsCredits: r.SkipsCredits, movable: hasChoice, owner: op.handle(),
	})
	m.Owner, m.operation, m.FullSize = (*request)(m), op, r.FullSize
	if r.Type == lnd.Put || r.Exact {
		m.Data = r.Buffer
	}
	op.sending, op.open, op.target = m, r.Answered, h.Dst
	if hasChoice {
		e.recordChoice(path, m)
	}
	if isTraffic && !r.onlyVia {
		e.noteFirstContact(path)
	}
	return m
}

func (op *operation) resendClassLocked(hasChoice bool) resendClass {
	switch r := &op.request; {
	case r.Portal == wire.PingPortal:
		return pingOrPush
	case r.CallerRetries && hasChoice:
		return callerRetries
	case r.Repeatable && hasChoice && op.resends < op.partition.engine.Topology().Tunables.Retries:
		return repeatable
	}
	return atMostOnce
}

// send takes a message through the fault rules and its credits to its driver. The caller holds no lock.
func (m *outbound) send() {
	if !m.injectFault() {
		m.takePeerCredit()
	}
}

func (m *outbound) takePeerCredit() {
	l := m.lane
	if l.link == nil || m.skipsCredits {
		m.submit()
	} else if _, ok := l.link.Remote.State.Credits.Take(l.index, &m.peerTicket, (*peerCreditWaiter)(m)); ok {
		m.takeInterfaceCredit()
	}
}

type peerCreditWaiter outbound

func (w *peerCreditWaiter) Grant(credits.Credit) { (*outbound)(w).takeInterfaceCredit() }

func (m *outbound) takeInterfaceCredit() {
	m.hasPeerCredit = true
	l := m.lane
	// Skip the interface credit, or a few dozen dead peers would hold them all.
	if !m.isFlowing() && l.ni.isShortOfCredits() {
		m.waiveInterfaceCredit()
		return
	}
	if credit, ok := l.ni.Credits.Take(l.partition.index, &m.interfaceTicket, (*interfaceCreditWaiter)(m)); ok {
		(*interfaceCreditWaiter)(m).Grant(credit)
	}
}

func (m *outbound) waiveInterfaceCredit() {
	m.interfaceCredit.Store(creditWaived)
	m.submit()
}

// isFlowing reports whether the peer can be expected to take the message soon.
func (m *outbound) isFlowing() bool {
	status := m.lane.link.Status()
	return (status.Connected() || m.Hop.IsUser()) && status.Flow == netstate.Flowing
}

type interfaceCreditWaiter outbound

func (w *interfaceCreditWaiter) Grant(credits.Credit) {
	w.interfaceCredit.Store(creditHeld)
	(*outbound)(w).submit()
}

func (m *outbound) submit() {
	// A forwarded message gets its deadline only after its wait for credits, since its endpoints may have longer timeouts than this node.
	if p := m.lane.partition; m.transit != nil {
		p.mu.Lock()
		m.expireAfterLocked(p.engine.timeout())
		p.mu.Unlock()
	}
	err := m.lostMeanwhile()
	if err == nil {
		err = m.lane.ni.Driver.Send(&m.Message)
	}
	if err != nil {
		m.finishLater(lnd.Result{Err: err, Unsent: true})
	}
}

// request is an outbound PUT or GET.
type request outbound

// Done implements [lnd.Owner].
func (r *request) Done(result lnd.Result) {
	m, op := (*outbound)(r), r.operation
	result.Err = m.blame(result, m.skipsCredits)
	var d delivery
	op.mu.Lock()
	resend := op.requestEndedLocked(m, result)
	op.endLocked(&d)
	op.mu.Unlock()
	m.release(result)
	if resend != nil {
		resend.send()
	}
	d.run(op.partition.engine)
}

// requestEndedLocked records the driver's result for request m, and returns the resend if there is one.
func (op *operation) requestEndedLocked(m *outbound, result lnd.Result) *outbound {
	op.sending = nil
	// "No match" proves that this try had no effect, but says nothing of an earlier one.
	op.departed = op.departed || (!result.Unsent && !isNoMatch(result.Err))
	answered := op.request.Answered && !op.open && op.err == nil
	switch {
	case result.Fetched:
		op.length = result.Length
		op.shutLocked()
	case result.Err == nil:
		return op.awaitAnswersLocked(m)
	case !answered:
		return op.retryLocked(m.lane.link, result)
	}
	return nil
}

// release counts and frees an outbound message, and returns its credits. The caller holds no lock.
func (m *outbound) release(result lnd.Result) {
	l, p := m.lane, m.lane.partition
	hasPeerCredit := m.hasPeerCredit
	hasInterfaceCredit := m.interfaceCredit.Swap(creditLacking) == creditHeld
	if result.Err == nil {
		m.noteSuccess(result.Fetched, result.Fetched)
	}
	if result.Err == nil && hasPeerCredit {
		p.engine.progress(l.link)
	}
	p.mu.Lock()
	if result.Err == nil {
		m.countSentLocked(result)
	}
	m.freeLocked()
	p.mu.Unlock()
	if hasInterfaceCredit {
		l.ni.Credits.Return(p.index, credits.Credit{})
	}
	if hasPeerCredit {
		l.link.Remote.State.Credits.Return(l.index, credits.Credit{})
	}
}
