package lnet

import (
	"errors"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// markedError adds a sentinel to an error, and leaves its text alone.
type markedError struct {
	error
	mark error
}

func (e markedError) Unwrap() []error { return []error{e.error, e.mark} }

// markLostLocked adds [ErrPathLost] to a link's failure, if that is true.
func (n *Node) markLostLocked(l *link, err error) error {
	if _, lost := errors.AsType[*ConnError](err); lost && n.alternativeLocked(l) != nil {
		return markedError{err, ErrPathLost}
	}
	return err
}

// otherPathLocked finds where a message that has been resent so often can go in place of a link.
func (n *Node) otherPathLocked(w wish, failed *link, resends int) (p path, ok bool) {
	if t := n.config.Tunables; failed == nil || n.closed || resends >= t.Retries || t.HealthSensitivity == 0 {
		return p, false
	}
	w.avoid = failed
	p, err := n.chooseLocked(w)
	return p, err == nil && p.link != nil && !p.link.offSubnet
}

// resendLocked starts an operation again on another path, if that is safe, and
// returns its request if that can go at once. Pings and pushes are harmless twice.
func (n *Node) resendLocked(d *descriptor, failed *link, cause error, unsent bool) (ready *message, resent bool) {
	safe := unsent || d.op.repeatable || d.op.to.Portal == wire.PingPortal
	if !safe || d.err != nil || d.request != nil || !blamesPath(cause) {
		return nil, false
	}
	p, ok := n.otherPathLocked(d.op.wish(), failed, d.resends)
	if !ok || checkQueueLocked(p.link) != nil {
		return nil, false
	}
	d.resends++
	n.stats.Resends++
	d.unfollow()
	return n.dispatchLocked(d, &p), true
}

// answerLostLocked deals with an operation or a buffer whose answer was to come over a link that is lost.
func (n *Node) answerLostLocked(d *descriptor, l *link, cause error) {
	if d.kind != EventDetached {
		if ready, resent := n.resendLocked(d, l, cause, false); resent {
			n.later.Post(ready.submit)
			return
		}
	}
	n.abortLocked(d, n.markLostLocked(l, cause))
	if d.kind != 0 {
		d.deadline = 0 // a transfer that uses the buffer over another link is not to be cut off
	}
}

// progressLocked records the end of an operation's request, or of its REPLY. It returns a resend that can go now.
func (n *Node) progressLocked(d *descriptor, m *message, result lnd.Result) *message {
	isRequest := m == d.request
	if isRequest {
		d.request, d.departed = nil, d.departed || !result.Unsent
	}
	switch {
	case result.Fetched:
		d.length = result.Length
		d.shut()
	case result.Err == nil:
		if isRequest && m.link != nil {
			n.awaitLocked(d, m)
		}
	case isRequest && d.op.answered && !d.open && d.err == nil: // its answer has come
	default:
		if ready, resent := n.resendLocked(d, m.link, result.Err, result.Unsent); resent {
			return ready
		}
		if d.err == nil {
			d.err = result.Err
		}
		d.shut()
	}
	return nil
}

// awaitLocked ties all that waits for an answer to the link over which its request has gone.
func (n *Node) awaitLocked(d *descriptor, m *message) {
	l := m.link
	await := func(waiter *descriptor) {
		if waiter == nil || !waiter.open {
			return
		}
		if waiter.follow(l, m.Hop.PID); m.losses != l.losses && l.failure != nil {
			n.answerLostLocked(waiter, l, l.failure)
		}
	}
	for _, h := range d.op.awaits {
		if buffer := n.findLocked(h.object); buffer != nil && buffer.kind == EventDetached {
			await(buffer)
		}
	}
	await(d)
}

// rehomeSoonLocked moves the messages that are queued for lost links. One look serves all that are lost together.
func (n *Node) rehomeSoonLocked() {
	if n.rehoming {
		return
	}
	n.rehoming = true
	n.later.Post(func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.rehoming = false
		for _, m := range n.messages.all {
			n.rehomeLocked(m)
		}
	})
}

// rehomeLocked takes back a message that waits for a lost link while another works, so that it is resent or fails now.
func (n *Node) rehomeLocked(m *message) {
	if l := m.link; m.role == sending && l != nil && l.failure != nil && m.losses != l.losses && n.alternativeLocked(l) != nil {
		n.withdrawLocked(m, l.failure)
	}
}
