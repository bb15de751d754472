package monitor_test

import (
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestADrainingRouterLosesNothing(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		router := r.Routers[0]
		failed, _ := r.Burst(200, lnet.PutOptions{}, func() { testnet.Reconfigure(t, router, func(c *lnet.Config) { c.Routing = false }) })
		if info := router.Routing(); len(failed) > 0 || info.Drained || !info.Forwarding {
			t.Errorf("%v, %+v", failed, info)
		}
		time.Sleep(100 * time.Millisecond)
		r.WantShares("during the drain", 0, 100)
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

func stopRouting(c *lnet.Config) { c.Routing = false }

func forwardOne(r *testnet.Rig) bool {
	return r.Deliver(peer0, testnet.Message(wire.Put, peer0, peer1, 0))
}

func TestARouterIsDrainedOnceItsSendersKnowAndNothingComes(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer1)
		r.Connect(other0) // it never sends through the router
		testnet.Sleep(time.Second)
		forwardOne(r) // this wakes the node's clock, by which the next is timed
		forwardOne(r)
		testnet.Reconfigure(t, r.Node, stopRouting)
		testnet.Want(t, "at first", r.Routing(), lnet.RoutingInfo{Unvouched: 1, Forwarding: true, Senders: 1, Untold: 1})
		testnet.Sleep(10 * time.Second)
		testnet.Want(t, "while a sender has not pinged", r.Routing(), lnet.RoutingInfo{Unvouched: 1, Forwarding: true, Untold: 1})
		r.Deliver(peer0, testnet.PingFrom(peer0, own0))
		testnet.Want(t, "once it has", r.Routing(), lnet.RoutingInfo{Unvouched: 1, Forwarding: true, Drained: true})
		r.Set(testnet.Queues, peer1)
		forwardOne(r)
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "with a message in transit", r.Routing(), lnet.RoutingInfo{Unvouched: 1, Forwarding: true, InTransit: 1})
		testnet.Reconfigure(t, r.Node, testnet.Routing)
		testnet.Sleep(10 * time.Minute)
		testnet.Want(t, "back in service", r.Routing(), lnet.RoutingInfo{Unvouched: 1, Routing: true, Forwarding: true})
	}, testnet.Routing, testnet.NoDiscovery)
}

func TestASenderThatIsSickOrGoneHoldsNoDrainUp(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0, peer1)
		forwardOne(r)
		r.Deliver(other0, testnet.Message(wire.Put, other0, peer1, 0))
		r.Break(other0)
		testnet.Reconfigure(t, r.Node, stopRouting)
		testnet.Sleep(109 * time.Second)
		testnet.Want(t, "untold within a check period", r.Routing().Untold, 1)
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "drained after it", r.Routing().Drained, true)
	}, testnet.Routing, testnet.NoDiscovery)
}

func TestADrainingRouterForwardsForThreeCheckPeriodsAtMost(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer1)
		testnet.Reconfigure(t, r.Node, stopRouting)
		for range 5 {
			testnet.Sleep(time.Minute)
			testnet.Want(t, "a message is forwarded", forwardOne(r), true)
		}
		testnet.Sleep(31 * time.Second)
		testnet.Want(t, "one is forwarded after 330 s", forwardOne(r), false)
	}, testnet.Routing, testnet.NoDiscovery)
}

func TestTurningRoutingOnAgainEndsTheDrain(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		testnet.Reconfigure(t, r.Node, testnet.Routing)
		testnet.Want(t, "lines after a change that leaves routing on", r.Logged("routing is off"), 0)
		testnet.Reconfigure(t, r.Node, stopRouting)
		testnet.Reconfigure(t, r.Node, stopRouting)
		testnet.Want(t, "it forwards after a further change", r.Routing().Forwarding, true)
		testnet.Reconfigure(t, r.Node, testnet.Routing)
		testnet.Sleep(10 * time.Minute)
		testnet.Want(t, "its state", r.Routing(), lnet.RoutingInfo{Routing: true, Forwarding: true})
		testnet.Want(t, "lines on the drain's end", r.Logged("forwarding has stopped"), 0)
	}, testnet.Routing)
}

