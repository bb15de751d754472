// Package depot lends a limited number of credits or buffers to users on many cores.
//
// Each user has a cache, and keeps there what it gives back. While there is enough for all,
// they share no lock. Once the depot runs dry it empties the caches, and all wait in one queue.
package depot

import (
	"slices"
	"sync/atomic"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/list"
	"github.com/lnetd/lnetd/internal/lock"
)

// Credit is a token that is nothing but the right to go on.
type Credit = struct{}

// Credits is a depot of credits.
type Credits = Depot[Credit]

// Waiter is told when it has got its token, inside the [Depot.Return] that brought it.
type Waiter[Token any] interface{ Grant(Token) }

// Ticket is a waiter's place in the queue of one depot.
type Ticket[Token any] = list.Node[Waiter[Token]]

// Depot lends tokens. One that is lent for the first time is Token's zero value.
// The zero depot has none to lend, and no caches. It is safe for concurrent use.
type Depot[Token any] struct {
	caches  atomic.Pointer[[]cache[Token]]
	waiting atomic.Int32 // changed under mu; while it is not 0, no cache is open
	grown   atomic.Bool  // while there were waiters

	mu     lock.Mutex // taken before a cache's
	size   int
	lent   int // in use or cached
	lowest int
	spare  []Token
	queue  list.List[Waiter[Token]]
	open   []*cache[Token]
}

type cache[Token any] struct {
	mu     lock.Mutex
	isOpen bool
	tokens []Token
	_      [88]byte // keeps neighbours out of its cache lines
}

func pop[Token any](tokens *[]Token) (token Token, ok bool) {
	last := len(*tokens) - 1
	if last < 0 {
		return token, false
	}
	token, *tokens = (*tokens)[last], (*tokens)[:last]
	return token, true
}

func (c *cache[Token]) take() (Token, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return pop(&c.tokens)
}

func (c *cache[Token]) keep(token Token) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isOpen {
		c.tokens = append(c.tokens, token)
	}
	return c.isOpen
}

func (d *Depot[Token]) cacheOf(user int) *cache[Token] {
	if caches := d.caches.Load(); caches != nil && user < len(*caches) {
		return &(*caches)[user]
	}
	return nil
}

// Spread gives a cache to each of so many users, numbered from 0. A single user needs none.
func (d *Depot[Token]) Spread(users int) {
	if users < 2 || d.cacheOf(users-1) != nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cacheOf(users-1) == nil {
		d.recallLocked()
		caches := make([]cache[Token], users)
		d.caches.Store(&caches)
	}
}

// Take returns a token, or else queues the waiter.
func (d *Depot[Token]) Take(user int, ticket *Ticket[Token], waiter Waiter[Token]) (token Token, ok bool) {
	if c := d.cacheOf(user); c != nil {
		if token, ok = c.take(); ok {
			return token, true
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lent >= d.size {
		d.recallLocked()
	}
	ok = d.lent < d.size && d.Waiting() == 0
	if ok {
		d.lent++
		token, _ = pop(&d.spare)
	} else {
		d.queue.Push(ticket, waiter)
		d.waiting.Add(1)
	}
	d.lowest = min(d.lowest, d.uncachedLocked())
	return token, ok
}

// Return gives a token back, or on to the first waiter. The caller holds no lock that a waiter needs.
func (d *Depot[Token]) Return(user int, token Token) {
	if c := d.cacheOf(user); c != nil && c.keep(token) {
		return
	}
	if next := d.passOn(user, token); next != nil {
		next.Grant(token)
	}
	for d.grown.Load() {
		if next, spare := d.takeForWaiter(); next != nil {
			next.Grant(spare)
		}
	}
}

// takeForWaiter returns the first waiter with a token that the depot has gained, as long as there are both.
func (d *Depot[Token]) takeForWaiter() (next Waiter[Token], token Token) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.Waiting() == 0 || d.lent >= d.size {
		d.grown.Store(false)
		return nil, token
	}
	next, _ = d.queue.Pop()
	d.waiting.Add(-1)
	d.lent++
	token, _ = pop(&d.spare)
	return next, token
}

// passOn returns the waiter that gets a token, or else stores the token.
func (d *Depot[Token]) passOn(user int, token Token) Waiter[Token] {
	d.mu.Lock()
	defer d.mu.Unlock()
	c, surplus := d.cacheOf(user), d.lent > d.size
	switch {
	case !surplus && d.Waiting() > 0:
		next, _ := d.queue.Pop()
		d.waiting.Add(-1)
		return next
	case !surplus && c != nil:
		d.reopenLocked(c, token)
	default:
		d.lent--
		d.spare = append(d.spare, token)
	}
	return nil
}

func (d *Depot[Token]) reopenLocked(c *cache[Token], token Token) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isOpen {
		c.isOpen = true
		d.open = append(d.open, c)
	}
	c.tokens = append(c.tokens, token)
}

