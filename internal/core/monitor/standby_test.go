package monitor_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

func TestACutRailLosesNothingAndIsUsedAgain(t *testing.T) {
	unplug := func(id nid.NID) (cut, mend func(*rdmasim.Network)) {
		return func(sim *rdmasim.Network) { sim.RemoveDevice(id.Addr()) }, func(sim *rdmasim.Network) { sim.AddDevice(id.Addr()) }
	}
	type fault struct {
		cut, mend func(*rdmasim.Network)
		stall     time.Duration
	}
	faults := map[string]fault{"silence": {
		func(sim *rdmasim.Network) { sim.SetSilent(testnet.RailsB[0].Addr(), true) }, func(sim *rdmasim.Network) { sim.SetSilent(testnet.RailsB[0].Addr(), false) },
		time.Second,
	}}
	for name, id := range map[string]nid.NID{"our device": testnet.RailsA[0], "the peer's device": testnet.RailsB[0]} {
		cut, mend := unplug(id)
		faults[name] = fault{cut, mend, 100 * time.Millisecond} // of virtual time, in which any timeout would show
	}
	for name, f := range faults {
		t.Run(name, func(t *testing.T) {
			testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
				failed, took := p.Burst(100, lnet.PutOptions{Repeatable: true}, func() { f.cut(p.Site.Sim) })
				s := p.A.Stats()
				if len(failed) > 0 || took > f.stall || s.Failovers != 1 || s.Resends == 0 || s.SuccessfulResends == 0 || s.FailedResends > 1 {
					t.Errorf("after %v: %v\n%+v", took, failed, s)
				}
				p.WantSpread("while it is cut", map[nid.NID]int{testnet.RailsB[1]: 100})
				time.Sleep(3 * time.Second)
				f.mend(p.Site.Sim)
				time.Sleep(time.Minute)
				p.WantSpread("when it is mended", map[nid.NID]int{testnet.RailsB[0]: 50, testnet.RailsB[1]: 50})
				if s := p.A.Stats(); s.Failbacks != 1 {
					t.Errorf("%d failbacks", s.Failbacks)
				}
			})
		})
	}
}

func TestAPeerThatStallsOnAllRailsKeepsItsConnections(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		setSilent := func(silent bool) {
			for _, id := range testnet.RailsB {
				p.Site.Sim.SetSilent(id.Addr(), silent)
			}
		}
		failed, _ := p.Burst(40, lnet.PutOptions{}, func() {
			setSilent(true)
			time.Sleep(20 * time.Second)
			setSilent(false)
		})
		if s := p.A.Stats(); len(failed) > 0 || s.Failovers > 0 {
			t.Errorf("%v\n%+v", failed, s)
		}
	})
}

func TestAConfiguredPeerIsReachedWhenTheNamedRailIsDead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := testnet.NewPair(t, testnet.RailsA, testnet.RailsB, func(c *lnet.Config) {
			c.Peers = []lnet.PeerConfig{{Primary: testnet.RailsB[0], Others: testnet.RailsB[1:]}}
		})
		p.Site.Sim.SetSilent(testnet.RailsB[0].Addr(), true)
		testnet.Must(t, p.Put(lnet.PutOptions{}))
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		if _, err := p.A.Ping(ctx, testnet.RailsB[0], lnet.PingOptions{}); err == nil {
			t.Error("a ping of the dead NID went to another")
		}
	})
}

func TestTCPIsAStandbyForO2IB(t *testing.T) {
	a, b := testnet.NIDs("10.0.0.1@o2ib", "127.0.7.1@tcp"), testnet.NIDs("10.0.0.2@o2ib", "127.0.7.2@tcp")
	p := testnet.NewPair(t, a, b, func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: b[0], Others: b[1:]}} })
	goesTo := func(id nid.NID) func() bool {
		return func() bool {
			for range 10 {
				testnet.Must(t, p.Put(lnet.PutOptions{Repeatable: true}))
			}
			counts, total := p.Sink.Take()
			return total > 5 && counts[id] == total
		}
	}
	testnet.Eventually(t, "tcp stands by", func() bool {
		return goesTo(b[0])() && slices.ContainsFunc(p.A.Connections(), func(c lnet.ConnectionInfo) bool { return c.Path == lnet.PathStandby })
	})
	p.Site.Sim.RemoveDevice(a[0].Addr())
	testnet.Eventually(t, "tcp has taken over", goesTo(b[1]))
	p.Site.Sim.AddDevice(a[0].Addr())
	testnet.Eventually(t, "o2ib is back", goesTo(b[0]))
}

