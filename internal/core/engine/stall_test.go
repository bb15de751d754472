package engine_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestAFrozenHopHoldsItsShareAndNoSender(t *testing.T) {
	testnet.BehindRouters(t, 1, func(t *testing.T, r testnet.Routed) {
		router, frozen := r.Routers[0], nid.MustParse("10.0.1.3@o2ib1")
		arrived := testnet.NewSink(t, r.Site.Start(t, []nid.NID{frozen}, testnet.Via(testnet.Near, testnet.RouterNIDs[0][1])))
		time.Sleep(time.Second)
		testnet.Silence(r.Site, true, frozen)
		testnet.SendMany(t, r.A, frozen, 16, 9000)
		r.WantServedWithin(500*time.Millisecond, "while the share has room")
		testnet.SendMany(t, r.A, frozen, 100, 9000)
		r.WantServedWithin(1500*time.Millisecond, "while the hop may be only slow")
		testnet.SendMany(t, r.A, frozen, 100, 9000)
		r.WantServedWithin(200*time.Millisecond, "once it is known")
		testnet.Silence(r.Site, false, frozen)
		testnet.WantIdle(t, router)
		if _, total := arrived.Take(); total != 16 || !testnet.HasReached(router, "frozen_hop") {
			t.Errorf("%d arrived, want the 16 of its share; %+v", total, router.Limits())
		}
		if credits := routerCredits(router, testnet.NearEnd); credits != 8 {
			t.Errorf("the sender has %d credits", credits)
		}
	}, func(c *lnet.Config) { c.Buffers.Large = 64 })
}

func routerCredits(router *lnet.Node, sender nid.NID) int {
	peer, _ := router.Peer(sender)
	return peer.NIs[0].RouterCredits.Available
}

func TestFrozenHopsDoNotFillThePoolForLong(t *testing.T) {
	testnet.BehindRouters(t, 1, func(t *testing.T, r testnet.Routed) {
		var frozen []nid.NID
		for i := range 8 {
			frozen = append(frozen, nid.MustParse(fmt.Sprintf("10.0.1.%d@o2ib1", 20+i)))
			r.Site.Start(t, frozen[i:], testnet.Via(testnet.Near, testnet.RouterNIDs[0][1]))
		}
		time.Sleep(time.Second)
		testnet.Silence(r.Site, true, frozen...)
		for _, id := range frozen {
			testnet.SendMany(t, r.A, id, 20, 100)
		}
		time.Sleep(15 * time.Second)
		r.WantServedWithin(200*time.Millisecond, "with 8 frozen hops")
	}, func(c *lnet.Config) { c.Buffers.Small = 64 })
}

func TestSickPeersHoldNoCreditOfTheInterface(t *testing.T) {
	for _, frozen := range []bool{false, true} {
		t.Run(fmt.Sprint("frozen=", frozen), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := testnet.NewPair(t, testnet.RailsA[:1], testnet.RailsB[:1])
				p.Settle()
				var sick []nid.NID
				for i := range 40 {
					sick = append(sick, nid.MustParse(fmt.Sprintf("10.0.0.%d@o2ib", 20+i)))
					p.Site.Start(t, sick[i:])
					if frozen {
						_, err := p.A.Discover(t.Context(), sick[i], lnet.PingOptions{})
						testnet.Must(t, err)
					}
				}
				testnet.Silence(p.Site, true, sick...)
				for _, id := range sick {
					testnet.SendMany(t, p.A, id, 20, 9000)
				}
				p.WantServedWithin(500*time.Millisecond, "with 40 sick peers")
			})
		})
	}
}

func TestAStalledPeerGivesBackTheInterfacesCreditsOnlyIfTheyAreShort(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0, other0)
		r.Set(testnet.Stalls, peer0)
		available := func() int {
			testnet.Sleep(500 * time.Millisecond)
			return r.Interfaces()[1].Credits.Available
		}
		r.Send(peer0, acked)
		testnet.Want(t, "credits while there are enough", available(), 3)
		r.Send(peer0, acked)
		testnet.Want(t, "credits once half were taken", available(), 4)
		r.Set(testnet.Answers, peer0)
		testnet.Want(t, "credits in the end", available(), 4)
	}, fourCredits)
}

