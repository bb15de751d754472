package engine_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestHealthRanksAbovePriorityAndRecovers(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		for _, id := range []nid.NID{testnet.RailsB[1], testnet.RailsA[1]} {
			p.WantSpread("by priority", map[nid.NID]int{testnet.RailsB[1]: 100})
			p.WantPaths(lnet.PathStandby, lnet.PathActive)
			testnet.Must(t, p.A.SetHealth(id, 300))
			p.WantSpread("in poor health", map[nid.NID]int{testnet.RailsB[0]: 100})
			p.WantPaths(lnet.PathActive, lnet.PathRecovering)
			time.Sleep(3 * time.Second)
		}
		p.WantSpread("after the pings", map[nid.NID]int{testnet.RailsB[1]: 100})
	}, testnet.Rules(lnet.Rule{Source: testnet.NIDPattern("o2ib1")}))
}

// LU-13501.
func TestWithOnePathNothingIsResentAndHealthStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := testnet.NewPair(t, testnet.RailsA[:1], testnet.RailsB[:1])
		testnet.Must(t, p.B.Close(t.Context()))
		err := p.Put(lnet.PutOptions{Repeatable: true})
		peer := p.A.Peers()[0].NIs[0]
		if err == nil || errors.Is(err, lnet.ErrUncertain) || errors.Is(err, lnet.ErrPathLost) || p.A.Stats().Resends > 0 ||
			peer.Health.Value != lnet.MaxHealth || peer.Health.Failures[lnet.RemoteDropped] == 0 || !peer.Down {
			t.Errorf("%v\n%+v", err, peer)
		}
	})
}

func TestFailureClassesDecideResendsAndHealth(t *testing.T) {
	for class, want := range map[lnet.Failure]struct{ resent, local, remote bool }{
		lnet.LocalInterrupt: {true, true, false}, lnet.LocalDropped: {true, true, false}, lnet.LocalAborted: {true, true, false},
		lnet.LocalNoRoute: {true, true, false}, lnet.LocalTimeout: {true, true, false}, lnet.LocalError: {false, true, false},
		lnet.RemoteDropped: {true, false, true}, lnet.RemoteError: {false, false, true}, lnet.RemoteTimeout: {false, false, true},
		lnet.NetworkTimeout: {false, true, true},
	} {
		t.Run(string(class), func(t *testing.T) {
			testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
				testnet.Must(t, p.A.AddFault(lnet.Fault{Local: testnet.NIDPattern("o2ib"), Types: []wire.Type{wire.Put}, Rate: 1, Failures: []lnet.Failure{class}}))
				err := p.Put(lnet.PutOptions{})
				local, remote := p.A.Interfaces()[1].Health.Value, p.A.Peers()[0].NIs[0].Health.Value
				if (err == nil) != want.resent || (local == 900) != want.local || (remote == 900) != want.remote || p.A.Stats().Failures[class] != 1 {
					t.Errorf("%v, with health %d here and %d there", err, local, remote)
				}
			}, testnet.Rules(lnet.Rule{Source: testnet.NIDPattern("o2ib")}))
		})
	}
}

func TestTunablesBoundResendsAndRecovery(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		testnet.Must(t, p.A.AddFault(lnet.Fault{Portals: []uint32{testnet.Portal}, Rate: 1, Failures: []lnet.Failure{lnet.LocalDropped}}))
		for _, c := range []struct{ retries, sensitivity, resends int }{{2, 100, 2}, {5, 100, 5}, {0, 100, 0}, {2, 0, 0}} {
			testnet.Reconfigure(t, p.A, func(config *lnet.Config) {
				config.Tunables.Retries, config.Tunables.HealthSensitivity = c.retries, c.sensitivity
			})
			p.A.ResetStats()
			if err := p.Put(lnet.PutOptions{}); err == nil || p.A.Stats().Resends != uint64(c.resends) {
				t.Errorf("%+v: %d resends, %v", c, p.A.Stats().Resends, err)
			}
		}
	})
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		p.Burst(100, lnet.PutOptions{}, func() { p.Site.Sim.SetSilent(testnet.RailsB[0].Addr(), true) })
		pings := func() uint64 { return p.A.Peers()[0].NIs[0].Health.Pings }
		time.Sleep(3 * time.Minute)
		before := pings()
		if time.Sleep(time.Hour); before < 3 || pings() != before {
			t.Errorf("%d pings, and %d after the limit", before, pings()-before)
		}
	}, func(c *lnet.Config) { c.Tunables.RecoveryLimit = time.Minute })
}

