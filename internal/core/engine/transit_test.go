package engine_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/forward"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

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
				for j, op := range testnet.TransferOps {
					testnet.Must(t, testnet.Move(t, a, b, op, make([]byte, size), make([]byte, size), len(testnet.TransferOps)*i+j+1))
					moved += uint64(size)
				}
			}
			testnet.WantIdle(t, router)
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
		first, second := testnet.RouterNIDs[0], testnet.NIDs("10.0.1.102@o2ib1", "10.0.2.102@o2ib2")
		site.Start(t, first, testnet.Routing, testnet.Via(b[0].Net(), second[0]))
		last := site.Start(t, second, testnet.Routing, testnet.Via(testnet.Near, first[1]))
		p := &testnet.Pair{T: t, Site: site, To: b[1], A: site.Start(t, a, testnet.Via(b[0].Net(), first[0])), B: site.Start(t, b, testnet.Via(testnet.Near, second[1]))}
		p.Sink = testnet.NewSink(t, p.B)
		time.Sleep(time.Second)
		testnet.Must(t, last.SetHealth(b[1], 0))
		p.Settle()
		p.WantSpread("over two hops", map[nid.NID]int{b[0]: 50, b[1]: 50, a[0]: 50, a[1]: 50})
		if route := p.A.Routes()[0]; !route.Up || route.SingleHop {
			t.Errorf("%+v", route)
		}
	})
}

// LU-18444.
func TestADeadNodeBehindARouterCostsTheRouterNothing(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		testnet.Must(t, r.B.Close(t.Context()))
		for range 4 {
			if err := r.Put(lnet.PutOptions{Timeout: 20 * time.Second}); !errors.Is(err, lnet.ErrTimeout) {
				t.Error(err)
			}
			for _, peer := range r.A.Peers() {
				if peer.NIs[0].Health.Value != lnet.MaxHealth {
					t.Errorf("%+v", peer)
				}
			}
		}
		testnet.WantIdle(t, r.Routers[0])
		if r.A.Stats().Failovers > 0 || !r.A.Routes()[0].Up || r.Routers[0].Stats().Drops[lnet.DropInTransit] == 0 {
			t.Errorf("%+v\n%+v", r.A.Routes(), r.Routers[0].Stats())
		}
	})
}

func TestAsymmetricRoutesAndStrangersAreDropped(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		wantDrop := func(node *lnet.Node, cause lnet.DropCause) {
			t.Helper()
			if err := r.Put(lnet.PutOptions{}); err == nil || node.Stats().Drops[cause] == 0 {
				t.Errorf("want a drop as %s: %v, %v", cause, err, node.Stats().Drops)
			}
		}
		testnet.Reconfigure(t, r.A, func(c *lnet.Config) { c.Routes = c.Routes[:1] })
		testnet.Reconfigure(t, r.B, func(c *lnet.Config) { c.Routes = c.Routes[1:] })
		testnet.Must(t, r.Put(lnet.PutOptions{}))
		testnet.Reconfigure(t, r.B, func(c *lnet.Config) { c.Tunables.DropAsymmetricRoute = true })
		wantDrop(r.B, lnet.DropAsymmetric)
		ownNet, err := nid.ParseRanges("*@o2ib1")
		testnet.Must(t, err)
		testnet.Reconfigure(t, r.B, func(c *lnet.Config) { c.Allow = ownNet })
		wantDrop(r.B, lnet.DropNotAllowed)
		testnet.Reconfigure(t, r.A, testnet.Via(nid.Net{Type: nid.O2IB, Num: 7}, testnet.RouterNIDs[0][0]))
		r.To = nid.MustParse("10.0.7.1@o2ib7")
		wantDrop(r.Routers[0], lnet.DropNoRoute)
	})
}

