package lnet_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

var (
	nearEnd, farEnd = nid.MustParse("10.0.0.1@o2ib"), nid.MustParse("10.0.1.2@o2ib1")
	near, far       = nearEnd.Net(), farEnd.Net()
	routerNIDs      = [][]nid.NID{testnet.NIDs("10.0.0.101@o2ib", "10.0.1.101@o2ib1"), testnet.NIDs("10.0.0.102@o2ib", "10.0.1.102@o2ib1")}
)

// routed is a pair with routers between them.
type routed struct {
	*pair
	routers []*lnet.Node
}

func behindRouters(t *testing.T, count int, test func(*testing.T, routed), routerChanges ...func(*lnet.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := routed{pair: &pair{t: t, site: testnet.NewSite(t, 1), to: farEnd}}
		r.site.Sim.SetFaults(rdmasim.Faults{Delay: latency})
		var out, back []nid.NID
		for _, nids := range routerNIDs[:count] {
			r.routers = append(r.routers, r.site.Start(t, nids, append(routerChanges, testnet.Routing)...))
			out, back = append(out, nids[0]), append(back, nids[1])
		}
		r.a, r.b = r.site.Start(t, []nid.NID{nearEnd}, testnet.Via(far, out...)), r.site.Start(t, []nid.NID{farEnd}, testnet.Via(near, back...))
		r.sink = newSink(t, r.b)
		r.settle()
		test(t, r)
	})
}

// wantShares makes 100 PUTs, of which each router must forward so many, with their ACKs.
func (r routed) wantShares(when string, want ...uint64) {
	r.t.Helper()
	for _, router := range r.routers {
		router.ResetStats()
	}
	r.spread()
	time.Sleep(time.Second)
	for i, router := range r.routers {
		if got := router.Stats().Routed; got != 2*want[i] {
			r.t.Errorf("%s: router %d forwarded %d messages, want %d", when, i, got, 2*want[i])
		}
	}
}

func wantIdle(t *testing.T, router *lnet.Node) {
	t.Helper()
	testnet.Eventually(t, "the router's buffers are back", func() bool {
		for _, pool := range router.RouterBuffers() {
			if pool.Credits.Available != pool.Credits.Max {
				return false
			}
		}
		return router.Stats().Messages == 0
	})
}

func TestPayloadsCrossARouterIntact(t *testing.T) {
	for _, nets := range [][2]string{{"o2ib", "o2ib1"}, {"o2ib", "tcp1"}, {"tcp", "o2ib1"}, {"tcp", "tcp1"}} {
		t.Run(nets[0]+"-"+nets[1], func(t *testing.T) {
			if os.Geteuid() != 0 && nets != [2]string{"o2ib", "o2ib1"} {
				t.Skip("tcp takes a router that dials from an unprivileged port for the sender")
			}
			site := testnet.NewSite(t, 1)
			ids := testnet.NIDs("127.0.7.1@"+nets[0], "127.0.7.101@"+nets[0], "127.0.8.101@"+nets[1], "127.0.8.2@"+nets[1])
			router := site.Start(t, ids[1:3], testnet.Routing)
			a, b := site.Start(t, ids[:1], testnet.Via(ids[3].Net(), ids[1])), site.Start(t, ids[3:], testnet.Via(ids[0].Net(), ids[2]))
			var moved uint64
			for i, size := range []int{0, 1, 3976, 3977, 4096, 4097, lnet.MTU - 1, lnet.MTU} {
				for j, op := range transferOps {
					must(t, move(t, a, b, op, make([]byte, size), make([]byte, size), len(transferOps)*i+j+1))
					moved += uint64(size)
				}
			}
			wantIdle(t, router)
			// Each end has a partition, whose second message may arrive before its first has left.
			if s, pools := router.Stats(), router.RouterBuffers(); s.RoutedBytes < moved || s.RoutedBytes > moved+4096 || s.ReceivedBytes > 4096 || pools[2].Bytes > 4*lnet.MTU {
				t.Errorf("after %d bytes: %+v\n%+v", moved, s, pools)
			}
		})
	}
}

