package monitor_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

var (
	// The two gateways are on different nets of the rig, so that a fault can drop the answers through one alone.
	testedGateway  = testnet.NIDs("10.0.0.101@o2ib", "10.0.2.101@o2ib2", "10.0.3.101@o2ib3")
	witnessGateway = testnet.NIDs("10.0.1.102@o2ib1", "10.0.2.102@o2ib2")

	farServer, farNeighbour = nid.MustParse("10.0.2.2@o2ib2"), nid.MustParse("10.0.2.3@o2ib2")
	// farStranger is on another net beyond the tested gateway.
	farStranger = nid.MustParse("10.0.3.2@o2ib3")
)

// beyondRig has two gateways to farServer, which answers only pings. Its times are milliseconds since the test began.
// An answer is found overdue 500 ms after the request, and the link is looked at again every 400 ms.
type beyondRig struct {
	*testnet.Rig
	t     *testing.T
	began time.Time
}

func onBeyondRig(t *testing.T, test func(*testing.T, beyondRig), changes ...func(*lnet.Config)) {
	t.Helper()
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.Router(testedGateway...))
		r.Describe(testnet.Router(witnessGateway...))
		r.Set(testnet.AnswersPings, farServer)
		testnet.Reconfigure(t, r.Node, testnet.Via(farServer.Net(), testedGateway[0], witnessGateway[0]))
		testnet.Reconfigure(t, r.Node, testnet.Via(farStranger.Net(), testedGateway[0]))
		testnet.Sleep(2 * time.Second)
		test(t, beyondRig{r, t, time.Now()})
	}, append(changes, testnet.NoDiscovery)...)
}

func (r beyondRig) until(ms int) {
	testnet.Sleep(time.Until(r.began.Add(time.Duration(ms) * time.Millisecond)))
}

// ask sends a request through the tested gateway.
func (r beyondRig) ask(to nid.NID) *testnet.Outcome {
	return r.Send(to, lnet.PutOptions{Ack: true, Gateway: testedGateway[0], Timeout: time.Hour})
}

// keepAsking does so every 200 ms.
func (r beyondRig) keepAsking(to nid.NID, fromMs, toMs int) {
	for ms := fromMs; ms <= toMs; ms += 200 {
		r.until(ms)
		r.ask(to)
	}
}

// cut loses the server's answers through the tested gateway.
func (r beyondRig) cut() {
	fault := lnet.Fault{Source: testnet.NIDPattern(farServer.String()), Local: testnet.NIDPattern(own0.String()), Rate: 1}
	testnet.Must(r.t, r.AddFault(fault))
}

func (r beyondRig) repair() { r.DeleteFaults(func(lnet.Fault) bool { return true }) }

func (r beyondRig) isUp() bool { return r.Routes()[0].Up }

func (r beyondRig) loseWitness() {
	r.Push(witnessGateway[0], withDown(testnet.Router(witnessGateway...), 1))
}

// flap has the tested gateway report its far side as down, and then as up.
func (r beyondRig) flap() {
	for i, p := range []wire.Ping{withDown(testnet.Router(testedGateway...), 1), testnet.Router(testedGateway...)} {
		p.Sequence += uint32(i + 1)
		r.Push(testedGateway[0], p)
	}
}

// pings returns when the server was pinged through a gateway, rounded down to 100 ms.
func (r beyondRig) pings(gateway []nid.NID) (ms []int) {
	for _, s := range r.Pings(gateway[0]) {
		if s.Dst.NID == farServer {
			ms = append(ms, int(s.At.Sub(r.began).Milliseconds())/100*100)
		}
	}
	return ms
}

// pauses returns the whole seconds between the tests of the route.
func (r beyondRig) pauses() (seconds []int) {
	pings := r.pings(testedGateway)
	for i := 1; i < len(pings); i++ {
		if pause := (pings[i] - pings[i-1]) / 1000; pause > 0 {
			seconds = append(seconds, pause)
		}
	}
	return seconds
}