func TestAPeerThatWaitsForABusyInterfaceHasNotStalled(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0, other0)
		r.Set(testnet.Queues, peer0, other0)
		sendSome(r, peer0, 8, lnet.PutOptions{})
		r.Send(other0, lnet.PutOptions{})
		for range 4 { // the first peer is slow, but takes its messages
			testnet.Sleep(100 * time.Millisecond)
			r.Finish(peer0, lnd.Result{})
		}
		r.Send(other0, lnet.PutOptions{})
		testnet.Want(t, "messages for the second peer that have passed the queue", len(r.Sent(other0)), 0)
	}, func(c *lnet.Config) { c.Interfaces[0].Credits = 1 })
}

// onRouter runs test on a router between the nets of peer0 and peer1, which discovers nobody.
func onRouter(t *testing.T, test func(*testing.T, *testnet.Rig), changes ...func(*lnet.Config)) {
	t.Helper()
	testnet.OnRig(t, testnet.RailsA, test, append(changes, testnet.Routing, testnet.NoDiscovery)...)
}

func TestAFrozenHopIsResetOnlyIfItHoldsMoreThanTheShareOfStalledHops(t *testing.T) {
	hops := testnet.NIDs("10.0.1.21@o2ib1", "10.0.1.22@o2ib1", "10.0.1.23@o2ib1")
	for count, want := range map[int]bool{2: false, 3: true} {
		onRouter(t, func(t *testing.T, r *testnet.Rig) {
			r.Connect(hops...)
			r.Set(testnet.Stalls, hops...)
			for _, hop := range hops[:count] {
				r.Deliver(peer0, testnet.Message(wire.Put, peer0, hop, 100))
			}
			anyIsReset := func() bool {
				return slices.ContainsFunc(hops, func(hop nid.NID) bool { return len(r.Resets(hop)) > 0 })
			}
			testnet.Sleep(4 * time.Second)
			testnet.Want(t, "a hop is reset before the path timeout", anyIsReset(), false)
			testnet.Want(t, "the sender's credits", routerCredits(r.Node, peer0), 8)
			testnet.Sleep(3 * time.Second)
			testnet.Want(t, fmt.Sprint("one of ", count, " hops is reset after it"), anyIsReset(), want)
		}, func(c *lnet.Config) { c.Buffers.Small = 4 })
	}
}

func TestWhatWaitsForAHopIsDroppedOnceThatHasFrozen(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		r.Set(testnet.Stalls, peer1)
		put := testnet.Message(wire.Put, peer0, peer1, 100)
		r.Deliver(peer0, put)
		parked := r.Begin(peer0, put)
		testnet.Sleep(time.Second)
		testnet.Want(t, "beyond the hop's share, a message is parked while the hop may be only slow", parked.Parked.Load(), true)
		testnet.Sleep(time.Second)
		testnet.Want(t, "it is parked once the hop is frozen", parked.Parked.Load(), false)
		testnet.Want(t, "the driver was told", r.Resumes.Load(), 1)
		parked.Owner.Done(lnd.Result{}, nil)
		testnet.Want(t, "a further one is taken", r.Deliver(peer0, put), false)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropInTransit: 1, lnet.DropOverloaded: 1})
		testnet.Want(t, "an empty message, whose pool has room, is taken", r.Deliver(peer0, testnet.Message(wire.Put, peer0, peer1, 0)), true)
		testnet.Want(t, "messages for the hop", len(r.Sent(peer1)), 2)
	}, func(c *lnet.Config) { c.Buffers.Small = 4 })
}

