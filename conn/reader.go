package conn

import (
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
)

// maxUnhandled is how many events and requests may wait in the process. The kernel keeps
// only 1,024 requests, and rejects the rest. A stock node does not dial again after that.
const maxUnhandled = 1 << 16

// readEvents runs until Close. It waits for nothing else, so that the kernel's backlog stays short.
func (m *Manager) readEvents() {
	for {
		for m.unhandled.Load() >= maxUnhandled {
			sched.Block(m.world, func() { <-m.handled })
		}
		var err error
		sched.Block(m.world, func() { err = m.readEvent() })
		if err == nil {
			continue
		}
		select {
		case <-m.drained:
			return
		default:
			m.pauseAfter(err)
		}
	}
}

func (m *Manager) readEvent() error {
	e, err := m.fabric.NextEvent()
	if err != nil {
		return err
	}
	m.unhandled.Add(1)
	m.loop.Post(func() {
		m.reads = sched.Retry{}
		m.dispatch(e)
		m.noteHandled()
	})
	return nil
}

func (m *Manager) noteHandled() {
	m.unhandled.Add(-1)
	sched.Signal(m.handled)
}

func (m *Manager) pauseAfter(err error) {
	var pause time.Duration
	sched.Block(m.world, func() { m.loop.Do(func() { pause = m.readFailed(err) }) })
	elapsed := make(chan struct{})
	timer := m.world.AfterFunc(pause, func() { close(elapsed) })
	select {
	case <-elapsed:
	case <-m.drained:
		timer.Stop()
	}
}

// readFailed ends all listeners and connections if the failure has become a lasting one. It returns the pause before the next read.
func (m *Manager) readFailed(err error) time.Duration {
	wasLasting := m.readFailure() != nil
	m.readErr = err
	pause := m.reads.Failed(m.world.Now())
	if cause := m.readFailure(); cause != nil && !wasLasting {
		m.failAll(cause)
		m.reportOutage(cause)
	}
	return pause
}

// readFailure says why no listener or dial can work at present, or returns nil.
// A read that works may wait for ever, so the failure is over once no read has failed for a while.
func (m *Manager) readFailure() error {
	if !m.reads.Lasting(m.world.Now()) {
		return nil
	}
	return fmt.Errorf("the RDMA connection manager keeps failing: %w", m.readErr)
}

func (m *Manager) reportOutage(cause error) {
	if m.config.OnOutage != nil {
		m.config.OnOutage(cause)
	}
}
