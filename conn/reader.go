package conn

import (
	"fmt"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
)

// readEvents runs until Close.
func (m *Manager) readEvents() {
	for {
		m.awaitBuilders()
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

// readEvent waits for the event to be handled, so that a flood of requests queues in the kernel, under the listener's backlog.
func (m *Manager) readEvent() error {
	e, err := m.fabric.NextEvent()
	if err == nil {
		m.loop.Do(func() {
			m.reads = sched.Retry{}
			m.dispatch(e)
		})
	}
	return err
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