// LU-17854: nothing is dropped for having waited in the router.
func TestASlowReceiverNeitherFillsARouterNorStarvesOthers(t *testing.T) {
	const large, senders, each = 8, 6, 40
	testnet.BehindRouters(t, 1, func(t *testing.T, r testnet.Routed) {
		slowNID := nid.MustParse("10.0.1.3@o2ib1")
		slow := r.Site.Start(t, []nid.NID{slowNID}, testnet.Via(testnet.Near, testnet.RouterNIDs[0][1]))
		arrived := testnet.NewSink(t, slow)
		testnet.Must(t, slow.AddFault(lnet.Fault{Portals: []uint32{testnet.Portal}, Rate: 1, Delay: time.Second}))
		results := make(chan error, senders*each)
		for i := range senders {
			sender := r.Site.Start(t, testnet.NIDs(fmt.Sprintf("10.0.0.%d@o2ib", 20+i)), testnet.Via(testnet.Far, testnet.RouterNIDs[0][0]), testnet.Transient,
				func(c *lnet.Config) { c.Timeout, c.Tunables.RouterPingTimeout = time.Hour, time.Hour })
			for j := range each {
				_, err := sender.StartPut(testnet.Target(slowNID, 0), make([]byte, []int{64 << 10, 200}[j%2]), lnet.PutOptions{Ack: true}, func(e lnet.Event) { results <- e.Err })
				testnet.Must(t, err)
			}
		}
		time.Sleep(3 * time.Second)
		if failed, took := r.Burst(100, lnet.PutOptions{}, func() {}); len(failed) > 0 || took > time.Second || len(results) > senders*each/2 {
			t.Errorf("the others took %v, with %d slow ones done: %v", took, len(results), failed)
		}
		for range senders * each {
			testnet.Must(t, <-results)
		}
		testnet.WantIdle(t, r.Routers[0])
		pools := r.Routers[0].RouterBuffers()
		if _, total := arrived.Take(); total != senders*each || pools[2].Bytes > large*lnet.MTU || pools[1].Bytes > large*4096 {
			t.Errorf("%d arrived: %+v", total, pools)
		}
	}, func(c *lnet.Config) { c.Buffers, c.Timeout = lnet.Buffers{Small: large, Large: large}, 4*time.Second })
}

func TestARouterWithOneBufferHoldsTCPSendersBack(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("tcp takes a router that dials from an unprivileged port for the sender")
	}
	site, ids := testnet.NewSite(t, 1), testnet.NIDs("127.0.7.1@tcp", "127.0.7.101@tcp", "10.0.1.101@o2ib1", "10.0.1.2@o2ib1")
	site.Sim.SetFaults(rdmasim.Faults{Delay: testnet.Latency})
	router := site.Start(t, ids[1:3], testnet.Routing, func(c *lnet.Config) { c.Buffers = lnet.Buffers{Tiny: 1, Small: 1, Large: 1} })
	p := &testnet.Pair{T: t, Site: site, To: ids[3], A: site.Start(t, ids[:1], testnet.Via(testnet.Far, ids[1])), B: site.Start(t, ids[3:], testnet.Via(ids[0].Net(), ids[2]))}
	p.Sink = testnet.NewSink(t, p.B)
	if failed, _ := p.Burst(200, lnet.PutOptions{}, func() {}); len(failed) > 0 || router.RouterBuffers()[2].Bytes != lnet.MTU {
		t.Errorf("%v\n%+v", failed, router.RouterBuffers())
	}
	testnet.WantIdle(t, router)
}

func TestARouterShowsNoPeerAnothersBytes(t *testing.T) {
	testnet.BehindRouters(t, 1, func(t *testing.T, r testnet.Routed) {
		secret := bytes.Repeat([]byte{7}, 9000)
		testnet.Must(t, r.A.Put(t.Context(), testnet.Target(testnet.FarEnd, 0), secret, lnet.PutOptions{Ack: true}))
		time.Sleep(time.Second)
		// This sender's WRITE never lands in the router, yet its DONE does.
		other := r.Site.Start(t, testnet.NIDs("10.0.0.9@o2ib"), testnet.Via(testnet.Far, testnet.RouterNIDs[0][0]))
		first := true
		r.Site.Sim.SetFaults(rdmasim.Faults{LoseWrite: func() (lose bool) { lose, first = first, false; return lose }})
		got := make([]byte, len(secret))
		testnet.Attach(t, r.B, 3, lnet.MD{Buffer: got, Put: true})
		testnet.Must(t, other.Put(t.Context(), testnet.Target(testnet.FarEnd, 3), bytes.Repeat([]byte{1}, len(secret)), lnet.PutOptions{Ack: true}))
		if !bytes.Equal(got, make([]byte, len(secret))) {
			t.Errorf("the destination got %v", got[:8])
		}
	})
}

