package engine_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestADeadHopIsLearntOnceAndHoldsNoSender(t *testing.T) {
	testnet.BehindRouters(t, 1, func(t *testing.T, r testnet.Routed) {
		router, dead := r.Routers[0], nid.MustParse("10.0.1.99@o2ib1")
		r.Site.Interface(t, dead)
		testnet.Silence(r.Site, true, dead)
		testnet.SendMany(t, r.A, dead, 100, 9000)
		r.WantServedWithin(200*time.Millisecond, "during the first connect")
		time.Sleep(20 * time.Second)
		if got := router.Stats().Drops[lnet.DropInTransit]; got < 100 || router.Routing().InTransit > 0 {
			t.Errorf("after one failed connect %d are dropped, and %d wait", got, router.Routing().InTransit)
		}
		router.ResetStats()
		testnet.SendMany(t, r.A, dead, 100, 9000)
		r.WantServedWithin(200*time.Millisecond, "afterwards")
		if got := router.Stats().Drops[lnet.DropInTransit]; got < 100 {
			t.Errorf("%d were dropped at once", got)
		}
		// It has no route, so it does not connect by itself.
		testnet.Silence(r.Site, false, dead)
		arrived := testnet.NewSink(t, r.Site.Start(t, []nid.NID{dead}))
		time.Sleep(20 * time.Second)
		testnet.SendMany(t, r.A, dead, 10, 100)
		time.Sleep(time.Second)
		if _, total := arrived.Take(); total != 10 {
			t.Errorf("%d of 10 reached it once it was back", total)
		}
	})
}

func TestWhatWaitsForADeadPeerFailsTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := testnet.NewPair(t, testnet.RailsA[:1], testnet.RailsB[:1])
		testnet.Silence(p.Site, true, p.To)
		failed, took := p.Burst(100, lnet.PutOptions{}, func() {})
		if len(failed) != 100 || took > 15*time.Second || errors.Is(failed[99], lnet.ErrUncertain) {
			t.Errorf("%d failed in %v", len(failed), took)
		}
	})
}

func TestTheLastRouterTakesAnotherNIDOfTheDestination(t *testing.T) {
	for name, cut := range map[string]func(testnet.Routed){
		"its device goes":    func(r testnet.Routed) { r.Site.Sim.RemoveDevice(testnet.FarEnd.Addr()) },
		"its rail is silent": func(r testnet.Routed) { testnet.Silence(r.Site, true, testnet.FarEnd) },
	} {
		t.Run(name, func(t *testing.T) {
			testnet.MultiRailBehindRouter(t, func(t *testing.T, r testnet.Routed, rails []nid.NID) {
				testnet.Must(t, r.A.DeletePeer(testnet.FarEnd))
				testnet.Must(t, r.A.AddPeer(lnet.PeerConfig{Primary: testnet.FarEnd, NonMultiRail: true}))
				r.WantSpread("at first", map[nid.NID]int{rails[0]: 100})
				cut(r)
				testnet.SendMany(t, r.A, testnet.FarEnd, 1, 100)
				time.Sleep(time.Second)
				r.WantSpread("without the named NID", map[nid.NID]int{rails[1]: 100})
			})
		})
	}
}

func TestDropAsymmetricRouteSparesMessagesInTransit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site, b := testnet.NewSite(t, 1), nid.MustParse("10.0.2.2@o2ib2")
		first, second := testnet.RouterNIDs[0], testnet.NIDs("10.0.1.102@o2ib1", "10.0.2.102@o2ib2")
		site.Start(t, second, testnet.Routing, func(c *lnet.Config) { c.Tunables.DropAsymmetricRoute = true })
		site.Start(t, first, testnet.Routing, testnet.Via(b.Net(), second[0]))
		a, arrived := site.Start(t, []nid.NID{testnet.NearEnd}, testnet.Via(b.Net(), first[0])), testnet.NewSink(t, site.Start(t, []nid.NID{b}))
		testnet.SendMany(t, a, b, 10, 100)
		time.Sleep(time.Second)
		if _, total := arrived.Take(); total != 10 {
			t.Errorf("%d of 10 passed a router that has no route back", total)
		}
	})
}

func TestANextHopThatIsDownIsPingedOnlyWhileMessagesComeForIt(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer1)
		for range 100 {
			r.Deliver(peer0, oneWay(peer1))
			testnet.Sleep(100 * time.Millisecond)
		}
		testnet.Want(t, "messages that have dialed it", len(r.Sent(peer1)), 1)
		if pings := len(r.Pings(peer1)); pings < 6 || pings > 25 {
			t.Errorf("%d pings in 10 s, want one or two a second", pings)
		}
		testnet.Sleep(2 * time.Minute)
		r.Forget()
		testnet.Sleep(time.Hour)
		testnet.Want(t, "pings long after the last message", len(r.Pings(peer1)), 0)
	})
}