func TestAStandbyIsConnectedAheadOfNeedAndThenLeftAlone(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Want(t, "the standby is connected", r.NI(peer1).Connected, true)
		for range 20 {
			r.Send(peer0, acked)
			testnet.Sleep(time.Second)
		}
		testnet.Want(t, "its pings", len(r.Pings(peer1)), 0)
	})
}

func TestALostRailIsPingedLessAndLessOften(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer0)
		r.Break(peer0)
		testnet.Want(t, "a ping is due", r.NI(peer0).Health.NextPing.IsZero(), false)
		testnet.Sleep(70 * time.Second)
		for i, gap := range gaps(r.Pings(peer0)) {
			if least := min(1<<i, 8); gap < least || gap > least*5/4 {
				t.Errorf("gap %d is %d s, want %d s and up to a quarter more", i, gap, least)
			}
		}
		testnet.Want(t, "there were many", len(r.Pings(peer0)) > 6, true)
		testnet.Want(t, "lines on its loss, and on the first ping that failed", r.Logged("disconnected"), 2)
		testnet.Want(t, "failovers", r.Stats().Failovers, 1)
		r.Set(testnet.Answers, peer0)
		testnet.Sleep(15 * time.Second)
		testnet.Want(t, "its health afterwards", r.NI(peer0).Health.Value, lnet.MaxHealth)
		testnet.Want(t, "failbacks before the next message", r.Stats().Failbacks, 0)
		r.Send(peer0, acked)
		testnet.Want(t, "failbacks", r.Stats().Failbacks, 1)
	}, func(c *lnet.Config) { c.Tunables.MaxRecoveryInterval = 8 * time.Second })
}

func TestAPeerThatIsGoneAltogetherIsLeftAloneUntilItReturns(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer0, peer1)
		r.Break(peer0)
		r.Break(peer1)
		testnet.Sleep(10 * time.Minute)
		testnet.WantList(t, "the pings of each rail", []int{len(r.Pings(peer0)), len(r.Pings(peer1))}, 1, 0)
	})
}

func TestADeletedPeerIsNoLongerPinged(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer0)
		r.Break(peer0)
		testnet.Sleep(5 * time.Second)
		testnet.Must(t, r.DeletePeer(peer0))
		r.Forget()
		testnet.Sleep(10 * time.Minute)
		testnet.Want(t, "pings", len(r.Pings(peer0)), 0)
	})
}

func TestPingsGiveHealthBackStepByStep(t *testing.T) {
	for sensitivity, want := range map[int]int{100: 5, 0: 0} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			testnet.Must(t, r.SetHealth(peer0, 500))
			testnet.Sleep(600 * time.Millisecond)
			testnet.Want(t, "pings in the first 0.6 s", len(r.Pings(peer0)), min(want, 2))
			testnet.Sleep(time.Minute)
			testnet.Want(t, "pings in all", len(r.Pings(peer0)), want)
			testnet.Want(t, "an unknown NID is refused", r.SetHealth(other0, 1) != nil, true)
		}, func(c *lnet.Config) { c.Tunables.HealthSensitivity = sensitivity })
	}
}