func TestHundredsOfFrozenHopsStallAHealthyStreamOnlyOnce(t *testing.T) {
	for _, senders := range []int{1, 8} {
		synctest.Test(t, func(t *testing.T) {
			const frozen = 320
			site := testnet.NewSite(t, 1)
			site.Sim.SetFaults(rdmasim.Faults{Delay: testnet.Latency})
			site.Start(t, testnet.RouterNIDs[0], testnet.Routing)
			var nodes []*lnet.Node
			for i := range senders {
				nodes = append(nodes, site.Start(t, []nid.NID{clusterNID(testnet.Near, i)}, testnet.Via(testnet.Far, testnet.RouterNIDs[0][0]), testnet.NoDiscovery))
			}
			for i := range frozen + 1 {
				testnet.NewSink(t, site.Start(t, []nid.NID{clusterNID(testnet.Far, i)}, testnet.Via(testnet.Near, testnet.RouterNIDs[0][1])))
			}
			testnet.Sleep(time.Second)
			for i := range frozen {
				testnet.Silence(site, true, clusterNID(testnet.Far, 1+i))
			}
			var sending sync.WaitGroup
			for i := range frozen {
				sending.Go(func() {
					time.Sleep(time.Duration(i) * 2 * time.Millisecond)
					testnet.SendMany(t, nodes[i%senders], clusterNID(testnet.Far, 1+i), 8, 100)
				})
			}
			healthy := &testnet.Pair{T: t, A: nodes[0], To: clusterNID(testnet.Far, 0)}
			for range 300 {
				healthy.WantServedWithin(500*time.Millisecond, fmt.Sprint("with senders: ", senders))
				time.Sleep(10 * time.Millisecond)
			}
			sending.Wait()
		})
	}
}

func TestALinkIsStalledFromTwoTicksWithoutProgressUntilAMessageLeaves(t *testing.T) {
	for name, to := range map[string]lnet.Target{"a node": pinned(), "a user process": toUser(peer0)} {
		onWatchRig(t, func(t *testing.T, w *watchRig) {
			w.Connect(peer0)
			w.Set(testnet.Queues, peer0)
			w.restart()
			for tick, want := range []netstate.Flow{netstate.Flowing, netstate.Stalled, netstate.Stalled} {
				w.SendTo(to, 0, acked)
				w.until(tick + 1)
				testnet.Want(t, fmt.Sprint(name, ": the flow at tick ", tick+1), w.link(peer0).Status().Flow, want)
			}
			w.Finish(peer0, lnd.Result{})
			w.until(10)
			testnet.Want(t, name+": the flow while only answers are awaited", w.link(peer0).Status().Flow, netstate.Flowing)
		})
	}
}

func TestAStalledHopFreezesSoonIfItIsSilentAndOtherwiseAtThePathTimeout(t *testing.T) {
	for isHeard, frozenAt := range map[bool]int{false: 5, true: 20} {
		onWatchRig(t, func(t *testing.T, w *watchRig) {
			w.Connect(peer1)
			w.Set(testnet.Stalls, peer1)
			w.restart()
			w.Deliver(peer0, oneWay(peer1))
			link := w.link(peer1)
			var changes []int
			for tick := 1; tick <= 25; tick++ {
				before := link.Status()
				w.until(tick)
				if link.Status() != before {
					changes = append(changes, tick)
				}
				if isHeard {
					w.signOfLife(peer1)
				}
			}
			testnet.WantList(t, "the ticks that replace the status", changes, 2, frozenAt)
			testnet.Want(t, "the flow", link.Status().Flow, netstate.Frozen)
			testnet.Want(t, "a limit is reported although nothing was dropped", testnet.HasReached(w.Node, "frozen_hop"), false)
		}, testnet.Routing)
	}
}

// A new status at each tick would have the stalled lane's queue walked as often.
func TestAStalledLinkThatStaysSuspectKeepsItsStatus(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.SendTo(pinned(), 0, acked)
		testnet.Sleep(time.Second)
		e := monitor.Of(r.Node).Engine
		link := e.Peers.Find(peer0).State.LinkFrom(e.Topology().Local(own0))
		status := link.Status()
		testnet.Want(t, "the link is suspect", status.Suspect(), true)
		testnet.Want(t, "its flow", status.Flow, netstate.Stalled)
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "the monitor has left it the same status", link.Status() == status, true)
		e.MarkSuspect(link)
		testnet.Want(t, "so has one more mark", link.Status() == status, true)
	})
}

