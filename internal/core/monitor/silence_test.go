package monitor_test

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestASilentPathIsLeftWithinASecondAndKeptUntilThePathTimeout(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		for range 3 { // an outage must not make the next one slower
			p.Sink.Take()
			failed, _ := p.Burst(100, lnet.PutOptions{}, func() {
				testnet.Silence(p.Site, true, testnet.RailsB[0])
				time.Sleep(900 * time.Millisecond)
				if _, arrived := p.Sink.Take(); arrived < 100-8 {
					t.Errorf("%d PUTs have arrived, want all but the 8 that had left", arrived)
				}
				p.WantPaths(lnet.PathSilent, lnet.PathActive)
				p.WantSpread("while it is silent", map[nid.NID]int{testnet.RailsB[1]: 100})
				time.Sleep(2 * time.Second)
				testnet.Silence(p.Site, false, testnet.RailsB[0])
			})
			if s := p.A.Stats(); len(failed) > 0 || s.Failovers > 0 || len(s.Failures) > 0 {
				t.Errorf("%v\n%+v", failed, s)
			}
			time.Sleep(time.Second)
			p.WantSpread("when it is back", map[nid.NID]int{testnet.RailsB[0]: 50, testnet.RailsB[1]: 50})
		}
	})
}

func TestARepeatableTransferDoesNotCloseAConnectionThatOthersNeed(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		testnet.Silence(p.Site, true, testnet.RailsB[0])
		once := make(chan error, 1)
		pinned := testnet.Target(testnet.RailsB[0], 0)
		pinned.Source = testnet.RailsA[0]
		_, err := p.A.StartPut(pinned, nil, lnet.PutOptions{Ack: true}, func(e lnet.Event) { once <- e.Err })
		testnet.Must(t, err)
		failed, _ := p.Burst(100, lnet.PutOptions{Repeatable: true}, func() {
			time.Sleep(3 * time.Second)
			testnet.Silence(p.Site, false, testnet.RailsB[0])
		})
		if err := <-once; err != nil || len(failed) > 0 {
			t.Error(err, failed)
		}
	})
}

func TestASlowPeerIsNotSuspected(t *testing.T) {
	for name, slow := range map[string]func(*testnet.Pair){
		"it waits": func(p *testnet.Pair) {
			testnet.Must(p.T, p.B.AddFault(lnet.Fault{Rate: 1, Delay: 1500 * time.Millisecond}))
		},
		"it is far": func(p *testnet.Pair) { p.Site.Sim.SetFaults(rdmasim.Faults{Delay: 150 * time.Millisecond}) },
		"it is busy": func(p *testnet.Pair) {
			testnet.Must(p.T, p.B.AddFault(lnet.Fault{Portals: []uint32{testnet.Portal}, Rate: 1, Delay: time.Second}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
				slow(p)
				failed, _ := p.Burst(200, lnet.PutOptions{Repeatable: true}, func() {})
				if s := p.A.Stats(); len(failed) > 0 || s.Resends > 0 || s.Failovers > 0 {
					t.Errorf("%v\n%+v", failed, s)
				}
			})
		})
	}
}

// call makes an RPC: a PUT that b answers with another.
func call(t *testing.T, p *testnet.Pair, o lnet.PutOptions) error {
	reply, events := testnet.Attach(t, p.A, 5, lnet.MD{Buffer: make([]byte, 1), Put: true, Threshold: 1, Timeout: time.Minute})
	o.Answers = []lnet.Handle{reply}
	if err := p.A.Put(t.Context(), testnet.Target(p.To, 6), nil, o); err != nil {
		p.A.Cancel(reply)
		<-events
		return err
	}
	return (<-events).Err
}

func serveCalls(t *testing.T, p *testnet.Pair) {
	_, err := p.B.Attach(testnet.Portal, lnet.Match{Bits: 6}, lnet.MD{Buffer: make([]byte, 1), Put: true}, func(e lnet.Event) {
		if e.Kind != lnet.EventPut {
			return
		}
		if _, err := p.B.StartPut(e.ReplyTo(testnet.Portal, 5), nil, lnet.PutOptions{}, testnet.Ignore); err != nil {
			t.Error(err)
		}
	})
	testnet.Must(t, err)
}