func TestPingsOfADegradedLinkEndWithItsCause(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *testnet.Rig){
		"the peer is deleted":   func(t *testing.T, r *testnet.Rig) { testnet.Must(t, r.DeletePeer(peer0)) },
		"the interface is down": func(_ *testing.T, r *testnet.Rig) { monitor.Of(r.Node).SetCarrier(1, testnet.ErrBroken) },
		"the interface is removed": func(t *testing.T, r *testnet.Rig) {
			testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces = c.Interfaces[:1] })
		},
		"the peer has connected": func(_ *testing.T, r *testnet.Rig) {
			r.Set(testnet.Answers, peer1)
			r.Connect(peer1)
			testnet.Must(t, r.SetHealth(peer1, lnet.MaxHealth))
			testnet.Must(t, r.SetHealth(own1, lnet.MaxHealth))
			testnet.Sleep(time.Second) // for its trial
		},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Refuses, peer1)
			r.Break(peer1)
			testnet.Sleep(5 * time.Second)
			end(t, r)
			r.Settle()
			r.Forget()
			testnet.Sleep(time.Minute)
			testnet.Want(t, "pings after "+name, len(r.Pings(peer1)), 0)
			testnet.Want(t, "a ping is due after "+name, r.NI(peer1).Health.NextPing.IsZero(), true)
		})
	}
}

func TestOnlyTheFirstLossOfALinkIsLogged(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer1)
		r.Break(peer1)
		testnet.Sleep(time.Minute)
		testnet.Want(t, "lines, for the loss and the first ping", r.Logged("disconnected"), 2)
		r.SendTo(lnet.Target{NID: peer1, Portal: testnet.Portal, Source: own1}, 0, acked)
		testnet.Want(t, "and after a message has failed too", r.Logged("disconnected"), 3)
	})
}

func TestANIDThatIsReportedDownIsPingedEverMoreRarely(t *testing.T) {
	for _, sensitivity := range []int{0, 100} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Push(peer1, withDown(testnet.MultiRail(peer0, peer1), 1))
			r.Send(peer0, acked)
			testnet.Sleep(time.Minute)
			pings := len(r.Pings(peer1))
			testnet.Want(t, fmt.Sprint(pings, " pings in a minute are 5 to 7"), pings >= 5 && pings <= 7, true)
		}, func(c *lnet.Config) { c.Tunables.HealthSensitivity = sensitivity })
	}
}

func TestAPingLearnsWhatThePeerNowSays(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.MultiRail(peer0, peer1, other0))
		testnet.Must(t, r.SetHealth(peer1, 900))
		testnet.Sleep(time.Second)
		testnet.WantList(t, "its NIDs", railsOf(r, peer0), peer0, peer1, other0)
	})
}

func TestTheOnlyLinkOfAPeerIsPingedUntilItHasAllItsHealth(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		testnet.Must(t, r.SetHealth(peer0, 500))
		testnet.Sleep(3 * time.Second)
		testnet.Want(t, "its health", r.NI(peer0).Health.Value, lnet.MaxHealth)
	}, func(c *lnet.Config) { c.Tunables.RecoveryLimit = time.Millisecond })
}

func TestWhenAWholePeerReturnsItsOtherLinksArePingedAtOnce(t *testing.T) {
	for _, wholePeer := range []bool{false, true} {
		testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
			r.Connect(peer0, peer1, other0)
			r.Set(testnet.Refuses, peer1)
			r.Break(peer1)
			testnet.Sleep(40 * time.Second)
			if wholePeer {
				r.Break(other0)
			}
			r.Break(peer0)
			r.Forget()
			r.Connect(peer0)
			testnet.Sleep(500 * time.Millisecond)
			testnet.Want(t, fmt.Sprint("the lost link is pinged, with the whole peer gone ", wholePeer), len(r.Pings(peer1)) > 0, wholePeer)
		}, testnet.NoDiscovery, func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: peer0, Others: []nid.NID{peer1, other0}}} })
	}
}

func TestAGatewayIsCheckedWhenTheInterfaceReturns(t *testing.T) {
	behindGateway(t, func(t *testing.T, r *testnet.Rig) {
		monitor.Of(r.Node).SetCarrier(0, testnet.ErrBroken)
		r.Forget()
		monitor.Of(r.Node).SetCarrier(0, nil)
		r.Settle()
		testnet.Want(t, "pings", len(r.Pings(other0)), 1)
	})
}

func TestWithoutHealthALostLinkIsStillConnectedAgain(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Break(peer1)
		testnet.Sleep(time.Second)
		testnet.Want(t, "connected", r.NI(peer1).Connected, true)
	}, func(c *lnet.Config) { c.Tunables.HealthSensitivity = 0 })
}

