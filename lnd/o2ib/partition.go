package o2ib

import (
	"runtime"
	"slices"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/lnd"
)

// place gives c, which has that number among its peer's connections, its partition. It runs on the manager's goroutine, once c's device is known.
func (c *connection) place(number int) {
	placer := c.driver.placer
	if placer == nil {
		c.partition = c.device.placed % runtime.GOMAXPROCS(0)
		c.device.placed++
		return
	}
	c.partition, c.way = placer.Place(process(c.peer.nid), number)
}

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

// route is the connections that one partition's messages take to one peer. The host keeps it in a [lnd.Shortcut].
type route struct {
	peer    *peer
	open    *[]*connection // the peer's when the route was made. The route is stale once the peer has another list
	choices []*connection
}

// Prefetch implements [lnd.Way].
func (*route) Prefetch() {}

// connectionFor returns an open connection to m's hop, or nil. It takes no lock.
func (d *Driver) connectionFor(m *lnd.Message) *connection {
	if r, ok := m.Shortcut.Load().(*route); ok && r.peer.open.Load() == r.open {
		return inTurn(r.choices)
	}
	p := d.peers.Get(m.Hop.NID)
	if p == nil {
		return nil
	}
	open := p.open.Load()
	if open == nil {
		return nil
	}
	choices := d.choicesAmong(*open, m.Partition)
	if m.Shortcut != nil {
		m.Shortcut.Store(&route{p, open, choices})
	}
	return inTurn(choices)
}

// choicesAmong returns the connections that lie in a partition, or all if none does.
func (d *Driver) choicesAmong(open []*connection, partition int) []*connection {
	if d.placer == nil || len(open) == 1 {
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

// inTurn returns the next of the choices. The first of them keeps the count, so each partition has its own.
func inTurn(choices []*connection) *connection {
	if len(choices) == 1 {
		return choices[0]
	}
	return choices[choices[0].turn.Add(1)%uint32(len(choices))]
}