func TestARouteIsCutOnceAPeerHasAnsweredOnlyTheWitnessForTwoSeconds(t *testing.T) {
	onBeyondRig(t, func(t *testing.T, r beyondRig) {
		r.cut()
		request := r.ask(farServer)
		r.until(2850)
		testnet.Want(t, "the route is up before", r.isUp(), true)
		testnet.WantErr(t, "the request before", request.Err(), testnet.ErrPending)
		r.until(2950)
		testnet.WantList(t, "the routes", routesUp(r.Node), false, true, true)
		testnet.Want(t, "the reason names the peer", strings.Contains(r.Routes()[0].DownBecause, farServer.String()), true)
		testnet.WantErr(t, "the request", request.Err(), paths.ErrCut, lnet.ErrPathLost, lnet.ErrUncertain)
		testnet.WantList(t, "pings through the gateway", r.pings(testedGateway), 500, 900, 1300, 1700, 2100, 2500, 2900)
		testnet.WantList(t, "pings through the witness", r.pings(witnessGateway), 900, 1300, 1700, 2100, 2500, 2900)
	})
}

func TestAGatewayThatDeliversOtherAnswersIsCutLaterOrNever(t *testing.T) {
	for name, c := range map[string]struct {
		answering nid.NID
		staysUp   bool
	}{
		"from another net":  {farStranger, false},
		"from the same net": {farNeighbour, true},
	} {
		onBeyondRig(t, func(t *testing.T, r beyondRig) {
			r.cut()
			r.ask(farServer)
			r.keepAsking(c.answering, 50, 5650)
			testnet.Want(t, name+": up within the path timeout", r.isUp(), true)
			r.until(5750)
			testnet.Want(t, name+": up in the round that completes it", r.isUp(), c.staysUp)
		})
	}
}

func TestARequestOverACutRouteFailsEarlyOnlyIfAnotherRouteIsUp(t *testing.T) {
	for hasOther, want := range map[bool][]error{true: {paths.ErrCut, lnet.ErrPathLost, lnet.ErrUncertain}, false: {testnet.ErrPending}} {
		onBeyondRig(t, func(t *testing.T, r beyondRig) {
			r.cut()
			r.ask(farServer)
			r.until(2950)
			request := r.ask(farServer)
			if !hasOther {
				r.loseWitness()
			}
			r.until(3800)
			testnet.WantErr(t, "the request", request.Err(), want...)
		})
	}
}

func TestACutRouteIsRetestedEverLessOftenUpToTheCheckInterval(t *testing.T) {
	onBeyondRig(t, func(t *testing.T, r beyondRig) {
		r.cut()
		r.ask(farServer)
		r.until(205_000)
		testnet.WantList(t, "the pauses", r.pauses(), 1, 2, 4, 8, 16, 32, 60, 60)
		testnet.Want(t, "lines on a route that is down", r.Logged("route down"), 1)
		testnet.Want(t, "the route is up", r.isUp(), false)
	})
}

func TestACutRouteReturnsWithTheFirstPingThatGetsThrough(t *testing.T) {
	onBeyondRig(t, func(t *testing.T, r beyondRig) {
		r.cut()
		r.ask(farServer)
		r.until(3850)
		r.repair()
		request := r.ask(farServer)
		testnet.Want(t, "the route is up before the retest", r.isUp(), false)
		r.until(3950)
		testnet.Want(t, "it is up after it", r.isUp(), true)
		testnet.WantErr(t, "a request that waits meanwhile", request.Err(), testnet.ErrPending)
		r.Cancel(request.Handle)
		r.Forget()
		r.until(10_000)
		testnet.WantList(t, "later pings", r.pings(testedGateway))
	})
}

