package conn

import (
	"slices"
	"time"
)

const (
	// heldPoll is how often the link is looked at while ids wait for it.
	heldPoll = 100 * time.Millisecond
	// linkSettles is how long the link must have been up: the kernel reports it up before it has put the routes back.
	linkSettles = 500 * time.Millisecond
)

func (m *Manager) linkIsDown() bool { return m.config.LinkDown != nil && m.config.LinkDown() }

// hold keeps the id of a connection that ended on a dead link, until its DREQ can be sent. Destroying
// the id now would lose the DREQ, on any device, and leave the peer with a half-open connection. It runs on the reaper.
func (m *Manager) hold(c *Conn) {
	m.held = append(m.held, c)
	m.seenDown = m.world.Now()
	if len(m.held) == 1 {
		m.releaseHeld()
	}
}

func (m *Manager) releaseHeld() {
	if m.linkIsDown() {
		m.seenDown = m.world.Now()
	}
	down := m.world.Now().Sub(m.seenDown) < linkSettles
	m.held = slices.DeleteFunc(m.held, func(c *Conn) bool {
		m.mu.Lock()
		waits := down && !m.closed && !c.device.removed
		m.mu.Unlock()
		if !waits {
			m.loop.Post(func() { delete(m.conns, c.token) })
			c.destroyID()
			c.release()
		}
		return !waits
	})
	if len(m.held) > 0 {
		m.world.AfterFunc(heldPoll, func() { m.reaper.Post(m.releaseHeld) })
	}
}
