package lnet

import (
	"cmp"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/lnd"
)

// A message in transit takes three credits in turn, and holds them until it has left.
const (
	senderCredit = iota // so that one sender cannot fill the router
	hopCredit           // nor one slow receiver
	poolCredit
	transitCredits
)

// hopShare is the part of a pool that may wait for one next hop.
const hopShare = 4

// transitBudgets are a neighbour's claims on a router's buffers.
type transitBudgets struct {
	from   credits.Budget[*message]
	toward [poolCount]credits.Budget[*message]
}

func (b *transitBudgets) resize(ni *Interface, limits Buffers) {
	b.from.Resize(cmp.Or(ni.PeerBufferCredits, ni.PeerCredits))
	for class, limit := range limits.byClass() {
		b.toward[class].Resize(max(limit/hopShare, 1))
	}
}

func (n *Node) transitBudgetsLocked(l *link) *transitBudgets {
	s := &l.peer.State
	if s.transit == nil {
		s.transit = new(transitBudgets)
		s.transit.resize(&l.ni.config, n.config.Buffers)
	}
	return s.transit
}

// transit is what a message that passes through this node holds.
type transit struct {
	budgets [transitCredits]*credits.Budget[*message] // unset if the message is this node's own
	held    int
	queued  bool // for budgets[held]
	buffer  routerBuffer
	onward  path
	resends int
}

func (m *message) inTransit() bool { return m.transit.budgets[senderCredit] != nil }

// onwardWish keeps the header as it is: only the first sender chooses among the destination's NIDs.
func onwardWish(h *lnd.Header) wish { return wish{to: h.Dst.NID, exact: true, anySource: true} }

// acceptTransitLocked finds a message for another net its way and, now or later, a buffer.
func (n *Node) acceptTransitLocked(m *message) DropCause {
	h := &m.Header
	if !n.config.Routing {
		return DropNotRouter
	}
	if !n.allowsLocked(h.Dst.NID) {
		return DropNotAllowed
	}
	onward, err := n.chooseLocked(onwardWish(h))
	if err != nil || onward.link == nil {
		return DropNoRoute
	}
	class := poolFor(h.Length)
	m.transit.onward = onward
	m.transit.budgets = [...]*credits.Budget[*message]{
		&n.transitBudgetsLocked(m.link).from, &n.transitBudgetsLocked(onward.link).toward[class], &n.pools[class].budget,
	}
	if !n.fillLocked(m) {
		m.parkLocked()
	}
	return ""
}

// fillLocked takes the credits that m lacks, and then its buffer. It reports whether it has got them all.
func (n *Node) fillLocked(m *message) bool {
	t := &m.transit
	for ; t.held < transitCredits; t.held++ {
		if t.queued = !t.budgets[t.held].Take(m); t.queued {
			return false
		}
	}
	// Without memory Data stays short, and the message is dropped once it has been read.
	if length := int(m.Header.Length); length > 0 {
		if t.buffer = n.takeBufferLocked(poolFor(m.Header.Length)); t.buffer.bytes != nil {
			m.Data, m.Stale = t.buffer.bytes[:length], t.buffer.lend(m.Hop, length)
		}
	}
	return true
}

// releaseTransitLocked gives back what m holds, and lets in those who waited for it.
func (n *Node) releaseTransitLocked(m *message) {
	t := &m.transit
	if t.queued {
		t.budgets[t.held].Withdraw(m)
	}
	if t.buffer.bytes != nil {
		pool := &n.pools[poolFor(m.Header.Length)]
		pool.free = append(pool.free, t.buffer)
	}
	for t.held > 0 {
		t.held--
		if next, ok := t.budgets[t.held].Return(); ok {
			next.transit.held++
			if next.transit.queued = false; n.fillLocked(next) {
				next.unparkLocked()
			}
		}
	}
}

// passOnLocked follows the end of one of a message's two legs. If it goes on, the result is m or nil, as for takeCreditsLocked.
func (n *Node) passOnLocked(m *message, result lnd.Result) (ready *message, goesOn bool) {
	t := &m.transit
	switch {
	case m.role == sending && result.Err == nil:
		n.stats.Routed++
		n.stats.RoutedBytes += uint64(m.Header.Length)
	case m.role == sending && result.Unsent && blamesPath(result.Err):
		if t.onward, goesOn = n.otherPathLocked(onwardWish(&m.Header), m.link, t.resends); goesOn {
			t.resends++
			n.stats.Resends++
		}
	case m.role != sending && result.Err == nil && len(m.Data) == int(m.Header.Length):
		goesOn = true
		if t.onward.link.failure != nil { // it may have been lost while the message arrived
			if p, err := n.chooseLocked(onwardWish(&m.Header)); err == nil && p.link != nil {
				t.onward = p
			}
		}
	}
	if !goesOn {
		if m.role != sending || result.Err != nil {
			n.countDropLocked(m, DropInTransit)
		}
		n.releaseTransitLocked(m)
		return nil, false
	}
	pid := m.Header.Dst.PID
	if !m.Header.Dst.IsUser() {
		pid = lnd.DefaultPID
	}
	// No deadline runs while it waits its turn: its ends may have more patience than this node.
	m.role, m.progress, m.withdrawn, m.cutOff, m.deadline, m.Hop = sending, wantsPeerCredit, false, false, 0, t.onward.hop(pid)
	m.setLink(t.onward.ni, t.onward.link)
	n.takeTurnLocked(m.link)
	return m.takeCreditsLocked(), true
}