func TestANodeThatIsNoRouterForwardsNothing(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		testnet.Want(t, "the message is taken", r.Deliver(peer0, testnet.Message(wire.Put, peer0, peer1, 100)), false)
		testnet.Want(t, "messages for its destination", len(r.Sent(peer1)), 0)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropNotRouter: 1})
	})
}

func TestTheAccessListCoversAForwardedDestination(t *testing.T) {
	allowed, err := nid.ParseRanges("*@o2ib 10.0.1.2@o2ib1")
	testnet.Must(t, err)
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Deliver(peer0, testnet.Message(wire.Put, peer0, peer1, 100))
		r.Deliver(peer0, testnet.Message(wire.Put, peer0, other1, 100))
		testnet.WantList(t, "messages for the allowed NID and for another", []int{len(r.Sent(peer1)), len(r.Sent(other1))}, 1, 0)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropNotAllowed: 1})
	}, func(c *lnet.Config) { c.Allow = allowed })
}

func TestARouterChangesNothingOfAMessageAndCountsItApart(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		put := testnet.Message(wire.Put, peer0, peer1, 2)
		put.Dst.PID, put.Handle = 77, wire.NoAck()
		r.Deliver(peer0, put, 1, 2)
		put.Dst = user(peer1)
		r.Deliver(peer0, put, 3, 4)
		sent := r.Sent(peer1)
		testnet.Want(t, "the header", sent[1].Header, put)
		testnet.WantList(t, "the payloads", slices.Concat(sent[0].Data, sent[1].Data), 1, 2, 3, 4)
		testnet.WantList(t, "the next hops", []wire.Process{sent[0].Hop, sent[1].Hop}, testnet.Process(peer1), user(peer1))
		s := r.Stats()
		testnet.WantList(t, "messages and bytes routed", []uint64{s.Routed, s.RoutedBytes}, 2, 4)
		testnet.Want(t, "the node's own traffic", s.Traffic, lnet.Traffic{})
	})
}

func TestARouterDropsWhatItCannotPassOnWhole(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Begin(peer0, testnet.Message(wire.Put, peer0, peer1, 100)).Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		get := testnet.Message(wire.Get, peer0, peer1, 100)
		if m, _ := r.Receiver(peer0).Receive(&lnd.Arrival{From: get.Src, Header: &get, Direct: true}); m != nil {
			t.Error("a GET for another node is served directly")
		}
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropInTransit: 1, lnet.DropNoRoute: 1})
		testnet.Want(t, "messages for the destination", len(r.Sent(peer1)), 0)
		testnet.WantIdle(t, r.Node)
	})
}

// withTwoNIDs makes peer1 and other1 the NIDs of one node.
func withTwoNIDs(c *lnet.Config) {
	c.Peers = []lnet.PeerConfig{{Primary: peer1, Others: []nid.NID{other1}}}
}

func oneWay(to nid.NID) wire.Header {
	h := testnet.Message(wire.Put, peer0, to, 100)
	h.Handle = wire.NoAck()
	return h
}

func TestARouterResendsOnlyWhatHasNotLeft(t *testing.T) {
	lost := &lnd.ConnError{Stage: lnd.StageEstablished, Err: testnet.ErrBroken}
	for name, c := range map[string]struct {
		result  lnd.Result
		retries int
		resends uint64
	}{
		"unsent":               {lnd.Result{Err: lost, Unsent: true}, 2, 1},
		"begun":                {lnd.Result{Err: lost}, 2, 0},
		"no fault of the path": {lnd.Result{Err: testnet.ErrBroken, Unsent: true}, 2, 0},
		"retry_count 0":        {lnd.Result{Err: lost, Unsent: true}, 0, 0},
	} {
		onRouter(t, func(t *testing.T, r *testnet.Rig) {
			r.Connect(peer1, other1)
			r.Set(testnet.Queues, peer1)
			r.Deliver(peer0, oneWay(peer1))
			r.Finish(peer1, c.result)
			s := r.Stats()
			testnet.WantList(t, name+": messages for the other NID, resends and drops", []uint64{uint64(len(r.Sent(other1))), s.Resends, s.Drops[lnet.DropInTransit]}, c.resends, c.resends, 1-c.resends)
		}, withTwoNIDs, func(config *lnet.Config) { config.Tunables.Retries = c.retries })
	}
}