// LU-13605: the sender spreads its traffic over the destination's NIDs, and routers leave its choice alone.
// LU-13471: a push uses the ping's NIDs.
func TestTwoHopsKeepTheHeaderAndDiscoveryWorksAcrossThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site, a, b := testnet.NewSite(t, 1), testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib"), testnet.NIDs("10.0.2.2@o2ib2", "10.0.2.12@o2ib2")
		first, second := routerNIDs[0], testnet.NIDs("10.0.1.102@o2ib1", "10.0.2.102@o2ib2")
		site.Start(t, first, testnet.Routing, testnet.Via(b[0].Net(), second[0]))
		last := site.Start(t, second, testnet.Routing, testnet.Via(near, first[1]))
		p := &pair{t: t, site: site, to: b[1], a: site.Start(t, a, testnet.Via(b[0].Net(), first[0])), b: site.Start(t, b, testnet.Via(near, second[1]))}
		p.sink = newSink(t, p.b)
		time.Sleep(time.Second)
		must(t, last.SetHealth(b[1], 0))
		p.settle()
		p.wantSpread("over two hops", map[nid.NID]int{b[0]: 50, b[1]: 50, a[0]: 50, a[1]: 50})
		if route := p.a.Routes()[0]; !route.Up || route.SingleHop {
			t.Errorf("%+v", route)
		}
	})
}

func TestRoutesAreChosenByRulePriorityAndHops(t *testing.T) {
	behindRouters(t, 2, func(t *testing.T, r routed) {
		r.wantShares("equal routes", 50, 50)
		reconfigure(t, r.a, func(c *lnet.Config) { c.Routes[0].Hops = 2 })
		r.wantShares("fewer hops", 0, 100)
		reconfigure(t, r.a, func(c *lnet.Config) { c.Routes[1].Priority = 1 })
		r.wantShares("priority before hops", 100, 0)
		reconfigure(t, r.a, rules(lnet.Rule{Destination: pattern("o2ib1"), Gateway: pattern("10.0.0.102@o2ib")}))
		r.wantShares("a rule before priority", 0, 100)
	})
}

func TestTrafficMovesToTheOtherRouter(t *testing.T) {
	for name, kill := range map[string]func(routed){
		"it stops": func(r routed) {
			ctx, cancel := context.WithCancel(context.Background())
			cancel()
			must(r.t, r.routers[0].Close(ctx))
		},
		"it falls silent": func(r routed) {
			for _, id := range routerNIDs[0] {
				r.site.Sim.SetSilent(id.Addr(), true)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			behindRouters(t, 2, func(t *testing.T, r routed) {
				if failed, took := r.burst(100, lnet.PutOptions{Repeatable: true}, func() { kill(r) }); len(failed) > 0 || took > time.Second {
					t.Errorf("after %v: %v", took, failed)
				}
				time.Sleep(6 * time.Second)
				if routes := r.a.Routes(); routes[0].Up || !routes[1].Up {
					t.Errorf("%+v", routes)
				}
				for _, id := range routerNIDs[0] {
					r.site.Sim.SetSilent(id.Addr(), false)
				}
				// LU-16106: a gateway that is down is still pinged.
				must(t, r.routers[0].Close(t.Context()))
				r.routers[0] = r.site.Start(t, routerNIDs[0], testnet.Routing)
				time.Sleep(210 * time.Second) // between two gateway checks, whose pings count as load
				r.wantShares("when it is back", 50, 50)
			})
		})
	}
}

func TestARouteIsDownWhileItsGatewayCannotServeIt(t *testing.T) {
	behindRouters(t, 1, func(t *testing.T, r routed) {
		wantDown := func(why string) {
			t.Helper()
			time.Sleep(time.Second)
			err, route := r.put(lnet.PutOptions{Timeout: time.Second}), r.a.Routes()[0]
			if route.Up != (why == "") || !route.SingleHop || !strings.Contains(route.DownBecause, why) || !strings.Contains(fmt.Sprint(err), why) || (err == nil) != route.Up {
				t.Errorf("want %q: %+v, %v", why, route, err)
			}
		}
		r.site.Sim.RemoveDevice(routerNIDs[0][1].Addr())
		wantDown("no interface up on o2ib1")
		r.site.Sim.AddDevice(routerNIDs[0][1].Addr())
		wantDown("")
		reconfigure(t, r.routers[0], func(c *lnet.Config) { c.Routing = false })
		wantDown("has routing off")
		reconfigure(t, r.routers[0], testnet.Routing)
		wantDown("")
		// A kernel takes a message for its far side as a protocol error.
		if _, err := r.a.Ping(t.Context(), routerNIDs[0][1], lnet.PingOptions{}); err != nil || r.routers[0].Stats().ProtocolErrors() > 0 {
			t.Error("a ping of the far side:", err)
		}
		unchecked := r.site.Start(t, testnet.NIDs("10.0.0.9@o2ib"), testnet.Via(far, nid.MustParse("10.0.0.99@o2ib")),
			func(c *lnet.Config) { c.Tunables.CheckRoutersBeforeUse = true })
		if unchecked.Routes()[0].Up {
			t.Error("a gateway that has never answered is up")
		}
	})
}

