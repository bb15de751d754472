package monitor_test

import (
	"strings"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
)

// LU-13714: only pings keep a side up, and not the traffic or the answers to the router's own pushes.
func TestASideThatNobodyPingsGoesDown(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		testnet.Reconfigure(t, r.B, func(c *lnet.Config) { c.Routes = c.Routes[1:] })
		time.Sleep(100 * time.Second)
		if route := r.A.Routes()[0]; !route.Up {
			t.Errorf("before the check period is over: %+v", route)
		}
		time.Sleep(11 * time.Second)
		if routes := r.A.Routes(); !strings.Contains(routes[0].DownBecause, "no interface up on o2ib1") || !routes[1].Up {
			t.Errorf("after the check period: %+v", routes)
		}
		answer, err := r.B.Ping(t.Context(), testnet.RouterNIDs[0][1], lnet.PingOptions{})
		testnet.Must(t, err)
		time.Sleep(100 * time.Millisecond)
		if !answer.NIs[1].Up || !r.A.Routes()[0].Up {
			t.Errorf("after a ping: %+v, %+v", answer, r.A.Routes())
		}
	})
}

func TestOnlyAnotherNodesPingOfARoutersNetKeepsItUp(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		areUp := func() []bool {
			return []bool{r.Interfaces()[1].ReportedDown == "", r.Interfaces()[2].ReportedDown == ""}
		}
		testnet.Sleep(100 * time.Second)
		r.Deliver(peer0, testnet.PingFrom(peer0, own0))
		r.Deliver(peer1, testnet.Message(wire.Get, peer1, own1, 0))
		r.Deliver(peer1, testnet.PingFrom(own0, own1))
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Timeout = time.Minute })
		testnet.Sleep(11 * time.Second)
		testnet.WantList(t, "the sides after a check period", areUp(), true, false)
		testnet.Sleep(100 * time.Second)
		testnet.WantList(t, "a check period after the last ping", areUp(), false, false)
		testnet.Want(t, "lines in the log", r.Logged("reporting a net as down"), 2)
		testnet.WantList(t, "the answer to the next ping", described(t, r, peer1).NIs, wire.PingNI{NID: own0}, wire.PingNI{NID: own1, Up: true})
		testnet.WantList(t, "the sides after it", areUp(), false, true)
		testnet.Want(t, "lines on that", r.Logged("reporting a net as up"), 1)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routing = false })
		testnet.WantList(t, "the sides of a node that is no router", areUp(), true, true)
	}, testnet.Routing)
}

func TestTheFirstPingOfAnUnpingedNetShowsOnlyItsSoundInterfacesAsUp(t *testing.T) {
	testnet.OnRig(t, testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib", "10.0.0.21@o2ib"), func(t *testing.T, r *testnet.Rig) {
		testnet.Sleep(2 * time.Minute)
		monitor.Of(r.Node).SetCarrier(1, testnet.ErrBroken)
		testnet.Must(t, r.SetHealth(r.NIDs()[2], 0))
		nis := described(t, r, peer0).NIs
		testnet.WantList(t, "which are up", []bool{nis[0].Up, nis[1].Up, nis[2].Up}, true, false, false)
	}, testnet.Routing)
}
