package bench_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/service/selftest"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// conductPair makes the plan that of one client and one server, for an hour.
func (c *cluster) conductPair() {
	c.add(1)
	c.add(1)
	c.plan.Matrix, c.plan.From, c.plan.To, c.plan.Duration = false, c.plan.To[1:], c.plan.To[:1], time.Hour
	c.plan.Cases[0].Concurrency = 4
}

// wantCleanEnds wants every session to have ended, with no batch running. A stock client deadlocks otherwise.
func (c *cluster) wantCleanEnds() {
	c.t.Helper()
	began, ended := c.logs.FilterMessage("selftest session began"), c.logs.FilterMessage("selftest session ended")
	if began.Len() == 0 || began.Len() != ended.Len() {
		c.t.Errorf("%d sessions began and %d ended, want some, and all ended", began.Len(), ended.Len())
	}
	for _, entry := range ended.All() {
		if entry.ContextMap()["running_batches"] != uint32(0) {
			c.t.Errorf("a session ended under a running batch: %v", entry.ContextMap())
		}
	}
}

func TestNoBatchOutlivesItsSessionHoweverTheConsoleEnds(t *testing.T) {
	const sessionTimeout = 100 * time.Second
	for name, end := range map[string]func(*cluster, context.CancelFunc){
		"interrupted": func(_ *cluster, interrupt context.CancelFunc) { interrupt() },
		"killed":      func(c *cluster, _ context.CancelFunc) { c.network.Sim.SetSilent(c.network.Addr(0), true) },
		"the client answers late": func(c *cluster, _ context.CancelFunc) {
			late := lnet.Fault{Rate: 1, Delay: 12 * time.Second}
			must(c.t, errors.Join(late.Source.UnmarshalText([]byte(c.network.NID(0).String())), c.last.AddFault(late)))
		},
	} {
		for after := 100 * time.Millisecond; after < 30*time.Second; after = after * 7 / 4 {
			t.Run(fmt.Sprint(name, " after ", after), func(t *testing.T) {
				simulateCluster(t, func(t *testing.T, c *cluster) {
					c.conductPair()
					ctx, interrupt := context.WithCancel(t.Context())
					defer interrupt()
					time.AfterFunc(after, func() { end(c, interrupt) })
					if _, err := run(ctx, c.console, c.plan); err == nil {
						t.Error("the run succeeded, want it cut short")
					}
					time.Sleep(2 * sessionTimeout)
					c.wantCleanEnds()
				})
			})
		}
	}
}

func TestAnotherConsolesBatchIsStoppedBeforeItsSessionIsTaken(t *testing.T) {
	simulateCluster(t, func(t *testing.T, c *cluster) {
		c.conductPair()
		ctx, client := t.Context(), c.plan.From[0]
		other := selftest.NewCaller(c.network.Start(t, 3), nid.NID{}).NewSession(time.Second, false)
		work := selftest.Work{Service: wire.ServicePing, Concurrency: 2, Loop: 1 << 30, To: []selftest.Destination{other.Destination(c.plan.To[0])}}
		must(t, errors.Join(other.Join(ctx, client), other.AddClient(ctx, client, &work), other.Run(ctx, client)))
		c.plan.Force, c.plan.Duration = true, time.Second
		_, err := run(ctx, c.console, c.plan)
		must(t, err)
		c.wantCleanEnds()
	})
}

func TestALongCaseKeepsItsRateAcrossLegs(t *testing.T) {
	var rates []float64
	for _, duration := range []time.Duration{2 * time.Second, time.Minute} {
		simulateCluster(t, func(t *testing.T, c *cluster) {
			c.conductPair()
			c.plan.Duration = duration
			began := time.Now()
			results, err := run(t.Context(), c.console, c.plan)
			must(t, err)
			if r, took := results[0], time.Since(began); r.Errors > 0 || r.Seconds < duration.Seconds() || took > duration*5/4+5*time.Second {
				t.Errorf("got %+v after %v, want no errors, and %v measured in little more", r, took, duration)
			}
			rates = append(rates, results[0].OpsPerS)
		})
	}
	if ratio := rates[1] / rates[0]; ratio < 0.95 || ratio > 1.05 {
		t.Errorf("many legs give %v of the rate of one, want the same", ratio)
	}
}

func TestADeadServerCostsItsClientOnlyThatFlow(t *testing.T) {
	simulateCluster(t, func(t *testing.T, c *cluster) {
		for range 3 {
			c.add(1)
		}
		dead := c.spoil(lnet.Fault{Types: []wire.Type{wire.Put}})
		c.plan.Matrix, c.plan.From, c.plan.To = false, c.plan.To[:1], c.plan.To[1:]
		c.plan.Distribute = bench.Distribution{Clients: 1, Servers: 2}
		results, err := run(t.Context(), c.console, c.plan)
		must(t, err)
		if r := results[0]; r.Ops == 0 || r.Errors == 0 || !strings.Contains(r.FirstError, "no answer from the server "+dead.String()) {
			t.Errorf("got %+v, want the other server's RPCs, and an error that names %v", r, dead)
		}
		c.wantCleanEnds()
	})
}

func TestTwoNIDsOfOneClientAreRefused(t *testing.T) {
	simulateCluster(t, func(t *testing.T, c *cluster) {
		c.add(2)
		c.add(1)
		c.plan.Matrix, c.plan.From, c.plan.To = false, c.plan.To[:2], c.plan.To[2:]
		if _, err := run(t.Context(), c.console, c.plan); err == nil || !strings.Contains(err.Error(), "are one node") {
			t.Errorf("got %v, want the two NIDs named as one node", err)
		}
	})
}

func TestALostRPCIsAnErrorWheneverItIsLost(t *testing.T) {
	for after := 2 * time.Second; after < 40*time.Second; after += 3 * time.Second {
		simulateCluster(t, func(t *testing.T, c *cluster) {
			c.conductPair()
			c.plan.Duration, c.plan.Cases[0].Concurrency = time.Minute, 1
			time.AfterFunc(after, func() {
				c.spoil(lnet.Fault{Types: []wire.Type{wire.Put}})
				time.Sleep(2 * time.Second)
				c.last.DeleteFaults(func(lnet.Fault) bool { return true })
			})
			if results, err := run(t.Context(), c.console, c.plan); err == nil && results[0].Errors == 0 {
				t.Errorf("a loss after %v gave %+v, want an error", after, results[0])
			}
		})
	}
}