func TestASenderCannotFillTheTableWithDestinations(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		table := monitor.Of(r.Node).Engine.Peers
		r.Connect(peer0)
		for i := 0; ; i++ {
			if _, err := table.GetUnverified(testnet.NumberedNID(i), table.Find(peer0)); err != nil {
				break
			}
		}
		testnet.Want(t, "a message for a further one is taken", r.Deliver(peer0, oneWay(peer1)), false)
		testnet.Want(t, "the limit is recorded", testnet.HasReached(r.Node, "unknown_destinations"), true)
		testnet.Want(t, "another sender's is taken", r.Deliver(other0, testnet.Message(wire.Put, other0, peer1, 0)), true)
	})
}

func TestARouterAvoidsANextHopsNIDThatHasNoHealth(t *testing.T) {
	testnet.MultiRailBehindRouter(t, func(t *testing.T, r testnet.Routed, rails []nid.NID) {
		r.To = rails[0]
		testnet.Must(t, r.Routers[0].SetHealth(rails[0], 0))
		r.WantSpread("at health 0", map[nid.NID]int{rails[0]: 0, rails[1]: 100})
	})
}

func TestAFullPeerTableIsNotBlamedOnTheSenderOfAMessageInTransit(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		pretendPeerTableIsFull(r)
		testnet.Want(t, "a message for a new destination is taken", r.Deliver(peer0, oneWay(peer1)), false)
		testnet.Want(t, "the table's limit is recorded", testnet.HasReached(r.Node, "peer_table"), true)
		testnet.Want(t, "the sender's is", testnet.HasReached(r.Node, "unknown_destinations"), false)
	})
}

func TestARouterDropsWhatIsInTransitToANIDThatHasBecomeItsOwn(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer1)
		r.Deliver(peer0, oneWay(peer1))
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces = append(c.Interfaces, lnet.InterfaceOf(peer1)) })
		r.FinishFrom(own1, peer1, lnd.Result{Err: brokenAt(lnd.StageConnect), Unsent: true})
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropInTransit: 1})
	})
}

func TestMessagesForANextHopThatOnlyLacksHealthDoNotKeepItPinged(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		testnet.Must(t, r.SetHealth(peer1, 0))
		r.Deliver(peer0, oneWay(peer1))
		r.Set(testnet.Refuses, peer1)
		testnet.Sleep(10 * time.Second)
		testnet.Want(t, "pings, of which the first finds it gone", len(r.Pings(peer1)), 1)
	})
}

func TestOnlyTheLastRouterTakesAnotherNID(t *testing.T) {
	far := nid.MustParse("10.0.7.1@o2ib7")
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.Router(other1, nid.MustParse("10.0.7.3@o2ib7")))
		testnet.Reconfigure(t, r.Node, testnet.Via(far.Net(), other1))
		r.Connect(peer1)
		testnet.Must(t, r.SetHealth(other1, 0))
		r.Deliver(peer0, oneWay(far))
		testnet.WantList(t, "messages to the sick gateway, and to the other NID", []int{len(r.Sent(other1)), len(r.Sent(peer1))}, 1, 0)
	}, railsOfOnePeer(far, peer1))
}

func TestTheLastRouterDoesNotResendThroughAGateway(t *testing.T) {
	far := nid.MustParse("10.0.7.1@o2ib7")
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.Router(other1, nid.MustParse("10.0.7.3@o2ib7")))
		testnet.Reconfigure(t, r.Node, testnet.Via(far.Net(), other1))
		r.Set(testnet.Queues, peer1)
		r.Deliver(peer0, oneWay(peer1))
		r.Finish(peer1, lnd.Result{Err: brokenAt(lnd.StageConnect), Unsent: true})
		testnet.Want(t, "messages through the gateway", len(r.Sent(other1)), 0)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropInTransit: 1})
	}, railsOfOnePeer(peer1, far))
}

func TestARouterKeepsANamedNIDWithoutHealthIfTheOtherHasNoneEither(t *testing.T) {
	for health, want := range map[int]nid.NID{0: peer1, 1: other1} {
		onRouter(t, func(t *testing.T, r *testnet.Rig) {
			r.Connect(other1)
			testnet.Must(t, r.SetHealth(peer1, 0))
			testnet.Must(t, r.SetHealth(other1, health))
			r.Deliver(peer0, oneWay(peer1))
			testnet.Want(t, "messages to "+want.String(), len(r.Sent(want)), 1)
		}, railsOfOnePeer(peer1, other1))
	}
}

func TestMessagesForANextHopThatIsDownAreNotedOnceASecond(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer1)
		r.Deliver(peer0, oneWay(peer1))
		link := linkBetween(r, own1, peer1)
		isNotedAfter := func(wait time.Duration) bool {
			testnet.Sleep(wait)
			before := link.Wanted.Time()
			r.Begin(peer0, oneWay(peer1))
			return link.Wanted.Time() > before
		}
		testnet.Want(t, "long after the first", isNotedAfter(2*time.Second), true)
		testnet.Want(t, "just within a second", isNotedAfter(time.Second-1), false)
		testnet.Want(t, "at the second", isNotedAfter(1), true)
	})
}