func TestTheMonitorForgetsTheLinksOfADeletedPeerAndNoOthers(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		m := monitor.Of(r.Node)
		watched := func() int { return len(m.WatchedLinks(m.Engine.Topology().Local(own1))) }
		r.Set(testnet.Refuses, peer1)
		r.Break(peer1)
		testnet.Sleep(time.Minute)
		testnet.Want(t, "links that are remembered once the pings have been given up", watched(), 1)
		testnet.Must(t, r.DeletePeer(peer0))
		testnet.Sleep(time.Minute)
		testnet.Want(t, "and once the peer is deleted", watched(), 0)
	}, func(c *lnet.Config) { c.Tunables.RecoveryLimit = 5 * time.Second })
}

func TestALostLinkOfAPeerThatIsGoneAltogetherIsNotPingedWhenItsInterfaceReturns(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer0, peer1)
		r.Break(peer0)
		r.Break(peer1)
		testnet.Sleep(time.Minute)
		monitor.Of(r.Node).SetCarrier(1, testnet.ErrBroken)
		r.Forget()
		monitor.Of(r.Node).SetCarrier(1, nil)
		testnet.Sleep(time.Minute)
		testnet.Want(t, "pings", len(r.Pings(peer1)), 0)
	})
}

func TestAStandbyThatHasNeverBeenTriedIsDialedWithoutAWait(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Send(peer0, acked)
		testnet.Want(t, "it is connected", r.NI(peer1).Connected, true)
	}, silentPeer(peer0, peer1))
}

func TestASlowLinkDoesNotWaitForThePingsThatHealIt(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		observeOnLink(r, peer1, netstate.Lag)
		testnet.Must(t, r.SetHealth(peer1, 900))
		testnet.Sleep(300 * time.Millisecond)
		testnet.Want(t, "its health", r.NI(peer1).Health.Value, lnet.MaxHealth)
	})
}

func TestALostLinkIsGivenUpAfterTheRecoveryLimitUnlessItIsWanted(t *testing.T) {
	for _, c := range []struct {
		lostFor, wantedAgo time.Duration
		isPinged           bool
	}{
		{lostFor: time.Minute, isPinged: true},
		{lostFor: time.Minute + 1},
		{lostFor: time.Minute + 1, wantedAgo: 30*time.Second - 1, isPinged: true},
		{lostFor: time.Minute + 1, wantedAgo: 30 * time.Second},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			observeOnLink(r, peer1, netstate.Loss)
			testnet.Sleep(c.lostFor)
			if c.wantedAgo > 0 {
				probedLink(r, peer1).Wanted.Advance(probeClock(r) - c.wantedAgo)
			}
			noticeOnLink(r, engine.Degraded, peer1)
			testnet.Sleep(time.Second)
			testnet.Want(t, fmt.Sprintf("pinged, with %+v", c), len(r.Pings(peer1)) > 0, c.isPinged)
		}, func(c *lnet.Config) { c.Tunables.RecoveryLimit = time.Minute })
	}
}

func TestNoPingIsDueOffThePeersSubnetOrToTheNodeItself(t *testing.T) {
	for _, c := range []struct {
		to                 nid.NID
		isOffSubnet, isDue bool
	}{{to: peer0, isDue: true}, {to: peer0, isOffSubnet: true}, {to: own0}} {
		testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
			r.Connect(c.to)
			link := probedLink(r, c.to)
			link.OffSubnet.Store(c.isOffSubnet)
			observeOnLink(r, c.to, netstate.Loss)
			noticeOnLink(r, engine.Degraded, c.to)
			testnet.Want(t, fmt.Sprintf("a ping is due, with %+v", c), link.NextPing.Load() != nil, c.isDue)
		})
	}
}

func TestAPingThatWasDueIsDroppedIfTheLinkHasHealed(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.SetHealth(peer1, 900))
		testnet.Must(t, r.SetHealth(peer1, lnet.MaxHealth))
		testnet.Sleep(time.Second)
		testnet.Want(t, "pings", len(r.Pings(peer1)), 0)
	})
}