func TestASenderThatHasOnlyAcknowledgedThePushIsUntold(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Set(testnet.Swallows, peer1)
		r.Push(peer0, testnet.MultiRail(peer0))
		forwardOne(r)
		testnet.Reconfigure(t, r.Node, stopRouting)
		testnet.Sleep(time.Minute)
		testnet.Want(t, "pushes", len(r.Pushes(peer0)), 1)
		testnet.Want(t, "untold", r.Routing().Untold, 1)
		r.Deliver(peer0, testnet.PingFrom(peer0, own0))
		testnet.Want(t, "drained after its ping", r.Routing().Drained, true)
	}, testnet.Routing)
}

func TestARouterThatHasStoppedIsNotDrainedWhileAMessageIsInIt(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		r.Set(testnet.Queues, peer1)
		forwardOne(r)
		testnet.Reconfigure(t, r.Node, stopRouting)
		testnet.Sleep(7 * time.Second)
		testnet.Want(t, "its state", r.Routing(), lnet.RoutingInfo{InTransit: 1})
	}, testnet.Routing, func(c *lnet.Config) {
		c.Tunables.RouterCheckInterval, c.Tunables.RouterPingTimeout = time.Second, time.Second
	})
}

// checkRouter has a neighbour ping the router and state its reliance. No time passes.
func checkRouter(r *testnet.Rig, from nid.NID, reliance netstate.Reliance) {
	ping := testnet.PingFrom(from, r.Driver(from).NID)
	if reliance != netstate.Unstated {
		ping.Handle.Instance |= (relianceMarks + uint64(reliance)) << 32
	}
	if m := r.Begin(from, ping); m != nil {
		m.Owner.Done(lnd.Result{}, nil)
	}
}

// onRouterForDrain runs test on a router that has been up for a second.
func onRouterForDrain(t *testing.T, test func(*testing.T, *testnet.Rig), peers ...lnet.PeerConfig) {
	t.Helper()
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		testnet.Sleep(time.Second)
		test(t, r)
	}, testnet.Routing, testnet.NoDiscovery, func(c *lnet.Config) { c.Peers = peers })
}

func TestADrainCountsANeighbourByWhatItHasStated(t *testing.T) {
	for name, c := range map[string]struct {
		stated  netstate.Reliance
		hasSent bool
		want    lnet.RoutingInfo
	}{
		"a stock node that only pings": {netstate.Unstated, false, lnet.RoutingInfo{Forwarding: true, Drained: true}},
		"a stock sender":               {netstate.Unstated, true, lnet.RoutingInfo{Forwarding: true, Unvouched: 1, Untold: 1}},
		"a former user":                {netstate.NoRoute, true, lnet.RoutingInfo{Forwarding: true, Drained: true}},
		"a user with other routes":     {netstate.OtherRoutes, false, lnet.RoutingInfo{Forwarding: true, Untold: 1}},
		"a user without":               {netstate.OnlyRoute, false, lnet.RoutingInfo{Forwarding: true, Stranded: 1, Untold: 1}},
	} {
		onRouterForDrain(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Swallows, peer1)
			if c.hasSent {
				forwardOne(r)
			}
			checkRouter(r, peer0, c.stated) // in the same instant as the drain begins, and so not told of it
			testnet.Reconfigure(t, r.Node, stopRouting)
			testnet.Sleep(2 * time.Second)
			testnet.Want(t, name, r.Routing(), c.want)
			checkRouter(r, peer0, c.stated)
			testnet.Want(t, name+": drained after its next check", r.Routing().Drained, c.stated != netstate.OnlyRoute)
		})
	}
}

func TestAUsersLatestStatementCountsOnWhicheverRail(t *testing.T) {
	for _, rails := range [][]nid.NID{{peer0, peer1}, {peer1, peer0}} {
		for _, c := range []struct {
			earlier, later   netstate.Reliance
			stranded, untold int
		}{
			{netstate.OnlyRoute, netstate.OtherRoutes, 0, 0},
			{netstate.OtherRoutes, netstate.OnlyRoute, 1, 0},
			{netstate.OnlyRoute, netstate.Unstated, 1, 1}, // a ping that is no check
		} {
			onRouterForDrain(t, func(t *testing.T, r *testnet.Rig) {
				checkRouter(r, rails[0], c.earlier)
				testnet.Reconfigure(t, r.Node, stopRouting)
				r.Settle()
				checkRouter(r, rails[1], c.later)
				info := r.Routing()
				testnet.WantList(t, fmt.Sprint("stranded and untold with ", rails, c), []int{info.Stranded, info.Untold}, c.stranded, c.untold)
			}, lnet.PeerConfig{Primary: peer0, Others: []nid.NID{peer1}})
		}
	}
}