func TestARouterTakesAnotherNIDOfTheDestinationOnlyIfTheNamedOneIsDown(t *testing.T) {
	for name, spoil := range map[string]func(*testnet.Rig){
		"it cannot be connected": func(r *testnet.Rig) {
			r.Set(testnet.Refuses, peer1)
			r.Deliver(peer0, oneWay(peer1))
		},
		"it is silent": func(r *testnet.Rig) {
			r.Set(testnet.Queues, peer1)
			r.Deliver(peer0, oneWay(peer1))
			testnet.Sleep(time.Second)
		},
	} {
		onRouter(t, func(t *testing.T, r *testnet.Rig) {
			r.Connect(peer1, other1)
			for range 2 {
				r.Deliver(peer0, oneWay(peer1))
			}
			testnet.Want(t, name+": messages for the other NID before", len(r.Sent(other1)), 0)
			spoil(r)
			r.Deliver(peer0, oneWay(peer1))
			forUser := oneWay(peer1)
			forUser.Dst = user(peer1)
			r.Deliver(peer0, forUser)
			testnet.WantList(t, name+": messages for each NID", []int{len(r.Sent(peer1)), len(r.Sent(other1))}, 4, 2)
			testnet.Want(t, name+": the destination in the header", r.Sent(other1)[1].Dst.NID, other1)
		}, withTwoNIDs)
	}
}

func TestARouterChoosesAgainIfTheNextHopIsLostWhileAMessageArrives(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		lone := nid.MustParse("10.0.1.9@o2ib1")
		r.Connect(other1)
		r.Set(testnet.Refuses, peer1, lone)
		for _, to := range []nid.NID{peer1, lone} {
			arriving := r.Begin(peer0, oneWay(to))
			r.Deliver(peer0, oneWay(to))
			arriving.Owner.Done(lnd.Result{}, nil)
			r.Settle()
		}
		testnet.WantList(t, "messages for each NID", []int{len(r.Sent(peer1)), len(r.Sent(other1)), len(r.Sent(lone))}, 1, 2, 1)
		testnet.Want(t, "drops", r.Stats().Drops[lnet.DropInTransit], 2)
	}, withTwoNIDs)
}

func TestAMessageInTransitHasADeadlineOnlyOnceItsDriverHasIt(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		r.Set(testnet.Queues, peer1)
		for range 9 {
			r.Deliver(peer0, oneWay(peer1))
		}
		testnet.Sleep(51 * time.Second)
		testnet.Want(t, "drops after one timeout", r.Stats().Drops[lnet.DropInTransit], 8)
		testnet.Sleep(51 * time.Second)
		testnet.Want(t, "drops after two", r.Stats().Drops[lnet.DropInTransit], 9)
	}, func(c *lnet.Config) { c.Interfaces[0].PeerBufferCredits = 16 })
}

func TestTheLastRouterDiscoversADestinationThatTakesTraffic(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer1)
		r.Connect(peer1)
		ping, forUser := testnet.PingFrom(peer0, peer1), oneWay(peer1)
		forUser.Dst = user(peer1)
		r.Deliver(peer0, ping)
		r.Deliver(peer0, forUser)
		testnet.Want(t, "discovered after a ping, and a message for a user process", len(r.Pings(peer1)), 1)
		r.Deliver(peer0, oneWay(peer1))
		testnet.Want(t, "pings after a message for the node", len(r.Pings(peer1)), 2)
		r.Deliver(peer0, oneWay(other1))
		testnet.Want(t, "pings of a destination that was not connected", len(r.Pings(other1)), 0)
	}, testnet.Routing)
}

