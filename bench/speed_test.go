package bench_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

// BenchmarkSelftest has both ends in one process. 'make profile' takes the compiler's profile from it.
func BenchmarkSelftest(b *testing.B) {
	for _, c := range []bench.Case{
		{Op: bench.Ping, Concurrency: 1}, {Op: bench.Ping, Concurrency: 8},
		{Op: bench.Write, Size: 4096, Concurrency: 8}, {Op: bench.Read, Size: 4096, Concurrency: 8},
	} {
		c.Check = bench.CheckNone
		b.Run(fmt.Sprintf("tcp/%s/%d", c.Op, c.Concurrency), func(b *testing.B) { measureCase(b, testnet.TCP(b), c) })
		b.Run(fmt.Sprintf("o2ib/%s/%d", c.Op, c.Concurrency), func(b *testing.B) { measureCase(b, testnet.RDMA(b), c) })
	}
}

func measureCase(b *testing.B, network *testnet.Network, c bench.Case) {
	b.Helper()
	client, server := network.Start(b, 0), network.Start(b, 1)
	selftest, err := bench.Serve(server, nil)
	testnet.Must(b, err)
	defer func() { testnet.Must(b, selftest.Close()) }()
	plan := bench.Plan{Cases: []bench.Case{c}, To: []nid.NID{network.NID(1)}, Duration: time.Second}
	report := func(r bench.Result) { b.ReportMetric(r.OpsPerS, "RPC/s") }
	for b.Loop() {
		testnet.Must(b, bench.Run(b.Context(), client, plan, bench.Observer{Result: report}))
	}
}
