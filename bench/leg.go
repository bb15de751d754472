package bench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

const (
	// shortestPause is between the first looks at a leg. Later pauses grow with its age, up to samplePeriod.
	shortestPause = time.Millisecond
	// longestRestart is the most of the warm-up that each further leg repeats.
	longestRestart = 300 * time.Millisecond
)

// leg is one session, in which each client runs one batch of finite tests.
type leg struct {
	*conductor
	session session
	stage   stage
	clients []nid.NID
	all     []*test
	tests   map[nid.NID][]*test // the same by client, in the order of its batch
	began   time.Time
	// progress has each client's count of requests sent, and when that was first seen.
	progress map[nid.NID]progress
}

type progress struct {
	sent  uint32
	since time.Time
}

func (l *leg) run(ctx context.Context) error {
	called := time.Now()
	if err := l.setUp(ctx); err != nil {
		return err
	}
	if !l.deadline.IsZero() { // the kernel's session can keep a leg waiting
		l.deadline = l.deadline.Add(time.Since(called))
	}
	gauge := l.newGauge()
	gauge.begin(ctx)
	before, err := l.readCounters(ctx)
	if err != nil {
		return err
	}
	l.start()
	if err := selftest.Each(l.clients, func(_ int, client nid.NID) error { return l.session.Run(ctx, client) }); err != nil {
		return err
	}
	if err := l.watch(ctx); err != nil {
		return err
	}
	l.stop(ctx)
	after, err := l.readCounters(ctx)
	if err != nil {
		return err
	}
	gauge.end(ctx, &l.meter.result)
	return l.judge(before, after)
}

// newGauge has no nodes unless the leg is measured.
func (l *leg) newGauge() *gauge {
	g := &gauge{read: func(ctx context.Context, node, peer nid.NID) (wire.Port, error) {
		return portOf(ctx, l.session, node, peer)
	}}
	for _, t := range l.all {
		if l.stage == loading {
			g.connect(t.from, t.to)
		}
	}
	return g
}

func (l *leg) setUp(ctx context.Context) error {
	if err := selftest.Each(l.nodes, func(_ int, node nid.NID) error { return l.session.Join(ctx, node) }); err != nil {
		return err
	}
	if l.flows[0].names == nil {
		if err := l.nameServers(ctx, l.session); err != nil {
			return err
		}
	}
	clientsOf := map[nid.NID]int{}
	for _, t := range l.all {
		clientsOf[t.to]++
	}
	if err := selftest.Each(l.plan.To, func(_ int, server nid.NID) error {
		return l.session.AddServer(ctx, server, &l.work, max(clientsOf[server], 1))
	}); err != nil {
		return err
	}
	return selftest.Each(l.clients, func(_ int, client nid.NID) error {
		for _, t := range l.tests[client] {
			work, server := l.work, l.session.Destination(t.to)
			server.NID = t.names[0]
			work.To, work.Concurrency, work.Loop = []selftest.Destination{server}, t.streams, t.loop
			if l.isHeld {
				work.Source = client
			}
			if err := l.session.AddClient(ctx, client, &work); err != nil {
				return err
			}
		}
		return nil
	})
}

// start sets the clocks. The time between legs is not measured, so the deadline allows for it.
func (l *leg) start() {
	l.began = time.Now()
	if l.stage == loading && l.warm.IsZero() {
		l.warm = l.began.Add(l.plan.Warmup)
	}
	if l.stage > proving && l.deadline.IsZero() {
		l.deadline = l.began.Add(l.plan.Warmup + l.plan.Duration + l.plan.Duration/4 + max(l.plan.Timeout, l.session.Lease()))
	}
}

// readCounters also keeps the session alive on each node.
func (l *leg) readCounters(ctx context.Context) (counters, error) {
	stats := make([]wire.SelftestStats, len(l.nodes))
	err := selftest.Each(l.nodes, func(i int, node nid.NID) (err error) {
		stats[i], err = l.session.Stat(ctx, node)
		if err != nil && ctx.Err() == nil {
			l.session.Abandon(node)
		}
		return err
	})
	byNode := counters{}
	for i, node := range l.nodes {
		byNode[node] = &stats[i]
		if last, isKnown := l.progress[node]; !isKnown || last.sent != stats[i].RPCsSent {
			l.progress[node] = progress{stats[i].RPCsSent, time.Now()}
		}
	}
	return byNode, err
}

// countStreams asks for each test's streams, and reports whether all of them still run.
func (l *leg) countStreams(ctx context.Context) (isFull bool, err error) {
	err = selftest.Each(l.clients, func(_ int, client nid.NID) error {
		active, err := l.session.Streams(ctx, client, len(l.tests[client]))
		if err != nil && ctx.Err() == nil {
			l.session.Abandon(client)
		}
		for i, t := range l.tests[client] {
			if err == nil && t.active > 0 {
				t.active, t.took = active[i], time.Since(l.began)
			}
		}
		return err
	})
	return !slices.ContainsFunc(l.all, func(t *test) bool { return t.active < t.streams }), err
}

