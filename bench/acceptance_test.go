package bench_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

func wantOneSuspect(t *testing.T, results []bench.Result, start string) {
	t.Helper()
	if got := bench.Matrices(results)[0].Suspects(); len(got) != 1 || !strings.HasPrefix(got[0], start) {
		t.Errorf("got %q, want one that begins with %q", got, start)
	}
}

func pattern(t *testing.T, text string) (p nid.Pattern) {
	t.Helper()
	must(t, p.UnmarshalText([]byte(text)))
	return p
}

func TestAMatrixKeepsToTheNamedRailAndBlamesItsPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := testnet.NewSite(t, 1)
		site.Sim.SetFaults(rdmasim.Faults{Delay: 10 * time.Millisecond})
		plan := bench.Plan{Matrix: true, Duration: time.Second, Cases: []bench.Case{{Size: 8192, Concurrency: 1}}}
		var nodes []*lnet.Node
		for i := 2; i < 6; i++ {
			nids := testnet.NIDs(fmt.Sprintf("10.0.0.%d@o2ib", i), fmt.Sprintf("10.0.1.%d@o2ib1", i))
			nodes, plan.To = append(nodes, site.Start(t, nids)), append(plan.To, nids[1])
			server, err := bench.Serve(nodes[i-2], nil)
			must(t, err)
			t.Cleanup(func() { must(t, server.Close()) })
		}
		must(t, nodes[0].AddFault(lnet.Fault{Source: pattern(t, "10.0.1.[2-9]@o2ib1"), Rate: 1, Delay: 30 * time.Millisecond}))
		results, err := run(t.Context(), site.Start(t, testnet.NIDs("10.0.1.1@o2ib1")), plan)
		must(t, err)
		wantOneSuspect(t, results, "the port 10.0.1.2@o2ib1 is slow with every peer")
		for _, node := range nodes {
			if other := node.Interfaces()[1]; other.Traffic.ReceivedBytes > 4096 {
				t.Errorf("%v has received %d bytes, want no transfer on that rail", other.NID, other.Traffic.ReceivedBytes)
			}
		}
	})
}

func TestABusyNodeIsUntestedAndNotBlamed(t *testing.T) {
	simulateCluster(t, func(t *testing.T, c *cluster) {
		for range 4 {
			c.add(1)
		}
		busy := c.plan.To[1]
		must(t, selftest.NewCaller(c.network.Start(t, 8), nid.NID{}).NewSession(time.Second, false).Join(t.Context(), busy))
		results, err := run(t.Context(), c.console, c.plan)
		untested := slices.DeleteFunc(slices.Clone(results), func(r bench.Result) bool {
			return r.Errors > 0 || !strings.HasPrefix(r.Untested, busy.String()+" is busy")
		})
		if suspects := bench.Matrices(results)[0].Suspects(); err == nil || len(untested) != 6 || suspects != nil {
			t.Errorf("got %v, %d untested pairs and %q; want an error, 6 and no suspect", err, len(untested), suspects)
		}
	})
}

func TestNoNodeIsLeftOutForItsDeadUplink(t *testing.T) {
	simulateCluster(t, func(t *testing.T, c *cluster) {
		for i := range 8 {
			c.add(1)
			beyond := map[bool]string{true: "10.0.0.[6-9]@o2ib", false: "10.0.0.[2-5]@o2ib"}[i < 4]
			must(t, c.last.AddFault(lnet.Fault{Source: pattern(t, beyond), Rate: 1, Types: []wire.Type{wire.Put}}))
		}
		results, _ := run(t.Context(), c.console, c.plan)
		wantOneSuspect(t, results, "traffic between the group 10.0.0.2@o2ib, 10.0.0.3@o2ib, 10.0.0.4@o2ib, 10.0.0.5@o2ib and the group 10.0.0.6@o2ib")
	})
}

// The simulator has no counters, and a delay stands for the resend of a lost packet.
func TestALossyNodeWithoutCountersIsFoundByItsLatePings(t *testing.T) {
	for lossy, want := range map[int]string{1: "the node 10.0.0.5@o2ib loses packets", 4: "the console's pings to 10.0.0.2@o2ib, "} {
		simulateCluster(t, func(t *testing.T, c *cluster) {
			c.network.Sim.SetFaults(rdmasim.Faults{Delay: time.Millisecond})
			for i := range 4 {
				c.add(1)
				if i >= 4-lossy {
					must(t, c.last.AddFault(lnet.Fault{Types: []wire.Type{wire.Get}, Rate: 50, Delay: 200 * time.Millisecond}))
				}
			}
			c.plan.Duration = 100 * time.Millisecond
			results, err := run(t.Context(), c.console, c.plan)
			must(t, err)
			wantOneSuspect(t, results, want)
		})
	}
}

// BenchmarkFullCheck has both ends and the simulated link in one process, which no machine's cores keep at 400 Gb/s.
func BenchmarkFullCheck(b *testing.B) {
	for _, gbit := range []int64{1, 400} {
		for _, op := range []bench.Op{bench.Write, bench.Read} {
			b.Run(fmt.Sprintf("%dG/%s", gbit, op), func(b *testing.B) {
				network := testnet.Simulated(b, 1, 2)
				network.Sim.SetLink(rdmasim.Link{BytesPerSecond: gbit * 1e9 / 8})
				client := network.Start(b, 0, testnet.Depth(32))
				server, err := bench.Serve(network.Start(b, 1, testnet.Depth(32)), nil)
				must(b, err)
				plan := bench.Plan{To: []nid.NID{network.NID(1)}, Cases: []bench.Case{{Op: op, Concurrency: 16, Check: bench.CheckFull}}, Duration: time.Second}
				var results []bench.Result
				for b.Loop() {
					results, err = run(b.Context(), client, plan)
				}
				must(b, errors.Join(err, server.Close()))
				b.ReportMetric(results[0].LineShare(1000), "Gb/s")
				b.ReportMetric(map[bool]float64{true: 1}[results[0].CPULimit.IsValid()], "cpu-limit")
			})
		}
	}
}
