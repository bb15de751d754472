package lnet_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

// sendMany starts PUTs that nobody waits for.
func sendMany(t *testing.T, from *lnet.Node, to nid.NID, count, size int) {
	t.Helper()
	data := make([]byte, size)
	for range count {
		_, err := from.StartPut(target(to, 0), data, lnet.PutOptions{}, ignore)
		must(t, err)
	}
}

func (p *pair) wantServedWithin(limit time.Duration, when string) {
	p.t.Helper()
	began := time.Now()
	if err := p.put(lnet.PutOptions{}); err != nil || time.Since(began) > limit {
		p.t.Errorf("%s: a healthy node answered after %v: %v", when, time.Since(began), err)
	}
}

func hasReached(node *lnet.Node, limit string) bool {
	return slices.ContainsFunc(node.Limits(), func(l lnet.LimitInfo) bool { return l.Name == limit })
}

func TestADeadHopIsLearntOnceAndHoldsNoSender(t *testing.T) {
	behindRouters(t, 1, func(t *testing.T, r routed) {
		router, dead := r.routers[0], nid.MustParse("10.0.1.99@o2ib1")
		r.site.Interface(t, dead)
		silence(r.site, true, dead)
		sendMany(t, r.a, dead, 100, 9000)
		r.wantServedWithin(200*time.Millisecond, "during the first connect")
		time.Sleep(20 * time.Second)
		if got := router.Stats().Drops[lnet.DropInTransit]; got < 100 || router.Routing().InTransit > 0 {
			t.Errorf("after one failed connect %d are dropped, and %d wait", got, router.Routing().InTransit)
		}
		router.ResetStats()
		sendMany(t, r.a, dead, 100, 9000)
		r.wantServedWithin(200*time.Millisecond, "afterwards")
		if got := router.Stats().Drops[lnet.DropInTransit]; got < 100 {
			t.Errorf("%d were dropped at once", got)
		}
		// It has no route, so it does not connect by itself.
		silence(r.site, false, dead)
		arrived := newSink(t, r.site.Start(t, []nid.NID{dead}))
		time.Sleep(20 * time.Second)
		sendMany(t, r.a, dead, 10, 100)
		time.Sleep(time.Second)
		if _, total := arrived.take(); total != 10 {
			t.Errorf("%d of 10 reached it once it was back", total)
		}
	})
}

func TestAFrozenHopHoldsItsShareAndNoSender(t *testing.T) {
	behindRouters(t, 1, func(t *testing.T, r routed) {
		router, frozen := r.routers[0], nid.MustParse("10.0.1.3@o2ib1")
		arrived := newSink(t, r.site.Start(t, []nid.NID{frozen}, testnet.Via(near, routerNIDs[0][1])))
		time.Sleep(time.Second)
		silence(r.site, true, frozen)
		sendMany(t, r.a, frozen, 16, 9000)
		r.wantServedWithin(500*time.Millisecond, "while the share has room")
		sendMany(t, r.a, frozen, 100, 9000)
		r.wantServedWithin(1500*time.Millisecond, "while the hop may be only slow")
		sendMany(t, r.a, frozen, 100, 9000)
		r.wantServedWithin(200*time.Millisecond, "once it is known")
		silence(r.site, false, frozen)
		wantIdle(t, router)
		if _, total := arrived.take(); total != 16 || !hasReached(router, "frozen_hop") {
			t.Errorf("%d arrived, want the 16 of its share; %+v", total, router.Limits())
		}
		if credits := routerCredits(router, nearEnd); credits != 8 {
			t.Errorf("the sender has %d credits", credits)
		}
	}, func(c *lnet.Config) { c.Buffers.Large = 64 })
}

func routerCredits(router *lnet.Node, sender nid.NID) int {
	peer, _ := router.Peer(sender)
	return peer.NIs[0].RouterCredits.Available
}