// watch follows the leg until it has nothing more to tell. It measures for as long as all streams run.
func (l *leg) watch(ctx context.Context) error {
	var (
		last   counters // if the leg is being measured
		ranOut time.Duration
	)
	warm := l.began.Add(min(l.plan.Warmup, longestRestart))
	if warm.Before(l.warm) {
		warm = l.warm
	}
	for {
		isWarm := !time.Now().Before(warm)
		now, err := l.readCounters(ctx)
		if err != nil {
			return err
		}
		isFull, err := l.countStreams(ctx)
		if err != nil {
			return err
		}
		age := time.Since(l.began)
		pause := min(max(age/2, shortestPause), samplePeriod, l.session.KeepAlivePeriod())
		switch {
		case l.stage < loading:
		case !isFull && ranOut == 0:
			ranOut = age
		case isFull && isWarm:
			l.meter.add(last, now, func(node nid.NID) int { return 1 + len(l.tests[node]) })
			last, pause = now, min(pause, l.meter.untilDue())
		case isFull:
			pause = min(pause, time.Until(warm))
		}
		if l.isOver() || !l.hasMoreToTell(age, ranOut) {
			return nil
		}
		if err := sched.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// hasMoreToTell reports whether a test is worth waiting for. Once a stream has run out, the others get as long again to show their pace.
func (l *leg) hasMoreToTell(age, ranOut time.Duration) bool {
	if ranOut > 0 && age > 2*ranOut {
		return false
	}
	return slices.ContainsFunc(l.all, func(t *test) bool { return t.active > 0 && !l.isOverdue(t) })
}

func (l *leg) isOverdue(t *test) bool {
	limit := l.plan.Timeout
	if l.stage == loading {
		limit = 2 * max(l.session.Lease(), t.round*time.Duration(t.loop))
	}
	return t.active > 0 && t.took >= limit
}

// stop lets the clients finish their RPCs, since one that is cut off costs its server an error. A client with an overdue
// test is left to the session's end, which aborts them: a stock client ignores that once it has been asked to finish.
func (l *leg) stop(ctx context.Context) {
	errs := make([]error, len(l.clients))
	_ = selftest.Each(l.clients, func(i int, client nid.NID) error {
		if !slices.ContainsFunc(l.tests[client], l.isOverdue) {
			errs[i] = l.session.Stop(ctx, client)
		}
		return nil
	})
	for i, err := range errs {
		if err != nil {
			l.meter.fail(l.clients[i], 1, err.Error())
		}
	}
}

// judge moves each flow on to its next stage and count, or back.
func (l *leg) judge(before, after counters) error {
	var timed []*test // that have run to their end without a failure
	for _, client := range l.clients {
		failures := uint64(after[client].BRWErrors + after[client].PingErrors - before[client].BRWErrors - before[client].PingErrors)
		if failures > 0 {
			l.suspect(client, failures)
			continue
		}
		var due uint64
		for _, t := range l.tests[client] {
			if t.active == 0 {
				timed = append(timed, t)
				due += uint64(t.streams * t.loop)
			}
		}
		isExact := l.stack != StackKernel // the kernel counts its console's requests among its client's
		if sent := after[client].RPCsSent - before[client].RPCsSent; isExact && int32(sent-uint32(due)) < 0 {
			return selftest.UntestedError{Err: fmt.Errorf("the batch on %v has ended early: another console has stopped it", client)}
		}
	}
	for _, t := range l.all {
		if !l.isOverdue(t) {
			continue
		}
		failure := fmt.Sprintf("the client %v got no answer from the server %v within %v", t.from, t.to, t.took.Round(time.Second))
		if isStuck := time.Since(l.progress[t.from].since) > t.took/4; isStuck && l.stage > proving { // otherwise it has only become slower
			l.meter.fail(t.from, uint64(t.active), failure)
		}
		l.setBack(t, failure)
	}
	l.advance(timed)
	return nil
}

// suspect follows a client's failed RPCs. Its counter does not say whose they were, but a stream ends with its failure.
func (l *leg) suspect(client nid.NID, failures uint64) {
	tests, failure := l.tests[client], fmt.Sprintf("RPCs of the client %v failed: read its log", client)
	if l.stage > proving {
		l.meter.fail(client, failures, failure)
	}
	for _, t := range tests {
		switch {
		case t.active == t.streams:
		case l.stage == proving && len(tests) == 1 && t.retries > 0:
			t.retries--
			l.notBefore = time.Now().Add(selftest.StockRetryPause)
		case len(tests) == 1:
			l.setBack(t, failure)
		default:
			t.stage, t.isSuspect = proving, true
		}
	}
}

// setBack has a flow proved again. If its proof is what has failed, it goes on to the server's next name, or is given up after the last.
func (l *leg) setBack(t *test, failure string) {
	t.stage = proving
	if l.stage == proving {
		t.names = t.names[1:]
	}
	if len(t.names) == 0 {
		l.meter.fail(t.from, 1, failure)
		l.flows = slices.DeleteFunc(l.flows, func(f *flow) bool { return f == t.flow })
	}
}

// advance takes in the tests that have shown their pace. Flows leave pacing together, so that each was timed beside the others.
func (l *leg) advance(timed []*test) {
	isPaced := l.stage > proving
	for _, t := range timed {
		if l.stage < loading {
			isPaced = t.pace() && isPaced
			t.stage, t.isSuspect = pacing, false
		}
	}
	if l.stage == pacing && len(timed) < len(l.flows) {
		return
	}
	for _, t := range timed {
		if isPaced {
			t.lease(l.session.Lease(), l.work.Concurrency)
			t.stage = loading
		}
	}
}
