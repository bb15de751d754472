package bench_test

import (
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

// The time is virtual, so the rate depends on the protocol and the link, and not on this machine.
func TestBulkFillsALongLink(t *testing.T) {
	link := rdmasim.Link{BytesPerSecond: 10e9 / 8, Delay: 5 * time.Millisecond}
	for _, op := range []bench.Op{bench.Write, bench.Read} {
		synctest.Test(t, func(t *testing.T) {
			network := testnet.Simulated(t, 1, 2)
			network.Sim.SetLink(link)
			client, server := network.Start(t, 0, testnet.Depth(128)), network.Start(t, 1, testnet.Depth(128))
			selftest, err := bench.Serve(server, nil)
			testnet.Must(t, err)
			defer func() { testnet.Must(t, selftest.Close()) }()
			plan := bench.Plan{
				Cases: []bench.Case{{Op: op, Size: lnet.MTU, Concurrency: 64, Check: bench.CheckNone}},
				To:    []nid.NID{network.NID(1)}, Duration: time.Second, Warmup: 100 * time.Millisecond,
			}
			var share float64
			measured := func(r bench.Result) { share = r.MiBPerS * (1 << 20) / float64(link.BytesPerSecond) }
			testnet.Must(t, bench.Run(t.Context(), client, plan, bench.Observer{Result: measured}))
			t.Logf("%s: %.2f of the link's rate", op, share)
			if share < 0.9 || share > 1 {
				t.Errorf("%s reaches %.2f of the link's rate, want 0.9 to 1", op, share)
			}
		})
	}
}
