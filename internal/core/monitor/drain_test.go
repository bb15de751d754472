package monitor_test

import (
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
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
