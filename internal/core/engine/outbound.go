package engine

import (
	"cmp"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// outbound is a message on its way out. send.go has its steps.
type outbound struct {
	message
	outboundState
	laneNode                    container.Node[*outbound] // guarded by the partition's mutex
	peerTicket, interfaceTicket credits.Ticket[credits.Credit]
	_                           cpu.CacheLinePad
}

type outboundState struct {
	madeAt          time.Duration // on the engine's clock, as of its last tick
	timeout         time.Duration // 0 is none
	owner           Handle        // its operation, if it has one
	losses          uint32        // the link's Status.Losses when the message was made
	skipsCredits    bool          // it takes no credits: see Request.SkipsCredits
	movable         bool          // it could have taken another path
	checkStandbys   bool          // it is the first message of this tick on its lane
	hasHandler      bool          // its end may run a program's handler
	hasBothCredits  bool          // it got its credits when it was made
	hasPeerCredit   bool          // only the goroutine that is advancing the message uses this
	interfaceCredit creditState   // guarded by the partition's mutex, since a stall may take the credit back
	isExcess        bool          // it counts in the engine's excessAnswers
}

// lockOutbound locks the lane's partition, and returns a blank message. The caller fills that in, and calls enlistAndUnlock.
func (l *lane) lockOutbound() *outbound {
	p := l.partition
	p.mu.Lock()
	m := p.freeOutbound.get()
	if m == nil {
		m = new(outbound)
		m.self = m
	}
	m.beginLocked(l)
	m.outboundState = outboundState{}
	return m
}

// enlistAndUnlock puts a new message in its lane, where others can see it, and gives it the credits that are at hand.
func (m *outbound) enlistAndUnlock() {
	l, p := m.lane, m.lane.partition
	m.Partition, m.Outlet = p.index, nil
	l.outbound.Push(&m.laneNode, m)
	sending := l.sending.Add(1)
	l.queuedBytes += uint64(m.Header.Length)
	if l.link != nil {
		if m.Hop.PID == wire.DefaultPID {
			m.Outlet = &l.outlet
		}
		m.losses = l.link.Status().Losses
		l.noteSendLocked(m, sending == 1)
		m.Confirm = l.hasSibling && (m.transit != nil || m.Header.Handle == wire.NoAck())
		m.takeCachedCreditsLocked()
	}
	m.startClockLocked()
	p.mu.Unlock()
}

// startClockLocked gives a forwarded message its deadline only once it has its credits, since its endpoints may have longer timeouts than this node.
func (m *outbound) startClockLocked() {
	m.setOutstandingLocked()
	if m.timeout != 0 && (m.transit == nil || m.interfaceCredit != creditLacking) {
		m.expireAfterLocked(m.timeout)
	}
}

func (m *outbound) freeLocked() {
	l := m.lane
	m.laneNode.Remove()
	l.sending.Add(-1)
	if m.movable {
		l.recordWaitLocked(m.madeAt)
	}
	l.queuedBytes -= uint64(m.Header.Length)
	if m.endLocked() {
		l.partition.freeOutbound.put(m, maxFree)
	}
}

func (m *outbound) finishLater(result lnd.Result) {
	p := m.lane.partition
	p.mu.Lock()
	m.ended = true // it has nothing left to cut off
	p.mu.Unlock()
	p.engine.later.Post(func() { m.Owner.Done(result, nil) })
}

// withdraw fails a message if none of it has left. The message is marked noRecycle, or the caller holds the operations' lock.
func (m *outbound) withdraw(cause error) bool {
	l := m.lane
	withdrawn := m.endDelay()
	if !withdrawn && l.link != nil {
		withdrawn = l.link.Remote.State.Credits.Withdraw(&m.peerTicket) || l.ni.Credits.Withdraw(&m.interfaceTicket)
	}
	withdrawn = withdrawn || l.ni.Driver.Recall(&m.Message)
	if withdrawn {
		m.finishLater(lnd.Result{Err: cause, Unsent: true})
	}
	return withdrawn
}

// endDelay reports whether a fault rule was holding the message, which is then the caller's to move on.
func (m *outbound) endDelay() bool {
	p := m.lane.partition
	p.mu.Lock()
	defer p.mu.Unlock()
	delayed := m.notBefore != 0
	m.notBefore = 0
	return delayed
}

// Expire takes back or cuts off a message that is overdue or aborted, or lets go one that a fault rule has held.
func (m *outbound) Expire() {
	p := m.lane.partition
	p.mu.Lock()
	if m.ended || m.isDelayedLocked() {
		p.mu.Unlock()
		return
	}
	cause := cmp.Or(m.aborted, ErrTimeout)
	resumes := m.notBefore != 0 && m.aborted == nil
	if resumes {
		m.notBefore = 0
		m.startClockLocked()
	}
	p.mu.Unlock()
	if resumes {
		m.takePeerCredit(nil)
	} else if !m.withdraw(cause) {
		m.cutOff()
	}
}

// explain adds to cause where the attempt to connect stands, if that is what the message waits for.
func (m *outbound) explain(cause error) error {
	if cause == lnd.ErrClosed { //nolint:errorlint // it is passed bare
		return cause
	}
	if pending := m.lane.ni.Driver.Pending(m.Hop); pending != nil {
		return markedError{pending, cause}
	}
	return cause
}
