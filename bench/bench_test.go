package bench_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must = testnet.Must

// serve starts a selftest server on node i, and returns what stops it.
func serve(tb testing.TB, network *testnet.Network, i int) (node *lnet.Node, stop func()) {
	tb.Helper()
	node = network.Start(tb, i)
	server, err := bench.Serve(node, nil)
	must(tb, err)
	stop = func() { must(tb, errors.Join(node.Close(context.Background()), server.Close())) }
	tb.Cleanup(stop)
	return node, stop
}

func run(ctx context.Context, node *lnet.Node, plan bench.Plan) (results []bench.Result, err error) {
	err = bench.Run(ctx, node, plan, bench.Observer{Result: func(r bench.Result) { results = append(results, r) }})
	return results, err
}

func TestEveryCaseMovesWhatItReports(t *testing.T) {
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		client := network.Start(t, 0)
		server, _ := serve(t, network, 1)
		plan := bench.Plan{To: []nid.NID{network.NID(1)}, Duration: 20 * time.Millisecond, Timeout: time.Minute, Cases: []bench.Case{{Op: bench.Ping, Concurrency: 3, Check: bench.CheckNone}}}
		for _, op := range []bench.Op{bench.Write, bench.Read} {
			for size, check := range map[int]bench.Check{8: bench.CheckSimple, 4096: bench.CheckFull, 68 << 10: bench.CheckNone, 1 << 20: bench.CheckFull} {
				plan.Cases = append(plan.Cases, bench.Case{Op: op, Size: size, Concurrency: 3, Check: check})
			}
		}
		results, err := run(t.Context(), client, plan)
		must(t, err)
		var least uint64
		for i, r := range results {
			if r.Case != plan.Cases[i] || r.Errors > 0 || r.Ops < 3 || r.Bytes != r.Ops*uint64(r.Size) {
				t.Errorf("got %+v, want %+v with no errors, 3 or more RPCs, and their bytes", r, plan.Cases[i])
			}
			if l := r.Latency; l.P50 <= 0 || l.P50 > l.P99 || l.P999 > l.Max {
				t.Errorf("the latencies of %+v are %+v, want rising positive values", r.Case, l)
			}
			least += r.Bytes + 320*r.Ops
		}
		testnet.Eventually(t, "the server is idle", func() bool { return server.Stats().Messages == 0 })
		const control = 20_000
		if stats := server.Stats(); len(results) != len(plan.Cases) || stats.SentBytes+stats.ReceivedBytes-least > control {
			t.Errorf("the server moved %d bytes, want the %d of the results and at most %d more", stats.SentBytes+stats.ReceivedBytes, least, control)
		}
	})
}

var slow = rdmasim.Faults{Delay: 5 * time.Millisecond}

// simulate gives test a client at node 0, and a plan against node 1.
func simulate(t *testing.T, test func(*testing.T, *testnet.Network, *lnet.Node, bench.Plan)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Simulated(t, 1, 5)
		network.Sim.SetFaults(slow)
		test(t, network, network.Start(t, 0), bench.Plan{
			To: []nid.NID{network.NID(1)}, Duration: time.Second, Cases: []bench.Case{{Op: bench.Write, Size: 16 << 10, Concurrency: 2, Check: bench.CheckFull}},
		})
	})
}

func TestSwappedPagesFailTheCheck(t *testing.T) {
	simulate(t, func(t *testing.T, network *testnet.Network, client *lnet.Node, plan bench.Plan) {
		serve(t, network, 1)
		network.Sim.SetFaults(rdmasim.Faults{Delay: slow.Delay, Corrupt: func(b []byte) { copy(b, slices.Concat(b[4096:8192], b[:4096])) }})
		for _, plan.Cases[0].Op = range []bench.Op{bench.Write, bench.Read} {
			if results, err := run(t.Context(), client, plan); err != nil || results[0].Ops > 0 || results[0].Errors == 0 || !strings.Contains(results[0].FirstError, "corrupt") {
				t.Errorf("got %+v and %v, want only RPCs that fail as corrupt", results, err)
			}
		}
	})
}