func TestAnRPCLosesUnderASecondInAFrozenRouter(t *testing.T) {
	for name, change := range map[string]func(testnet.Routed){
		"equal routes": func(testnet.Routed) {},
		"only the answers take it": func(r testnet.Routed) {
			testnet.Reconfigure(r.T, r.A, func(c *lnet.Config) { c.Routes[0].Priority = 1 })
			testnet.Reconfigure(r.T, r.B, func(c *lnet.Config) { c.Routes[1].Priority = 1 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
				change(r)
				serveCalls(t, r.Pair)
				time.Sleep(3 * time.Second)
				testnet.Silence(r.Site, true, testnet.RouterNIDs[0]...)
				began, lost := time.Now(), 0
				for range 10 {
					err := call(t, r.Pair, lnet.PutOptions{CallerRetries: true})
					if errors.Is(err, lnet.ErrPathLost) {
						lost++
					} else {
						testnet.Must(t, err)
					}
				}
				if took := time.Since(began); lost != 1 || took > 1100*time.Millisecond {
					t.Errorf("ten RPCs took %v, and %d were lost", took, lost)
				}
			})
		})
	}
}

func TestWaitingForADeadNodeCostsItsRoutersFewPings(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		testnet.Must(t, r.B.Close(t.Context()))
		synctest.Wait()
		before := r.Routers[0].Stats().Received.Get + r.Routers[1].Stats().Received.Get
		if err := r.Put(lnet.PutOptions{}); !errors.Is(err, lnet.ErrTimeout) {
			t.Error(err)
		}
		if got := r.Routers[0].Stats().Received.Get + r.Routers[1].Stats().Received.Get - before; got > 100 {
			t.Errorf("%d pings in 50 s, want at most one a second for each router", got)
		}
	})
}

func pathOf(r *testnet.Rig, id nid.NID) lnet.PathState {
	conns := r.Connections()
	return conns[slices.IndexFunc(conns, func(c lnet.ConnectionInfo) bool { return c.Peer.NID == id })].Path
}

func TestASilentRailIsSuspectedAndAtThePathTimeoutClosed(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		put := r.Send(peer0, acked)
		testnet.Sleep(500 * time.Millisecond)
		testnet.Want(t, "the path after 0.5 s", pathOf(r, peer0), lnet.PathActive)
		testnet.Sleep(400 * time.Millisecond)
		testnet.Want(t, "after 0.9 s", pathOf(r, peer0), lnet.PathSilent)
		testnet.Sleep(3900 * time.Millisecond)
		testnet.Want(t, "resets before the path timeout", len(r.Resets(peer0)), 0)
		testnet.Sleep(500 * time.Millisecond)
		testnet.WantErr(t, "the PUT after it", put.Err(), lnet.ErrTimeout, lnet.ErrPathLost, lnet.ErrUncertain)
		testnet.Want(t, "lines in the log", r.Logged("a path is silent"), 1)
		testnet.Want(t, "the pings of the other rail are few", len(r.Pings(peer1)) <= 4, true)
	})
}

func TestASilentRailGetsHalfThePathTimeoutFromWhenAnotherAnswers(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0, peer1)
		r.SendTo(lnet.Target{NID: peer0, Portal: testnet.Portal, Source: own0}, 0, acked)
		testnet.Sleep(10 * time.Second)
		testnet.Want(t, "the path while both are silent", pathOf(r, peer0), lnet.PathActive)
		r.Set(testnet.Answers, peer1)
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "resets 2 s after the other has answered", len(r.Resets(peer0)), 0)
		testnet.Sleep(time.Second)
		testnet.Want(t, "resets a second later", len(r.Resets(peer0)), 1)
	})
}

func TestAPeerThatIsSlowToAnswerARequestKeepsItsRail(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.AnswersPings, peer0)
		r.Send(peer0, acked)
		testnet.Sleep(20 * time.Second)
		testnet.WantList(t, "resets, lines on silence, and pings of the other rail", []int{len(r.Resets(peer0)), r.Logged("silent"), len(r.Pings(peer1))}, 0, 0, 0)
		if pings := len(r.Pings(peer0)); pings < 15 || pings > 30 {
			t.Errorf("%d pings in 20 s, want a little more than one a second", pings)
		}
	})
}

