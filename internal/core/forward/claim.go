package forward

import (
	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
)

// A message in transit takes three things in this order, and holds them until it has left or its next hop stalls.
const (
	senderCredit = iota
	hopCredit
	poolBuffer
	steps
)

// Transit is a message that passes through a router. Its methods are called under the claim's lock.
type Transit interface {
	// Park says that the message has to wait for its buffer.
	Park()
	// Fill gives the message its buffer, which may hold another peer's bytes if stale, or says why there is no memory.
	Fill(data []byte, stale bool, err error)
	// Refuse says that a parked message gets no buffer.
	Refuse()
}

// BufferCaches are a partition's caches of the pools.
type BufferCaches [netstate.RouterPools]credits.Cache[buffer]

// Init names the mutex that guards them.
func (c *BufferCaches) Init(mu *lock.Mutex) {
	for i := range c {
		c[i].Init(mu)
	}
}

// CreditCaches are a lane's caches of its neighbour's [netstate.TransitCredits].
type CreditCaches struct {
	from   credits.Cache[credits.Credit]
	toward [netstate.RouterPools]credits.Cache[credits.Credit]
}

// Init names the mutex that guards them.
func (c *CreditCaches) Init(mu *lock.Mutex) {
	c.from.Init(mu)
	for i := range c.toward {
		c.toward[i].Init(mu)
	}
}

// Neighbour is the sender or the next hop of a message.
type Neighbour struct {
	Credits *netstate.TransitCredits
	Caches  *CreditCaches
}

// Need describes a message that wants a buffer.
type Need struct {
	Sender       wire.Process
	Length       int
	From, Toward Neighbour
	Buffers      *BufferCaches
}

// Claim is a message's hold on its credits and its buffer.
type Claim struct {
	mu      lock.Mutex
	need    Need
	transit Transit
	pool    *pool
	class   int // of the pool
	buffer  buffer
	claimState

	creditTicket credits.Ticket[credits.Credit]
	bufferTicket credits.Ticket[buffer]
}

// claimState is what a claim forgets when it is used again.
type claimState struct {
	held        int  // steps
	senderFreed bool // the first of them has been given back early
	refused     bool
	ended       bool
	released    bool // it has ended while a grant was on its way
}

// credit returns the budget and the cache of a step before poolBuffer.
func (c *Claim) credit(step int) (*credits.Budget, *credits.Cache[credits.Credit]) {
	if step == senderCredit {
		return &c.need.From.Credits.From, &c.need.From.Caches.from
	}
	return &c.need.Toward.Credits.Toward[c.class], &c.need.Toward.Caches.toward[c.class]
}

// Begin takes what the caches have, and reports whether that is all.
// The caller goes on with [Claim.Await], or if it has all, may call [Claim.Memory] instead.
func (c *Claim) Begin(pools *Pools, need *Need) (ok bool) {
	c.mu.Lock()
	c.need = *need
	c.class = pools.classOf(c.need.Length)
	c.pool, c.claimState = &pools[c.class], claimState{}
	c.pool.usage.touch()
	ok = c.takeCachedLocked()
	c.mu.Unlock()
	return ok
}

func (c *Claim) takeCachedLocked() (ok bool) {
	for ; c.held < poolBuffer; c.held++ {
		_, cache := c.credit(c.held)
		if _, ok = cache.Take(); !ok {
			return false
		}
	}
	if c.buffer, ok = c.need.Buffers[c.class].Take(); ok {
		c.held++
	}
	return ok
}

// Await gets a message its buffer, now or later.
func (c *Claim) Await(transit Transit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.transit = transit
	if !c.advanceLocked() {
		transit.Park()
	}
}

// advanceLocked takes what the claim lacks, and reports whether it has got all.
func (c *Claim) advanceLocked() (ok bool) {
	for ; c.held < poolBuffer; c.held++ {
		budget, cache := c.credit(c.held)
		if _, ok = budget.Take(cache, &c.creditTicket, (*creditWaiter)(c)); !ok {
			return false
		}
	}
	if c.held == poolBuffer {
		if c.buffer, ok = c.pool.buffers.Take(&c.need.Buffers[c.class], &c.bufferTicket, (*bufferWaiter)(c)); !ok {
			return false
		}
		c.held++
	}
	c.transit.Fill(c.Memory())
	return true
}

// Memory returns the buffer of a claim that has all, which may hold another peer's bytes if stale.
// From then on only the message's own goroutine touches the buffer, so this and Arrived need no lock.
func (c *Claim) Memory() (data []byte, stale bool, err error) {
	if c.need.Length == 0 {
		return nil, false, nil
	}
	if c.need.Length > smallBufferSize { // a small one costs little to clear
		c.buffer = c.pool.ownBuffer(c.buffer, c.need.Sender, &c.need.Buffers[c.class])
	}
	if c.buffer.bytes == nil {
		if c.buffer, err = c.pool.newBuffer(); err != nil {
			return nil, false, err
		}
	}
	return c.buffer.bytes[:c.need.Length], c.buffer.lend(c.need.Sender, c.need.Length), nil
}

// Arrived says that the whole message is in its buffer. Until then a stale buffer may not have been cleared.
func (c *Claim) Arrived() { c.buffer.clean = max(c.buffer.clean, c.need.Length) }

type (
	creditWaiter Claim
	bufferWaiter Claim
)

func (w *creditWaiter) Grant(credits.Credit) { (*Claim)(w).granted(buffer{}) }
func (w *bufferWaiter) Grant(b buffer)       { (*Claim)(w).granted(b) }

func (c *Claim) granted(b buffer) {
	c.mu.Lock()
	c.held++
	c.buffer = b
	released := c.released
	if !released {
		c.advanceLocked()
	}
	c.mu.Unlock()
	if released {
		c.giveBack()
	}
}

// Release gives back all that the claim holds, which lets in those who waited for it.
// It reports whether the claim can be used again. The caller holds no lock.
func (c *Claim) Release() (reusable bool) {
	c.mu.Lock()
	c.ended = true
	reusable = c.held == steps || c.refused || c.withdrawLocked()
	c.released = !reusable
	c.mu.Unlock()
	if reusable {
		c.giveBack()
	}
	return reusable
}

func (c *Claim) withdrawLocked() bool {
	if c.held == poolBuffer {
		return c.pool.buffers.Withdraw(&c.bufferTicket)
	}
	budget, _ := c.credit(c.held)
	return budget.Withdraw(&c.creditTicket)
}

func (c *Claim) giveBack() {
	if c.held == steps {
		c.pool.buffers.Return(&c.need.Buffers[c.class], c.buffer)
	}
	if c.held > hopCredit {
		returnCredit(c.credit(hopCredit))
	}
	if c.senderFreed {
		c.pool.stalled.Add(-1)
	} else if c.held > senderCredit {
		returnCredit(c.credit(senderCredit))
	}
}

func returnCredit(budget *credits.Budget, cache *credits.Cache[credits.Credit]) {
	budget.Return(cache, credits.Credit{})
}