// recallLocked empties the caches and closes them, so that tokens come back to the depot itself.
func (d *Depot[Token]) recallLocked() {
	for _, c := range d.open {
		c.mu.Lock()
		d.lent -= len(c.tokens)
		d.spare = append(d.spare, c.tokens...)
		c.tokens, c.isOpen = c.tokens[:0], false
		c.mu.Unlock()
	}
	d.open = d.open[:0]
}

// Withdraw takes a waiter out of the queue. If it is not there, it has its token or is about to be granted it.
func (d *Depot[Token]) Withdraw(ticket *Ticket[Token]) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !ticket.Remove() {
		return false
	}
	d.waiting.Add(-1)
	return true
}

// Dismiss takes the first waiter out of the queue without a token, and returns it or nil.
func (d *Depot[Token]) Dismiss() Waiter[Token] {
	d.mu.Lock()
	defer d.mu.Unlock()
	first, ok := d.queue.Pop()
	if ok {
		d.waiting.Add(-1)
	}
	return first
}

// Waiting returns the length of the queue, and takes no lock.
func (d *Depot[Token]) Waiting() int { return int(d.waiting.Load()) }

func (d *Depot[Token]) uncachedLocked() int { return d.size - d.lent - d.Waiting() }

// Level returns the counters. Min counts a cached token as in use, so it is the level if all users were at their peaks at once.
func (d *Depot[Token]) Level() credits.Level {
	d.mu.Lock()
	defer d.mu.Unlock()
	level := credits.Level{Max: d.size, Available: d.uncachedLocked(), Min: d.lowest}
	for _, c := range d.open {
		c.mu.Lock()
		level.Available += len(c.tokens)
		c.mu.Unlock()
	}
	return level
}

// Resize changes the number of tokens. Those in use stay so. It grants nothing itself: the next Return lets in all waiters that now fit.
func (d *Depot[Token]) Resize(size int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if size != d.size {
		d.recallLocked()
		d.lowest += size - d.size
		d.size = size
		d.grown.Store(d.Waiting() > 0)
	}
}

// ResetMin forgets past queueing.
func (d *Depot[Token]) ResetMin() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.recallLocked()
	d.lowest = d.uncachedLocked()
}

// Clear forgets all tokens and calls cleared, unless one is in use. No token is lent meanwhile.
func (d *Depot[Token]) Clear(cleared func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.recallLocked()
	if d.lent == 0 {
		d.spare = nil
		cleared()
	}
}

// Trade gives a lent token for an idle one that fits better, if there is one, or else for a new zero token.
// It returns the same token if none fits and most tokens exist already.
func (d *Depot[Token]) Trade(user int, token Token, fits func(Token) bool, most int) Token {
	if c := d.cacheOf(user); c != nil && c.swap(&token, fits) {
		return token
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if swap(d.spare, &token, fits) || d.lent+len(d.spare) >= min(most, d.size) {
		return token
	}
	d.spare = append(d.spare, token)
	var unused Token
	return unused
}

func (c *cache[Token]) swap(token *Token, fits func(Token) bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return swap(c.tokens, token, fits)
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