func TestAStalledLanesCreditsAreFreedWhenItStallsAndThenOnceASecond(t *testing.T) {
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		w.Connect(peer0)
		w.Set(testnet.Queues, peer0)
		w.restart()
		wantFreedAt := func(tick int) {
			t.Helper()
			sendSome(w.Rig, peer0, 2, acked)
			w.until(tick - 1)
			testnet.Want(t, fmt.Sprint("credits before tick ", tick), w.Interfaces()[1].Credits.Available, 2)
			w.until(tick)
			testnet.Want(t, fmt.Sprint("credits at tick ", tick), w.Interfaces()[1].Credits.Available, 4)
		}
		wantFreedAt(2)
		wantFreedAt(12)
		w.Finish(peer0, lnd.Result{})
		wantFreedAt(14) // it has stalled anew
	}, fourCredits)
}

func TestAStalledHopsMessageFreesItsSendersCreditAndKeepsThatOfAnIdleInterface(t *testing.T) {
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		w.Connect(peer1)
		w.Set(testnet.Stalls, peer1)
		w.restart()
		w.Deliver(peer0, oneWay(peer1))
		testnet.Want(t, "the sender's credits at first", routerCredits(w.Node, peer0), 7)
		w.until(2)
		testnet.Want(t, "the sender's credits", routerCredits(w.Node, peer0), 8)
		level := w.Interfaces()[2].Credits
		testnet.Want(t, "the interface's credits", level.Available, level.Max-1)
	}, testnet.Routing)
}

// stallThreeHops has a router, whose share for stalled hops is two buffers, get a message for each of three hops.
func stallThreeHops(t *testing.T, behaviour testnet.Behaviour, areConnected bool, test func(*testing.T, *watchRig, []nid.NID)) {
	t.Helper()
	hops := testnet.NIDs("10.0.1.21@o2ib1", "10.0.1.22@o2ib1", "10.0.1.23@o2ib1")
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		if areConnected {
			w.Connect(hops...)
		}
		w.Set(behaviour, hops...)
		w.restart()
		for _, hop := range hops {
			w.Deliver(peer0, oneWay(hop))
		}
		test(t, w, hops)
	}, testnet.Routing, func(c *lnet.Config) { c.Buffers.Small = 4 })
}

func TestAQueuedMessageBeyondTheShareOfStalledHopsIsDroppedOnceItsHopFreezes(t *testing.T) {
	stallThreeHops(t, testnet.Queues, true, func(t *testing.T, w *watchRig, _ []nid.NID) {
		w.until(4)
		testnet.WantCounts(t, "drops while the hops may be only slow", w.Stats().Drops, nil)
		testnet.Want(t, "the sender's credits then", routerCredits(w.Node, peer0), 7)
		w.until(5)
		testnet.WantCounts(t, "drops", w.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropInTransit: 1})
		testnet.Want(t, "the sender's credits", routerCredits(w.Node, peer0), 8)
		testnet.Want(t, "the limit is reported", testnet.HasReached(w.Node, "frozen_hop"), true)
	})
}

func TestAFrozenHopIsNotResetForADroppedMessageWhoseEndASlowHandlerHoldsUp(t *testing.T) {
	stallThreeHops(t, testnet.Queues, true, func(t *testing.T, w *watchRig, hops []nid.NID) {
		slow, err := w.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Put: true}, func(lnet.Event) { time.Sleep(30 * sched.Tick) })
		testnet.Must(t, err)
		w.Cancel(slow)
		w.until(29)
		testnet.WantCounts(t, "drops while the handler runs", w.Stats().Drops, nil)
		w.until(31)
		testnet.WantCounts(t, "drops", w.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropInTransit: 1})
		for _, hop := range hops {
			testnet.Want(t, fmt.Sprint("resets of ", hop), len(w.Resets(hop)), 0)
		}
	})
}