func TestFrozenHopsDoNotFillThePoolForLong(t *testing.T) {
	behindRouters(t, 1, func(t *testing.T, r routed) {
		var frozen []nid.NID
		for i := range 8 {
			frozen = append(frozen, nid.MustParse(fmt.Sprintf("10.0.1.%d@o2ib1", 20+i)))
			r.site.Start(t, frozen[i:], testnet.Via(near, routerNIDs[0][1]))
		}
		time.Sleep(time.Second)
		silence(r.site, true, frozen...)
		for _, id := range frozen {
			sendMany(t, r.a, id, 20, 100)
		}
		time.Sleep(15 * time.Second)
		r.wantServedWithin(200*time.Millisecond, "with 8 frozen hops")
	}, func(c *lnet.Config) { c.Buffers.Small = 64 })
}

func TestSickPeersHoldNoCreditOfTheInterface(t *testing.T) {
	for _, frozen := range []bool{false, true} {
		t.Run(fmt.Sprint("frozen=", frozen), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newPair(t, railsA[:1], railsB[:1])
				p.settle()
				var sick []nid.NID
				for i := range 40 {
					sick = append(sick, nid.MustParse(fmt.Sprintf("10.0.0.%d@o2ib", 20+i)))
					p.site.Start(t, sick[i:])
					if frozen {
						_, err := p.a.Discover(t.Context(), sick[i], lnet.PingOptions{})
						must(t, err)
					}
				}
				silence(p.site, true, sick...)
				for _, id := range sick {
					sendMany(t, p.a, id, 20, 9000)
				}
				p.wantServedWithin(500*time.Millisecond, "with 40 sick peers")
			})
		})
	}
}

func TestWhatWaitsForADeadPeerFailsTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, railsA[:1], railsB[:1])
		silence(p.site, true, p.to)
		failed, took := p.burst(100, lnet.PutOptions{}, func() {})
		if len(failed) != 100 || took > 15*time.Second || errors.Is(failed[99], lnet.ErrUncertain) {
			t.Errorf("%d failed in %v", len(failed), took)
		}
	})
}

// LU-13714: only pings keep a side up, and not the traffic or the answers to the router's own pushes.
func TestASideThatNobodyPingsGoesDown(t *testing.T) {
	behindRouters(t, 2, func(t *testing.T, r routed) {
		reconfigure(t, r.b, func(c *lnet.Config) { c.Routes = c.Routes[1:] })
		time.Sleep(100 * time.Second)
		if route := r.a.Routes()[0]; !route.Up {
			t.Errorf("before the check period is over: %+v", route)
		}
		time.Sleep(11 * time.Second)
		if routes := r.a.Routes(); !strings.Contains(routes[0].DownBecause, "no interface up on o2ib1") || !routes[1].Up {
			t.Errorf("after the check period: %+v", routes)
		}
		answer, err := r.b.Ping(t.Context(), routerNIDs[0][1], lnet.PingOptions{})
		must(t, err)
		time.Sleep(100 * time.Millisecond)
		if !answer.NIs[1].Up || !r.a.Routes()[0].Up {
			t.Errorf("after a ping: %+v, %+v", answer, r.a.Routes())
		}
	})
}

func TestADrainingRouterLosesNothing(t *testing.T) {
	behindRouters(t, 2, func(t *testing.T, r routed) {
		router := r.routers[0]
		failed, _ := r.burst(200, lnet.PutOptions{}, func() { reconfigure(t, router, func(c *lnet.Config) { c.Routing = false }) })
		if info := router.Routing(); len(failed) > 0 || info.Drained || !info.Forwarding {
			t.Errorf("%v, %+v", failed, info)
		}
		time.Sleep(100 * time.Millisecond)
		r.wantShares("during the drain", 0, 100)
		time.Sleep(time.Second)
		if info := router.Routing(); !info.Drained || !info.Forwarding {
			t.Errorf("once the peers have left: %+v", info)
		}
		time.Sleep(111 * time.Second)
		if info := router.Routing(); !info.Drained || info.Forwarding {
			t.Errorf("a check period later: %+v", info)
		}
	})
}

