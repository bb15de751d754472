package bench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/selftest"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

const (
	// samplePeriod is between readings of the nodes' counters, which also keep the session alive.
	samplePeriod = time.Second
	// overtimePeriod is between the samples of a case whose time is up before it has a figure.
	overtimePeriod = 20 * time.Millisecond
)

// serversOf returns the servers of client i.
func (d Distribution) serversOf(i int, servers []nid.NID) (own []nid.NID) {
	for j := range d.Servers {
		own = append(own, servers[(i/d.Clients*d.Servers+j)%len(servers)])
	}
	return own
}

// conduct runs a case as the console of other nodes. The figures come from
// the clients' RPC counters, which leave out their other LNet traffic.
func (r *runner) conduct(ctx context.Context, session *selftest.Session, c Case) error {
	work, err := c.work()
	if err != nil {
		return err
	}
	if err := r.setUp(ctx, session, work); err != nil {
		return err
	}
	if err := sleep(ctx, r.plan.Warmup); err != nil {
		return err
	}
	result, cpu := r.newResult(c), cpuTime()
	meter := meter{runner: r, session: session}
	end := time.Now().Add(r.plan.Duration)
	err = meter.sample(ctx, &result)
	unfinished := func() bool {
		// A very short case goes on until an RPC has ended, so that a slow pair is not taken for a dead one.
		noFigure := result.OpsPerS == 0 && result.Errors == 0
		inOvertime := noFigure && time.Since(end) < r.plan.Timeout
		return time.Now().Before(end) || inOvertime
	}
	for err == nil && unfinished() {
		pause := min(samplePeriod, time.Until(end))
		if pause <= 0 {
			pause = overtimePeriod
		}
		err = sleep(ctx, pause)
		if err == nil {
			err = meter.sample(ctx, &result)
		}
		result.CPUSeconds = (cpuTime() - cpu).Seconds()
		r.observer.Progress(result)
	}
	if err != nil {
		return err
	}
	r.observer.Result(result)
	return selftest.Each(r.plan.From, func(_ int, client nid.NID) error { return session.Stop(ctx, client) })
}

func (r *runner) setUp(ctx context.Context, session *selftest.Session, work selftest.Work) error {
	plan := &r.plan
	clientsOf := map[nid.NID]int{}
	for i := range plan.From {
		for _, server := range plan.Distribute.serversOf(i, plan.To) {
			clientsOf[server]++
		}
	}
	for _, step := range []struct {
		nodes []nid.NID
		do    func(int, nid.NID) error
	}{
		{distinct(slices.Concat(plan.From, plan.To)), func(_ int, node nid.NID) error { return session.Join(ctx, node) }},
		{plan.To, func(_ int, server nid.NID) error {
			return session.AddServer(ctx, server, &work, max(clientsOf[server], 1))
		}},
		{plan.From, func(i int, client nid.NID) error {
			own := work
			for _, server := range plan.Distribute.serversOf(i, plan.To) {
				own.To = append(own.To, session.Destination(server))
			}
			return session.AddClient(ctx, client, &own)
		}},
		{plan.From, func(_ int, client nid.NID) error { return session.Run(ctx, client) }},
	} {
		if err := selftest.Each(step.nodes, step.do); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// meter turns the clients' counters into figures.
type meter struct {
	*runner
	session *selftest.Session
	last    []wire.SelftestStats
	ops     uint64
	millis  uint64 // summed over the clients
}

func (m *meter) sample(ctx context.Context, result *Result) error {
	clients := m.plan.From
	nodes := distinct(slices.Concat(clients, m.plan.To)) // the servers only to keep their sessions
	now := make([]wire.SelftestStats, len(nodes))
	if err := selftest.Each(nodes, func(i int, node nid.NID) (err error) {
		now[i], err = m.session.Stat(ctx, node)
		if err != nil && ctx.Err() == nil {
			m.session.Abandon(node)
		}
		return err
	}); err != nil {
		return err
	}
	result.Errors = 0
	for i, client := range clients {
		if failed := now[i].BRWErrors + now[i].PingErrors; failed > 0 {
			result.Errors += uint64(failed)
			result.FirstError = fmt.Sprintf("RPCs of the client %v failed: read its log", client)
		}
		if m.last != nil {
			// Each stream has one request out, so the requests sent are the RPCs finished.
			m.ops += uint64(now[i].RPCsSent - m.last[i].RPCsSent)
			m.millis += uint64(now[i].Millis - m.last[i].Millis)
		}
	}
	m.last = now
	result.setTotals(m.ops, time.Duration(m.millis)*time.Millisecond/time.Duration(len(clients)))
	return nil
}
