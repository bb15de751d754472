package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/selftest"
	"github.com/lnetd/lnetd/internal/worker"
	"github.com/lnetd/lnetd/nid"
)

const (
	progressPeriod = 250 * time.Millisecond
	longestLatency = 2 * time.Minute
	// refreshPatience is short because a server that is starting drops requests until its selftest is loaded.
	refreshPatience = 2 * time.Second
	// abortTime is kept out of the timeout, for transfers to be cut off and the session removed.
	abortTime = 1500 * time.Millisecond
)

// tally collects the outcomes of RPCs.
type tally struct {
	mu         sync.Mutex
	latencies  *hdrhistogram.Histogram // in nanoseconds
	errors     uint64
	firstError error
	servers    []serverTally
}

type serverTally struct {
	answered bool // since the last look
	// doubted holds its streams back until it is known to have its test. A stock server
	// without one leaves a request unread, which on tcp blocks the add-test behind it.
	doubted   bool
	silent    time.Duration
	lastError error
}

func (t *tally) observe(server int, latency time.Duration, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &t.servers[server]
	s.lastError, s.answered = err, s.answered || err == nil || errors.Is(err, selftest.ErrCorrupt)
	if err != nil {
		s.doubted = s.doubted || !errors.Is(err, selftest.ErrCorrupt) && !errors.Is(err, lnet.ErrCanceled)
		t.errors, t.firstError = t.errors+1, cmp.Or(t.firstError, err)
		return
	}
	_ = t.latencies.RecordValue(int64(min(latency, longestLatency))) // it is in range
}

func (t *tally) isTrusted(server int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.servers[server].doubted
}

// blame records a newer reason for a server's silence.
func (t *tally) blame(server int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.servers[server].lastError = err
}

func (t *tally) trust(server int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.servers[server].doubted = false
}

// look returns the servers that have been silent for limit, with why, and whether any needs a look.
func (t *tally) look(elapsed, limit time.Duration) (lost map[int]error, failing bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	lost = map[int]error{}
	for i := range t.servers {
		s := &t.servers[i]
		if s.silent += elapsed; s.answered {
			s.silent, s.answered = 0, false
		}
		if s.silent >= limit {
			lost[i] = cmp.Or(s.lastError, fmt.Errorf("%w: check the peer and the link, or raise --timeout", lnet.ErrTimeout))
		}
		failing = failing || s.doubted || s.silent > refreshPatience
	}
	return lost, failing
}

func (t *tally) fill(r *Result, elapsed time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.latencies
	nanos := h.ValueAtPercentilesSlice([]float64{50, 99, 99.9, 100}) // one pass, since the streams wait meanwhile; Max is far slower
	micros := func(i int) float64 { return float64(nanos[i]) / 1e3 }
	r.setTotals(uint64(h.TotalCount()), elapsed)
	r.Latency = &Latency{micros(0), micros(1), micros(2), micros(3)}
	if r.Errors = t.errors; t.firstError != nil {
		r.FirstError = t.firstError.Error()
	}
}

// measurement is one case with this node as the client.
type measurement struct {
	*runner
	session *selftest.Session
	work    selftest.Work
	load    *selftest.Load
	tally   tally
	result  Result
	refresh chan struct{}
}

func (r *runner) measure(ctx context.Context, session *selftest.Session, c Case) (err error) {
	m := &measurement{runner: r, session: session, result: r.newResult(c), refresh: make(chan struct{}, 1)}
	if m.work, err = c.work(); err != nil {
		return err
	}
	if err := selftest.Each(r.plan.To, func(_ int, server nid.NID) error { return m.enlist(ctx, server) }); err != nil {
		return err
	}
	for _, server := range r.plan.To {
		m.work.To = append(m.work.To, session.Destination(server))
	}
	for _, c := range r.node.Connections() {
		if c.Keys != "" && slices.Contains(r.plan.To, c.Peer.NID) {
			m.result.Keys = c.Keys
		}
	}
	m.tally.latencies, m.tally.servers = hdrhistogram.New(1, int64(longestLatency), 3), make([]serverTally, len(r.plan.To))
	m.work.Observe, m.work.Ready = m.tally.observe, m.tally.isTrusted
	if m.load, err = r.caller.NewLoad(m.work); err != nil {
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
		err = m.phase(ctx, r.plan.Warmup, func(Result) {})
	}
	if err == nil {
		err = m.phase(ctx, r.plan.Duration, r.observer.Progress)
	}
	if ctx.Err() == nil {
		r.observer.Result(m.result)
	}
	return err
}

// phase runs the streams from idle to idle, so that every RPC counted lies wholly within the time measured.
func (m *measurement) phase(ctx context.Context, duration time.Duration, progress func(Result)) (err error) {
	m.tally.latencies.Reset()
	began, cpu := time.Now(), cpuTime()
	update := func() {
		m.result.CPUSeconds, m.result.Retries = (cpuTime() - cpu).Seconds(), m.load.Retries()
		m.tally.fill(&m.result, time.Since(began))
	}
	m.load.Start()
	end, ticker := time.After(duration), time.NewTicker(min(progressPeriod, m.plan.Timeout/8+1))
	defer ticker.Stop()
	for looked := began; ; {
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
			progress(m.result)
			if err := m.checkServers(now.Sub(looked)); err != nil {
				m.result.Errors, m.result.FirstError = max(m.result.Errors, 1), cmp.Or(m.result.FirstError, err.Error())
				return err
			}
			looked = now
		}
	}
}

func (m *measurement) checkServers(elapsed time.Duration) (err error) {
	lost, failing := m.tally.look(elapsed, max(m.plan.Timeout-abortTime, m.plan.Timeout/2))
	for i, cause := range lost {
		m.session.Abandon(m.plan.To[i])
		err = errors.Join(err, fmt.Errorf("%v has stopped answering: %w", m.plan.To[i], cause))
	}
	if failing {
		worker.Signal(m.refresh)
	}
	return err
}

// keepSession keeps the session alive, which test traffic does not, and sets up a server again that has restarted.
func (m *measurement) keepSession(ctx context.Context) {
	for {
		patience := m.plan.Timeout
		select {
		case <-ctx.Done():
			return
		case <-m.refresh:
			patience = min(patience, refreshPatience)
		case <-time.After(m.session.KeepAlivePeriod()):
		}
		// A server that cannot be reached shows in the test's own RPCs.
		_ = selftest.Each(m.plan.To, func(i int, server nid.NID) error {
			asking, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			lost, err := m.session.Refresh(asking, server)
			if lost {
				err = m.enlist(ctx, server)
				m.load.Retry(i)
			}
			if err == nil {
				m.tally.trust(i)
			} else if _, explains := errors.AsType[*lnet.ConnError](err); explains {
				m.tally.blame(i, err)
			}
			return err
		})
	}
}

func (m *measurement) enlist(ctx context.Context, server nid.NID) error {
	if err := m.session.Join(ctx, server); err != nil {
		return err
	}
	return m.session.AddServer(ctx, server, &m.work, 1)
}
