package engine

import (
	"errors"
	"fmt"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/lnd"
)

var (
	// errMoved ends a message that has not left, so that its path is chosen again. It counts as no failure.
	errMoved  = errors.New("the message has moved off a silent path")
	errSilent = fmt.Errorf("%w: the path is silent while another works", ErrTimeout)
)

// MarkSuspect marks a link that is silent while another answers, so that path choice avoids it until the peer is heard on it again.
// Queued messages move to other paths, and repeatable requests are resent. The monitor calls it at each tick of the silence.
func (e *Engine) MarkSuspect(link *netstate.Link) {
	if link.Heard.Time() >= e.Clock.Now() {
		return
	}
	t, isNews := e.Topology(), !link.Status().Suspect()
	if isNews { // a new status at each tick would have a stalled lane's queue walked as often
		e.Observe(link, netstate.Silence)
	}
	if t.Tunables.HealthSensitivity == 0 {
		return
	}
	lost := markedError{&lnd.ConnError{Peer: link.Remote.NID, Stage: lnd.StageEstablished, Err: errSilent}, ErrPathLost}
	for _, l := range lanesOf(link) {
		l.(*lane).moveQueued(lost)
		l.(*lane).repeatAwaited()
	}
	failWaiters(link, lost, hasRetryingCaller)
	if g := t.Routes.GatewayOf(link.Remote); g != nil && isNews && link.Status().Connected() {
		failAnswersThrough(t, g, link, lost, hasRetryingCaller)
	}
	if !isNews && holdsOnlyRepeatables(link) {
		e.Abandon(link, errSilent)
	}
}

func hasRetryingCaller(w *waiter) bool { return w.resendClass == callerRetries }

// moveQueued takes back the unsent messages that could use another path.
// If a request has begun to leave and its caller retries, moveQueued aborts the operation.
func (l *lane) moveQueued(lost error) {
	type movable struct {
		*outbound
		operation Handle
	}
	container.Walk(&l.outbound, &l.partition.mu, func(m *outbound) (movable, bool) {
		picked := m.movable && !m.ended && m.aborted == nil
		m.noRecycle = m.noRecycle || picked
		return movable{m, m.owner}, picked
	}, func(m movable) {
		if !m.withdraw(errMoved) && m.resendClass == callerRetries {
			m.operation.abort(lost)
		}
	})
}

// repeatAwaited sends the repeatable requests that await an answer over the lane once more, on another path.
func (l *lane) repeatAwaited() {
	container.Walk(&l.waiters, &l.partition.mu,
		func(w *waiter) (Handle, bool) { return w.handle, w.resendClass == repeatable },
		func(h Handle) {
			if op, ok := h.subject.(*operation); ok {
				op.repeat(h.id, l)
			}
		})
}

// repeat resends the request over a link that answers, if there is one. The first answer to either request ends the operation.
func (op *operation) repeat(id uint64, silent *lane) {
	if !op.lockIfIs(id) {
		return
	}
	var resend *outbound
	if op.waiter.lane == silent && op.isIdleLocked() {
		resend = op.resendLocked(silent.link, (*netstate.Link).IsResponsive)
	}
	op.mu.Unlock()
	if resend != nil {
		resend.send(nil)
	}
}

// holdsOnlyRepeatables reports whether closing the link's connections would free a repeatable transfer, and lose nothing else.
// A transfer that has begun keeps its buffer until its connection closes, so only closing lets it be resent.
func holdsOnlyRepeatables(link *netstate.Link) bool {
	frees, loses := false, false
	eachLane([]*netstate.Link{link}, func(l *lane) {
		mayBeInSocket := l.lastPut >= link.Heard.Time()
		frees = frees || l.byResendClass[repeatable] > 0
		loses = loses || l.byResendClass[atMostOnce] > 0 || mayBeInSocket
	})
	return frees && !loses
}
