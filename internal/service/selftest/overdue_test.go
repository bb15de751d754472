package selftest

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

var (
	firstRouter, secondRouter  = testnet.NIDs("10.0.1.1@o2ib1", "10.0.2.1@o2ib2"), testnet.NIDs("10.0.1.2@o2ib1", "10.0.2.2@o2ib2")
	routedClient, routedServer = nid.MustParse("10.0.1.10@o2ib1"), nid.MustParse("10.0.2.10@o2ib2")
)

// twoRouters is a client and a server with two routers between them.
type twoRouters struct {
	*testnet.Site
	router, server *lnet.Node
	caller         *Caller
}

func withTwoRouters(t *testing.T, test func(*testing.T, twoRouters)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		site := testnet.NewSite(t, 1)
		site.Sim.SetFaults(rdmasim.Faults{Delay: 2 * time.Millisecond})
		router := site.Start(t, firstRouter, testnet.Routing)
		site.Start(t, secondRouter, testnet.Routing)
		client := site.Start(t, []nid.NID{routedClient}, testnet.Via(routedServer.Net(), firstRouter[0], secondRouter[0]))
		node := site.Start(t, []nid.NID{routedServer}, testnet.Via(routedClient.Net(), firstRouter[1], secondRouter[1]))
		server, err := Serve(node, zap.NewNop())
		must(t, err)
		t.Cleanup(func() { must(t, server.Close()) })
		time.Sleep(time.Second)
		test(t, twoRouters{site, router, node, NewCaller(client, nid.NID{})})
	})
}

// dropAt has a node lose some of the PUTs that it receives from a NID, with no error anywhere.
func dropAt(t *testing.T, node *lnet.Node, from nid.NID, rate int) {
	pattern, err := nid.ParsePattern(from.String())
	must(t, err)
	must(t, node.AddFault(lnet.Fault{Source: pattern, Types: []wire.Type{wire.Put}, Rate: rate}))
}

func TestRPCsLostInARouterAreRepeatedAndCountedOnce(t *testing.T) {
	for name, c := range map[string]struct {
		fault   func(*testing.T, twoRouters)
		repeats bool
	}{
		"sound": {func(*testing.T, twoRouters) {}, false},
		"frozen": {func(_ *testing.T, r twoRouters) {
			r.Sim.SetSilent(firstRouter[0].Addr(), true)
			r.Sim.SetSilent(firstRouter[1].Addr(), true)
		}, true},
		"killed": {func(t *testing.T, r twoRouters) { must(t, r.router.Close(context.Background())) }, true},
		"a reply swallowed": {func(t *testing.T, r twoRouters) {
			dropAt(t, r.caller.node, routedServer, 1)
			for r.caller.node.Stats().Dropped.Put == 0 {
				time.Sleep(100 * time.Microsecond)
			}
			r.caller.node.DeleteFaults(func(lnet.Fault) bool { return true })
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			withTwoRouters(t, func(t *testing.T, r twoRouters) {
				const streams, loop = 8, 40
				var outcomes atomic.Uint32
				load, err := r.caller.NewLoad(Work{
					To: []Destination{{lnet.Process{NID: routedServer, PID: wire.DefaultPID}, true}}, Service: wire.ServiceBRW, Features: wire.FeatureBulkBytes,
					BRW: wire.BRW{Direction: wire.Write, Check: wire.CheckFull, Length: 16 << 10}, Concurrency: streams, Loop: loop,
					Observe: func(o Outcome) {
						outcomes.Add(1)
						if o.Err != nil || o.Latency > 15*time.Second {
							t.Errorf("an RPC gave %v after %v, want success within 15 s", o.Err, o.Latency)
						}
					},
				})
				must(t, err)
				load.Start()
				time.Sleep(200 * time.Millisecond)
				c.fault(t, r)
				<-load.Idle()
				must(t, load.Close())
				sent := uint32(0)
				for i := range r.caller.counters {
					sent += r.caller.counters[i].sent.Load()
				}
				if outcomes.Load() != streams*loop || sent != streams*loop || (load.Retries() > 0) != c.repeats {
					t.Errorf("%d outcomes, %d sent and %d repeats; want %d, and repeats to be %v", outcomes.Load(), sent, load.Retries(), streams*loop, c.repeats)
				}
			})
		})
	}
}

func TestAControlRequestLostBeyondRoutersIsRepeated(t *testing.T) {
	withTwoRouters(t, func(t *testing.T, r twoRouters) {
		dropAt(t, r.server, routedClient, 1)
		time.AfterFunc(2*time.Second, func() { r.server.DeleteFaults(func(lnet.Fault) bool { return true }) })
		session := r.caller.NewSession(10*time.Second, false)
		must(t, session.Join(t.Context(), routedServer))
		must(t, session.End(t.Context()))
	})
}