func TestARouteThatIsCutAgainWithinTheCheckIntervalStaysDownTwiceAsLong(t *testing.T) {
	const interval = 20_001 // a ping takes 1 ms, so the route returns at 3902
	for cutAt, hold := range map[int]int{23_902: 2000, 23_903: 1000} {
		onBeyondRig(t, func(t *testing.T, r beyondRig) {
			r.cut()
			r.ask(farServer)
			r.until(3000)
			r.repair()
			r.until(cutAt - 2901)
			r.cut()
			r.ask(farServer)
			r.until(cutAt)
			r.repair()
			r.until(cutAt + hold - 50)
			testnet.Want(t, "the route is up before the wait is over", r.isUp(), false)
			r.until(cutAt + hold + 50)
			testnet.Want(t, "it is up after that", r.isUp(), true)
		}, func(c *lnet.Config) { c.Tunables.RouterCheckInterval = interval * time.Millisecond })
	}
}

func TestARouteThatIsAddedAnewHasHadNoRelapse(t *testing.T) {
	onBeyondRig(t, func(t *testing.T, r beyondRig) {
		r.cut()
		r.ask(farServer)
		r.until(3000)
		routes := r.Config().Routes
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routes = slices.Clone(routes[1:]) })
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routes = routes })
		testnet.Want(t, "the new route is up", r.isUp(), true)
		r.until(9000)
		testnet.WantList(t, "the pauses", r.pauses(), 1, 1)
	})
}

func TestAGatewaysNewsOfItsFarSideStartsARetestOnlyOfACutRouteThatWaitsForOne(t *testing.T) {
	for name, c := range map[string]struct {
		isCut  bool
		newsAt int
		pings  []int
	}{
		"a cut route":       {true, 3200, []int{3200}},
		"during a retest":   {true, 4000, nil},
		"a route that's up": {false, 3200, nil},
	} {
		onBeyondRig(t, func(t *testing.T, r beyondRig) {
			if c.isCut {
				r.cut()
			}
			r.ask(farServer)
			r.until(c.newsAt)
			r.Forget()
			r.flap()
			r.until(c.newsAt + 200)
			testnet.WantList(t, name, r.pings(testedGateway), c.pings...)
		})
	}
}

func TestASlowServerCausesEverFewerTestsOfItsRoute(t *testing.T) {
	onBeyondRig(t, func(t *testing.T, r beyondRig) {
		r.ask(farServer)
		r.until(61_000)
		// The gap doubles from 400 ms to 16 s, and the test begins at the next look.
		testnet.WantList(t, "pings through the gateway", r.pings(testedGateway), 500, 1300, 2500, 4500, 8100, 14_900, 28_100, 44_500, 60_900)
		testnet.WantList(t, "pings through the witness", r.pings(witnessGateway))
		testnet.Want(t, "lines on a route that is down", r.Logged("route down"), 0)
	})
}

func TestTheGapBetweenTestsOfARouteIsForgottenAfter32Seconds(t *testing.T) {
	for quiet, want := range map[int][]int{32_000: {34_500}, 32_100: {34_600, 35_400}} {
		onBeyondRig(t, func(t *testing.T, r beyondRig) {
			request := r.ask(farServer)
			r.until(2600) // the last test was at 2500
			r.Cancel(request.Handle)
			r.until(2000 + quiet)
			r.Forget()
			r.ask(farServer)
			r.until(36_000)
			testnet.WantList(t, "pings", r.pings(testedGateway), want...)
		})
	}
}

func TestARouteIsTestedAheadOfTimeWhenItsOtherAnswersStop(t *testing.T) {
	onBeyondRig(t, func(t *testing.T, r beyondRig) {
		r.ask(farServer)
		r.until(9000) // the next test is due at 14,900
		r.Forget()
		r.keepAsking(farNeighbour, 9050, 10_850)
		r.until(14_000)
		testnet.WantList(t, "pings", r.pings(testedGateway), 11_300)
	})
}

func fourSecondPathTimeout(c *lnet.Config) { c.Tunables.PathTimeout = 4 * time.Second }

