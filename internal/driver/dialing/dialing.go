// Package dialing bounds a driver's dials, so that dead peers cannot keep a healthy one waiting.
//
// A dial begins in one of a few fresh slots, which pace a burst. A healthy peer answers within a short
// grace. A dial that has outlived the grace gives way when another needs its slot: it goes on in one of many
// slow slots, or, if those are taken too, is interrupted and waits for one. A slow slot is never taken away,
// so no dial fails without having had its full time.
package dialing

import (
	"errors"
	"time"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
)

const (
	grace = 200 * time.Millisecond
	// busyAnswers within one grace show that dials are slow because the node is busy. More at once would not help.
	busyAnswers = 16
)

// ErrWaiting describes a dial that has no slot yet.
var ErrWaiting = errors.New("the dial waits for its turn, behind dials to other peers")

// Ticket is one dial's claim to a slot. It is used once. Its functions are called
// under no lock, and may still be called just after [Gate.Leave].
type Ticket struct {
	// Slow asks for a slow slot. It is for a dial that has been interrupted.
	Slow bool
	// Start says that a ticket that had to wait has its slot.
	Start func()
	// Interrupt says that the ticket has lost its slot, and that its dial is to stop.
	Interrupt func()

	node  container.Node[*Ticket]
	pool  *pool // whose slot it has
	began time.Time
}

type pool struct {
	free    int
	waiting container.List[*Ticket]
}

// Gate hands out the slots. It is safe for concurrent use.
type Gate struct {
	world sched.World

	mu          lock.Mutex
	fresh, slow pool
	inFresh     container.List[*Ticket] // oldest first
	newestNext  bool
	answers     [busyAnswers]time.Time // of the latest dials that succeeded, as a ring
	oldest      int                    // in answers
	timer       sched.Timer
	closed      bool
}

// NewGate returns a gate with that many slots.
func NewGate(w sched.World, fresh, slow int) *Gate {
	return &Gate{world: w, fresh: pool{free: fresh}, slow: pool{free: slow}}
}

// Enter gives t a slot, or else queues it and returns false. It calls no ticket's function.
func (g *Gate) Enter(t *Ticket) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	p := &g.fresh
	if t.Slow {
		p = &g.slow
	}
	if p.waiting.Empty() && p.free > 0 {
		g.seatLocked(t, p)
		return true
	}
	p.waiting.Push(&t.node, t)
	g.scheduleLocked()
	return false
}

func (g *Gate) seatLocked(t *Ticket, p *pool) {
	p.free--
	t.pool = p
	if p == &g.fresh {
		t.began = g.world.Now()
		g.inFresh.Push(&t.node, t)
	}
}

// Leave gives up t's slot, or its place in the queue. The caller follows it with [Gate.Advance].
func (g *Gate) Leave(t *Ticket, succeeded bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	t.unseat()
	if succeeded {
		g.answers[g.oldest] = g.world.Now()
		g.oldest = (g.oldest + 1) % busyAnswers
	}
}

func (t *Ticket) unseat() {
	t.node.Remove()
	if t.pool != nil {
		t.pool.free++
		t.pool = nil
	}
}

// Advance starts the tickets that can have a slot now. The caller holds no lock that their functions take.
func (g *Gate) Advance() {
	for call := g.next(); call != nil; call = g.next() {
		call()
	}
}

// next makes one change, and returns the function that tells its ticket, or nil if nothing can change.
func (g *Gate) next() func() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.slow.free > 0 && !g.slow.waiting.Empty() {
		t, _ := g.slow.waiting.Pop()
		g.seatLocked(t, &g.slow)
		return t.Start
	}
	if g.fresh.waiting.Empty() {
		return nil
	}
	if g.fresh.free == 0 {
		overdue := g.overdueLocked()
		if overdue == nil {
			g.scheduleLocked()
			return nil
		}
		overdue.unseat()
		if g.slow.free == 0 {
			return overdue.Interrupt
		}
		g.seatLocked(overdue, &g.slow)
	}
	t := g.popFreshLocked()
	g.seatLocked(t, &g.fresh)
	return t.Start
}

// popFreshLocked takes from both ends in turn. A new dial then need not wait for a long queue, and an old one is not passed over for ever.
func (g *Gate) popFreshLocked() (t *Ticket) {
	g.newestNext = !g.newestNext
	if g.newestNext {
		t, _ = g.fresh.waiting.PopTail()
	} else {
		t, _ = g.fresh.waiting.Pop()
	}
	return t
}

// overdueLocked returns the dial that is to give up its fresh slot, or nil.
func (g *Gate) overdueLocked() *Ticket {
	now := g.world.Now()
	if now.Sub(g.answers[g.oldest]) < grace {
		return nil
	}
	for t := range g.inFresh.All() {
		if now.Sub(t.began) < grace {
			break
		}
		return t
	}
	return nil
}

// scheduleLocked has the gate advance soon, if a ticket waits for a grace to end.
func (g *Gate) scheduleLocked() {
	if g.timer != nil || g.closed || g.fresh.waiting.Empty() {
		return
	}
	g.timer = g.world.AfterFunc(grace/20, func() {
		g.mu.Lock()
		g.timer = nil
		g.mu.Unlock()
		g.Advance()
	})
}

// Close stops the gate's timer.
func (g *Gate) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	if g.timer != nil {
		g.timer.Stop()
	}
}
