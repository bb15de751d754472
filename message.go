package lnet

import (
	"cmp"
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
	wantsPeerCredit progress = iota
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
	withdrawn  bool // its Done is on the way
	cutOff     bool // its connection has been reset for it
	ni         *netIf
	peer       *peerNI // nil on loopback
	descriptor *descriptor
	deadline   ticks
	event      Event // for an attached buffer
}

func (n *Node) newMessageLocked(ni *netIf, hop Process, h *lnd.Header, role role) *message {
	m, fresh := n.messages.get()
	if fresh {
		m.node, m.Owner = n, m
	}
	m.ni, m.Hop, m.Header, m.role, m.deadline = ni, hop, *h, role, n.clock.after(n.config.Timeout)
	n.stats.MaxMessages = max(n.stats.MaxMessages, uint64(n.messages.inUse()))
	return m
}

func (n *Node) freeMessageLocked(m *message) {
	m.passage, m.Data = passage{}, nil
	n.messages.put(m)
	if n.closed {
		n.quiet.Broadcast()
	}
}

func checkQueueLocked(peer *peerNI) error {
	if peer != nil && peer.State.budget.Level().Available <= -maxQueuedPerPeer {
		return fmt.Errorf("%w: %d messages wait for %v", ErrOverloaded, maxQueuedPerPeer, peer.NID)
	}
	return nil
}

// takeCreditsLocked returns m if it can go to its driver now, and nil if it has to wait.
func (m *message) takeCreditsLocked() *message {
	if m.peer != nil && !m.peer.State.budget.Take(m) {
		return nil
	}
	return m.takeNICreditLocked()
}

func (m *message) takeNICreditLocked() *message {
	m.progress = wantsNICredit
	if m.peer != nil && !m.ni.budget.Take(m) {
		return nil
	}
	m.progress = inDriver
	return m
}

// returnCreditsLocked returns the messages, if any, that can go in m's place.
func (m *message) returnCreditsLocked() (ready [2]*message) {
	if m.peer == nil {
		return ready
	}
	if m.progress == inDriver {
		if next, ok := m.ni.budget.Return(); ok {
			next.progress, ready[0] = inDriver, next
		}
	}
	if m.progress >= wantsNICredit {
		if next, ok := m.peer.State.budget.Return(); ok {
			ready[1] = next.takeNICreditLocked()
		}
	}
	return ready
}

// submit hands a message, if there is one, to its driver. The node's mutex is not held.
func (m *message) submit() {
	if m == nil {
		return
	}
	if err := m.ni.driver.Send(&m.Message); err != nil {
		m.failLater(err)
	}
}

func (m *message) failLater(err error) { m.node.later.Post(func() { m.Done(lnd.Result{Err: err}) }) }

// withdrawLocked fails an outgoing message if none of it has left.
func (n *Node) withdrawLocked(m *message, cause error) bool {
	if m.withdrawn || m.role != sending {
		return m.withdrawn
	}
	switch m.progress {
	case wantsPeerCredit:
		m.withdrawn = m.peer.State.budget.Withdraw(m)
	case wantsNICredit:
		m.withdrawn = m.ni.budget.Withdraw(m)
	case inDriver:
		m.withdrawn = m.ni.driver.Recall(&m.Message)
	}
	if m.withdrawn {
		m.failLater(cause)
	}
	return m.withdrawn
}

// stalledError is a timeout or cancellation of a message that never got its connection.
type stalledError struct {
	*ConnError
	cause error
}

func (e stalledError) Unwrap() []error { return []error{e.ConnError, e.cause} }

// explain adds to cause where the attempt to connect stands, if that is what m waits for.
func (m *message) explain(cause error) error {
	if pending := m.ni.driver.Pending(m.Hop); pending != nil && cause != ErrClosed { //nolint:errorlint // it is passed bare
		return stalledError{pending, cause}
	}
	return cause
}

// Done implements [lnd.Owner].
func (m *message) Done(result lnd.Result) {
	n, d := m.node, m.descriptor
	var (
		ready   [2]*message
		handler Handler
		more    bool // the event is not the descriptor's last
	)
	n.mu.Lock()
	n.countLocked(m, result)
	if m.role == sending {
		ready = m.returnCreditsLocked()
	} else {
		ready[0] = n.arrivedLocked(m, result.Err)
	}
	e := m.event
	if d != nil {
		d.busy--
		if e.Kind == 0 {
			d.progressLocked(m, result)
		} else if e.Err = result.Err; e.Err != nil {
			e.Data = nil
		}
		if handler = n.endLocked(d, &e); handler == nil && d.kind == EventDetached {
			handler, more = d.handler, true
			d.handling++
		}
	}
	if !more {
		n.freeMessageLocked(m)
	}
	n.mu.Unlock()
	ready[0].submit()
	ready[1].submit()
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

// progressLocked records the end of an operation's request, or of its REPLY.
func (d *descriptor) progressLocked(m *message, result lnd.Result) {
	if m == d.request {
		d.request = nil
	}
	if result.Fetched {
		d.length = result.Length
	}
	if d.err = cmp.Or(d.err, result.Err); d.err != nil || result.Fetched {
		d.shut()
	}
}
