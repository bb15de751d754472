package monitor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestTrafficMovesToTheOtherRouter(t *testing.T) {
	for name, kill := range map[string]func(testnet.Routed){
		"it stops": func(r testnet.Routed) {
			ctx, cancel := context.WithCancel(context.Background())
			cancel()
			testnet.Must(r.T, r.Routers[0].Close(ctx))
		},
		"it falls silent": func(r testnet.Routed) {
			for _, id := range testnet.RouterNIDs[0] {
				r.Site.Sim.SetSilent(id.Addr(), true)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
				if failed, took := r.Burst(100, lnet.PutOptions{Repeatable: true}, func() { kill(r) }); len(failed) > 0 || took > 1200*time.Millisecond {
					t.Errorf("after %v: %v", took, failed)
				}
				time.Sleep(6 * time.Second)
				if routes := r.A.Routes(); routes[0].Up || !routes[1].Up {
					t.Errorf("%+v", routes)
				}
				for _, id := range testnet.RouterNIDs[0] {
					r.Site.Sim.SetSilent(id.Addr(), false)
				}
				// LU-16106: a gateway that is down is still pinged.
				testnet.Must(t, r.Routers[0].Close(t.Context()))
				r.Routers[0] = r.Site.Start(t, testnet.RouterNIDs[0], testnet.Routing)
				time.Sleep(210 * time.Second) // between two gateway checks, whose pings count as load
				r.WantShares("when it is back", 50, 50)
			})
		})
	}
}

func TestARouteIsDownWhileItsGatewayCannotServeIt(t *testing.T) {
	testnet.BehindRouters(t, 1, func(t *testing.T, r testnet.Routed) {
		wantDown := func(why string) {
			t.Helper()
			time.Sleep(time.Second)
			err, route := r.Put(lnet.PutOptions{Timeout: time.Second}), r.A.Routes()[0]
			if route.Up != (why == "") || !route.SingleHop || !strings.Contains(route.DownBecause, why) || !strings.Contains(fmt.Sprint(err), why) || (err == nil) != route.Up {
				t.Errorf("want %q: %+v, %v", why, route, err)
			}
		}
		r.Site.Sim.RemoveDevice(testnet.RouterNIDs[0][1].Addr())
		wantDown("no interface up on o2ib1")
		r.Site.Sim.AddDevice(testnet.RouterNIDs[0][1].Addr())
		wantDown("")
		testnet.Reconfigure(t, r.Routers[0], func(c *lnet.Config) { c.Routing = false })
		wantDown("has routing off")
		testnet.Reconfigure(t, r.Routers[0], testnet.Routing)
		wantDown("")
		// A kernel takes a message for its far side as a protocol error.
		if _, err := r.A.Ping(t.Context(), testnet.RouterNIDs[0][1], lnet.PingOptions{}); err != nil || r.Routers[0].Stats().ProtocolErrors() > 0 {
			t.Error("a ping of the far side:", err)
		}
		unchecked := r.Site.Start(t, testnet.NIDs("10.0.0.9@o2ib"), testnet.Via(testnet.Far, nid.MustParse("10.0.0.99@o2ib")),
			func(c *lnet.Config) { c.Tunables.CheckRoutersBeforeUse = true })
		if unchecked.Routes()[0].Up {
			t.Error("a gateway that has never answered is up")
		}
	})
}

func TestAChangeOfRoutesPingsOnlyItsGateways(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		before := r.Routers[0].Stats().Received.Get
		testnet.Reconfigure(t, r.A, testnet.Via(testnet.Far, testnet.NumberedNID(0)))
		time.Sleep(time.Second)
		if got := r.Routers[0].Stats().Received.Get - before; got != 0 {
			t.Errorf("the gateway that was there got %d pings, want none", got)
		}
	})
}

// behindGateway runs test on a rig that has a route to the far net through other0, which has answered.
func behindGateway(t *testing.T, test func(*testing.T, *testnet.Rig)) {
	t.Helper()
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.Router(other0, other1))
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, other0))
		r.Settle()
		test(t, r)
	})
}