// LU-18444.
func TestADeadNodeBehindARouterCostsTheRouterNothing(t *testing.T) {
	behindRouters(t, 2, func(t *testing.T, r routed) {
		must(t, r.b.Close(t.Context()))
		for range 4 {
			if err := r.put(lnet.PutOptions{Timeout: 20 * time.Second}); !errors.Is(err, lnet.ErrTimeout) {
				t.Error(err)
			}
			for _, peer := range r.a.Peers() {
				if peer.NIs[0].Health.Value != lnet.MaxHealth {
					t.Errorf("%+v", peer)
				}
			}
		}
		wantIdle(t, r.routers[0])
		if r.a.Stats().Failovers > 0 || !r.a.Routes()[0].Up || r.routers[0].Stats().Drops[lnet.DropInTransit] == 0 {
			t.Errorf("%+v\n%+v", r.a.Routes(), r.routers[0].Stats())
		}
	})
}

func TestAsymmetricRoutesAndStrangersAreDropped(t *testing.T) {
	behindRouters(t, 2, func(t *testing.T, r routed) {
		wantDrop := func(node *lnet.Node, cause lnet.DropCause) {
			t.Helper()
			if err := r.put(lnet.PutOptions{}); err == nil || node.Stats().Drops[cause] == 0 {
				t.Errorf("want a drop as %s: %v, %v", cause, err, node.Stats().Drops)
			}
		}
		reconfigure(t, r.a, func(c *lnet.Config) { c.Routes = c.Routes[:1] })
		reconfigure(t, r.b, func(c *lnet.Config) { c.Routes = c.Routes[1:] })
		must(t, r.put(lnet.PutOptions{}))
		reconfigure(t, r.b, func(c *lnet.Config) { c.Tunables.DropAsymmetricRoute = true })
		wantDrop(r.b, lnet.DropAsymmetric)
		ownNet, err := nid.ParseRanges("*@o2ib1")
		must(t, err)
		reconfigure(t, r.b, func(c *lnet.Config) { c.Allow = ownNet })
		wantDrop(r.b, lnet.DropNotAllowed)
		reconfigure(t, r.a, testnet.Via(nid.Net{Type: nid.O2IB, Num: 7}, routerNIDs[0][0]))
		r.to = nid.MustParse("10.0.7.1@o2ib7")
		wantDrop(r.routers[0], lnet.DropNoRoute)
	})
}

// LU-17854: nothing is dropped for having waited in the router.
func TestASlowReceiverNeitherFillsARouterNorStarvesOthers(t *testing.T) {
	const large, senders, each = 8, 6, 40
	behindRouters(t, 1, func(t *testing.T, r routed) {
		slowNID := nid.MustParse("10.0.1.3@o2ib1")
		slow := r.site.Start(t, []nid.NID{slowNID}, testnet.Via(near, routerNIDs[0][1]))
		arrived := newSink(t, slow)
		must(t, slow.AddFault(lnet.Fault{Portals: []uint32{portal}, Rate: 1, Delay: time.Second}))
		results := make(chan error, senders*each)
		for i := range senders {
			sender := r.site.Start(t, testnet.NIDs(fmt.Sprintf("10.0.0.%d@o2ib", 20+i)), testnet.Via(far, routerNIDs[0][0]), transient,
				func(c *lnet.Config) { c.Timeout, c.Tunables.RouterPingTimeout = time.Hour, time.Hour })
			for j := range each {
				_, err := sender.StartPut(target(slowNID, 0), make([]byte, []int{64 << 10, 200}[j%2]), lnet.PutOptions{Ack: true}, func(e lnet.Event) { results <- e.Err })
				must(t, err)
			}
		}
		time.Sleep(3 * time.Second)
		if failed, took := r.burst(100, lnet.PutOptions{}, func() {}); len(failed) > 0 || took > time.Second || len(results) > senders*each/2 {
			t.Errorf("the others took %v, with %d slow ones done: %v", took, len(results), failed)
		}
		for range senders * each {
			must(t, <-results)
		}
		wantIdle(t, r.routers[0])
		pools := r.routers[0].RouterBuffers()
		if _, total := arrived.take(); total != senders*each || pools[2].Bytes > large*lnet.MTU || pools[1].Bytes > large*4096 {
			t.Errorf("%d arrived: %+v", total, pools)
		}
	}, func(c *lnet.Config) { c.Buffers, c.Timeout = lnet.Buffers{Small: large, Large: large}, 4*time.Second })
}

