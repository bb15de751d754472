// Package credits is LNet's flow control. It has no clock, and does no I/O.
//
// A message first takes a credit from the [Budget] of its peer, and one from that of its interface.
// On o2ib, its connection's [Scheduler] then says when the peer has a receive buffer for it.
package credits

import (
	"errors"

	"github.com/lnetd/lnetd/internal/base/container"
)

// Kind is a message's role in flow control.
type Kind uint8

const (
	// Noop only carries credits, and costs nothing.
	Noop Kind = iota
	// Immediate costs a credit.
	Immediate
	// Request (PUT_REQ, GET_REQ) costs a credit, and reserves a local buffer for its answer.
	Request
	// Answer (PUT_ACK, PUT_NAK, GET_DONE) lands in the buffer that its request reserved.
	Answer
	// Finish (PUT_DONE) lands in the buffer of its PUT_REQ, whose credit was held back for it.
	Finish
)

// maxNoops is how many receive buffers a peer keeps for NOOPs.
const maxNoops = 2

// ReceiveBuffers returns how many receives a connection of the given depth posts.
func ReceiveBuffers(depth int) int { return 2*depth + maxNoops }

// The ways in which a peer can break flow control. Each ends the connection.
var (
	errSurplus    = errors.New("the peer returned more credits than it was given")
	errNoCredit   = errors.New("the peer sent a message without a credit")
	errNoReserve  = errors.New("the peer has more requests open than the queue depth")
	errUnasked    = errors.New("the peer sent an answer that nothing is waiting for")
	errNoTransfer = errors.New("the peer finished a transfer that was not open")
)

// Window is a snapshot of a connection's flow control.
type Window struct {
	Depth   int // the agreed queue depth
	Credits int // messages that this side may still start
	Owed    int // credits to hand back with the next message
	Reserve int // buffers free for answers
}

// Send is a message that may go on the wire now.
type Send[T comparable] struct {
	Item    T // zero for a Noop
	Kind    Kind
	Credits int // to hand back in its header
}

// Place is an item's place in a [Scheduler]'s queues. It lies in the item, so queueing allocates nothing.
type Place[T comparable] struct {
	node       container.Node[*Place[T]]
	send       Send[T]
	hasReserve bool
}

// Scheduler is one side of an o2ib connection's flow control. It queues items
// of type T and says which to send next.
type Scheduler[T comparable] struct {
	window              Window
	highWater, maxSends int
	sends, noops        int // posted and not completed
	keepalive           bool

	// What the peer may do, so that a violation is caught before it costs memory.
	peerCredits, peerRequests, awaitedAnswers, heldCredits int

	free            container.List[*Place[T]] // answers and finishes, which never wait for credits
	awaitingCredit  container.List[*Place[T]]
	awaitingReserve container.List[*Place[T]] // requests
	queued          int                       // in all three
}

// NewScheduler returns the scheduler of a new connection. At most maxSends
// messages are posted at once. highWater is kept within half the depth and one
// less than it, so it always fits the depth that was agreed, whatever was configured.
func NewScheduler[T comparable](depth, maxSends, highWater int) *Scheduler[T] {
	return &Scheduler[T]{
		window:      Window{Depth: depth, Credits: depth, Reserve: depth},
		highWater:   max(min(highWater, depth-1), (depth+1)/2),
		maxSends:    maxSends,
		peerCredits: depth,
	}
}

// Window returns the current counters.
func (s *Scheduler[T]) Window() Window { return s.window }

// Queued returns how many items are waiting.
func (s *Scheduler[T]) Queued() int { return s.queued }

// Enqueue adds an item of any kind but [Noop], which the scheduler makes itself.
func (s *Scheduler[T]) Enqueue(p *Place[T], kind Kind, item T) {
	p.send, p.hasReserve = Send[T]{Item: item, Kind: kind}, false
	s.queued++
	switch kind { //nolint:exhaustive // the rest are free
	case Immediate:
		s.awaitingCredit.Push(&p.node, p)
	case Request:
		s.awaitingReserve.Push(&p.node, p)
		s.grantReserves()
	default:
		s.free.Push(&p.node, p)
	}
}

func (s *Scheduler[T]) grantReserves() {
	for s.window.Reserve > 0 && !s.awaitingReserve.Empty() {
		p, _ := s.awaitingReserve.Pop()
		s.window.Reserve--
		p.hasReserve = true
		s.awaitingCredit.Push(&p.node, p)
	}
}

// Withdraw takes back an [Immediate] or [Request], and reports whether it was still queued.
func (s *Scheduler[T]) Withdraw(p *Place[T]) bool {
	if !p.node.Remove() {
		return false
	}
	s.queued--
	if p.hasReserve {
		s.window.Reserve++
		s.grantReserves()
	}
	return true
}

func (s *Scheduler[T]) take(queue *container.List[*Place[T]]) Send[T] {
	p, _ := queue.Pop()
	s.queued--
	return p.send
}

// KeepAlive makes a NOOP due, unless another message goes first.
func (s *Scheduler[T]) KeepAlive() { s.keepalive = true }

// Next returns the message to post now, if there is one. Call it until it says
// no after every other call.
func (s *Scheduler[T]) Next() (send Send[T], ok bool) {
	w := &s.window
	noopIsDue := w.Owed >= s.highWater || s.keepalive
	switch {
	case s.sends >= s.maxSends:
		return send, false
	case !s.free.Empty():
		send = s.take(&s.free)
		if send.Kind == Answer {
			s.peerRequests--
		}
	case w.Credits > 0 && !s.awaitingCredit.Empty():
		send = s.take(&s.awaitingCredit)
		w.Credits--
		if send.Kind == Request {
			s.awaitedAnswers++
		}
	case noopIsDue && s.noops < maxNoops:
		s.noops++
	default:
		return send, false
	}
	send.Credits = w.Owed
	w.Owed = 0
	s.peerCredits += send.Credits
	s.keepalive = false
	s.sends++
	return send, true
}

// Completed records that the send of a message from [Scheduler.Next] has completed.
func (s *Scheduler[T]) Completed(isNoop bool) {
	s.sends--
	if isNoop {
		s.noops--
	}
}

// Received records an arriving message and the credits in its header. An error
// means that the peer broke the rules.
func (s *Scheduler[T]) Received(kind Kind, credits int) error {
	if s.window.Credits+credits > s.window.Depth {
		return errSurplus
	}
	switch kind {
	case Noop: // it needs no credit
	case Immediate, Request:
		if s.peerCredits == 0 {
			return errNoCredit
		}
		if kind == Request {
			if s.peerRequests == s.window.Depth {
				return errNoReserve
			}
			s.peerRequests++
		}
		s.peerCredits--
	case Answer:
		if s.awaitedAnswers == 0 {
			return errUnasked
		}
		s.awaitedAnswers--
	case Finish:
		if s.heldCredits == 0 {
			return errNoTransfer
		}
		s.heldCredits--
	}
	s.window.Credits += credits
	return nil
}

// Hold keeps back the credit of a received request until its [Finish] arrives.
// Call it for a PUT_REQ that is accepted, in place of [Scheduler.Reposted].
func (s *Scheduler[T]) Hold() { s.heldCredits++ }

// Reposted records that the buffer of a received message is posted again.
func (s *Scheduler[T]) Reposted(kind Kind) {
	switch kind {
	case Noop: // its buffer stands for no credit
	case Immediate, Request, Finish:
		s.window.Owed++
	case Answer:
		s.window.Reserve++
		s.grantReserves()
	}
}
