package monitor_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// probedLink returns the first link to a NID.
func probedLink(r *testnet.Rig, id nid.NID) *netstate.Link {
	return monitor.Of(r.Node).Engine.Peers.Find(id).State.Links()[0]
}

// probeClock returns the time on the node's clock.
func probeClock(r *testnet.Rig) time.Duration { return monitor.Of(r.Node).Engine.Clock.Read() }

// noticeOnLink gives the monitor a notice of the first link to a NID, as the engine would.
func noticeOnLink(r *testnet.Rig, kind engine.NoticeKind, id nid.NID) {
	monitor.Of(r.Node).Notify(engine.Notice{Subject: engine.Subject{Kind: kind, Link: probedLink(r, id)}, Since: probeClock(r)})
	r.Settle()
}

// observeOnLink steps the first link to a NID, and tells neither the monitor nor the driver.
func observeOnLink(r *testnet.Rig, id nid.NID, kinds ...netstate.ObservationKind) {
	for _, kind := range kinds {
		o := netstate.Observation{Kind: kind}
		if kind == netstate.Loss {
			o.Cause = testnet.ErrBroken
		}
		probedLink(r, id).Observe(o, probeClock(r))
	}
}

// flapLink has a NID lose its connection and make a new one in the same instant, which puts its link on trial.
func flapLink(r *testnet.Rig, id nid.NID) {
	r.Driver(id).Host.Disconnected(testnet.Process(id), testnet.ErrBroken)
	testnet.Sleep(0)
	r.Driver(id).Host.Connected(testnet.Process(id), 1)
	r.Settle()
}

// unwireLink leaves a NID without its link, so that the engine has no path for a ping and refuses it.
func unwireLink(r *testnet.Rig, l *netstate.Link) {
	l.Local.Removed.Store(true)
	monitor.Of(r.Node).Engine.Peers.Rewire(netstate.Wiring{Policy: paths.Rules{}})
	l.Local.Removed.Store(false)
}

// lastProbe returns the latest ping of a NID.
func lastProbe(t *testing.T, r *testnet.Rig, id nid.NID) testnet.Sent {
	t.Helper()
	pings := r.Pings(id)
	if len(pings) == 0 {
		t.Fatalf("%v has had no ping", id)
	}
	return pings[len(pings)-1]
}

// answerProbe answers the latest ping of a NID, so long after it was sent.
func answerProbe(t *testing.T, r *testnet.Rig, id nid.NID, after time.Duration, payload []byte) {
	t.Helper()
	ping := lastProbe(t, r, id)
	testnet.Sleep(time.Until(ping.At.Add(after)))
	reply := testnet.ResponseTo(&ping.Header)
	reply.Length = uint32(len(payload))
	r.Deliver(id, reply, payload...)
}

func fullSizeProbes(r *testnet.Rig, id nid.NID) int {
	return len(slices.DeleteFunc(r.Pings(id), func(s testnet.Sent) bool { return !s.FullSize }))
}

func TestTheMTUIsBlamedOnlyForALargePingThatWaitedASecondWhileAnotherLinkWorks(t *testing.T) {
	for name, c := range map[string]struct {
		isLarge, isAlone bool
		waited           time.Duration
		lines            int
	}{
		"a large ping":           {isLarge: true, waited: time.Second, lines: 1},
		"one that failed sooner": {isLarge: true, waited: time.Second - 1},
		"one with no other link": {isLarge: true, waited: time.Second, isAlone: true},
		"a small ping":           {waited: time.Second},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Stalls, peer1)
			if c.isLarge {
				flapLink(r, peer1)
			} else {
				noticeOnLink(r, engine.NothingHeard, peer1)
			}
			testnet.Sleep(time.Until(lastProbe(t, r, peer1).At.Add(c.waited)))
			if c.isAlone {
				observeOnLink(r, peer0, netstate.Loss)
			}
			r.Break(peer1)
			testnet.Want(t, "lines after "+name, r.Logged("loses large packets"), c.lines)
		})
	}
}

func TestOnlyALinkThatCanReachAnotherNodeIsProbed(t *testing.T) {
	for name, c := range map[string]struct {
		to    nid.NID
		down  error
		pings uint64
	}{
		"a link to a peer":            {to: peer0, pings: 1},
		"one whose interface is down": {to: peer0, down: testnet.ErrBroken},
		"one to the node itself":      {to: own0},
	} {
		testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
			r.Connect(c.to)
			monitor.Of(r.Node).SetCarrier(0, c.down)
			noticeOnLink(r, engine.NothingHeard, c.to)
			testnet.Want(t, "pings over "+name, r.Interfaces()[1].Health.Pings, c.pings)
		})
	}
}

func TestAnAnswerIsLateFrom400msUnlessItIncludesAHandshake(t *testing.T) {
	for _, c := range []struct {
		took            time.Duration
		wasLost, isLate bool
	}{{took: 400*time.Millisecond - 1}, {took: 400 * time.Millisecond, isLate: true}, {took: 400 * time.Millisecond, wasLost: true}} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Swallows, peer1)
			if c.wasLost {
				observeOnLink(r, peer1, netstate.Loss)
			}
			testnet.Must(t, r.SetHealth(peer1, 900))
			testnet.Sleep(300 * time.Millisecond)
			description := testnet.MultiRail(peer0, peer1)
			answerProbe(t, r, peer1, c.took, description.Bytes())
			testnet.Want(t, fmt.Sprintf("late, with %+v", c), probedLink(r, peer1).PingTimes.Late.Time() != 0, c.isLate)
		})
	}
}