func TestARouterWithOneBufferHoldsTCPSendersBack(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("tcp takes a router that dials from an unprivileged port for the sender")
	}
	site, ids := testnet.NewSite(t, 1), testnet.NIDs("127.0.7.1@tcp", "127.0.7.101@tcp", "10.0.1.101@o2ib1", "10.0.1.2@o2ib1")
	site.Sim.SetFaults(rdmasim.Faults{Delay: latency})
	router := site.Start(t, ids[1:3], testnet.Routing, func(c *lnet.Config) { c.Buffers = lnet.Buffers{Tiny: 1, Small: 1, Large: 1} })
	p := &pair{t: t, site: site, to: ids[3], a: site.Start(t, ids[:1], testnet.Via(far, ids[1])), b: site.Start(t, ids[3:], testnet.Via(ids[0].Net(), ids[2]))}
	p.sink = newSink(t, p.b)
	if failed, _ := p.burst(200, lnet.PutOptions{}, func() {}); len(failed) > 0 || router.RouterBuffers()[2].Bytes != lnet.MTU {
		t.Errorf("%v\n%+v", failed, router.RouterBuffers())
	}
	wantIdle(t, router)
}

func TestARouterShowsNoPeerAnothersBytes(t *testing.T) {
	behindRouters(t, 1, func(t *testing.T, r routed) {
		secret := bytes.Repeat([]byte{7}, 9000)
		must(t, r.a.Put(t.Context(), target(farEnd, 0), secret, lnet.PutOptions{Ack: true}))
		time.Sleep(time.Second)
		// This sender's WRITE never lands in the router, yet its DONE does.
		other := r.site.Start(t, testnet.NIDs("10.0.0.9@o2ib"), testnet.Via(far, routerNIDs[0][0]))
		first := true
		r.site.Sim.SetFaults(rdmasim.Faults{LoseWrite: func() (lose bool) { lose, first = first, false; return lose }})
		got := make([]byte, len(secret))
		attach(t, r.b, 3, lnet.MD{Buffer: got, Put: true})
		must(t, other.Put(t.Context(), target(farEnd, 3), bytes.Repeat([]byte{1}, len(secret)), lnet.PutOptions{Ack: true}))
		if !bytes.Equal(got, make([]byte, len(secret))) {
			t.Errorf("the destination got %v", got[:8])
		}
	})
}

func TestFaultRulesDropAndDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, railsA[:1], railsB[:1], transient)
		dropRules := func(node *lnet.Node) { node.DeleteFaults(func(lnet.Fault) bool { return true }) }
		must(t, p.b.AddFault(lnet.Fault{Source: pattern("10.9.9.9@o2ib"), Rate: 1}))
		must(t, p.b.AddFault(lnet.Fault{Source: pattern("o2ib"), Types: []lnd.Type{lnd.Put}, Rate: 10}))
		failed, _ := p.burst(100, lnet.PutOptions{}, func() {})
		if f := p.b.Faults(); len(failed) != 10 || f[0].Matched != 0 || f[1].Matched != 100 || f[1].Hits.Put != 10 || p.b.Stats().Drops[lnet.DropFault] != 10 {
			t.Errorf("%d failed: %+v", len(failed), f)
		}
		dropRules(p.b)
		must(t, p.b.AddFault(lnet.Fault{Interval: 10 * time.Second}))
		for range 1000 {
			must(t, p.a.Put(t.Context(), target(p.to, 0), nil, lnet.PutOptions{}))
			time.Sleep(100 * time.Millisecond)
		}
		if hits := p.b.Faults()[0].Hits.Put; hits < 8 || hits > 10 {
			t.Errorf("%d hits in ten intervals", hits)
		}
		dropRules(p.b)
		for _, node := range []*lnet.Node{p.a, p.b} {
			must(t, node.AddFault(lnet.Fault{Portals: []uint32{portal}, Rate: 1, Delay: 2 * time.Second}))
			for i, op := range transferOps {
				for _, size := range []int{100, 9000} {
					began := time.Now()
					must(t, move(t, p.a, p.b, op, make([]byte, size), make([]byte, size), i+1))
					if took := time.Since(began); took < 2*time.Second || took > 2500*time.Millisecond {
						t.Errorf("a delayed %s of %d took %v", op, size, took)
					}
				}
			}
			dropRules(node)
		}
		for _, bad := range []lnet.Fault{{}, {Rate: 1, Interval: 1}, {Rate: 1, Portals: []uint32{64}}, {Rate: 1, Failures: []lnet.Failure{"x"}}, {Rate: 1, Delay: -1}} {
			if p.a.AddFault(bad) == nil {
				t.Errorf("%+v was taken", bad)
			}
		}
	})
}
