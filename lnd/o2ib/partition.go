package o2ib

import (
	"slices"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/lnd"
)

// number gives c the lowest number that none of the peer's other connections has. Those that are
// ending do not count, nor do those to an earlier incarnation of the peer, which c is about to replace.
// Taking the peer's mutex also waits until the dialer, who holds it, has stored c.link.
func (p *peer) number(c *connection) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	others := slices.Concat(p.connections(), p.attempts)
	taken := make([]bool, len(others)+1)
	for _, other := range others {
		ending := other.link.State() >= conn.Closing
		bothKnown := other.remote.Incarnation != 0 && c.remote.Incarnation != 0
		replaced := bothKnown && other.remote.Incarnation != c.remote.Incarnation
		if other.numbered && other.number < len(taken) && !ending && !replaced {
			taken[other.number] = true
		}
	}
	c.number = slices.Index(taken, false)
	c.numbered = true
	return c.number
}

// outlet is the connections that one partition's messages take to one peer. The host keeps it in [lnd.Message.Outlet].
type outlet struct {
	peer    *peer
	open    *[]*connection // the peer's when the outlet was made. The outlet is stale once the peer has another list
	choices []*connection
}

// connectionFor returns an open connection to m's hop, or nil. It takes no lock.
func (d *driver) connectionFor(m *lnd.Message) *connection {
	if m.Outlet != nil {
		if o, ok := m.Outlet.Load().(*outlet); ok && o.peer.open.Load() == o.open {
			return nextOf(o.choices)
		}
	}
	p := d.peers.Get(m.Hop.NID)
	if p == nil {
		return nil
	}
	open := p.open.Load()
	if open == nil {
		return nil
	}
	choices := choicesAmong(*open, m.Partition)
	if m.Outlet != nil {
		m.Outlet.Store(&outlet{p, open, choices})
	}
	return nextOf(choices)
}

// choicesAmong returns the connections that lie in a partition, or all if none does.
func choicesAmong(open []*connection, partition int) []*connection {
	if len(open) == 1 {
		return open
	}
	var inside []*connection
	for _, c := range open {
		if c.partition == partition {
			inside = append(inside, c)
		}
	}
	if len(inside) == 0 {
		return open
	}
	return inside
}

// nextOf returns the next of the choices. The first of them keeps the count, so each partition has its own.
func nextOf(choices []*connection) *connection {
	if len(choices) == 1 {
		return choices[0]
	}
	return choices[choices[0].rotation.Add(1)%uint32(len(choices))]
}
