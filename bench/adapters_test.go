package bench_test

import (
	"context"
	"slices"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
)

// BenchmarkSlowDeregistration compares the default keys with lasting ones on Omni-Path's profile,
// where a deregistration takes 20 ms. A third node pings the server meanwhile.
func BenchmarkSlowDeregistration(b *testing.B) {
	for name, c := range map[string]bench.Case{
		"write/1M": {Op: bench.Write, Size: lnet.MTU}, "read/1M": {Op: bench.Read, Size: lnet.MTU}, "write/4K": {Op: bench.Write, Size: 4096},
	} {
		c.Concurrency, c.Check = 8, bench.CheckNone
		b.Run(name, func(b *testing.B) {
			var staged, lasting float64
			var pings []time.Duration
			for b.Loop() {
				rate, times := onOmniPath(b, o2ib.KeysAuto, c)
				staged += rate
				pings = append(pings, times...)
				rate, _ = onOmniPath(b, o2ib.KeysLasting, c)
				lasting += rate
			}
			slices.Sort(pings)
			b.ReportMetric(staged/lasting, "of-lasting")
			b.ReportMetric(pings[len(pings)/2].Seconds()*1e3, "ping-p50-ms")
			b.ReportMetric(pings[len(pings)*99/100].Seconds()*1e3, "ping-p99-ms")
		})
	}
}

func onOmniPath(b *testing.B, keys o2ib.KeyMode, c bench.Case) (opsPerSecond float64, pings []time.Duration) {
	network := testnet.Family(b, rdmasim.HFI1)
	network.Keys = keys
	client, server, bystander := network.Start(b, 0), network.Start(b, 1), network.Start(b, 2)
	selftest, err := bench.Serve(server, nil)
	testnet.Must(b, err)
	defer func() { testnet.Must(b, selftest.Close()) }()
	loaded, endLoad := context.WithCancel(b.Context())
	go func() {
		defer endLoad()
		plan := bench.Plan{Cases: []bench.Case{c}, To: []nid.NID{network.NID(1)}, Duration: time.Second, Warmup: 200 * time.Millisecond}
		err = bench.Run(loaded, client, plan, bench.Observer{Result: func(r bench.Result) { opsPerSecond = r.OpsPerS }})
	}()
	for ; loaded.Err() == nil; time.Sleep(2 * time.Millisecond) {
		began := time.Now()
		_, err := bystander.Ping(b.Context(), network.NID(1), lnet.PingOptions{})
		testnet.Must(b, err)
		pings = append(pings, time.Since(began))
	}
	testnet.Must(b, err)
	return opsPerSecond, pings
}