func TestAUserCountsWhileOneOfItsRailsIsConnected(t *testing.T) {
	for _, rail := range testnet.RailsB {
		onRouterForDrain(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Refuses, peer0, peer1)
			checkRouter(r, rail, netstate.OnlyRoute)
			testnet.Want(t, "stranded", r.Routing().Stranded, 1)
			r.Break(rail)
			testnet.Want(t, "stranded once it has gone", r.Routing().Stranded, 0)
		}, lnet.PeerConfig{Primary: peer0, Others: []nid.NID{peer1}})
	}
}

func TestAStatementLastsForACheckPeriod(t *testing.T) {
	onRouterForDrain(t, func(t *testing.T, r *testnet.Rig) {
		checkRouter(r, peer0, netstate.OnlyRoute)
		testnet.Sleep(110*time.Second - 1)
		testnet.Want(t, "stranded within the period", r.Routing().Stranded, 1)
		testnet.Sleep(1)
		testnet.Want(t, "stranded after it", r.Routing().Stranded, 0)
	})
}

func TestSendersAreThoseOfTheLastSecondOfADrain(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer1)
		r.Connect(other0) // it never sends through the router
		testnet.Sleep(500 * time.Millisecond)
		sent := time.Now()
		forwardOne(r) // this wakes the node's clock, by which the next is timed
		forwardOne(r)
		testnet.Want(t, "senders in service", r.Routing().Senders, 0)
		testnet.Reconfigure(t, r.Node, stopRouting)
		testnet.Want(t, "senders in a drain", r.Routing().Senders, 1)
		sleepUntilPast(sent, time.Second-1)
		testnet.Want(t, "senders within a second", r.Routing().Senders, 1)
		testnet.Sleep(2)
		testnet.Want(t, "senders after it", r.Routing().Senders, 0)
	}, testnet.Routing, testnet.NoDiscovery)
}

func TestAnIdleRouterIsDrainedAfterASecondAndStopsAfterACheckPeriod(t *testing.T) {
	onRouterForDrain(t, func(t *testing.T, r *testnet.Rig) {
		began := time.Now()
		testnet.Reconfigure(t, r.Node, stopRouting)
		sleepUntilPast(began, time.Second-1)
		testnet.Want(t, "within a second", r.Routing(), lnet.RoutingInfo{Forwarding: true})
		testnet.Sleep(1)
		testnet.Want(t, "after a second", r.Routing(), lnet.RoutingInfo{Forwarding: true, Drained: true})
		sleepUntilPast(began, 110*time.Second-1)
		testnet.Want(t, "within the period", r.Routing(), lnet.RoutingInfo{Forwarding: true, Drained: true})
		testnet.Sleep(1)
		testnet.Want(t, "after the period", r.Routing(), lnet.RoutingInfo{Drained: true})
	})
}

func TestASenderThatNeverLearnsIsUntoldForOnePeriodAndServedForThree(t *testing.T) {
	onRouterForDrain(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer1)
		began := time.Now()
		testnet.Reconfigure(t, r.Node, stopRouting)
		for _, c := range []struct {
			after      time.Duration
			untold     int
			forwarding bool
		}{{110*time.Second - 1, 1, true}, {110 * time.Second, 0, true}, {330*time.Second - 1, 0, true}, {330 * time.Second, 0, false}} {
			for c.after-time.Since(began) > time.Minute {
				testnet.Sleep(50 * time.Second)
				forwardOne(r)
			}
			sleepUntilPast(began, c.after)
			testnet.Want(t, fmt.Sprint("untold after ", c.after), r.Routing().Untold, c.untold)
			testnet.Want(t, fmt.Sprint("forwarding after ", c.after), r.Routing().Forwarding, c.forwarding)
		}
	})
}