// LU-10931: a timeout that comes before the send has ended still gives the one last event.
func TestAMissingResponseCostsHealthIfItIsTracked(t *testing.T) {
	for tracking, want := range map[int]int{3: 900, 2: 900, 1: 1000} {
		testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
			err := p.A.Put(t.Context(), testnet.Target(p.To, 77), nil, lnet.PutOptions{Ack: true, Timeout: time.Second})
			if got := p.A.Peers()[0].NIs[0].Health.Value; got != want || !errors.Is(err, lnet.ErrTimeout) || !errors.Is(err, lnet.ErrUncertain) {
				t.Errorf("with tracking %d the health is %d: %v", tracking, got, err)
			}
			p.Site.Sim.SetSilent(testnet.RailsB[0].Addr(), true)
			p.Site.Sim.SetSilent(testnet.RailsB[1].Addr(), true)
			if err := p.A.Put(t.Context(), testnet.Target(p.To, 0), make([]byte, 9000), lnet.PutOptions{Ack: true, Timeout: time.Second}); !errors.Is(err, lnet.ErrTimeout) {
				t.Error(err)
			}
		}, testnet.Rules(lnet.Rule{Source: testnet.NIDPattern("o2ib")}), func(c *lnet.Config) { c.Tunables.ResponseTracking = tracking })
	}
}

func TestEachFailureOfADriverHasItsClass(t *testing.T) {
	lost := func(stage lnd.Stage) error { return &lnd.ConnError{Stage: stage, Err: testnet.ErrBroken} }
	for i, c := range []struct {
		result lnd.Result
		isDown bool
		want   lnet.Failure
	}{
		{lnd.Result{Err: lnet.ErrClosed}, false, lnet.LocalAborted},
		{lnd.Result{Err: lnet.ErrCanceled}, false, lnet.LocalAborted},
		{lnd.Result{Err: testnet.ErrBroken, Unsent: true}, true, lnet.LocalNoRoute},
		{lnd.Result{Err: testnet.ErrBroken}, true, lnet.LocalError},
		{lnd.Result{Err: lnet.ErrTimeout, Unsent: true}, false, lnet.LocalTimeout},
		{lnd.Result{Err: lnet.ErrTimeout}, false, lnet.NetworkTimeout},
		{lnd.Result{Err: &lnd.ConnError{Stage: lnd.StageConnect, Err: lnet.ErrTimeout}, Unsent: true}, false, lnet.RemoteDropped},
		{lnd.Result{Err: lost(lnd.StageLocal), Unsent: true}, false, lnet.LocalDropped},
		{lnd.Result{Err: lost(lnd.StageEstablished)}, false, lnet.RemoteError},
		{lnd.Result{Err: testnet.ErrBroken, Unsent: true}, false, lnet.LocalError},
		{lnd.Result{Err: testnet.ErrBroken}, false, lnet.RemoteError},
	} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Stalls, peer0)
			r.Send(peer0, acked)
			if c.isDown {
				r.Driver(own0).Host.LinkChanged(testnet.ErrBroken)
			}
			r.Finish(peer0, c.result)
			want, local, remote := map[lnet.Failure]uint64{c.want: 1}, r.Interfaces()[1].Health, r.NI(peer0).Health
			testnet.WantCounts(t, fmt.Sprint("case ", i), r.Stats().Failures, want)
			if strings.HasPrefix(string(c.want), "local") {
				testnet.WantCounts(t, fmt.Sprint("case ", i, ", at the interface"), local.Failures, want)
			} else {
				testnet.WantCounts(t, fmt.Sprint("case ", i, ", at the peer"), remote.Failures, want)
			}
			testnet.Want(t, "the health of a peer's only NID", remote.Value, lnet.MaxHealth)
		})
	}
}

func TestAPeerWithOnePathCostsOnlyASoleInterfaceHealth(t *testing.T) {
	for interfaces, want := range map[int]int{1: 900, 2: lnet.MaxHealth} {
		testnet.OnRig(t, testnet.RailsA[:interfaces], func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Queues, peer0)
			r.Send(peer0, acked)
			r.Finish(peer0, lnd.Result{Err: lnet.ErrTimeout, Unsent: true})
			testnet.Want(t, fmt.Sprint("the health with ", interfaces), r.Interfaces()[1].Health.Value, want)
		}, testnet.NoDiscovery)
	}
}

