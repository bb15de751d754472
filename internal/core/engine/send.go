package engine

// The steps of a send, in the order of the functions below:
//
//  1. Start or Run makes the operation: the state of one PUT or GET, across its resends.
//  2. Choose picks a path, without a lock, and the path gives a lane (see lane.go) and so a partition.
//  3. dispatchLocked makes the request: the outbound message of one attempt.
//  4. The request takes a credit of its peer, and then one of its interface. Mostly its partition has both at hand. If not, it may wait for each.
//     If the interface is short of credits, a message for an unconnected or stalled peer skips the interface credit.
//  5. submit hands the request to the driver.
//  6. The driver calls Done. The operation now waits for its ACK or REPLY, is resent, or ends.
//  7. release counts the message, and returns its credits.
//
// An ACK, a REPLY and a message for another node join at step 4.

import (
	"context"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// Start begins an operation. Unless Start returns an error, handler gets exactly one event.
// The buffers in answerBuffers are detached if the path that has carried the request is lost.
func (e *Engine) Start(r *Request, answerBuffers []Handle, handler Handler) (Handle, error) {
	if e.closed.Load() {
		return Handle{}, lnd.ErrClosed
	}
	var path paths.Path
	wanted := r.pathRequest()
	err := e.choose(&path, &wanted, r.knownPeer())
	if err == nil {
		err = e.checkQueue(path.Link)
	}
	if err != nil {
		return Handle{}, err
	}

	l := e.pickLane(path.Link, r.wantedPartition())
	mu := &l.partition.operations.mu
	mu.Lock()
	op, err := l.partition.beginLocked(r, answerBuffers, handler)
	if err != nil {
		mu.Unlock()
		return Handle{}, err
	}
	h, m := op.handle(), op.dispatchLocked(&path, l)
	mu.Unlock()

	if handler != nil {
		m.send(nil)
		return h, nil
	}
	// A caller who is about to block writes its own request, which saves a wake-up.
	m.send(&op.batch)
	op.batch.Flush()
	return h, nil
}

// Run starts an operation, waits for it, and returns the length of its data.
// If ctx ends, Run aborts the operation and still waits, since the buffer may be in use.
func (e *Engine) Run(ctx context.Context, r *Request, answerBuffers []Handle) (int, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	h, err := e.Start(r, answerBuffers, nil)
	if err != nil {
		return 0, err
	}
	return h.subject.(*operation).wait(ctx, h)
}

// Choose picks a path, and adds the destination to the peer table if it is on a local net.
func (e *Engine) Choose(r paths.Request) (path paths.Path, err error) {
	err = e.choose(&path, &r, nil)
	return path, err
}

// choose fills a blank path. named is the destination's entry in the peer table, if the caller has it.
func (e *Engine) choose(path *paths.Path, r *paths.Request, named *netstate.Remote) (err error) {
	t := e.Topology()
	if t.IsSelf(r.To) && !dialsItself(t, r) {
		path.From, path.To = r.To, r.To
		return nil
	}
	if named == nil {
		named = e.Peers.Find(r.To)
	}
	if named == nil && t.HasNet(r.To.Net()) {
		if named, err = e.Peers.Get(r.To); err != nil {
			e.limitReached(PeerTableLimit, r.To)
			return err
		}
	}
	if named != nil {
		named.Touch()
	}

	err = t.Choose(path, r, named)
	if err == nil && path.Sticky && path.Peer.State.Source.Load() != path.Link.Local {
		path.Peer.State.Source.Store(path.Link.Local)
	}
	return err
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
	m := l.lockOutbound()
	h := &m.Header
	h.Dst, h.Src = wire.Process{NID: path.To, PID: r.PID}, wire.Process{NID: path.From, PID: e.config.PID}
	h.Type, h.Handle = r.Type, wire.NoAck()
	h.MatchBits, h.HeaderData, h.Portal, h.Offset = r.MatchBits, r.HeaderData, r.Portal, r.Offset
	if r.Type == wire.Put {
		h.Length, h.Count = uint32(len(r.Buffer)), 0
		op.length = len(r.Buffer)
	} else {
		h.Length, h.Count = 0, uint32(len(r.Buffer))
	}
	if r.Answered {
		h.Handle = op.wireHandle()
	}
	if r.Type == wire.Put || r.Exact {
		m.Data = r.Buffer
	}

	isTraffic := path.Link != nil && r.Portal != wire.PingPortal && !h.Dst.IsUser()
	hasChoice := isTraffic && !r.onlyVia && (!r.Source.IsValid() || path.Link.Remote != path.Peer)
	m.Owner, m.operation, m.owner, m.hasHandler = (*request)(m), op, op.handle(), op.handler != nil
	m.Hop, m.FullSize = path.Hop(h.Dst.PID), r.FullSize
	m.resendClass, m.skipsCredits, m.movable = op.resendClassLocked(hasChoice), r.SkipsCredits, hasChoice
	m.enlistAndUnlock() // the operation's deadline covers the message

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

// send takes a message through the fault rules and its credits to its driver. The caller holds no lock. batch is the caller's, or nil.
func (m *outbound) send(batch *lnd.Batch) {
	if m.hasBothCredits {
		m.submit(batch)
	} else if !m.injectFault() {
		m.takePeerCredit(batch)
	}
}

func (m *outbound) submit(batch *lnd.Batch) {
	var err error
	if link := m.lane.link; link != nil && link.Status().Losses != m.losses {
		err = m.lostMeanwhile()
	}
	if err == nil {
		err = m.lane.ni.Driver.Send(&m.Message, batch)
	}
	if err != nil {
		m.finishLater(lnd.Result{Err: err, Unsent: true})
	}
}

// request is an outbound PUT or GET.
type request outbound

// Done implements [lnd.Owner].
func (r *request) Done(result lnd.Result, batch *lnd.Batch) {
	m, op := (*outbound)(r), r.operation
	e, defersHandler := op.partition.engine, m.hasHandler && batch != nil && batch.OfCaller
	if defersHandler {
		e.later.Hold()
	}
	m.blame(&result, m.skipsCredits)
	var d delivery
	op.mu.Lock()
	resend := op.requestEndedLocked(m, &result)
	op.endLocked(&d)
	op.mu.Unlock()
	m.release(&result)
	if resend != nil {
		resend.send(batch)
	}
	if defersHandler {
		d.runLater(e)
	} else {
		d.run(e)
	}
}

// requestEndedLocked records the driver's result for request m, and returns the resend if there is one.
func (op *operation) requestEndedLocked(m *outbound, result *lnd.Result) *outbound {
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
		return op.retryLocked(m.lane.link, *result)
	}
	return nil
}

// release counts and frees an outbound message, and returns its credits. The caller holds no lock.
func (m *outbound) release(result *lnd.Result) {
	l, p := m.lane, m.lane.partition
	if result.Err == nil {
		m.noteSuccess(result.Fetched, result.Fetched)
	}
	if result.Err == nil && m.hasPeerCredit {
		p.engine.progress(l.link)
	}

	p.mu.Lock()
	if result.Err == nil {
		m.countSentLocked(result)
	}
	owesInterface := m.interfaceCredit == creditHeld && !l.share.credits.KeepLocked(credits.Credit{})
	owesPeer := m.hasPeerCredit && !l.peerCredits.KeepLocked(credits.Credit{})
	m.freeLocked()
	p.mu.Unlock()

	if owesInterface {
		l.ni.Credits.Return(&l.share.credits, credits.Credit{})
	}
	if owesPeer {
		l.link.Remote.State.Credits.Return(&l.peerCredits, credits.Credit{})
	}
}