func TestARouterTakesAnotherNIDForOneThatIsReportedDown(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1, other1)
		description := testnet.MultiRail(other1, peer1)
		description.NIs[1].Up = false
		r.Push(other1, description)
		r.Forget()
		r.Deliver(peer0, oneWay(peer1))
		testnet.WantList(t, "messages for that NID and for the other", []int{len(r.Sent(peer1)), len(r.Sent(other1))}, 0, 1)
		testnet.Want(t, "limits reached", len(r.Limits()), 0)
	}, testnet.Routing)
}

func TestARouterDropsWhatItHasNoRouteFor(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		far := nid.MustParse("10.0.7.1@o2ib7")
		r.Deliver(peer0, oneWay(far))
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropNoRoute: 1})
		testnet.Want(t, "the destination is known", r.NI(far).NID.IsValid(), false)
		r.Deliver(peer0, oneWay(peer1))
		testnet.Want(t, "warnings about memory", r.Logged("no memory"), 0)
	})
}

func TestANextHopThatCannotBeConnectedIsPingedWhileMessagesComeForIt(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer1)
		r.Deliver(peer0, oneWay(peer1))
		testnet.Sleep(10 * time.Second)
		testnet.Want(t, "it is pinged", len(r.Pings(peer1)) > 1, true)
		testnet.Sleep(2 * time.Minute)
		r.Forget()
		testnet.Sleep(10 * time.Minute)
		testnet.Want(t, "pings once no message comes", len(r.Pings(peer1)), 0)
		r.Set(testnet.Answers, peer1)
		r.Deliver(peer0, oneWay(peer1))
		testnet.Sleep(500 * time.Millisecond)
		testnet.Want(t, "it is connected soon after the next", r.NI(peer1).Connected, true)
	})
}

func TestAMessageThatArrivesWhileItsHopFreezesIsDroppedBeyondTheShare(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		hops := testnet.NIDs("10.0.1.21@o2ib1", "10.0.1.22@o2ib1")
		r.Connect(hops...)
		r.Set(testnet.Stalls, hops...)
		for _, hop := range []nid.NID{hops[0], hops[0], hops[1]} {
			r.Deliver(peer0, oneWay(hop))
		}
		late := r.Begin(peer0, oneWay(hops[1]))
		r.Deliver(peer0, oneWay(nid.MustParse("10.0.1.23@o2ib1")))
		testnet.Sleep(2 * time.Second)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Buffers.Small = 6 })
		late.Owner.Done(lnd.Result{}, nil)
		r.Settle()
		testnet.Want(t, "messages for the second hop", len(r.Sent(hops[1])), 1)
		testnet.Want(t, "failures", r.Stats().Failures[lnet.RemoteDropped], 1)
	}, func(c *lnet.Config) { c.Buffers.Small = 8 })
}

func TestWhatWaitsForAHopThatIsOnlySlowIsDroppedAtThePathTimeout(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		r.Set(testnet.Stalls, peer1)
		r.Deliver(peer0, oneWay(peer1))
		parked := r.Begin(peer0, oneWay(peer1))
		for i := range 12 {
			r.Deliver(peer1, testnet.Message(wire.Ack, peer1, own1, 0))
			testnet.Sleep(500 * time.Millisecond)
			if i == 7 {
				testnet.Want(t, "it is parked before", parked.Parked.Load(), true)
				testnet.Want(t, "limits reached before", len(r.Limits()), 0)
			}
		}
		testnet.Want(t, "it is parked after", parked.Parked.Load(), false)
		testnet.Want(t, "the limit is reached", testnet.HasReached(r.Node, "frozen_hop"), true)
		testnet.Want(t, "the hop was pinged", r.NI(peer1).Health.Pings > 0, true)
		parked.Owner.Done(lnd.Result{}, nil)
	}, func(c *lnet.Config) { c.Buffers.Small = 4 })
}

