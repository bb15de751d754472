package lnet

import (
	"fmt"

	"github.com/lnetd/lnetd/lnd"
)

// maxQueuedPerPeer bounds the messages that wait for one peer NI's credits.
const maxQueuedPerPeer = 1 << 16

type role uint8

const (
	idle      role = iota
	sending        // a request or a response
	receiving      // a payload is arriving
	serving        // the driver answers a GET directly
	holding        // receiving, for a lazy portal
	learning       // receiving a push
)

// progress is how far an outgoing message has come. It holds the credits before that point.
type progress uint8

const (
	delayed progress = iota // by a fault rule
	wantsPeerCredit
	wantsNICredit
	inDriver
)

// message is one transfer, in or out. The node's mutex guards it, except for what the driver reads.
type message struct {
	lnd.Message
	node *Node
	passage
}

// passage is what a message forgets when it is recycled.
type passage struct {
	role       role
	progress   progress
	withdrawn  bool   // its Done is on the way
	cutOff     bool   // its connection has been reset for it
	unmetered  bool   // it takes no credits
	parks      uint8  // reasons for Parked
	losses     uint32 // of its link, when it was given that
	ni         *netIf
	link       *link // nil on loopback
	descriptor *descriptor
	deadline   ticks
	notBefore  ticks // if a fault rule holds it
	event      Event // for an attached buffer
	transit    transit
}

func (n *Node) newMessageLocked(ni *netIf, l *link, hop Process, h *lnd.Header, role role) *message {
	m, fresh := n.messages.get()
	if fresh {
		m.node, m.Owner = n, m
	}
	m.setLink(ni, l)
	m.Hop, m.Header, m.role, m.deadline = hop, *h, role, n.clock.after(n.config.Timeout)
	n.stats.MaxMessages = max(n.stats.MaxMessages, uint64(n.messages.inUse()))
	return m
}

func (m *message) setLink(ni *netIf, l *link) {
	if m.ni, m.link, m.Shortcut = ni, l, nil; l != nil {
		m.losses, m.Shortcut = l.losses, &l.shortcut
	}
}

// parkLocked has the driver hold an incoming message back, until as many calls of unparkLocked.
func (m *message) parkLocked() {
	m.parks++
	m.deadline = 0
	m.Parked.Store(true)
}

func (m *message) unparkLocked() {
	if m.parks--; m.parks == 0 {
		m.deadline = m.node.clock.after(m.node.config.Timeout)
		m.Parked.Store(false)
		m.ni.driver.Resume(m.Hop)
	}
}

func (n *Node) freeMessageLocked(m *message) {
	if m.parks > 0 {
		m.Parked.Store(false)
	}
	m.passage, m.Data, m.Stale = passage{}, nil, false
	n.messages.put(m)
	if n.closed {
		n.quiet.Broadcast()
	}
}

func checkQueueLocked(l *link) error {
	if l != nil && l.peer.State.budget.Level().Available <= -maxQueuedPerPeer {
		return fmt.Errorf("%w: %d messages wait for %v", ErrOverloaded, maxQueuedPerPeer, l.peer.NID)
	}
	return nil
}

// takeCreditsLocked returns m if it can go to its driver now, and nil if it has to wait.
func (m *message) takeCreditsLocked() *message {
	if len(m.node.faults) > 0 && m.node.spoilLocked(m) {
		return nil
	}
	return m.queueLocked()
}

func (m *message) takesCredits() bool { return m.link != nil && !m.unmetered }

func (m *message) queueLocked() *message {
	m.progress = wantsPeerCredit
	if m.takesCredits() && !m.link.peer.State.budget.Take(m) {
		return nil
	}
	return m.takeNICreditLocked()
}

func (m *message) takeNICreditLocked() *message {
	m.progress = wantsNICredit
	if m.takesCredits() && !m.ni.budget.Take(m) {
		return nil
	}
	return m.clearedLocked()
}