func TestOnTCPSilenceMustOutlastARetransmission(t *testing.T) {
	rails := testnet.NIDs("10.0.0.2@tcp", "10.0.1.2@tcp1")
	for acknowledged, want := range map[bool]time.Duration{false: 800 * time.Millisecond, true: 3200 * time.Millisecond} {
		testnet.OnRig(t, testnet.NIDs("10.0.0.1@tcp", "10.0.1.1@tcp1"), func(t *testing.T, r *testnet.Rig) {
			r.Connect(rails...)
			r.AcksKeepAlives.Store(acknowledged)
			r.Set(testnet.Swallows, rails[0])
			r.SendTo(lnet.Target{NID: rails[0], Portal: testnet.Portal, Source: r.NIDs()[0]}, 0, acked)
			testnet.Sleep(want - 100*time.Millisecond)
			testnet.Want(t, "the path just before its time", pathOf(r, rails[0]), lnet.PathActive)
			testnet.Sleep(250 * time.Millisecond)
			testnet.Want(t, "just after it", pathOf(r, rails[0]), lnet.PathSilent)
		}, testnet.NoDiscovery, func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: rails[0], Others: rails[1:]}} })
	}
}

func TestASiblingThatIsLostIsNoWitness(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer1)
		r.Break(peer1)
		testnet.Sleep(40 * time.Second)
		r.Forget()
		r.Set(testnet.Swallows, peer0)
		r.Send(peer0, acked)
		testnet.Sleep(10 * time.Second)
		testnet.WantList(t, "pings of the lost rail, and resets of the silent one", []int{len(r.Pings(peer1)), len(r.Resets(peer0))}, 0, 0)
		testnet.Want(t, "lines that call it silent", r.Logged("is silent"), 0)
	})
}

func TestOnlySoManySiblingsAreAskedToWitness(t *testing.T) {
	var rails []nid.NID
	for i := range 12 {
		rails = append(rails, nid.MustParse(fmt.Sprintf("10.0.0.%d@o2ib", 100+i)))
	}
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Connect(rails...)
		r.Set(testnet.Swallows, rails...)
		r.SendTo(lnet.Target{NID: rails[0], Portal: testnet.Portal, Source: own0}, 0, acked)
		testnet.Sleep(450 * time.Millisecond)
		pinged := slices.DeleteFunc(rails[1:], func(id nid.NID) bool { return len(r.Pings(id)) == 0 })
		testnet.Want(t, "siblings that are pinged", len(pinged), 8)
	}, testnet.NoDiscovery, func(c *lnet.Config) {
		c.Peers = []lnet.PeerConfig{{Primary: rails[0], Others: slices.Clone(rails[1:])}}
	})
}

// silenceRail has a NID answer nothing more, and sends it a PUT that can take no other link.
func silenceRail(r *testnet.Rig, id nid.NID) {
	r.Set(testnet.Swallows, id)
	r.SendTo(lnet.Target{NID: id, Portal: testnet.Portal, Source: r.Driver(id).NID}, 0, acked)
}

// awaitSuspicion returns how long after some time the link to a NID became suspect, in whole ticks. It gives up after 5 s.
func awaitSuspicion(r *testnet.Rig, id nid.NID, since time.Time) time.Duration {
	for !probedLink(r, id).Status().Suspect() && time.Since(since) < 5*time.Second {
		testnet.Sleep(50 * time.Millisecond)
	}
	return time.Since(since).Truncate(100 * time.Millisecond)
}

// silentPeer is a change that configures one peer, and turns discovery off.
func silentPeer(rails ...nid.NID) func(*lnet.Config) {
	return func(c *lnet.Config) {
		c.Peers = []lnet.PeerConfig{{Primary: rails[0], Others: slices.Clone(rails[1:])}}
		testnet.NoDiscovery(c)
	}
}

func TestANoticeOfSilenceThatIsOutOfDateCostsNoPing(t *testing.T) {
	for name, c := range map[string]struct {
		heardAfter time.Duration
		since      []netstate.ObservationKind
		pings      int
	}{
		"nothing has happened":    {pings: 1},
		"the peer has been heard": {heardAfter: 1},
		"the link has been lost":  {since: []netstate.ObservationKind{netstate.Loss}},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			probedLink(r, peer1).Heard.Advance(probeClock(r) + c.heardAfter)
			observeOnLink(r, peer1, c.since...)
			noticeOnLink(r, engine.NothingHeard, peer1)
			testnet.Want(t, "pings if "+name, len(r.Pings(peer1)), c.pings)
		})
	}
}

