// Package monitor is a node's control plane: discovery, pushes, gateway checks, standby and recovery pings, and the link watch.
//
// It is a client of the engine. It hears of events through notices, and answers by sending ordinary
// messages or by publishing a new topology. Its state belongs to one goroutine, the loop, so the data plane never waits for it.
package monitor

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// Monitor is a control plane. Its exported methods are safe for concurrent use.
type Monitor struct {
	Engine *engine.Engine

	pid   uint32
	log   *zap.Logger
	world sched.World
	loop  *sched.Worker
	life  context.Context // ends with Stop
	end   context.CancelCauseFunc
	tasks sync.WaitGroup // the goroutines that wait for peers

	noticesMu lock.Mutex
	// notices are those that the loop has yet to handle. As values they would make the map's growth hold the lock for over 1 ms.
	notices map[engine.Subject]*engine.Notice

	limits limitBook

	// Only the loop touches the rest.
	settings     Settings
	self         wire.Ping
	down         map[*netstate.Local]bool // the interfaces that were down when last looked at
	pings        map[*netstate.Link]*linkPings
	reviews      map[*netstate.Link]*review
	routes       map[routeKey]*routeWatch
	recoveries   map[*netstate.Local]*recovery
	gateways     map[nid.NID]*gatewayCheck
	discovering  map[*netstate.Remote]bool
	pushes       map[*netstate.Remote][]*push // by primary NID; the first is on its way
	timers       map[*sched.Timer]bool        // the slots that hold one
	ageing       sched.Timer
	sides        sides
	drain        *drain // nil unless routing is off and forwarding goes on
	stopCarriers func()
}

// New starts a control plane, with the engine that it watches.
func New(config engine.Config, log *zap.Logger) *Monitor {
	m := &Monitor{
		pid: config.PID, log: log, world: config.World, loop: sched.NewWorker(config.World),
		notices: map[engine.Subject]*engine.Notice{}, down: map[*netstate.Local]bool{}, pings: map[*netstate.Link]*linkPings{},
		gateways: map[nid.NID]*gatewayCheck{}, discovering: map[*netstate.Remote]bool{}, pushes: map[*netstate.Remote][]*push{},
	}
	m.reviews, m.routes = map[*netstate.Link]*review{}, map[routeKey]*routeWatch{}
	m.recoveries, m.timers = map[*netstate.Local]*recovery{}, map[*sched.Timer]bool{}
	m.limits.entries = map[string]*limitEntry{}
	m.life, m.end = context.WithCancelCause(context.Background())
	config.Monitor = m
	m.Engine = engine.New(config)
	m.post(m.scheduleAgeing)
	return m
}

// Notify implements [engine.Monitor]. A notice replaces one that waits with the same
// subject, so the queue is bounded by the number of links, however fast they come.
func (m *Monitor) Notify(n engine.Notice) {
	m.noticesMu.Lock()
	earlier, waits := m.notices[n.Subject]
	m.notices[n.Subject] = &n
	m.noticesMu.Unlock()
	if waits && earlier.Ack != nil {
		earlier.Ack() // its sender has said something newer since
	}
	if !waits {
		subject := n.Subject
		m.post(func() { m.handle(m.takeNotice(subject)) })
	}
}

func (m *Monitor) takeNotice(subject engine.Subject) engine.Notice {
	m.noticesMu.Lock()
	defer m.noticesMu.Unlock()
	n := m.notices[subject]
	delete(m.notices, subject)
	return *n
}

func (m *Monitor) handle(n engine.Notice) {
	switch n.Kind {
	case engine.Connected:
		m.connected(n)
	case engine.Disconnected:
		m.disconnected(n)
	case engine.Lost:
		m.gatewayLinkLost(n.Link, n.Cause)
	case engine.Degraded:
		m.schedulePing(n.Link)
	case engine.NothingHeard:
		m.silent(n.Link, n.Since)
	case engine.InUse:
		m.inUse(n.Link)
	case engine.FailedOver:
		m.log.Warn("traffic moved off a path", zap.Stringer("ni", n.Link.Local.NID), zap.Stringer("peer", n.Link.Remote.NID),
			zap.Stringer("to_ni", n.Other.Local.NID), zap.Stringer("to_peer", n.Other.Remote.NID), zap.Error(n.Cause))
	case engine.FailedBack:
		m.log.Warn("traffic returned to a path", zap.Stringer("ni", n.Link.Local.NID), zap.Stringer("peer", n.Link.Remote.NID))
	case engine.FirstContact:
		m.discoverSoon(n.Peer, n.Link.Local.NID)
	case engine.Pushed:
		m.pushed(n)
	case engine.InterfaceChanged:
		m.interfaceChanged(n.Local)
	case engine.HealthChanged:
		m.healthChanged(n.Local, false)
	case engine.SidePinged:
		m.reviewSides()
	case engine.Wanted:
		m.wanted(n.Link)
	case engine.Asymmetric:
		m.log.Warn("dropped a message by drop_asym_route: no route back leads through its gateway", zap.Stringer("from", n.Process.NID), zap.Stringer("gateway", n.Link.Remote.NID))
	case engine.OutOfMemory:
		m.log.Warn("no memory for a router buffer", zap.Error(n.Cause))
	}
}

// post has the loop run f, unless the monitor has stopped by then.
func (m *Monitor) post(f func()) { m.loop.Post(m.unlessStopped(f)) }

// do is post that waits.
func (m *Monitor) do(f func()) { m.loop.Do(m.unlessStopped(f)) }

// startTask runs f, which may wait for a peer, on a goroutine that Close waits for.
func (m *Monitor) startTask(f func()) {
	sched.Go(m.world, &m.tasks, f)
}

func (m *Monitor) unlessStopped(f func()) func() {
	return func() {
		if m.life.Err() == nil {
			f()
		}
	}
}

// after has the loop run f after a time, and forget the timer. Stopping or replacing the timer in slot prevents that.
func (m *Monitor) after(slot *sched.Timer, d time.Duration, f func()) {
	m.stopTimer(slot)
	var timer sched.Timer
	timer = m.world.AfterFunc(d, func() {
		m.post(func() {
			if *slot == timer {
				m.stopTimer(slot)
				f()
			}
		})
	})
	*slot = timer
	m.timers[slot] = true
}

func (m *Monitor) stopTimer(slot *sched.Timer) {
	if *slot != nil {
		(*slot).Stop()
		*slot = nil
		delete(m.timers, slot)
	}
}

// Stop ends all pings and timers. The engine goes on.
func (m *Monitor) Stop() {
	m.end(lnd.ErrClosed)
	m.loop.Do(func() {
		for slot := range m.timers {
			m.stopTimer(slot)
		}
	})
}

// Close follows Stop and the engine's Close, and waits for the monitor's goroutines.
func (m *Monitor) Close() {
	m.tasks.Wait()
	m.loop.Close()
	if m.stopCarriers != nil {
		m.stopCarriers()
	}
}