func TestAnAnswerRestoresALinkThatKeptItsConnectionUnlessItWasLostAgain(t *testing.T) {
	for _, isLostAgain := range []bool{false, true} {
		t.Run(fmt.Sprint("lost again ", isLostAgain), func(t *testing.T) {
			testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
				r.Set(testnet.Refuses, peer0)
				r.Break(peer0)
				testnet.Sleep(45 * time.Second) // its next ping is now far off
				r.Set(testnet.Swallows, peer1)
				observeOnLink(r, peer1, netstate.Loss)
				noticeOnLink(r, engine.Degraded, peer1)
				testnet.Sleep(300 * time.Millisecond)
				if isLostAgain {
					observeOnLink(r, peer1, netstate.Loss)
				}
				earlier := len(r.Pings(peer0))
				description := testnet.MultiRail(peer0, peer1, other0)
				answerProbe(t, r, peer1, 0, description.Bytes())
				testnet.Sleep(300 * time.Millisecond)
				testnet.Want(t, "it is in service", probedLink(r, peer1).Status().InService(), !isLostAgain)
				testnet.Want(t, "the peer's other link is tried", len(r.Pings(peer0)) > earlier, !isLostAgain)
				testnet.Want(t, "the peer's new NID is learnt", slices.Contains(railsOf(r, peer0), other0), !isLostAgain)
			})
		})
	}
}

func TestAMalformedAnswerToAProbeChangesNothingOfThePeer(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer1)
		noticeOnLink(r, engine.NothingHeard, peer1)
		answerProbe(t, r, peer1, 10*time.Millisecond, []byte("junk"))
		testnet.WantList(t, "its NIDs", railsOf(r, peer0), peer0, peer1)
		testnet.Want(t, "it is Multi-Rail", netstate.IsMultiRail(probedLink(r, peer0).Remote), true)
	})
}

func TestASmallPingEndsTheTrialOfAPeersOnlyLink(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		observeOnLink(r, peer0, netstate.Silence, netstate.Arrival)
		noticeOnLink(r, engine.Degraded, peer0)
		testnet.Sleep(time.Second)
		testnet.Want(t, "the phase", probedLink(r, peer0).Status().Phase, netstate.Up)
		testnet.WantList(t, "all pings, and the large ones", []int{len(r.Pings(peer0)), fullSizeProbes(r, peer0)}, 1, 0)
	})
}

func TestATrialBeginsAtOnceButAfterARelapseWaits(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		flapLink(r, peer1)
		testnet.WantList(t, "all pings, and the large ones", []int{len(r.Pings(peer1)), fullSizeProbes(r, peer1)}, 1, 1)
		testnet.Sleep(time.Second)
		r.Forget()
		flapLink(r, peer1)
		testnet.Sleep(1900 * time.Millisecond)
		testnet.Want(t, "pings within 2 s of a relapse", len(r.Pings(peer1)), 0)
		testnet.Sleep(700 * time.Millisecond)
		testnet.Want(t, "large pings after that", fullSizeProbes(r, peer1), 1)
	})
}

func TestTwoLinksNeverHaveALargePingAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		occupy func(*testnet.Rig)
		want   int
	}{
		"a large ping": {func(r *testnet.Rig) { flapLink(r, peer0) }, 0},
		"a small ping": {func(r *testnet.Rig) { noticeOnLink(r, engine.NothingHeard, peer0) }, 1},
		"a ping due":   {func(r *testnet.Rig) { _ = r.SetHealth(peer0, 900) }, 1},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Queues, peer0, peer1)
			c.occupy(r)
			flapLink(r, peer1)
			testnet.Want(t, "large pings while the other link has "+name, fullSizeProbes(r, peer1), c.want)
		})
	}
}

func TestALinkThatHasGoneIsForgottenAsItsPingEnds(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer1)
		r.Break(peer1)
		testnet.Sleep(300 * time.Millisecond)
		local := probedLink(r, peer1).Local
		testnet.Must(t, r.DeletePeer(peer0))
		r.Finish(peer1, lnd.Result{Err: lnet.ErrCanceled})
		testnet.Want(t, "links that are watched", len(monitor.Of(r.Node).WatchedLinks(local)), 0)
	})
}

func TestAProbeThatCannotStartIsNotCountedAndDoesNotBarTheNext(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		link := probedLink(r, peer0)
		unwireLink(r, link)
		notice := engine.Notice{Subject: engine.Subject{Kind: engine.NothingHeard, Link: link}, Since: probeClock(r)}
		monitor.Of(r.Node).Notify(notice)
		r.Settle()
		testnet.Want(t, "pings that are counted", link.Local.Health.Pings.Load(), 0)
		monitor.Of(r.Node).Engine.Peers.Link(link.Remote, link.Local)
		monitor.Of(r.Node).Notify(notice)
		r.Settle()
		testnet.Want(t, "pings once there is a path", len(r.Pings(peer0)), 1)
	})
}