func TestEachAnswerGivesALinkItsFullPatienceAgain(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.AnswersPings, peer0)
		r.Send(peer0, acked)
		testnet.Sleep(250 * time.Millisecond)
		r.Set(testnet.Swallows, peer0)
		testnet.Sleep(200 * time.Millisecond)
		testnet.Want(t, "pings, of which the first was answered", len(r.Pings(peer0)), 2)
		testnet.Want(t, "the wait for the second", awaitSuspicion(r, peer0, lastProbe(t, r, peer0).At), 400*time.Millisecond)
	})
}

func TestASilentLinkGetsMorePatienceFor30sAfterItsStandbyWasLate(t *testing.T) {
	// Each key is how long before the end of the usual patience the standby was late.
	for ago, want := range map[time.Duration]time.Duration{
		time.Second: 2200 * time.Millisecond, 30*time.Second - 1: 500 * time.Millisecond, 30 * time.Second: 400 * time.Millisecond,
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			testnet.Sleep(time.Minute)
			silenceRail(r, peer0)
			testnet.Sleep(250 * time.Millisecond)
			asked := lastProbe(t, r, peer0).At
			probedLink(r, peer1).PingTimes.Late.Advance(probeClock(r) + time.Until(asked.Add(400*time.Millisecond)) - ago)
			testnet.Want(t, fmt.Sprint("the patience after ", ago), awaitSuspicion(r, peer0, asked), want)
		})
	}
}

func TestASiblingIsPingedTwiceForASuspicionAndOnceForTheEnd(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		silenceRail(r, peer0)
		began := r.Sent(peer0)[0].At
		testnet.Sleep(time.Until(began.Add(4*time.Second - 1)))
		testnet.Want(t, "its pings", len(r.Pings(peer1)), 3)
		testnet.Want(t, "the last, at a quarter of the path timeout", lastProbe(t, r, peer1).At.Sub(began), time.Second)
		testnet.Want(t, "resets just before the path timeout", len(r.Resets(peer0)), 0)
		testnet.Sleep(1)
		testnet.Want(t, "resets at it", len(r.Resets(peer0)), 1)
	}, func(c *lnet.Config) { c.Tunables.PathTimeout = 4 * time.Second })
}

func TestWhatASiblingAnsweredBeforeItWasLostCountsForNothing(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0, peer1, other0)
		r.Set(testnet.Swallows, peer1, other0)
		silenceRail(r, peer0)
		lost := probedLink(r, peer1)
		lost.PingTimes.Asked.Advance(time.Hour) // so that they are recent throughout
		lost.Heard.Advance(time.Hour)
		observeOnLink(r, peer1, netstate.Loss)
		testnet.Sleep(6 * time.Second)
		testnet.WantList(t, "lines on silence, and resets", []int{r.Logged("is silent"), len(r.Resets(peer0))}, 0, 0)
	}, silentPeer(peer0, peer1, other0))
}

func TestASuspectSiblingIsNotAskedToWitness(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		silenceRail(r, peer0)
		observeOnLink(r, peer1, netstate.Silence)
		testnet.Sleep(time.Second)
		testnet.Want(t, "its pings", len(r.Pings(peer1)), 0)
	})
}

func TestALinkIsNotSuspectedOnceItsWitnessIsLost(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		probedLink(r, peer1).PingTimes.Late.Advance(probeClock(r)) // which puts the suspicion off
		silenceRail(r, peer0)
		testnet.Sleep(time.Second)
		testnet.Want(t, "pings that the witness has answered", len(r.Pings(peer1)), 2)
		r.Set(testnet.Refuses, peer1)
		r.Break(peer1)
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "the silent link is suspect", probedLink(r, peer0).Status().Suspect(), false)
	})
}

func TestAFirstDialThatHangsIsAvoidedButNotLoggedAsSilence(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		r.Set(testnet.Queues, peer0)
		r.SendTo(lnet.Target{NID: peer0, Portal: testnet.Portal, Source: own0}, 0, acked)
		testnet.Sleep(time.Second)
		testnet.Want(t, "the phase", probedLink(r, peer0).Status().Phase, netstate.Unanswered)
		testnet.Want(t, "lines in the log", r.Logged("is silent"), 0)
	}, silentPeer(peer0, peer1))
}

func TestALongSilenceAsksNoMoreSiblingsThanAShortOne(t *testing.T) {
	var rails []nid.NID
	for i := range 12 {
		rails = append(rails, testnet.NumberedNID(i))
	}
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Connect(rails...)
		r.Set(testnet.Swallows, rails...)
		silenceRail(r, rails[0])
		testnet.Sleep(2 * time.Second)
		pinged := slices.DeleteFunc(rails[1:], func(id nid.NID) bool { return len(r.Pings(id)) == 0 })
		testnet.Want(t, "siblings that are pinged", len(pinged), 8)
	}, silentPeer(rails...))
}