func (m *message) clearedLocked() *message {
	if m.progress = inDriver; m.inTransit() {
		m.deadline = m.node.clock.after(m.node.config.Timeout)
	}
	return m
}

// returnCreditsLocked returns the messages, if any, that can go in m's place.
func (m *message) returnCreditsLocked() (first, second *message) {
	if !m.takesCredits() {
		return nil, nil
	}
	if m.progress == inDriver {
		if next, ok := m.ni.budget.Return(); ok {
			first = next.clearedLocked()
		}
	}
	if m.progress >= wantsNICredit {
		if next, ok := m.link.peer.State.budget.Return(); ok {
			second = next.takeNICreditLocked()
		}
	}
	return first, second
}

// submit hands a message, if there is one, to its driver. The node's mutex is not held.
func (m *message) submit() {
	if m == nil {
		return
	}
	if err := m.ni.driver.Send(&m.Message); err != nil {
		m.finishLater(lnd.Result{Err: err, Unsent: true})
	}
}

func (m *message) finishLater(result lnd.Result) { m.node.later.Post(func() { m.Done(result) }) }

// withdrawLocked fails an outgoing message if none of it has left.
func (n *Node) withdrawLocked(m *message, cause error) bool {
	if m.withdrawn || m.role != sending {
		return m.withdrawn
	}
	switch m.progress {
	case delayed:
		m.withdrawn = true
	case wantsPeerCredit:
		m.withdrawn = m.link.peer.State.budget.Withdraw(m)
	case wantsNICredit:
		m.withdrawn = m.ni.budget.Withdraw(m)
	case inDriver:
		m.withdrawn = m.ni.driver.Recall(&m.Message)
	}
	if m.withdrawn {
		m.finishLater(lnd.Result{Err: cause, Unsent: true})
	}
	return m.withdrawn
}

// explain adds to cause where the attempt to connect stands, if that is what m waits for.
func (m *message) explain(cause error) error {
	if pending := m.ni.driver.Pending(m.Hop); pending != nil && cause != ErrClosed { //nolint:errorlint // it is passed bare
		return markedError{pending, cause}
	}
	return cause
}

// Done implements [lnd.Owner].
func (m *message) Done(result lnd.Result) {
	n, d := m.node, m.descriptor
	var (
		ready   [3]*message
		handler Handler
		goesOn  bool // to its next hop
		more    bool // the event is not the descriptor's last
	)
	n.mu.Lock()
	if result.Err == nil {
		n.countLocked(m, result)
	} else {
		result.Err = n.failedLocked(m, result)
	}
	if m.role == sending {
		ready[0], ready[1] = m.returnCreditsLocked()
	}
	if m.inTransit() {
		ready[2], goesOn = n.passOnLocked(m, result)
	} else if m.role != sending {
		ready[0] = n.arrivedLocked(m, result.Err)
	}
	e := m.event
	if d != nil {
		if e.Kind == 0 {
			ready[2] = n.progressLocked(d, m, result)
		} else if e.Err = result.Err; e.Err != nil {
			e.Data = nil
		}
		d.busy--
		if handler = n.endLocked(d, &e); handler == nil && d.kind == EventDetached {
			handler, more = d.handler, true
			d.handling++
		}
	}
	if !more && !goesOn {
		n.freeMessageLocked(m)
	}
	n.mu.Unlock()
	for _, next := range ready {
		next.submit()
	}
	if handler != nil {
		handler(e)
	}
	if more {
		m.handled(d)
	}
}

// handled follows an event that was not an attached buffer's last. If the buffer ended meanwhile, that one is due.
func (m *message) handled(d *descriptor) {
	n := m.node
	var e Event
	n.mu.Lock()
	d.handling--
	handler := n.endLocked(d, &e)
	n.freeMessageLocked(m)
	n.mu.Unlock()
	if handler != nil {
		handler(e)
	}
}
