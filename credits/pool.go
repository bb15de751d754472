package credits

import (
	"slices"
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
)

// Credit is a token that is nothing but the right to go on.
type Credit = struct{}

// Budget limits how many messages an interface or a peer has in flight. It is local accounting, never seen on the wire.
type Budget = Pool[Credit]

// Waiter is told when it has got its token, inside the [Pool.Return] that brought it.
type Waiter[Token any] interface{ Grant(Token) }

// Ticket is a waiter's place in the queue of one pool.
type Ticket[Token any] = container.Node[Waiter[Token]]

// Pool lends a limited number of tokens, such as credits or buffers, to users on many cores.
//
// Each user has a [Cache], and keeps there what it gives back. While there is enough for all,
// they share no lock. Once the pool runs dry it empties the caches, and all wait in one queue.
//
// A token that is lent for the first time is Token's zero value.
// The zero pool has none to lend. It is safe for concurrent use.
type Pool[Token any] struct {
	waiting atomic.Int32 // changed under mu; while it is not 0, no cache is open
	grown   atomic.Bool  // while there were waiters

	mu     lock.Mutex // taken before a cache's
	size   int
	lent   int // in use or cached
	lowest int
	spare  []Token
	queue  container.List[Waiter[Token]]
	open   []*Cache[Token]
}

// Take returns a token, or else queues the waiter.
func (p *Pool[Token]) Take(c *Cache[Token], ticket *Ticket[Token], waiter Waiter[Token]) (token Token, ok bool) {
	if token, ok = c.Take(); ok {
		return token, true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lent >= p.size {
		p.recallLocked()
	}
	ok = p.lent < p.size && p.Waiting() == 0
	if ok {
		p.lent++
		token, _ = pop(&p.spare)
	} else {
		p.queue.Push(ticket, waiter)
		p.waiting.Add(1)
	}
	p.lowest = min(p.lowest, p.uncachedLocked())
	return token, ok
}

// Return gives a token back, or on to the first waiter. The caller holds no lock that a waiter needs.
func (p *Pool[Token]) Return(c *Cache[Token], token Token) {
	if c.keep(token) {
		return
	}
	if next := p.passOn(c, token); next != nil {
		next.Grant(token)
	}
	for p.grown.Load() {
		if next, spare := p.takeForWaiter(); next != nil {
			next.Grant(spare)
		}
	}
}

// takeForWaiter returns the first waiter with a token that the pool has gained, as long as there are both.
func (p *Pool[Token]) takeForWaiter() (next Waiter[Token], token Token) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Waiting() == 0 || p.lent >= p.size {
		p.grown.Store(false)
		return nil, token
	}
	next, _ = p.queue.Pop()
	p.waiting.Add(-1)
	p.lent++
	token, _ = pop(&p.spare)
	return next, token
}

// passOn returns the waiter that gets a token, or else stores the token.
func (p *Pool[Token]) passOn(c *Cache[Token], token Token) Waiter[Token] {
	p.mu.Lock()
	defer p.mu.Unlock()
	surplus := p.lent > p.size
	switch {
	case !surplus && p.Waiting() > 0:
		next, _ := p.queue.Pop()
		p.waiting.Add(-1)
		return next
	case !surplus:
		p.reopenLocked(c, token)
	default:
		p.lent--
		p.spare = append(p.spare, token)
	}
	return nil
}

func (p *Pool[Token]) reopenLocked(c *Cache[Token], token Token) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isOpen {
		c.isOpen = true
		p.open = append(p.open, c)
	}
	c.tokens = append(c.tokens, token)
}

// recallLocked empties the caches and closes them, so that tokens come back to the pool itself.
func (p *Pool[Token]) recallLocked() {
	for _, c := range p.open {
		c.mu.Lock()
		p.lent -= len(c.tokens)
		p.spare = append(p.spare, c.tokens...)
		c.tokens, c.isOpen = c.tokens[:0], false
		c.mu.Unlock()
	}
	p.open = p.open[:0]
}

// Withdraw takes a waiter out of the queue. If it is not there, it has its token or is about to be granted it.
func (p *Pool[Token]) Withdraw(ticket *Ticket[Token]) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !ticket.Remove() {
		return false
	}
	p.waiting.Add(-1)
	return true
}

// Dismiss takes the first waiter out of the queue without a token, and returns it or nil.
func (p *Pool[Token]) Dismiss() Waiter[Token] {
	p.mu.Lock()
	defer p.mu.Unlock()
	first, ok := p.queue.Pop()
	if ok {
		p.waiting.Add(-1)
	}
	return first
}

// Waiting returns the length of the queue, and takes no lock.
func (p *Pool[Token]) Waiting() int { return int(p.waiting.Load()) }

func (p *Pool[Token]) uncachedLocked() int { return p.size - p.lent - p.Waiting() }

// Level returns the counters. Min counts a cached token as in use, so it is the level if all users were at their peaks at once.
func (p *Pool[Token]) Level() Level {
	p.mu.Lock()
	defer p.mu.Unlock()
	level := Level{Max: p.size, Available: p.uncachedLocked(), Min: p.lowest}
	for _, c := range p.open {
		c.mu.Lock()
		level.Available += len(c.tokens)
		c.mu.Unlock()
	}
	return level
}

// Resize changes the number of tokens. Those in use stay so. It grants nothing itself: the next Return lets in all waiters that now fit.
func (p *Pool[Token]) Resize(size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if size != p.size {
		p.recallLocked()
		p.lowest += size - p.size
		p.size = size
		p.grown.Store(p.Waiting() > 0)
	}
}

// ResetMin forgets past queueing.
func (p *Pool[Token]) ResetMin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.recallLocked()
	p.lowest = p.uncachedLocked()
}

// Clear forgets all tokens and calls cleared, unless one is in use. No token is lent meanwhile.
func (p *Pool[Token]) Clear(cleared func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.recallLocked()
	if p.lent == 0 {
		p.spare = nil
		cleared()
	}
}

// Trade gives a lent token for an idle one that fits better, if there is one, or else for a new zero token.
// It returns the same token if none fits and most tokens exist already.
func (p *Pool[Token]) Trade(c *Cache[Token], token Token, fits func(Token) bool, most int) Token {
	if c.swap(&token, fits) {
		return token
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if swap(p.spare, &token, fits) || p.lent+len(p.spare) >= min(most, p.size) {
		return token
	}
	p.spare = append(p.spare, token)
	var unused Token
	return unused
}

// swap looks from the end, where the tokens that were used last are.
func swap[Token any](idle []Token, token *Token, fits func(Token) bool) bool {
	for i, other := range slices.Backward(idle) {
		if fits(other) {
			idle[i], *token = *token, other
			return true
		}
	}
	return false
}

// Level is a snapshot of a [Pool], in lnetctl's terms: -n means that n are waiting.
type Level struct {
	Max       int `json:"max"`
	Available int `json:"available"`
	Min       int `json:"min"` // the lowest that Available has been
}

// Waiting returns how many wait for a credit.
func (l Level) Waiting() int { return max(-l.Available, 0) }
