package conn

import (
	"slices"
	"time"
)

// heldPoll is how often the link is looked at while ids wait for it.
const heldPoll = 250 * time.Millisecond

func (m *Manager) linkIsDown() bool { return m.config.LinkDown != nil && m.config.LinkDown() }

// hold keeps the id of a connection that ended on a dead link, until its goodbye can be sent. Sent
// now it would be lost, and on Soft-RoCE the failed send stops the device's CM for good. It runs on the reaper.
func (m *Manager) hold(c *Conn) {
	if m.held = append(m.held, c); len(m.held) == 1 {
		m.releaseHeld()
	}
}

func (m *Manager) releaseHeld() {
	down := m.linkIsDown()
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
