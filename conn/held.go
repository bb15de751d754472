package conn

import (
	"slices"
	"time"
)

const (
	// heldPoll is how often the link is looked at while ids wait for it.
	heldPoll = 100 * time.Millisecond
	// linkSettles is how long it must be up: the kernel says so before it has put the routes back.
	linkSettles = 500 * time.Millisecond
)

func (m *Manager) linkIsDown() bool { return m.config.LinkDown != nil && m.config.LinkDown() }

// hold keeps the id of a connection that ended on a dead link, until its goodbye can be sent. Sent
// now it would be lost, and on Soft-RoCE the failed send stops the device's CM for good. It runs on the reaper.
func (m *Manager) hold(c *Conn) {
	if m.held, m.seenDown = append(m.held, c), time.Now(); len(m.held) == 1 {
		m.releaseHeld()
	}
}

func (m *Manager) releaseHeld() {
	if m.linkIsDown() {
		m.seenDown = time.Now()
	}
	down := time.Since(m.seenDown) < linkSettles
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
		time.AfterFunc(heldPoll, func() { m.reaper.Post(m.releaseHeld) })
	}
}
