package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

const (
	progressPeriod = 250 * time.Millisecond
	// refreshTimeout is short because a server that is starting drops requests until its selftest is loaded.
	refreshTimeout = 2 * time.Second
	// abortTime is kept out of the timeout, for transfers to be cut off and the session removed.
	abortTime = 1500 * time.Millisecond
)

// measurement is one case with this node as the client.
type measurement struct {
	*runner
	session *selftest.Session
	work    selftest.Work
	load    *selftest.Load
	tally   *tally
	result  Result
	refresh chan struct{}
}

func (r *runner) measure(ctx context.Context, c Case) (err error) {
	session := r.caller.NewSession(r.plan.Timeout, r.plan.Force)
	defer func() { err = cmp.Or(err, session.End(ctx)) }()
	m := &measurement{runner: r, session: session, work: c.work(), result: r.newResult(c), refresh: make(chan struct{}, 1)}
	if err := selftest.Each(r.plan.To, func(_ int, server nid.NID) error { return m.setUpServer(ctx, server) }); err != nil {
		return err
	}
	for _, server := range r.plan.To {
		m.work.To = append(m.work.To, session.Destination(server))
	}
	m.result.Keys = r.keyMode()
	m.tally = newTally(len(r.plan.To), r.node.Partitions())
	m.tally.perServer = r.plan.PerNode
	m.work.Observe, m.work.Ready = m.tally.observe, m.tally.isTrusted
	m.load, err = r.caller.NewLoad(m.work)
	if err != nil {
		return err
	}
	keeping, stopKeeping := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	keeper.Go(func() { m.keepSession(keeping) })
	defer func() {
		stopKeeping()
		keeper.Wait()
		err = errors.Join(err, m.load.Close())
	}()
	if r.plan.Warmup > 0 {
		err = m.phase(ctx, r.plan.Warmup, func() {})
	}
	if err == nil {
		err = m.measureLoad(ctx)
	}
	if ctx.Err() == nil {
		m.report(r.observer.Result)
	}
	return err
}

func (m *measurement) measureLoad(ctx context.Context) error {
	series, gauge := m.newSeries(), gauge{read: m.readPort}
	for _, server := range m.plan.To {
		gauge.connect(m.result.From, server)
	}
	gauge.begin(ctx)
	err := m.phase(ctx, m.plan.Duration, func() {
		series.add(m.result)
		m.result.Spread = series.spread()
		m.report(m.observer.Progress)
	})
	if m.plan.Interval != 0 {
		series.add(m.result)
	}
	if err == nil {
		gauge.end(ctx, &m.result)
	}
	return err
}

func (m *measurement) readPort(ctx context.Context, node, peer nid.NID) (wire.Port, error) {
	if node == m.result.From {
		return selftest.DescribePort(m.node, wire.PortQuery{Port: node.Short(), Peer: peer.Short()}), nil
	}
	return portOf(ctx, m.session, node, peer)
}

// portOf does not ask a stock node, which would describe nothing.
func portOf(ctx context.Context, s session, member, peer nid.NID) (wire.Port, error) {
	if !s.Destination(member).Positional {
		return wire.Port{}, nil
	}
	return s.Port(ctx, member, peer)
}

func (m *measurement) report(tell func(Result)) {
	m.result.Time = time.Now()
	tell(m.result)
	if !m.plan.PerNode {
		return
	}
	for i, server := range m.plan.To {
		s := &m.tally.servers[i]
		part := m.result.partOf(KindServer, m.result.From, server, s.ops.Load())
		part.Errors = s.errors.Load()
		if part.Errors > 0 {
			part.FirstError = s.whySilent().Error()
		}
		tell(part)
	}
}

// keyMode returns how o2ib exposes this node's sinks to the servers. Only a list of all
// connections tells, so it is asked for once a run, and only if a server is on o2ib.
func (r *runner) keyMode() string {
	onO2IB := func(server nid.NID) bool { return server.Net().Type == nid.O2IB }
	if r.keys != "" || !slices.ContainsFunc(r.plan.To, onO2IB) {
		return r.keys
	}
	for _, c := range r.node.Connections() {
		if c.Keys != "" && slices.Contains(r.plan.To, c.Peer.NID) {
			r.keys = c.Keys
			break
		}
	}
	return r.keys
}

// phase runs the streams from idle to idle, so that every RPC counted lies wholly within the time measured.
func (m *measurement) phase(ctx context.Context, duration time.Duration, progress func()) (err error) {
	m.tally.resetLatencies()
	began, cpu := time.Now(), selftest.CPUTime()
	update := func() {
		m.result.CPUSeconds, m.result.Retries = (selftest.CPUTime() - cpu).Seconds(), m.load.Retries()
		m.tally.fill(&m.result, time.Since(began))
	}
	m.load.Start()
	end, ticker := time.After(duration), time.NewTicker(min(progressPeriod, m.plan.Timeout/8+1))
	defer ticker.Stop()
	for checked := began; ; {
		select {
		case <-m.load.Idle():
			update()
			return nil
		case <-end:
			m.load.Stop(false)
		case <-ctx.Done():
			// RPCs that are cut off cost a server a timeout, so they get a moment to finish.
			m.load.Stop(false)
			select {
			case <-m.load.Idle():
			case <-time.After(time.Second):
			}
			return ctx.Err()
		case now := <-ticker.C:
			update()
			progress()
			if err := m.checkServers(now.Sub(checked)); err != nil {
				m.result.Errors = max(m.result.Errors, 1)
				m.result.FirstError = cmp.Or(m.result.FirstError, err.Error())
				return err
			}
			checked = now
		}
	}
}

// checkServers gives up on the servers that have been silent for too long, and has the session refreshed if any may have lost it.
func (m *measurement) checkServers(elapsed time.Duration) (err error) {
	isFailing := false
	for i, server := range m.plan.To {
		s := &m.tally.servers[i]
		silence := s.silence(elapsed)
		if silence >= max(m.plan.Timeout-abortTime, m.plan.Timeout/2) {
			m.session.Abandon(server)
			err = errors.Join(err, fmt.Errorf("%v has stopped answering: %w", server, s.whySilent()))
		}
		isFailing = isFailing || s.suspect.Load() || silence > refreshTimeout
	}
	if isFailing {
		sched.Signal(m.refresh)
	}
	return err
}

// keepSession keeps the session alive, which test traffic does not, and sets up a server again that has restarted.
func (m *measurement) keepSession(ctx context.Context) {
	for {
		timeout := m.plan.Timeout
		select {
		case <-ctx.Done():
			return
		case <-m.refresh:
			timeout = min(timeout, refreshTimeout)
		case <-time.After(m.session.KeepAlivePeriod()):
		}
		// A server that cannot be reached shows in the test's own RPCs.
		_ = selftest.Each(m.plan.To, func(i int, server nid.NID) error {
			asking, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			lost, err := m.session.Refresh(asking, server)
			if lost {
				err = m.setUpServer(ctx, server)
				m.load.Retry(i)
			}
			if err == nil {
				m.tally.trust(i)
			} else if selftest.IsConnError(err) {
				m.tally.setLastError(i, err)
			}
			return err
		})
	}
}

func (m *measurement) setUpServer(ctx context.Context, server nid.NID) error {
	if err := m.session.Join(ctx, server); err != nil {
		return err
	}
	return m.session.AddServer(ctx, server, &m.work, 1)
}