func TestARouterNeverTakesAnotherNIDThatIsItselfDownOrBeyondAGateway(t *testing.T) {
	far := nid.MustParse("10.0.7.1@o2ib7")
	for _, other := range []nid.NID{other1, far} {
		onRouter(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Refuses, peer1, other1)
			for _, to := range []nid.NID{other1, peer1} {
				r.Deliver(peer0, oneWay(to))
			}
			r.Forget()
			testnet.Want(t, "a message is taken", r.Deliver(peer0, oneWay(peer1)), false)
			testnet.Want(t, "messages through the gateway", len(r.Sent(other0)), 0)
		}, testnet.Via(far.Net(), other0), func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: peer1, Others: []nid.NID{other}}} })
	}
}

func TestAMessageThatWaitsForABufferAndADelayNeedsBoth(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		r.Set(testnet.Queues, peer1)
		r.Deliver(peer0, oneWay(peer1))
		testnet.Must(t, r.AddFault(lnet.Fault{Local: testnet.NIDPattern("o2ib"), Rate: 1, Delay: time.Second}))
		parked := r.Begin(peer0, oneWay(peer1))
		r.Set(testnet.Answers, peer1)
		testnet.WantList(t, "it is parked, and the driver is told, once it has a buffer", []bool{parked.Parked.Load(), r.Resumes.Load() > 0}, true, false)
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "it is parked after the delay", parked.Parked.Load(), false)
		parked.Owner.Done(lnd.Result{}, nil)
	}, func(c *lnet.Config) { c.Buffers.Small = 4 })
}

func TestARouterDoesNotResendToANIDThatCannotBeConnected(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		r.Set(testnet.Refuses, other1)
		r.Deliver(peer0, oneWay(other1))
		r.Set(testnet.Queues, peer1)
		r.Deliver(peer0, oneWay(peer1))
		r.Forget()
		r.Finish(peer1, lnd.Result{Err: lnet.ErrTimeout, Unsent: true})
		testnet.Want(t, "resends", r.Stats().Resends, 0)
	}, withTwoNIDs)
}

func TestARouterDoesNotDiscoverWhatLiesBeyondTheNextRouter(t *testing.T) {
	far := nid.MustParse("10.0.7.1@o2ib7")
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.Router(other1, nid.MustParse("10.0.7.3@o2ib7")))
		testnet.Sleep(2 * time.Second)
		r.Forget()
		r.Deliver(peer0, oneWay(far))
		testnet.WantList(t, "messages and pings through the gateway", []int{len(r.Sent(other1)), len(r.Pings(other1))}, 1, 0)
	}, testnet.Routing, testnet.Via(far.Net(), other1))
}

func TestARouterKeepsTheNamedNIDIfTheOthersInterfaceIsDown(t *testing.T) {
	testnet.OnRig(t, testnet.NIDs("10.0.0.1@o2ib", "10.0.1.1@o2ib1", "10.0.2.1@o2ib2"), func(t *testing.T, r *testnet.Rig) {
		third := nid.MustParse("10.0.2.2@o2ib2")
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: peer1, Others: []nid.NID{third}}} })
		r.Set(testnet.Refuses, peer1)
		r.Driver(third).Host.LinkChanged(testnet.ErrBroken)
		r.Driver(peer1).Host.LinkChanged(testnet.ErrBroken)
		testnet.Want(t, "a message is taken", r.Deliver(peer0, oneWay(peer1)), false)
	}, testnet.Routing, testnet.NoDiscovery)
}

func TestAMessageBeyondTheShareStillWaitsForAHopThatIsOnlyConnecting(t *testing.T) {
	hops := testnet.NIDs("10.0.1.21@o2ib1", "10.0.1.22@o2ib1", "10.0.1.23@o2ib1")
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, hops...)
		for _, hop := range hops {
			r.Deliver(peer0, oneWay(hop))
		}
		testnet.Want(t, "messages for the third hop", len(r.Sent(hops[2])), 1)
	}, func(c *lnet.Config) { c.Buffers.Small = 4 })
}