func TestSessionsAreLeftAndTakenCorrectly(t *testing.T) {
	simulate(t, func(t *testing.T, network *testnet.Network, client *lnet.Node, plan bench.Plan) {
		serve(t, network, 1)
		ctx, other := t.Context(), network.Start(t, 2)
		hold := func(node *lnet.Node) error {
			return selftest.NewCaller(node, nid.NID{}).NewSession(time.Second, false).Join(ctx, network.NID(1))
		}
		must(t, hold(client)) // as if a bench had been killed
		interrupted, cancel := context.WithTimeout(ctx, plan.Duration/2)
		defer cancel()
		if _, err := run(interrupted, client, plan); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the interruption gave %v, want the context's error", err)
		}
		must(t, hold(other)) // so none was left behind
		if _, err := run(ctx, client, plan); err == nil || !strings.Contains(err.Error(), "of 10.0.0.3@o2ib") || !strings.Contains(err.Error(), "--force") {
			t.Errorf("another console's session gave %v, want an error that names the console and --force", err)
		}
		plan.Force, plan.Duration = true, 150*time.Second // longer than a session lasts unattended
		network.Sim.SetFaults(rdmasim.Faults{Delay: 100 * time.Millisecond})
		time.AfterFunc(120*time.Second, func() {
			if hold(other) == nil {
				t.Error("another console could join, want the session kept alive")
			}
		})
		_, err := run(ctx, client, plan)
		must(t, errors.Join(err, hold(other)))
	})
}

func TestALostServerEndsTheRunInTime(t *testing.T) {
	simulate(t, func(t *testing.T, network *testnet.Network, client *lnet.Node, plan bench.Plan) {
		_, stop := serve(t, network, 1)
		plan.Duration, plan.Timeout = time.Hour, 5*time.Second
		time.AfterFunc(time.Second, stop)
		began := time.Now()
		if results, err := run(t.Context(), client, plan); err == nil || !strings.Contains(err.Error(), "no listener") || time.Since(began) > 6*time.Second || results[0].Errors == 0 {
			t.Errorf("got %v after %v, want failed RPCs and 'no listener' within 6s", err, time.Since(began))
		}
	})
}

func TestARestartedServerIsUsedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, network *testnet.Network, client *lnet.Node, plan bench.Plan) {
		_, stop := serve(t, network, 1)
		plan.Duration = 15 * time.Second
		done := make(chan error)
		go func() {
			_, err := run(t.Context(), client, plan)
			done <- err
		}()
		time.Sleep(time.Second)
		stop()
		time.Sleep(2 * time.Second)
		again := network.Start(t, 1)
		time.Sleep(time.Second) // as a kernel has its LNet before its selftest, and drops the requests
		server, err := bench.Serve(again, nil)
		must(t, errors.Join(err, <-done, server.Close()))
		if got := again.Stats().ReceivedBytes; got < 1<<20 {
			t.Errorf("the new server received %d bytes, want 1 MiB or more", got)
		}
	})
}

// A stock server that has no test leaves requests unread, and they would take the credits that adding one needs.
func TestAServerThatFailedInTheWarmUpGetsNoRequestBeforeItsTest(t *testing.T) {
	simulate(t, func(t *testing.T, network *testnet.Network, client *lnet.Node, plan bench.Plan) {
		_, stop := serve(t, network, 1)
		plan.Warmup, plan.Duration, plan.Timeout = 2*time.Second, time.Second, time.Minute
		time.AfterFunc(time.Second, stop)
		var errs []uint64
		observe := func(r bench.Result) { errs = append(errs, r.Errors) }
		_ = bench.Run(t.Context(), client, plan, bench.Observer{Result: observe}) // its session cannot be removed
		if streams := uint64(plan.Cases[0].Concurrency); !slices.Equal(errs, []uint64{streams}) {
			t.Errorf("got %v failed RPCs, want only the %d that were in flight", errs, streams)
		}
	})
}