func TestAGatewayIsPingedOnceAnIntervalAndSoonerWhileItsRouteIsDown(t *testing.T) {
	behindGateway(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Sleep(121 * time.Second)
		testnet.WantList(t, "the gaps while it is up", gaps(r.Pings(other0)), 60, 60)
		r.Describe(withDown(testnet.Router(other0, other1), 1))
		r.Forget()
		testnet.Sleep(4 * time.Minute)
		testnet.WantList(t, "the gaps while it is down", gaps(r.Pings(other0)), 0, 2, 4, 8, 16, 32, 60)
		testnet.Want(t, "lines in the log", r.Logged("route down"), 1)
		r.Push(other0, testnet.Router(other0, other1))
		testnet.Want(t, "the route is up after a push", r.Routes()[0].Up, true)
		testnet.Want(t, "lines on that", r.Logged("route up"), 1)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routes = nil })
		r.Forget()
		testnet.Sleep(5 * time.Minute)
		testnet.Want(t, "pings without a route", len(r.Pings(other0)), 0)
	})
}

func TestAGatewayThatDoesNotAnswerInTimeIsDown(t *testing.T) {
	behindGateway(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, other0)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Tunables.RouterPingTimeout = 3 * time.Second })
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "the route is up within the timeout", r.Routes()[0].Up, true)
		testnet.Sleep(1100 * time.Millisecond)
		testnet.Want(t, "it is up after that", r.Routes()[0].Up, false)
		testnet.Want(t, "it is still known to have one hop", r.Routes()[0].SingleHop, true)
	})
}

func TestAGatewayThatDisconnectsIsDownUntilItAnswers(t *testing.T) {
	behindGateway(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, other0)
		r.Break(other0)
		testnet.Want(t, "the route is up", r.Routes()[0].Up, false)
		testnet.Sleep(10 * time.Minute)
		r.Set(testnet.Answers, other0)
		r.Connect(other0)
		testnet.Want(t, "it is up once the gateway has connected", r.Routes()[0].Up, true)
		r.Set(testnet.Swallows, other0)
		r.Break(other0)
		testnet.Want(t, "it is up while a check is under way", r.Routes()[0].Up, false)
	})
}

func TestAChangeOfAGatewaysRoutesHasItCheckedOnceMore(t *testing.T) {
	behindGateway(t, func(t *testing.T, r *testnet.Rig) {
		r.Forget()
		r.Set(testnet.Queues, other0)
		for priority := range uint32(3) {
			testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routes[0].Priority = priority + 1 })
			r.Settle()
		}
		testnet.Want(t, "checks under way", len(r.Pings(other0)), 1)
		r.Set(testnet.Answers, other0)
		r.Settle()
		testnet.Want(t, "checks in all", len(r.Pings(other0)), 2)
		r.Set(testnet.Swallows, other0)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routes[0].Priority = 0 })
		r.Settle()
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routes = nil })
		testnet.Sleep(6 * time.Second) // the gateway is told that it is one no longer
		testnet.Want(t, "checks that go on without a route", r.Stats().Awaiting, 0)
	})
}

func TestAGatewayKeepsItsRoutesWhileOneOfItsRailsWorks(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.Router(other0, peer0, other1))
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, other0))
		r.Settle()
		r.Connect(peer0)
		r.Set(testnet.Refuses, other0)
		r.Break(other0)
		testnet.Sleep(3 * time.Minute)
		testnet.Want(t, "lines on a route that is down", r.Logged("route down"), 0)
		testnet.WantErr(t, "a PUT", r.Send(peer1, acked).Err())
	})
}

func TestANewSettingOfTheRouterBuffersReachesTheNextHops(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		r.Set(testnet.Stalls, peer1)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Buffers.Tiny = 4 })
		forwardOne(r)
		second := r.Begin(peer0, testnet.Message(wire.Put, peer0, peer1, 0))
		testnet.Want(t, "a second message for the hop waits", second.Parked.Load(), true)
		second.Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		testnet.Sleep(time.Minute)
		testnet.Want(t, "warnings about memory", r.Logged("cannot free"), 0)
	}, testnet.Routing)
}

func TestAGatewaysPushCountsOnlyAfterItHasAnsweredACheck(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, other0)
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, other0))
		r.Push(other0, testnet.Router(other0, other1))
		testnet.Want(t, "the route is up", r.Routes()[0].Up, false)
	}, func(c *lnet.Config) { c.Tunables.CheckRoutersBeforeUse = true })
}

func TestAGatewayThatNeverRoutedStartsNoDrain(t *testing.T) {
	behindGateways(t, 1, func(t *testing.T, r *testnet.Rig, g []nid.NID) {
		r.Describe(drainingGateway(other0))
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, other0))
		testnet.Sleep(500 * time.Millisecond)
		testnet.Want(t, "pings of the other gateway", probesOfGateways(r, g[0]), 0)
		testnet.Want(t, "its own checks", len(statedTo(r, other0)), 1)
	})
}

