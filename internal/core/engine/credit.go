package engine

import (
	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/lnd"
)

// Step 4 of a send: a message takes a credit of its peer, and then one of its interface.

// takeCachedCreditsLocked gives a new message the credits that its partition has at hand. A fault rule may hold it back, so it then gets none.
func (m *outbound) takeCachedCreditsLocked() {
	l := m.lane
	if m.skipsCredits || !l.partition.engine.Faults.isEmpty() {
		return
	}
	if _, m.hasPeerCredit = l.peerCredits.TakeLocked(); !m.hasPeerCredit || !m.isFlowing() {
		return
	}
	if _, m.hasBothCredits = l.share.credits.TakeLocked(); m.hasBothCredits {
		m.interfaceCredit = creditHeld
	}
}

func (m *outbound) takePeerCredit(batch *lnd.Batch) {
	l := m.lane
	if l.link == nil || m.skipsCredits || m.hasBothCredits {
		m.submit(batch)
		return
	}
	if !m.hasPeerCredit {
		if _, ok := l.link.Remote.State.Credits.Take(&l.peerCredits, &m.peerTicket, (*peerCreditWaiter)(m)); !ok {
			return
		}
	}
	m.takeInterfaceCredit(batch)
}

type peerCreditWaiter outbound

func (w *peerCreditWaiter) Grant(credits.Credit) { (*outbound)(w).takeInterfaceCredit(nil) }

func (m *outbound) takeInterfaceCredit(batch *lnd.Batch) {
	m.hasPeerCredit = true
	l := m.lane
	// Skip the interface credit, or a few dozen dead peers would hold them all.
	if !m.isFlowing() && l.ni.isShortOfCredits() {
		m.submitWith(creditWaived, batch)
	} else if _, ok := l.ni.Credits.Take(&l.share.credits, &m.interfaceTicket, (*interfaceCreditWaiter)(m)); ok {
		m.submitWith(creditHeld, batch)
	}
}

// isFlowing reports whether the peer can be expected to take the message soon.
func (m *outbound) isFlowing() bool {
	status := m.lane.link.Status()
	return (status.Connected() || m.Hop.IsUser()) && status.Flow == netstate.Flowing
}

type interfaceCreditWaiter outbound

func (w *interfaceCreditWaiter) Grant(credits.Credit) { (*outbound)(w).submitWith(creditHeld, nil) }

func (m *outbound) submitWith(interfaceCredit creditState, batch *lnd.Batch) {
	p := m.lane.partition
	p.mu.Lock()
	m.interfaceCredit = interfaceCredit
	if m.transit != nil {
		m.startClockLocked()
	}
	p.mu.Unlock()
	m.submit(batch)
}
