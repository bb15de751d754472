package bench

import (
	"cmp"
	"time"

	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

const (
	// samplePeriod is between the samples of a case's rate.
	samplePeriod = time.Second
	// overtimePeriod is between the samples of a case whose time is up before it has a figure.
	overtimePeriod = 20 * time.Millisecond
)

// counters is one reading of the nodes' selftest counters, which leave out their other LNet traffic.
type counters map[nid.NID]*wire.SelftestStats

// meter turns the counters of other nodes into a case's figures.
type meter struct {
	*runner
	result Result
	series *series
	cpu    time.Duration // of this process, at the start
	due    time.Duration // the measured time of the next sample
	millis uint64        // summed over the clients
	// sent and served count each node's test RPCs, as a client and as a server.
	sent, served, errors map[nid.NID]uint64
	firstErrors          map[nid.NID]string
}

func (r *runner) newMeter(c Case) *meter {
	return &meter{
		runner: r, result: r.newResult(c), series: r.newSeries(), cpu: selftest.CPUTime(), due: min(samplePeriod, r.plan.Duration),
		sent: map[nid.NID]uint64{}, served: map[nid.NID]uint64{}, errors: map[nid.NID]uint64{}, firstErrors: map[nid.NID]string{},
	}
}

func (m *meter) measured() time.Duration {
	return time.Duration(m.millis) * time.Millisecond / time.Duration(len(m.plan.From))
}

// hasEnough lets a very short case go on until an RPC has ended, so that a slow pair is not taken for a dead one.
func (m *meter) hasEnough() bool {
	return m.measured() >= m.plan.Duration && (m.result.Ops > 0 || m.result.Errors > 0)
}

func (m *meter) untilDue() time.Duration {
	if left := m.due - m.measured(); left > 0 {
		return left
	}
	return overtimePeriod
}

// add counts the work between two readings, of which the first may be nil. asked says how many requests the console has made of a node meanwhile.
func (m *meter) add(last, now counters, asked func(nid.NID) int) {
	if last == nil {
		return
	}
	ops := m.result.Ops
	for _, client := range m.plan.From {
		// Each stream has one request out, so the requests sent are the RPCs finished.
		sent := uint64(max(int32(now[client].RPCsSent-last[client].RPCsSent), 0))
		ops += sent
		m.sent[client] += sent
		m.millis += uint64(now[client].Millis - last[client].Millis)
	}
	for _, server := range m.plan.To {
		m.served[server] += uint64(max(int(now[server].RPCsReceived-last[server].RPCsReceived)-asked(server), 0))
	}
	m.result.setTotals(ops, m.measured())
	if m.measured() >= m.due {
		m.sample()
		m.due = min(m.measured().Truncate(samplePeriod)+samplePeriod, m.plan.Duration)
	}
}

func (m *meter) sample() {
	if m.stack == StackLnetd {
		m.result.CPUSeconds = (selftest.CPUTime() - m.cpu).Seconds()
	}
	m.series.add(m.result)
	m.report(m.observer.Progress)
}

func (m *meter) fail(client nid.NID, rpcs uint64, failure string) {
	m.errors[client] += rpcs
	m.firstErrors[client] = cmp.Or(m.firstErrors[client], failure)
	m.result.Errors += rpcs
	m.result.FirstError = cmp.Or(m.result.FirstError, failure)
}

func (m *meter) report(tell func(Result)) {
	total := &m.result
	total.Time, total.Spread = time.Now(), m.series.spread()
	tell(*total)
	if !m.plan.PerNode {
		return
	}
	firstClient := map[nid.NID]nid.NID{}
	for i, client := range m.plan.From {
		servers := m.plan.Distribute.serversOf(i, m.plan.To)
		part := total.partOf(KindClient, client, servers[0], m.sent[client])
		part.Servers, part.Errors, part.FirstError = len(servers), m.errors[client], m.firstErrors[client]
		tell(part)
		for _, server := range servers {
			firstClient[server] = cmp.Or(firstClient[server], client)
		}
	}
	for _, server := range m.plan.To {
		if client, isUsed := firstClient[server]; isUsed {
			tell(total.partOf(KindServer, client, server, m.served[server]))
		}
	}
}
