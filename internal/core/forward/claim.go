package forward

import (
	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/lnd"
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

// Need describes a message that wants a buffer.
type Need struct {
	Sender                     lnd.Process
	Length                     int
	From, Toward               *netstate.TransitCredits
	Partition, InLane, OutLane int // whose caches it uses
}

// Claim is a message's hold on its credits and its buffer. The zero value is ready.
type Claim struct {
	mu      lock.Mutex
	need    Need
	transit Transit
	pool    *pool
	credits [poolBuffer]*credits.Budget
	lanes   [poolBuffer]int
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

// Acquire gets a message its buffer, now or later.
func (c *Claim) Acquire(pools *Pools, need Need, transit Transit) {
	class := pools.classOf(need.Length)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.need, c.transit, c.pool, c.claimState = need, transit, &pools[class], claimState{}
	c.pool.usage.touch()
	c.credits = [...]*credits.Budget{senderCredit: &need.From.From, hopCredit: &need.Toward.Toward[class]}
	c.lanes = [...]int{senderCredit: need.InLane, hopCredit: need.OutLane}
	if !c.advanceLocked() {
		transit.Park()
	}
}

// advanceLocked takes what the claim lacks, and reports whether it has got all.
func (c *Claim) advanceLocked() (ok bool) {
	for ; c.held < poolBuffer; c.held++ {
		if _, ok = c.credits[c.held].Take(c.lanes[c.held], &c.creditTicket, (*creditWaiter)(c)); !ok {
			return false
		}
	}
	if c.held == poolBuffer {
		if c.buffer, ok = c.pool.buffers.Take(c.need.Partition, &c.bufferTicket, (*bufferWaiter)(c)); !ok {
			return false
		}
		c.held++
	}
	c.transit.Fill(c.memoryLocked())
	return true
}

func (c *Claim) memoryLocked() (data []byte, stale bool, err error) {
	if c.need.Length == 0 {
		return nil, false, nil
	}
	if c.need.Length > smallBufferSize { // a small one costs little to clear
		c.buffer = c.pool.ownBuffer(c.buffer, &c.need)
	}
	if c.buffer.bytes == nil {
		if c.buffer, err = c.pool.newBuffer(); err != nil {
			return nil, false, err
		}
	}
	return c.buffer.bytes[:c.need.Length], c.buffer.lend(c.need.Sender, c.need.Length), nil
}

// Arrived says that the whole message is in its buffer. Until then a stale buffer may not have been cleared.
func (c *Claim) Arrived() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.buffer.clean = max(c.buffer.clean, c.need.Length)
}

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
	return c.credits[c.held].Withdraw(&c.creditTicket)
}

func (c *Claim) giveBack() {
	if c.held == steps {
		c.pool.buffers.Return(c.need.Partition, c.buffer)
	}
	if c.held > hopCredit {
		c.credits[hopCredit].Return(c.lanes[hopCredit], credits.Credit{})
	}
	if c.senderFreed {
		c.pool.stalled.Add(-1)
	} else if c.held > senderCredit {
		c.credits[senderCredit].Return(c.lanes[senderCredit], credits.Credit{})
	}
}
