package bench_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

// cluster is a console at node 0 of a simulated fabric, and a matrix plan for the nodes that are added.
type cluster struct {
	t       *testing.T
	network *testnet.Network
	console *lnet.Node
	last    *lnet.Node // that was added
	plan    bench.Plan
	log     *zap.Logger
	logs    *observer.ObservedLogs
}

func simulateCluster(t *testing.T, test func(*testing.T, *cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		c := &cluster{t: t, network: testnet.Simulated(t, 1, 9), log: zap.New(core), logs: logs, plan: bench.Plan{
			Matrix: true, Duration: time.Second, Cases: []bench.Case{{Op: bench.Ping, Concurrency: 1, Check: bench.CheckNone}},
		}}
		c.network.Sim.SetFaults(rdmasim.Faults{Delay: 10 * time.Millisecond})
		c.console = c.network.Start(t, 0)
		test(t, c)
	})
}

// add starts a node with the given number of NIDs, and returns what ends its selftest server.
func (c *cluster) add(nids int) (silence func()) {
	first := len(c.plan.To) + 1
	node := c.network.Start(c.t, first, func(config *lnet.Config) {
		for i := first + 1; i < first+nids; i++ {
			config.Interfaces = append(config.Interfaces, c.network.Config(i).Interfaces...)
		}
	})
	c.last = node
	server, err := bench.Serve(node, c.log)
	must(c.t, err)
	silence = func() { must(c.t, server.Close()) }
	c.t.Cleanup(silence)
	for i := range nids {
		c.plan.To = append(c.plan.To, c.network.NID(first+i))
	}
	return silence
}

// mostSessions returns how many nodes had a session at once. It fails if one was taken from a pair that was running.
func (c *cluster) mostSessions() (most int) {
	now := 0
	for _, entry := range c.logs.All() {
		switch entry.Message {
		case "selftest session began":
			now++
		case "selftest session ended":
			if now--; entry.ContextMap()["because"] != "removed" {
				c.t.Errorf("a node was in two pairs at once, want one: %v", entry.ContextMap())
			}
		}
		most = max(most, now)
	}
	return most
}

// surveyTime is for the pings of nodes that count no losses, as simulated ones do not.
const surveyTime = 10 * time.Second

func TestAMatrixRunsEachPairOnceInRounds(t *testing.T) {
	for _, want := range []struct{ nodes, limit, atOnce, rounds int }{{2, 0, 1, 2}, {5, 0, 2, 10}, {8, 0, 4, 14}, {4, 1, 1, 12}, {8, 2, 2, 28}} {
		t.Run(fmt.Sprintf("%+v", want), func(t *testing.T) {
			simulateCluster(t, func(t *testing.T, c *cluster) {
				for range want.nodes {
					c.add(1)
				}
				c.plan.Parallel = want.limit
				began := time.Now()
				results, err := run(t.Context(), c.console, c.plan)
				must(t, err)
				pairs := map[[2]nid.NID]bool{}
				for _, r := range results {
					pairs[[2]nid.NID{r.From, r.To}] = true
					if r.Ops == 0 || r.From == r.To {
						t.Errorf("got %+v, want RPCs between two different nodes", r)
					}
				}
				if all := want.nodes * (want.nodes - 1); len(results) != all || len(pairs) != all {
					t.Errorf("%d results for %d pairs, want %d", len(results), len(pairs), all)
				}
				if most, took := c.mostSessions(), time.Since(began); most != 2*want.atOnce || took > surveyTime+time.Duration(want.rounds)*2*c.plan.Duration {
					t.Errorf("%d nodes were busy at once and it took %v, want %d nodes and the time of %d rounds", most, took, 2*want.atOnce, want.rounds)
				}
			})
		})
	}
}

func TestTwoNIDsOfANodeAreNeverBusyAtOnce(t *testing.T) {
	simulateCluster(t, func(t *testing.T, c *cluster) {
		c.add(2)
		if _, err := run(t.Context(), c.console, c.plan); err == nil || !strings.Contains(err.Error(), "all belong to 10.0.0.2@o2ib") {
			t.Errorf("a matrix of one node gave %v, want an error that names the node", err)
		}
		c.add(1)
		c.add(1)
		results, err := run(t.Context(), c.console, c.plan)
		must(t, err)
		if len(results) != 10 || c.mostSessions() != 2 {
			t.Errorf("%d results, and %d nodes busy at once; want 10 and 2", len(results), c.mostSessions())
		}
	})
}

func TestANodeThatFallsSilentCostsOneRound(t *testing.T) {
	simulateCluster(t, func(t *testing.T, c *cluster) {
		for range 7 {
			c.add(1)
		}
		time.AfterFunc(surveyTime+3*time.Second, c.add(1))
		began, victim := time.Now(), c.network.NID(8)
		results, err := run(t.Context(), c.console, c.plan)
		if took := time.Since(began); !errors.Is(err, lnet.ErrTimeout) || !strings.HasPrefix(err.Error(), "the node 10.0.0.9@o2ib was lost: ") || took > surveyTime+65*time.Second {
			t.Errorf("got %v after %v, want a timeout that names the lost node within 65s of the survey", err, took)
		}
		for _, r := range results {
			if r.From != victim && r.To != victim && (r.Errors > 0 || r.Ops == 0) {
				t.Errorf("a pair of healthy nodes gave %+v, want RPCs and no errors", r)
			}
		}
		wantOneSuspect(t, results, "the node 10.0.0.9@o2ib was lost, and ")
		if len(results) != 56 {
			t.Errorf("got %d results, want 56", len(results))
		}
	})
}

func TestAShortCaseStillHasAFigure(t *testing.T) {
	simulateCluster(t, func(t *testing.T, c *cluster) {
		c.add(1)
		c.add(1)
		c.plan.Duration, c.plan.Cases[0] = time.Nanosecond, bench.Case{Op: bench.Write, Size: 16 << 10, Concurrency: 1, Check: bench.CheckNone}
		results, err := run(t.Context(), c.console, c.plan)
		must(t, err)
		if results[0].OpsPerS == 0 || results[1].OpsPerS == 0 {
			t.Errorf("got %+v, want a rate for both pairs", results)
		}
	})
}