func TestOnlyWhatComesFromAPeerGivesItHealthBack(t *testing.T) {
	for routing, want := range map[bool]int{false: 600, true: lnet.MaxHealth} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Connect(peer0)
			testnet.Must(t, errors.Join(r.SetHealth(peer0, 500), r.SetHealth(own0, 500)))
			r.Send(peer0, lnet.PutOptions{})
			testnet.WantList(t, "the interface's and the peer's health after a PUT", []int{r.Interfaces()[1].Health.Value, r.NI(peer0).Health.Value}, 600, 500)
			ping := testnet.PingFrom(peer0, own0)
			_, err := r.Receiver(peer0).Receive(&lnd.Arrival{From: user(peer0), Header: &ping})
			testnet.Must(t, err)
			r.Settle()
			testnet.WantList(t, "after a user process's ping", []int{r.Interfaces()[1].Health.Value, r.NI(peer0).Health.Value}, 600, 500)
			r.Deliver(peer0, testnet.PingFrom(peer0, own0))
			testnet.Want(t, "the peer's after its own ping", r.NI(peer0).Health.Value, want)
		}, func(c *lnet.Config) { c.Routing = routing })
	}
}

func TestAMissingResponseCountsOnlyAgainstTheNeighbourThatOwesIt(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.AnswersPings, peer0)
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, peer0))
		r.Describe(testnet.Router(peer0, other1))
		missed := func() uint64 {
			testnet.Sleep(300 * time.Millisecond)
			return r.NI(peer0).Health.Failures[lnet.RemoteTimeout]
		}
		r.Send(peer1, lnet.PutOptions{Ack: true, Timeout: 1})
		testnet.Want(t, "from beyond the gateway", missed(), 0)
		r.Fetch(peer0, lnet.GetOptions{Timeout: 1})
		testnet.Want(t, "of a GET, which is tracked", missed(), 1)
		r.Send(peer0, lnet.PutOptions{Ack: true, Timeout: 1})
		testnet.Want(t, "of a PUT, which is not", missed(), 1)
	}, func(c *lnet.Config) { c.Tunables.ResponseTracking = 1 })
}

func TestAQueuedRequestCostsHealthIfItTimesOutAndNotIfItIsCanceled(t *testing.T) {
	for isCanceled, want := range map[bool]int{false: 900, true: lnet.MaxHealth} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Connect(peer0)
			r.Set(testnet.Queues, peer0)
			put := r.Send(peer0, lnet.PutOptions{Timeout: sched.Tick})
			if isCanceled {
				r.Cancel(put.Handle)
			}
			testnet.Sleep(4 * sched.Tick)
			testnet.Want(t, fmt.Sprint("the interface's health, with canceled ", isCanceled), r.Interfaces()[1].Health.Value, want)
		})
	}
}

func TestATransferThatIsCutOffForALostPathSaysSoUnlessItHasTimedOutItself(t *testing.T) {
	cancel := func(r *testnet.Rig, buffer lnet.Handle) { r.Cancel(buffer) }
	losePath := func(r *testnet.Rig, _ lnet.Handle) { markSuspect(r, peer0) }
	for name, c := range map[string]struct {
		abort  func(*testnet.Rig, lnet.Handle)
		ending error
		want   []error
		health int
	}{
		"canceled":                  {cancel, testnet.ErrBroken, []error{testnet.ErrBroken}, lnet.MaxHealth},
		"its path is lost":          {losePath, testnet.ErrBroken, []error{lnet.ErrTimeout, lnet.ErrPathLost}, lnet.MaxHealth},
		"and it has timed out, too": {losePath, lnet.ErrTimeout, []error{lnet.ErrTimeout}, 900},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			answer := offerForAnswer(r, peer0, lnet.PutOptions{CallerRetries: true})
			arriving := r.Begin(peer0, testnet.Message(wire.Put, peer0, own0, 100))
			testnet.Sleep(sched.Tick)
			c.abort(r, answer.Handle)
			arriving.Owner.Done(lnd.Result{Err: c.ending}, nil)
			r.Settle()
			testnet.WantErr(t, name, answer.Events()[0].Err, c.want...)
			testnet.Want(t, name+": the peer's health", r.NI(peer0).Health.Value, c.health)
		})
	}
}

func TestAFailedProbeCostsANIDNoHealthWhileAnotherInterfaceReachesIt(t *testing.T) {
	testnet.OnRig(t, []nid.NID{own0, ownSecond}, func(t *testing.T, r *testnet.Rig) {
		refused := lnd.Result{Err: brokenAt(lnd.StageConnect), Unsent: true}
		r.Connect(peer0)
		r.Set(testnet.Queues, peer0)
		r.Send(peer0, acked) // which has the standby probed
		r.FinishFrom(ownSecond, peer0, refused)
		testnet.Want(t, "failed probes", r.NI(peer0).Health.Failures[lnet.RemoteDropped], 1)
		testnet.Want(t, "the health after a probe", r.NI(peer0).Health.Value, lnet.MaxHealth)
		r.SendTo(lnet.Target{NID: peer0, Portal: testnet.Portal, Source: ownSecond}, 0, acked)
		r.FinishFrom(ownSecond, peer0, refused)
		testnet.Want(t, "the health after a PUT", r.NI(peer0).Health.Value, 900)
	}, testnet.NoDiscovery, railsOfOnePeer(peer0))
}

