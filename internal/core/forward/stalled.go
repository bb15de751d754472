package forward

import (
	"time"

	"github.com/lnetd/lnetd/internal/core/netstate"
)

// stalledShare says that half of a pool may wait for next hops that take nothing, without holding the senders' credits.
const stalledShare = 2

func (p *pool) stalledLimit() int32 { return max(p.limit.Load()/stalledShare, 1) }

// HasRoomForStalled reports whether there is room for another message that will have to wait for a stalled hop.
func (ps *Pools) HasRoomForStalled(length int, toward *netstate.TransitCredits) bool {
	class := ps.classOf(length)
	return ps[class].stalled.Load() < ps[class].stalledLimit() && toward.Toward[class].Level().Available > 0
}

// ReturnSenderCredit gives the sender's credit back while the message keeps its buffer, so that the sender can reach other hops.
// It reports whether the message lies within the share of stalled hops. The caller holds no lock.
func (c *Claim) ReturnSenderCredit() bool { return c.returnSenderCredit(false) }

// NoteHeldBack records that the message's next hop has stalled, if further messages of its sender wait for a credit.
func (c *Claim) NoteHeldBack(now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if sender := c.need.From.Credits; !c.senderFreed && sender.From.Waiting() > 0 {
		sender.HeldBack.Advance(now)
	}
}

// Overdraw is ReturnSenderCredit beyond that share, for a message that cannot be dropped.
func (c *Claim) Overdraw() { c.returnSenderCredit(true) }

func (c *Claim) returnSenderCredit(force bool) (fits bool) {
	c.mu.Lock()
	if c.held < steps || c.ended {
		c.mu.Unlock()
		return true
	}
	fits = c.pool.stalled.Load() < c.pool.stalledLimit()
	if c.senderFreed {
		fits = c.pool.stalled.Load() <= c.pool.stalledLimit()
	}
	frees := !c.senderFreed && (fits || force)
	if frees {
		c.senderFreed = true
		c.pool.stalled.Add(1)
	}
	budget, cache := c.credit(senderCredit)
	c.mu.Unlock()
	if frees {
		returnCredit(budget, cache)
	}
	return fits
}

// Refuse turns away the messages that wait for a share of a next hop, and reports whether there were any. The caller holds no lock.
func Refuse(toward *netstate.TransitCredits) (found bool) {
	for class := range toward.Toward {
		for toward.Toward[class].Waiting() > 0 {
			if w, ok := toward.Toward[class].Dismiss().(*creditWaiter); ok {
				(*Claim)(w).refuse()
				found = true
			}
		}
	}
	return found
}

func (c *Claim) refuse() {
	c.mu.Lock()
	c.refused = true
	released := c.released
	if !released {
		c.transit.Refuse()
	}
	c.mu.Unlock()
	if released {
		c.giveBack()
	}
}