func TestMessagesForALostHopCutItsWaitShortOnlyIfThatIsOverASecond(t *testing.T) {
	// The first ping fails within 0.3 s, and the second within 1.6 s.
	for lostFor, want := range map[time.Duration]int{300 * time.Millisecond: 0, 2 * time.Second: 1} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Refuses, peer1)
			r.Break(peer1)
			testnet.Sleep(lostFor)
			r.Forget()
			noticeOnLink(r, engine.Wanted, peer1)
			testnet.Sleep(300 * time.Millisecond)
			testnet.Want(t, fmt.Sprint("early pings after ", lostFor), len(r.Pings(peer1)), want)
		})
	}
}

func TestPingsThatHaveEndedWithTheWholePeerDoNotResumeWithTheInterface(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer0, peer1)
		r.Break(peer0)
		r.Break(peer1)
		testnet.Sleep(time.Minute)
		testnet.Want(t, "pings before", len(r.Pings(peer0)), 1)
		monitor.Of(r.Node).SetCarrier(0, testnet.ErrBroken)
		monitor.Of(r.Node).SetCarrier(0, nil)
		testnet.Sleep(time.Minute)
		testnet.Want(t, "pings after", len(r.Pings(peer0)), 1)
	})
}

func TestWhenItsInterfaceReturnsAPeersOnlyLinkIsWatchedOnlyIfOnTrial(t *testing.T) {
	for last, want := range map[netstate.ObservationKind]int{netstate.Arrival: 1, netstate.Loss: 0} {
		testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
			m := monitor.Of(r.Node)
			r.Connect(peer0)
			m.SetCarrier(0, testnet.ErrBroken)
			observeOnLink(r, peer0, netstate.Silence, last)
			m.SetCarrier(0, nil)
			testnet.Want(t, "links that are watched", len(m.WatchedLinks(probedLink(r, peer0).Local)), want)
			testnet.Sleep(time.Second)
			testnet.Want(t, "pings", len(r.Pings(peer0)), want)
		})
	}
}

func TestAnInterfaceThatReturnsDialsNoLinkThatWasNeverUsed(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		monitor.Of(r.Node).SetCarrier(1, testnet.ErrBroken)
		r.Connect(peer0)
		monitor.Of(r.Node).SetCarrier(1, nil)
		testnet.Sleep(time.Second)
		testnet.Want(t, "pings", len(r.Pings(peer1)), 0)
	}, silentPeer(peer0, peer1), testnet.Transient)
}

func TestAUserProcessThatConnectsSaysNothingOfItsNode(t *testing.T) {
	for pid, isPinged := range map[uint32]bool{wire.UserPID | 1: false, wire.DefaultPID: true} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Refuses, peer1)
			r.Break(peer1)
			testnet.Sleep(45 * time.Second) // its next ping is now far off
			r.Forget()
			r.Driver(peer1).Host.Connected(wire.Process{NID: peer1, PID: pid}, 1)
			testnet.Sleep(time.Second)
			testnet.Want(t, fmt.Sprintf("pinged after PID %#x has connected", pid), len(r.Pings(peer1)) > 0, isPinged)
		})
	}
}

func TestAFirstConnectionStartsNoPings(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.SetHealth(own0, 500)) // which degrades the links of all who connect
		r.Connect(peer0)
		testnet.Sleep(500 * time.Millisecond)
		testnet.Want(t, "pings", len(r.Pings(peer0)), 0)
	})
}

func TestAnInterfaceWatchesOnlyItsOwnLinksAndNoneOnceItIsRemoved(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		m, link := monitor.Of(r.Node), probedLink(r, peer1)
		r.Set(testnet.Refuses, peer1)
		r.Break(peer1)
		testnet.Sleep(time.Minute)
		testnet.WantList(t, "its links", m.WatchedLinks(link.Local), link)
		testnet.WantList(t, "the other interface's", m.WatchedLinks(probedLink(r, peer0).Local))
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces = c.Interfaces[:1] })
		m.Notify(engine.Notice{Subject: engine.Subject{Kind: engine.Degraded, Link: link}})
		r.Settle()
		testnet.WantList(t, "its links once it is removed", m.WatchedLinks(link.Local))
	}, func(c *lnet.Config) { c.Tunables.RecoveryLimit = 5 * time.Second })
}