// multiRailBehindRouter gives b a second NID on the far net.
func multiRailBehindRouter(t *testing.T, test func(*testing.T, routed, []nid.NID)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		rails := []nid.NID{farEnd, nid.MustParse("10.0.1.12@o2ib1")}
		r := routed{pair: &pair{t: t, site: testnet.NewSite(t, 1), to: farEnd}}
		r.site.Sim.SetFaults(rdmasim.Faults{Delay: latency})
		r.routers = []*lnet.Node{r.site.Start(t, routerNIDs[0], testnet.Routing)}
		r.a, r.b = r.site.Start(t, []nid.NID{nearEnd}, testnet.Via(far, routerNIDs[0][0])), r.site.Start(t, rails, testnet.Via(near, routerNIDs[0][1]))
		r.sink = newSink(t, r.b)
		r.settle()
		test(t, r, rails)
	})
}

func TestTheLastRouterTakesAnotherNIDOfTheDestination(t *testing.T) {
	for name, cut := range map[string]func(routed){
		"its device goes":    func(r routed) { r.site.Sim.RemoveDevice(farEnd.Addr()) },
		"its rail is silent": func(r routed) { silence(r.site, true, farEnd) },
	} {
		t.Run(name, func(t *testing.T) {
			multiRailBehindRouter(t, func(t *testing.T, r routed, rails []nid.NID) {
				must(t, r.a.DeletePeer(farEnd))
				must(t, r.a.AddPeer(lnet.PeerConfig{Primary: farEnd, NonMultiRail: true}))
				r.wantSpread("at first", map[nid.NID]int{rails[0]: 100})
				cut(r)
				sendMany(t, r.a, farEnd, 1, 100)
				time.Sleep(time.Second)
				r.wantSpread("without the named NID", map[nid.NID]int{rails[1]: 100})
			})
		})
	}
}

func TestRoutedTrafficSpreadsOverTheDestinationsNIDs(t *testing.T) {
	multiRailBehindRouter(t, func(t *testing.T, r routed, rails []nid.NID) {
		r.wantSpread("without rules", map[nid.NID]int{rails[0]: 50, rails[1]: 50})
		reconfigure(t, r.a, rules(lnet.Rule{Destination: pattern(rails[1].String())}))
		r.wantSpread("with a priority", map[nid.NID]int{rails[1]: 100})
	})
}

func TestAPushComesThroughARouter(t *testing.T) {
	multiRailBehindRouter(t, func(t *testing.T, r routed, rails []nid.NID) {
		other := r.site.Start(t, testnet.NIDs("10.0.0.9@o2ib"), testnet.Via(far, routerNIDs[0][0]))
		_, err := r.b.Discover(t.Context(), other.NIDs()[0], lnet.PingOptions{})
		must(t, err)
		if peer, _ := other.Peer(rails[1]); !peer.MultiRail || len(peer.NIs) != 2 {
			t.Errorf("%+v", peer)
		}
	})
}

func TestDropAsymmetricRouteSparesMessagesInTransit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site, b := testnet.NewSite(t, 1), nid.MustParse("10.0.2.2@o2ib2")
		first, second := routerNIDs[0], testnet.NIDs("10.0.1.102@o2ib1", "10.0.2.102@o2ib2")
		site.Start(t, second, testnet.Routing, func(c *lnet.Config) { c.Tunables.DropAsymmetricRoute = true })
		site.Start(t, first, testnet.Routing, testnet.Via(b.Net(), second[0]))
		a, arrived := site.Start(t, []nid.NID{nearEnd}, testnet.Via(b.Net(), first[0])), newSink(t, site.Start(t, []nid.NID{b}))
		sendMany(t, a, b, 10, 100)
		time.Sleep(time.Second)
		if _, total := arrived.take(); total != 10 {
			t.Errorf("%d of 10 passed a router that has no route back", total)
		}
	})
}