func TestAWholeMessageIsForwardedAtOnceIfItsPartitionHasAllAtHand(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		put := oneWay(peer1)
		put.Length = 2
		testnet.Want(t, "the first, which finds nothing cached", r.DeliverWhole(peer0, put, 1, 2), false)
		testnet.Want(t, "the second", r.DeliverWhole(peer0, put, 3, 4), true)
		testnet.WantList(t, "its payload", r.Sent(peer1)[1].Data, 3, 4)
		testnet.Want(t, "bytes routed", r.Stats().RoutedBytes, 4)
		testnet.WantIdle(t, r.Node)
	})
}

func TestARouterWithoutMemoryDropsTheMessageAndSaysSo(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		// This limit is 0 in 32 bits, so the pool asks for an empty mapping, which the kernel refuses.
		testnet.Must(t, monitor.Of(r.Node).Engine.Pools.Resize(forward.Limits{1, 1 << 32, 1}))
		r.Connect(peer1)
		r.Deliver(peer0, oneWay(peer1))
		testnet.Want(t, "warnings", r.Logged("no memory"), 1)
		r.DeliverWhole(peer0, oneWay(peer1), make([]byte, 100)...)
		testnet.Want(t, "messages for the destination", len(r.Sent(peer1)), 0)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropInTransit: 2})
		testnet.WantIdle(t, r.Node)
	})
}

func TestSmallMessagesKeepToOneOnwardConnectionUnlessThatLeavesSomeIdle(t *testing.T) {
	const bulk = 64 << 10
	for _, c := range []struct {
		in, out, size int
		want          []int // the onward connections that the last inbound one uses
	}{
		{2, 2, bulk - 1, []int{1}}, {3, 2, 100, []int{0}}, {2, 3, 100, []int{0, 1, 2}}, {2, 2, bulk, []int{0, 1}},
	} {
		onRouter(t, func(t *testing.T, r *testnet.Rig) {
			r.Connect(peer0, peer1)
			_, last := r.Driver(peer0).Host.Place(testnet.Process(peer0), c.in-1)
			r.Driver(peer1).Host.Place(testnet.Process(peer1), c.out-1)
			for range c.out {
				put := testnet.Message(wire.Put, peer0, peer1, c.size)
				put.Handle = wire.NoAck()
				m, err := last.Receive(&lnd.Arrival{From: put.Src, Header: &put})
				testnet.Must(t, err)
				m.Owner.Done(lnd.Result{}, nil)
			}
			var used []int
			for _, sent := range r.Sent(peer1) {
				used = append(used, slices.Index(r.PartitionsOf(peer1), lnet.Partition(sent.Partition+1)))
			}
			slices.Sort(used)
			testnet.WantList(t, fmt.Sprintf("%+v", c), slices.Compact(used), c.want...)
		})
	}
}

func TestAnEmptyMessageThatAFrozenHopHasNoRoomForIsDroppedToo(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		r.Set(testnet.Stalls, peer1)
		empty := testnet.Message(wire.Put, peer0, peer1, 0)
		r.Deliver(peer0, empty)
		refused := r.Begin(peer0, empty)
		testnet.Sleep(2 * time.Second)
		refused.Owner.Done(lnd.Result{}, nil)
		testnet.Want(t, "messages for the hop", len(r.Sent(peer1)), 1)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropInTransit: 1})
	}, func(c *lnet.Config) { c.Buffers.Tiny = 4 })
}

func TestASenderGetsItsCreditsBackEarlyOnlyForASecondAfterAStallHasHeldItBack(t *testing.T) {
	const never = 0
	for ago, want := range map[time.Duration]int{never: 7, time.Second - 1: 8, time.Second: 7} {
		onRouter(t, func(t *testing.T, r *testnet.Rig) {
			r.Connect(peer0, peer1)
			r.Set(testnet.Queues, peer1)
			if ago != never {
				now := monitor.Of(r.Node).Engine.Clock.Read()
				outboundLinks(r, peer0)[0].Remote.State.Transit().HeldBack.Advance(now)
				testnet.Sleep(ago)
			}
			r.Deliver(peer0, oneWay(peer1))
			testnet.Want(t, fmt.Sprint("the credits of one that was held back ", ago, " ago"), routerCredits(r.Node, peer0), want)
		})
	}
}

