package bench

import (
	"cmp"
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
	meter, series := meter{runner: r, session: session}, r.newSeries()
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
		series.add(result)
		r.observer.Progress(result)
	}
	if err != nil {
		return err
	}
	result.Time, result.Spread = time.Now(), series.spread()
	r.observer.Result(result)
	if r.plan.PerNode {
		meter.reportNodes(&result)
	}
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
	// sent and served count each node's test RPCs, as a client and as a server.
	sent, served map[nid.NID]uint64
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
			result.FirstError = clientFailure(client)
		}
		if m.last != nil {
			// Each stream has one request out, so the requests sent are the RPCs finished.
			m.ops += uint64(now[i].RPCsSent - m.last[i].RPCsSent)
			m.millis += uint64(now[i].Millis - m.last[i].Millis)
		}
	}
	m.countNodes(nodes, now)
	m.last = now
	result.setTotals(m.ops, time.Duration(m.millis)*time.Millisecond/time.Duration(len(clients)))
	return nil
}

func (m *meter) countNodes(nodes []nid.NID, now []wire.SelftestStats) {
	if m.last == nil {
		m.sent, m.served = map[nid.NID]uint64{}, map[nid.NID]uint64{}
		return
	}
	for i, n := range nodes {
		m.sent[n] += uint64(now[i].RPCsSent - m.last[i].RPCsSent)
		m.served[n] += uint64(max(now[i].RPCsReceived-m.last[i].RPCsReceived, 1) - 1) // one was this sample's request
	}
}

func (m *meter) reportNodes(total *Result) {
	firstClient := map[nid.NID]nid.NID{}
	for i, client := range m.plan.From {
		servers := m.plan.Distribute.serversOf(i, m.plan.To)
		part := total.partOf(KindClient, client, servers[0], m.sent[client])
		part.Servers, part.Errors = len(servers), uint64(m.last[i].BRWErrors+m.last[i].PingErrors)
		if part.Errors > 0 {
			part.FirstError = clientFailure(client)
		}
		m.observer.Result(part)
		for _, server := range servers {
			firstClient[server] = cmp.Or(firstClient[server], client)
		}
	}
	for _, server := range m.plan.To {
		if client, isUsed := firstClient[server]; isUsed {
			m.observer.Result(total.partOf(KindServer, client, server, m.served[server]))
		}
	}
}

func clientFailure(client nid.NID) string {
	return fmt.Sprintf("RPCs of the client %v failed: read its log", client)
}
