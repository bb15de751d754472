package monitor_test

import (
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func allowOnly(t *testing.T, text string) func(*lnet.Config) {
	t.Helper()
	ranges, err := nid.ParseRanges(text)
	testnet.Must(t, err)
	return func(c *lnet.Config) { c.Allow = ranges }
}

func TestSettingsWhosePeersAreRefusedChangeNothing(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		err := monitor.Of(r.Node).Apply(monitor.Settings{Routing: true}, func() error { return testnet.ErrBroken })
		testnet.WantErr(t, "the settings", err, testnet.ErrBroken)
		testnet.WantList(t, "the node's NIDs", r.NIDs(), own0, own1)
		testnet.Want(t, "it routes", r.Routing().Routing, false)
	})
}

func TestRemovingAnInterfaceMovesItsTraffic(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		m := monitor.Of(r.Node)
		m.Remove(m.Engine.Topology().Local(own0))
		testnet.WantList(t, "the node's NIDs", r.NIDs(), own1)
		testnet.WantErr(t, "a PUT", r.Send(peer0, acked).Err())
		testnet.WantList(t, "messages on each rail", []int{len(r.Sent(peer0)), len(r.Sent(peer1))}, 0, 1)
	})
}

func TestAnUnrelatedChangeDoesNotDelayTheNewsForAGateway(t *testing.T) {
	behindGateways(t, 2, func(t *testing.T, r *testnet.Rig, g []nid.NID) {
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routes = c.Routes[:1] })
		testnet.Sleep(150 * time.Millisecond)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Timeout = time.Minute })
		testnet.Sleep(100 * time.Millisecond)
		testnet.WantList(t, "what it is told", statedTo(r, g[0]), netstate.OnlyRoute)
	})
}

func TestReplacingTheAccessListTakesAwayTheRailsThatItNoLongerAdmits(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Push(peer0, testnet.MultiRail(peer0, peer1, other1))
		testnet.WantList(t, "the peer's NIDs", railsOf(r, peer0), peer0, peer1, other1)
		testnet.Reconfigure(t, r.Node, allowOnly(t, "*@o2ib 10.0.1.2@o2ib1"))
		testnet.WantList(t, "those under the new list", railsOf(r, peer0), peer0, peer1)
	}, allowOnly(t, "*@o2ib *@o2ib1"))
}

func TestANIDThatTheNodeGivesUpIsAPeerOnlyIfItIsConfiguredAsOne(t *testing.T) {
	for _, peers := range [][]lnet.PeerConfig{nil, {{Primary: own1}}} {
		testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
			r.Connect(own1) // as its ping of itself does
			testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces, c.Peers = c.Interfaces[:1], peers })
			testnet.Want(t, "peers", len(r.Peers()), len(peers))
		})
	}
}

func TestToAUserProcessTheNodeAtItsNIDIsAPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Simulated(t, 1, 1)
		node, err := lnet.New(network.Config(0), append(network.Options(), func(e *netif.Env) { e.PID = netif.NewUserPID() })...)
		testnet.Must(t, err)
		path, err := monitor.Of(node).Engine.Choose(paths.Request{To: network.NID(0)})
		testnet.Must(t, err)
		testnet.Want(t, "a message to it takes loopback", path.Link == nil, false)
		testnet.Reconfigure(t, node, func(c *lnet.Config) { c.Interfaces = nil })
		testnet.Want(t, "peers once the process has left the NID", len(node.Peers()), 1)
		testnet.Must(t, node.Close(t.Context()))
	})
}