func TestANextHopThatHasOnlyLostItsConnectionIsNotPinged(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		r.Set(testnet.Queues, peer1)
		r.Deliver(peer0, oneWay(peer1))
		r.Break(peer1)
		testnet.Sleep(10 * time.Second)
		testnet.Want(t, "drops", r.Stats().Drops[lnet.DropInTransit], 1)
		testnet.Want(t, "pings", len(r.Pings(peer1)), 0)
	})
}

func TestARouterResendsFromAnotherInterfaceOnlyIfThatCanReachTheHop(t *testing.T) {
	spare := nid.MustParse("10.0.1.11@o2ib1")
	for name, c := range map[string]struct {
		spoil   func(*testnet.Rig)
		resends uint64
	}{
		"it can":               {func(*testnet.Rig) {}, 1},
		"it is off the subnet": {func(r *testnet.Rig) { outboundLinks(r, peer1)[1].OffSubnet.Store(true) }, 0},
		"it has failed to connect": {func(r *testnet.Rig) {
			r.Driver(spare).Host.Disconnected(testnet.Process(peer1), &lnd.ConnError{Stage: lnd.StageConnect, Err: testnet.ErrBroken})
		}, 0},
	} {
		testnet.OnRig(t, []nid.NID{own0, own1, spare}, func(t *testing.T, r *testnet.Rig) {
			r.Connect(peer1)
			r.Set(testnet.Queues, peer1)
			c.spoil(r)
			r.Deliver(peer0, oneWay(peer1))
			r.FinishFrom(own1, peer1, lnd.Result{Err: lnet.ErrTimeout, Unsent: true})
			s := r.Stats()
			testnet.WantList(t, name+": resends and drops", []uint64{s.Resends, s.Drops[lnet.DropInTransit]}, c.resends, 1-c.resends)
		}, testnet.Routing, testnet.NoDiscovery)
	}
}

func TestAMessageThatMovesOffASilentLinkIsDroppedIfNoPathIsLeft(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		r.Set(testnet.Queues, peer1)
		r.Deliver(peer0, oneWay(peer1))
		testnet.Sleep(300 * time.Millisecond)
		r.Driver(own1).Host.LinkChanged(testnet.ErrBroken)
		monitor.Of(r.Node).Engine.MarkSuspect(outboundLinks(r, peer1)[0])
		r.Settle()
		testnet.Want(t, "messages for the hop", len(r.Sent(peer1)), 1)
		testnet.Want(t, "drops", r.Stats().Drops[lnet.DropInTransit], 1)
	})
}

func TestACreditOnItsWayToAMessageThatHasEndedIsPassedOn(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		var cache credits.Cache[credits.Credit]
		cache.Init(new(lock.Mutex))
		share := &outboundLinks(r, peer1)[0].Remote.State.Transit().Toward[1]
		share.Take(&cache, nil, nil) // the hop's only credit
		lost := r.Begin(peer0, oneWay(peer1))
		waiter := share.Dismiss() // as Return does before it grants the credit
		lost.Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		next := r.Begin(peer0, oneWay(peer1))
		waiter.Grant(credits.Credit{})
		testnet.Want(t, "the next message is parked", next.Parked.Load(), false)
		testnet.Want(t, "the sender's credits", routerCredits(r.Node, peer0), 7)
		next.Owner.Done(lnd.Result{}, nil)
	}, func(c *lnet.Config) { c.Buffers.Small = 4 })
}

func TestAForwardedMessageTakesOverTheStateOfOneThatHasLeft(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer1)
		r.Deliver(peer0, oneWay(peer1))
		first := engine.TransitOfMessage(r.Held(peer1)[0])
		r.Finish(peer1, lnd.Result{})
		r.Deliver(peer0, oneWay(peer1))
		r.Deliver(peer0, oneWay(peer1))
		held := r.Held(peer1)
		testnet.Want(t, "the second has the first one's", engine.TransitOfMessage(held[0]) == first, true)
		testnet.Want(t, "the third has it too", engine.TransitOfMessage(held[1]) == first, false)
	})
}
