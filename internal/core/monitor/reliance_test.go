package monitor_test

import (
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// relianceMarks plus a reliance is the high half of the instance in a check's handle.
const relianceMarks = 0xe7ac7700

// statedTo returns what the node's checks have told a gateway.
func statedTo(r *testnet.Rig, gateway nid.NID) (stated []netstate.Reliance) {
	for _, ping := range r.Pings(gateway) {
		if reliance := ping.Handle.Instance>>32 - relianceMarks; reliance <= uint64(netstate.OnlyRoute) {
			stated = append(stated, netstate.Reliance(reliance))
		}
	}
	return stated
}

// probesOfGateways counts the pings that are no checks.
func probesOfGateways(r *testnet.Rig, gateways ...nid.NID) (count int) {
	for _, g := range gateways {
		count += len(r.Pings(g)) - len(statedTo(r, g))
	}
	return count
}

func servingGateway(id nid.NID) wire.Ping {
	return testnet.Router(id, nid.FromAddr(id.Addr(), testnet.Far))
}

func drainingGateway(id nid.NID) wire.Ping {
	return testnet.MultiRail(id, nid.FromAddr(id.Addr(), testnet.Far))
}

// behindGateways runs test on a rig that has routes to the far net through so many gateways, which have answered.
func behindGateways(t *testing.T, count int, test func(*testing.T, *testnet.Rig, []nid.NID)) {
	t.Helper()
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		var gateways []nid.NID
		for i := range count {
			gateways = append(gateways, testnet.NumberedNID(i))
			r.Describe(servingGateway(gateways[i]))
		}
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, gateways...))
		testnet.Sleep(2 * time.Second)
		r.Forget()
		test(t, r, gateways)
	})
}

func TestAGatewayIsToldWhenItBecomesTheOnlyOneAndWhenItNoLongerIs(t *testing.T) {
	behindGateways(t, 3, func(t *testing.T, r *testnet.Rig, g []nid.NID) {
		r.Push(g[2], withDown(servingGateway(g[2]), 1))
		testnet.Sleep(time.Second)
		testnet.WantList(t, "with two routes up", statedTo(r, g[0]))
		r.Push(g[1], withDown(servingGateway(g[1]), 1))
		testnet.Sleep(time.Second)
		testnet.WantList(t, "with one", statedTo(r, g[0]), netstate.OnlyRoute)
		r.Push(g[1], servingGateway(g[1]))
		testnet.Sleep(time.Second)
		testnet.WantList(t, "with two again", statedTo(r, g[0]), netstate.OnlyRoute, netstate.OtherRoutes)
	})
}

func TestAGatewayThatDoesNotAnswerGetsNoExtraCheckForNews(t *testing.T) {
	behindGateways(t, 2, func(t *testing.T, r *testnet.Rig, g []nid.NID) {
		r.Set(testnet.Refuses, g[0])
		r.Break(g[0])
		testnet.Sleep(45 * time.Second) // between two of its checks
		r.Forget()
		r.Push(g[1], withDown(servingGateway(g[1]), 1))
		testnet.Sleep(time.Second)
		testnet.WantList(t, "checks", statedTo(r, g[0]))
	})
}

func TestADrainingGatewayIsToldOfAnotherOnlyIfThatHasBeenHeardSince(t *testing.T) {
	for name, c := range map[string]struct {
		other      testnet.Behaviour
		heardAhead time.Duration // of the drain
		want       netstate.Reliance
	}{
		"it answers":                    {testnet.Answers, time.Second, netstate.OtherRoutes},
		"it has fallen silent":          {testnet.Queues, sched.Tick + 1, netstate.OnlyRoute},
		"it was heard in the last tick": {testnet.Queues, sched.Tick, netstate.OtherRoutes},
	} {
		behindGateways(t, 2, func(t *testing.T, r *testnet.Rig, g []nid.NID) {
			hearLastFrom(r, g[1], own0)
			clock := monitor.Of(r.Node).Engine.Clock
			heard := clock.Now()
			r.Set(c.other, g[1])
			testnet.Sleep(heard + c.heardAhead - clock.Read())
			r.Push(g[0], drainingGateway(g[0]))
			testnet.Sleep(300 * time.Millisecond)
			testnet.WantList(t, name, statedTo(r, g[0]), c.want)
		})
	}
}

func TestAGatewayThatIsBackInServiceIsToldOfEveryRouteThatIsUp(t *testing.T) {
	behindGateways(t, 2, func(t *testing.T, r *testnet.Rig, g []nid.NID) {
		r.Set(testnet.Queues, g[1])
		r.Push(g[0], drainingGateway(g[0]))
		testnet.Sleep(300 * time.Millisecond)
		r.Push(g[0], servingGateway(g[0]))
		testnet.Sleep(300 * time.Millisecond)
		testnet.WantList(t, "during the drain and after it", statedTo(r, g[0]), netstate.OnlyRoute, netstate.OtherRoutes)
	})
}

func TestADrainHasUpToEightGatewaysPingedWhoseRoutesAreUp(t *testing.T) {
	behindGateways(t, 12, func(t *testing.T, r *testnet.Rig, g []nid.NID) {
		r.Push(g[1], withDown(servingGateway(g[1]), 1))
		r.Push(g[0], drainingGateway(g[0]))
		testnet.Want(t, "pings of those that are down", probesOfGateways(r, g[:2]...), 0)
		testnet.Want(t, "pings of the others", probesOfGateways(r, g[2:]...), 8)
		testnet.Sleep(10 * time.Second)
		testnet.Want(t, "those after further checks of the draining one", probesOfGateways(r, g[2:]...), 8)
	})
}

func TestAGatewayThatHasNeverConnectedIsNoWayOutOfADrain(t *testing.T) {
	behindGateways(t, 1, func(t *testing.T, r *testnet.Rig, g []nid.NID) {
		r.Set(testnet.Queues, other0)
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, other0))
		testnet.Sleep(300 * time.Millisecond)
		r.Push(g[0], drainingGateway(g[0]))
		testnet.Sleep(300 * time.Millisecond)
		testnet.WantList(t, "before the drain and during it", statedTo(r, g[0]), netstate.OtherRoutes, netstate.OnlyRoute)
	})
}

func TestAFormerGatewayIsToldSoOnlyIfItIsConnected(t *testing.T) {
	behindGateways(t, 2, func(t *testing.T, r *testnet.Rig, g []nid.NID) {
		r.Set(testnet.Refuses, g[1])
		r.Break(g[1])
		r.Forget()
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routes = nil })
		r.Settle()
		testnet.WantList(t, "the one that is connected", statedTo(r, g[0]), netstate.NoRoute)
		testnet.WantList(t, "the other", statedTo(r, g[1]))
	})
}