func TestATestThatNobodyAnswersSlowsDownAndEndsAtThePathTimeout(t *testing.T) {
	onBeyondRig(t, func(t *testing.T, r beyondRig) {
		r.Set(testnet.Swallows, farServer)
		r.began = time.Now()
		r.ask(farServer)
		r.until(5000)
		testnet.WantList(t, "pings, up to the next test's first", r.pings(testedGateway), 500, 900, 1300, 1700, 2100, 2500, 4900)
		testnet.Want(t, "lines on a route that is down", r.Logged("route down"), 0)
	}, fourSecondPathTimeout)
}

func TestATestThatLosesItsWitnessEndsAfterThreePathTimeouts(t *testing.T) {
	onBeyondRig(t, func(t *testing.T, r beyondRig) {
		r.cut()
		r.ask(farServer)
		r.until(1000)
		r.loseWitness()
		r.until(15_000)
		testnet.Want(t, "rounds in 12 s", len(r.pings(testedGateway)), 30)
		testnet.WantList(t, "pings through the witness", r.pings(witnessGateway), 900)
		testnet.Want(t, "the route is up", r.isUp(), true)
	}, fourSecondPathTimeout)
}

func TestARouteIsNotTestedWithoutAWitness(t *testing.T) {
	onBeyondRig(t, func(t *testing.T, r beyondRig) {
		r.cut()
		r.ask(farServer)
		r.until(200)
		r.loseWitness()
		r.until(4000)
		testnet.WantList(t, "pings", r.pings(testedGateway))
	})
}

func TestAGatewayThatIsNotConnectedIsPassedOverAsAWitness(t *testing.T) {
	onBeyondRig(t, func(t *testing.T, r beyondRig) {
		r.Set(testnet.Queues, other1)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) {
			c.Routes = slices.Insert(c.Routes, 1, lnet.Route{Net: farServer.Net(), Gateway: other1})
		})
		r.cut()
		r.ask(farServer)
		r.until(3200)
		testnet.Want(t, "the route is up", r.isUp(), false)
		testnet.WantList(t, "pings through that gateway", r.pings([]nid.NID{other1}))
	})
}

func TestALossOfTheGatewaysLinkEndsATestWithoutAVerdict(t *testing.T) {
	for name, c := range map[string]struct {
		lostAt, backAt int
		isUp           bool
	}{
		"in the first test":          {1000, 1500, true},
		"just before its verdict":    {2900, 3000, true},
		"in a retest":                {4000, 4500, false},
		"while the route awaits one": {3000, 4500, false},
	} {
		onBeyondRig(t, func(t *testing.T, r beyondRig) {
			r.cut()
			r.ask(farServer)
			r.until(c.lostAt - 10)
			r.Set(testnet.Queues, testedGateway[0])
			r.until(c.lostAt)
			r.Break(testedGateway[0])
			r.Forget()
			r.until(c.backAt)
			testnet.WantList(t, name+": pings without a link", r.pings(testedGateway))
			r.Set(testnet.Answers, testedGateway[0])
			testnet.Want(t, name+": up once the gateway is back", r.isUp(), c.isUp)
			r.repair()
			r.until(8000)
			testnet.Want(t, name+": up after a repair", r.isUp(), true)
		})
	}
}

func TestADeletedRouteIsTestedNoMore(t *testing.T) {
	for name, deletedAt := range map[string]int{"during a test": 1000, "while it is cut": 3000} {
		onBeyondRig(t, func(t *testing.T, r beyondRig) {
			r.cut()
			r.ask(farServer)
			r.until(deletedAt)
			testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routes = c.Routes[1:] })
			r.Forget()
			r.until(10_000)
			testnet.WantList(t, name+": pings through the gateway", r.pings(testedGateway))
			testnet.WantList(t, name+": pings through the witness", r.pings(witnessGateway))
		})
	}
}