func TestANodeWithoutSelftestIsNamed(t *testing.T) {
	simulate(t, func(t *testing.T, network *testnet.Network, client *lnet.Node, plan bench.Plan) {
		network.Start(t, 1)
		if _, err := run(t.Context(), client, plan); err == nil || !strings.Contains(err.Error(), "lnetd serve --selftest") {
			t.Errorf("got %v, want advice to run 'lnetd serve --selftest'", err)
		}
	})
}

func TestAMatrixGoesOnPastADeadNode(t *testing.T) {
	simulate(t, func(t *testing.T, network *testnet.Network, console *lnet.Node, plan bench.Plan) {
		serve(t, network, 1)
		serve(t, network, 2)
		plan.Matrix, plan.To = true, []nid.NID{network.NID(1), network.NID(3), network.NID(2)}
		results, err := run(t.Context(), console, plan)
		if suspects := bench.Matrices(results)[0].Suspects(); err == nil || len(results) != 6 || !slices.Equal(suspects, []string{"the node 10.0.0.4@o2ib was lost, and 4 of its pairs with it"}) {
			t.Errorf("got %d results, the suspects %q and %v; want 6, the lost node alone, and an error", len(results), suspects, err)
		}
	})
}

func TestConsoleDistributesClientsOverServers(t *testing.T) {
	simulate(t, func(t *testing.T, network *testnet.Network, console *lnet.Node, plan bench.Plan) {
		var nodes [5]*lnet.Node
		for i := 1; i < len(nodes); i++ {
			nodes[i], _ = serve(t, network, i)
		}
		plan.From, plan.To, plan.Duration = []nid.NID{network.NID(1), network.NID(2)}, []nid.NID{network.NID(3), network.NID(4)}, 5*time.Second
		plan.Distribute = bench.Distribution{Clients: 2, Servers: 1}
		results, err := run(t.Context(), console, plan)
		must(t, err)
		r, loaded, spared := results[0], nodes[3].Stats().ReceivedBytes, nodes[4].Stats().ReceivedBytes
		if r.Errors > 0 || r.Latency != nil || spared > 32<<10 || r.Bytes > loaded || r.Bytes < loaded*2/3 {
			t.Errorf("got %+v, and the servers received %d and %d bytes; want no errors, no latency, and all traffic at the first", r, loaded, spared)
		}
	})
}

func TestARunRidesThroughACutRail(t *testing.T) {
	clients, servers := testnet.NIDs("10.0.0.1@o2ib", "10.0.1.1@o2ib1"), testnet.NIDs("10.0.0.2@o2ib", "10.0.1.2@o2ib1")
	for name, c := range map[string]struct {
		cut   func(*rdmasim.Network)
		stall time.Duration
	}{
		"the client's device": {func(sim *rdmasim.Network) { sim.RemoveDevice(clients[0].Addr()) }, time.Second},
		"the server's device": {func(sim *rdmasim.Network) { sim.RemoveDevice(servers[0].Addr()) }, time.Second},
		"silence":             {func(sim *rdmasim.Network) { sim.SetSilent(servers[0].Addr(), true) }, 1200 * time.Millisecond},
	} {
		for _, op := range []bench.Op{bench.Write, bench.Read} {
			t.Run(name+"/"+string(op), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					site := testnet.NewSite(t, 1)
					site.Sim.SetFaults(slow)
					client := site.Start(t, clients)
					server, err := bench.Serve(site.Start(t, servers), nil)
					must(t, err)
					time.AfterFunc(time.Second, func() { c.cut(site.Sim) })
					work := bench.Case{Op: op, Size: 16 << 10, Concurrency: 8, Check: bench.CheckFull}
					results, err := run(t.Context(), client, bench.Plan{To: servers[:1], Cases: []bench.Case{work}, Duration: 8 * time.Second})
					must(t, errors.Join(err, server.Close()))
					if r := results[0]; r.Errors > 0 || r.Retries == 0 || r.Latency.Max > float64(c.stall.Microseconds()) {
						t.Errorf("got %+v with %+v, want retries, no errors, and a stall of at most %v", r, r.Latency, c.stall)
					}
				})
			})
		}
	}
}