func TestAFrozenHopThatOutlastsItsResetIsResetOnceASecond(t *testing.T) {
	stallThreeHops(t, testnet.Stalls, false, func(t *testing.T, w *watchRig, hops []nid.NID) {
		w.until(30)
		w.Forget()
		w.until(50)
		testnet.Want(t, "resets in two seconds", len(w.Resets(hops[2])), 2)
	})
}

func TestAllWhoWaitForAnInterfaceGoOnceHalfItsCreditsHaveStalledTogether(t *testing.T) {
	busy := nid.MustParse("10.0.0.4@o2ib")
	for gap, want := range map[int]int{1: 8, 2: 8, 3: 4} {
		onWatchRig(t, func(t *testing.T, w *watchRig) {
			w.Connect(peer0, other0, busy)
			w.Set(testnet.Queues, peer0, other0, busy)
			w.restart()
			w.Send(peer0, acked)
			w.Send(other0, acked)
			sendSome(w.Rig, busy, 8, acked)
			// peer0 stalls at tick 2, other0 later by the gap, and the busy peer never.
			w.link(other0).Progressed.Advance(w.start + time.Duration(gap)*sched.Tick)
			w.link(busy).Progressed.Advance(time.Hour)
			w.until(2)
			testnet.Want(t, "messages for the busy peer after one stall", len(w.Sent(busy)), 3)
			w.until(2 + gap)
			testnet.Want(t, fmt.Sprint("after a second, ", gap, " ticks later"), len(w.Sent(busy)), want)
		}, fourCredits)
	}
}

func TestAPingAtTheHeadOfTheQueueDoesNotHideAStall(t *testing.T) {
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		w.Connect(peer0, other0)
		w.Set(testnet.Stalls, peer0)
		w.restart()
		w.probe(peer0)
		w.Send(peer0, acked)
		put := w.Send(other0, acked)
		w.until(1)
		testnet.WantErr(t, "a PUT that waits for the interface", put.Err(), testnet.ErrPending)
		w.until(3)
		testnet.WantErr(t, "that PUT after the stall", put.Err())
	}, func(c *lnet.Config) { c.Interfaces[0].Credits = 1 })
}

func TestALinkThatWaitsForItsPeersCreditsStallsAndFreezesEvenIfItsInterfaceGetsBusy(t *testing.T) {
	second := nid.MustParse("10.0.0.11@o2ib")
	fromSecond := func(to nid.NID) lnet.Target { return lnet.Target{NID: to, Portal: testnet.Portal, Source: second} }
	testnet.OnRig(t, []nid.NID{own0, second, own1}, func(t *testing.T, r *testnet.Rig) {
		w := watchOn(t, r)
		w.Deliver(peer0, oneWay(peer1)) // which makes it the router's neighbour
		w.SendTo(fromSecond(peer0), 0, acked)
		w.SendTo(fromSecond(other0), 0, acked)
		w.Set(testnet.Stalls, peer0, other0)
		w.restart()
		for range 8 {
			w.SendTo(pinned(), 0, acked)
		}
		w.SendTo(fromSecond(peer0), 0, acked)
		link := w.linkFrom(second, peer0)
		w.until(2)
		testnet.Want(t, "the flow while the interface is idle", link.Status().Flow, netstate.Stalled)
		w.linkFrom(second, other0).Progressed.Advance(time.Hour) // so that it keeps the interface's credit
		w.SendTo(fromSecond(other0), 0, acked)
		w.SendTo(fromSecond(other0), 0, acked)
		w.until(15)
		testnet.Want(t, "the flow while it is busy", link.Status().Flow, netstate.Frozen)
	}, testnet.Routing, testnet.NoDiscovery, func(c *lnet.Config) { c.Interfaces[1].Credits = 1 })
}
