package monitor

import (
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/engine"
	"github.com/lnetd/lnetd/peers"
)

// maxWitnesses bounds the other links that are pinged for a silent one.
const maxWitnesses = 8

// silent is told at each tick of a link over which nothing has come for a while, although something is outstanding.
// It gives the link up only if another has answered meanwhile: a peer that is merely slow keeps its connections.
func (m *Monitor) silent(l *peers.Link, since time.Duration) {
	t, now := m.Engine.Topology(), m.Engine.Clock.Now()
	since = max(since, time.Duration(l.Heard.Load()))
	suspect := since + t.SuspectAfter()
	if now < suspect || l.Status().Failure != nil {
		return
	}
	w := m.watchOf(l)
	m.probe(l)
	if w.witnessed < suspect && m.findWitness(l, suspect) {
		w.witnessed = now
	}
	timeout := t.Tunables.PathTimeout
	if w.witnessed >= suspect && now >= max(since+timeout, w.witnessed+timeout/2) {
		m.Engine.Abandon(l, fmt.Errorf("%w: the path from %v was silent for %v while another worked", engine.ErrTimeout, l.Local.NID, timeout))
	}
}

// findWitness reports whether a sibling of l has been heard from since a time. If none has, it pings some.
func (m *Monitor) findWitness(l *peers.Link, since time.Duration) bool {
	pinged := 0
	for other := range m.Engine.Topology().Siblings(l) {
		if other.Works() && time.Duration(other.Heard.Load()) >= since {
			return true
		}
		if other.Status().Failure == nil && pinged < maxWitnesses {
			m.probe(other)
			pinged++
		}
	}
	return false
}