func TestATimeoutCostsBothEndsHealthIfAnotherPathWorks(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, acked)
		r.Finish(peer0, lnd.Result{Err: lnet.ErrTimeout})
		testnet.WantList(t, "the interface's and the peer's health", []int{r.Interfaces()[1].Health.Value, r.NI(peer0).Health.Value}, 900, 900)
	})
}

func TestAFailureOnALinkToItselfCostsOnlyTheInterfaceHealth(t *testing.T) {
	for _, isInjected := range []bool{false, true} {
		testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
			r.Connect(own0, own1)
			r.Push(own0, testnet.MultiRail(own0, own1))
			r.Set(testnet.Stalls, own0)
			if isInjected {
				testnet.Must(t, r.AddFault(lnet.Fault{Rate: 1, Failures: []lnet.Failure{lnet.NetworkTimeout}}))
			}
			r.Deliver(own0, testnet.PingFrom(own0, own0))
			r.Finish(own0, lnd.Result{Err: lnet.ErrTimeout})
			health := []int{r.Interfaces()[1].Health.Value, r.NI(own0).Health.Value}
			testnet.WantList(t, fmt.Sprint("its health as an interface and as a peer, with injected ", isInjected), health, 900, lnet.MaxHealth)
		})
	}
}

func TestWithNoOtherPathWorkingOnlyAnInjectedFailureCostsAMultiRailPeerHealth(t *testing.T) {
	for name, c := range map[string]struct {
		others     []nid.NID
		isInjected bool
		want       int
	}{
		"injected":               {[]nid.NID{peer1}, true, 900},
		"real":                   {[]nid.NID{peer1}, false, lnet.MaxHealth},
		"injected, its only NID": {nil, true, lnet.MaxHealth},
	} {
		testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Stalls, peer0, peer1)
			if c.isInjected {
				testnet.Must(t, r.AddFault(lnet.Fault{Portals: []uint32{testnet.Portal}, Rate: 1, Failures: []lnet.Failure{lnet.RemoteError}}))
			}
			r.SendTo(pinned(), 0, acked)
			if !c.isInjected {
				r.Finish(peer0, lnd.Result{Err: brokenAt(lnd.StageEstablished)})
			}
			testnet.Want(t, name+": failures", r.NI(peer0).Health.Failures[lnet.RemoteError], 1)
			testnet.Want(t, name+": health", r.NI(peer0).Health.Value, c.want)
		}, testnet.NoDiscovery, railsOfOnePeer(peer0, c.others...))
	}
}

func TestASendIsASignOfLifeOnlyAbove8KiB(t *testing.T) {
	for size, isPinged := range map[int]bool{8 << 10: true, 8<<10 + 1: false} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			for range 10 {
				r.SendTo(pinned(), size, lnet.PutOptions{})
				testnet.Sleep(sched.Tick)
			}
			testnet.Want(t, fmt.Sprint("the link is pinged, at size ", size), len(r.Pings(peer0)) > 0, isPinged)
		})
	}
}

func TestASmallGetThatTheDriverHasFetchedIsASignOfLife(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		for range 10 {
			get := r.Fetch(peer0, lnet.GetOptions{Exact: true})
			r.Finish(peer0, lnd.Result{Fetched: true, Length: 100})
			testnet.WantErr(t, "the GET", get.Err())
			testnet.Sleep(sched.Tick)
		}
		testnet.Want(t, "pings", len(r.Pings(peer0)), 0)
	})
}

// The monitor may mark an interface as exhausted just when a message has restored all its health.
func TestAnInterfaceAtFullHealthIsReportedUpAgainAfterAMessage(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		local := monitor.Of(r.Node).Engine.Topology().Local(own0)
		local.HealthExhausted.Store(true)
		r.Send(peer0, acked)
		testnet.WantErr(t, "why it is reported down", local.ReportedDown())
	})
}

func TestAnInterfacesRecoveryCountsFromItsOwnFailure(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		testnet.Must(t, r.SetHealth(peer0, 900))
		r.Deliver(peer0, testnet.PingFrom(peer0, own0)) // healing the peer starts no recovery of the interface
		testnet.Sleep(500 * time.Millisecond)
		r.Set(testnet.Queues, peer0)
		r.Send(peer0, acked)
		r.Finish(peer0, lnd.Result{Err: lnet.ErrTimeout, Unsent: true})
		testnet.Sleep(900 * time.Millisecond)
		testnet.Want(t, "the health within a second", r.Interfaces()[1].Health.Value, 900)
		testnet.Sleep(200 * time.Millisecond)
		testnet.Want(t, "the health after it", r.Interfaces()[1].Health.Value, lnet.MaxHealth)
	})
}