func TestRoutingIsOffOnlyAtAGatewayThatSaysSo(t *testing.T) {
	behindGateways(t, 2, func(t *testing.T, r *testnet.Rig, g []nid.NID) {
		r.Push(g[0], drainingGateway(g[0]))
		r.Push(peer0, testnet.MultiRail(peer0))
		isOff := monitor.Of(r.Node).IsRoutingOff
		testnet.WantList(t, "one that drains, one that serves, and a plain peer", []bool{isOff(g[0]), isOff(g[1]), isOff(peer0)}, true, false, false)
	})
}

func TestAGatewayIsCheckedOnTheNetOfItsRoute(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		beyond := nid.MustParse("10.0.2.3@o2ib2")
		r.Push(other1, testnet.Router(other0, other1, beyond))
		testnet.Reconfigure(t, r.Node, testnet.Via(beyond.Net(), other0))
		testnet.Sleep(61 * time.Second)
		testnet.WantList(t, "checks there, and on the preferred net", []int{len(statedTo(r, other0)), len(statedTo(r, other1))}, 2, 0)
	}, testnet.Rules(lnet.Rule{Source: testnet.NIDPattern("o2ib1")}))
}

func TestLateNewsOfAFormerGatewaysLossIsIgnored(t *testing.T) {
	behindGateways(t, 2, func(t *testing.T, r *testnet.Rig, g []nid.NID) {
		m := monitor.Of(r.Node)
		link := m.Engine.Peers.Find(g[1]).State.Links()[0]
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routes = c.Routes[:1] })
		m.Notify(engine.Notice{Subject: engine.Subject{Kind: engine.Lost, Link: link}, Cause: testnet.ErrBroken})
		r.Settle()
		testnet.WantList(t, "what it is told", statedTo(r, g[1]), netstate.NoRoute)
		testnet.WantList(t, "the routes that are up", routesUp(r.Node), true)
	})
}

// playCutOffGateway answers the pings of a gateway itself and none through it, until there has been none of the latter for 3 s.
func playCutOffGateway(r *testnet.Rig, gateway nid.NID) {
	description := servingGateway(gateway)
	for seen, lastThrough := 0, time.Now(); time.Since(lastThrough) < 3*time.Second; testnet.Sleep(50 * time.Millisecond) {
		for _, ping := range r.Pings(gateway)[seen:] {
			seen++
			if ping.Dst.NID != gateway {
				lastThrough = ping.At
				continue
			}
			reply := testnet.ResponseTo(&ping.Header)
			reply.Length = uint32(len(description.Bytes()))
			r.Deliver(gateway, reply, description.Bytes()...)
		}
	}
}

func TestACutRouteIsTestedAtOnceWhenItsGatewayReportsTheFarSideBack(t *testing.T) {
	behindGateways(t, 2, func(t *testing.T, r *testnet.Rig, g []nid.NID) {
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routes[1].Priority = 1 })
		r.Send(peer1, acked)
		r.Forget()
		r.Set(testnet.Swallows, g[0])
		r.Send(peer1, acked)
		playCutOffGateway(r, g[0])
		r.Set(testnet.Answers, g[0])
		for _, isUp := range []bool{true, false, false} {
			description := servingGateway(g[0])
			description.NIs[1].Up = isUp
			r.Forget()
			r.Push(g[0], description)
			testnet.Want(t, "the route is tested without such news", slices.ContainsFunc(r.Pings(g[0]), func(s testnet.Sent) bool { return s.Dst.NID == peer1 }), false)
			testnet.WantList(t, "the routes that are up", routesUp(r.Node), false, true)
		}
		r.Push(g[0], servingGateway(g[0]))
		testnet.WantList(t, "those after the news", routesUp(r.Node), true, true)
	})
}

func TestARouteWhoseInterfaceIsDownNamesItsGatewayAndThatCause(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.Router(other0, peer0, other1))
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, other0))
		r.Settle()
		r.Connect(peer0)
		r.Set(testnet.Refuses, other0)
		r.Break(other0) // its other rail is now the better one
		monitor.Of(r.Node).SetCarrier(0, errors.New("no carrier"))
		testnet.Sleep(time.Minute)
		if why := r.Routes()[0].DownBecause; !strings.Contains(why, other0.String()) || !strings.Contains(why, "no carrier") {
			t.Errorf("the route is down because %q", why)
		}
	})
}
