package engine

import (
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/lnd"
)

// LeaveHandles reserves all but so many of the node's handles, since a test cannot afford millions.
func LeaveHandles(e *Engine, left int) { e.handles.Store(int64(maxHandles - left)) }

// ExpireLate is the call of a clock that was set aside just after it found a handle's deadline passed.
func ExpireLate(h Handle) { h.subject.(sched.Expirer).Expire() }

// LoseAnswerLate is the call of a goroutine that was set aside just after it found a handle waiting on a lost link.
func LoseAnswerLate(h Handle, link *netstate.Link, cause error) {
	h.subject.answerLost(h.id, lanesOf(link)[0].(*lane), &lnd.ConnError{Stage: lnd.StageEstablished, Err: cause})
}