// keepAliveCounter is a tcp driver whose keepalives are all acknowledged.
type keepAliveCounter struct {
	lnd.Driver
	count atomic.Int32
}

func (*keepAliveCounter) Unacknowledged(wire.Process) (some bool, timeouts int) { return false, 0 }

func (d *keepAliveCounter) KeepAlive(wire.Process, time.Duration) bool {
	d.count.Add(1)
	return true
}

func TestKeepalivesGoOutOnlyOnceThePeerHasAnsweredOnAnotherRail(t *testing.T) {
	rails := testnet.NIDs("10.0.0.2@tcp", "10.0.1.2@tcp1")
	testnet.OnRig(t, testnet.NIDs("10.0.0.1@tcp", "10.0.1.1@tcp1"), func(t *testing.T, r *testnet.Rig) {
		r.Connect(rails...)
		ni := probedLink(r, rails[0]).Local.Host.(*engine.LocalNI)
		driver := &keepAliveCounter{Driver: ni.Driver}
		ni.Driver = driver
		r.Set(testnet.Queues, rails[1])
		silenceRail(r, rails[0])
		testnet.Sleep(time.Second)
		testnet.Want(t, "keepalives while both rails are silent", driver.count.Load(), 0)
		r.Set(testnet.Answers, rails[1])
		testnet.Sleep(100 * time.Millisecond)
		testnet.Want(t, "and a tick after the other has answered", driver.count.Load(), 1)
	}, silentPeer(rails...))
}

func TestOnTCPALinkIsSuspectedAtTheTickAtWhichNoRetransmissionCanExplainIt(t *testing.T) {
	rails := testnet.NIDs("10.0.0.2@tcp", "10.0.1.2@tcp1")
	for acknowledged, want := range map[bool]time.Duration{false: 800 * time.Millisecond, true: 3200 * time.Millisecond} {
		testnet.OnRig(t, testnet.NIDs("10.0.0.1@tcp", "10.0.1.1@tcp1"), func(t *testing.T, r *testnet.Rig) {
			r.Connect(rails...)
			r.AcksKeepAlives.Store(acknowledged)
			silenceRail(r, rails[0])
			testnet.Want(t, "the silence", awaitSuspicion(r, rails[0], r.Sent(rails[0])[0].At), want)
		}, silentPeer(rails...))
	}
}

// behindTCPGateways runs test on a node with two gateways, which have been idle for a while.
func behindTCPGateways(t *testing.T, test func(t *testing.T, r *testnet.Rig, first, second nid.NID)) {
	t.Helper()
	gateways := testnet.NIDs("10.0.0.101@tcp", "10.0.0.102@tcp")
	testnet.OnRig(t, testnet.NIDs("10.0.0.1@tcp"), func(t *testing.T, r *testnet.Rig) {
		for i, gateway := range gateways {
			r.Describe(testnet.Router(gateway, testnet.RouterNIDs[i][1]))
		}
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, gateways...))
		testnet.Sleep(5 * time.Second)
		r.Forget()
		test(t, r, gateways[0], gateways[1])
	})
}

func TestKeepalivesDoNotExcuseASilentGateway(t *testing.T) {
	behindTCPGateways(t, func(t *testing.T, r *testnet.Rig, first, _ nid.NID) {
		r.AcksKeepAlives.Store(true)
		silenceRail(r, first)
		testnet.Want(t, "the silence", awaitSuspicion(r, first, r.Sent(first)[0].At), 800*time.Millisecond)
	})
}

func TestOtherGatewaysArePingedAtOnceOnlyIfAnAnswerIsAwaited(t *testing.T) {
	for behaviour, want := range map[testnet.Behaviour]int{testnet.Swallows: 1, testnet.Queues: 0} {
		behindTCPGateways(t, func(t *testing.T, r *testnet.Rig, first, second nid.NID) {
			r.Set(behaviour, first) // a request that is queued awaits no answer yet
			r.Send(first, acked)
			testnet.Sleep(250 * time.Millisecond)
			testnet.WantList(t, "the pings of each gateway", []int{len(r.Pings(first)), len(r.Pings(second))}, 1, want)
		})
	}
}
