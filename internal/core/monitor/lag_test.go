package monitor_test

import (
	"slices"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

var (
	laggingGateway, rivalGateway = testnet.RouterNIDs[0][0], testnet.RouterNIDs[1][0]
	// Rules send the traffic for each of these through one of the gateways.
	beyondLagging, beyondRival = peer1, other1
)

// lagRound is the traffic between two reviews of the link to laggingGateway.
type lagRound struct {
	late, prompt int // messages over the link that wait for one tick, and for none
	rivals       int // messages through rivalGateway, which wait for none
}

// laggingRound has just enough traffic for a result.
var laggingRound = lagRound{late: 12, rivals: 100}

type lagRig struct {
	*testnet.Rig
	t *testing.T
	// awaited has no answer, which keeps the link under review.
	awaited *testnet.Outcome
}

// onLagRig runs test just after a comparison has begun. prepare adds the routes.
func onLagRig(t *testing.T, prepare func(*testing.T, *testnet.Rig), test func(*testing.T, lagRig)) {
	t.Helper()
	through := func(to, gateway nid.NID) lnet.Rule {
		return lnet.Rule{Destination: testnet.NIDPattern(to.String()), Gateway: testnet.NIDPattern(gateway.String())}
	}
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.Router(testnet.RouterNIDs[0]...))
		r.Describe(testnet.Router(testnet.RouterNIDs[1]...))
		r.Set(testnet.AnswersPings, beyondLagging)
		prepare(t, r)
		testnet.Sleep(2 * time.Second)
		awaited := r.Send(beyondLagging, lnet.PutOptions{Ack: true, Timeout: time.Hour})
		testnet.Sleep(100 * time.Millisecond)
		test(t, lagRig{r, t, awaited})
	}, testnet.NoDiscovery, testnet.Rules(through(beyondLagging, laggingGateway), through(beyondRival, rivalGateway)))
}

func twoEqualGateways(t *testing.T, r *testnet.Rig) {
	t.Helper()
	testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, laggingGateway, rivalGateway))
	r.Settle()
	r.Send(beyondRival, lnet.PutOptions{}) // only a link that has been used is a rival
}

// play takes 400 ms for each round.
func (r lagRig) play(rounds ...lagRound) {
	for _, round := range rounds {
		began := time.Now()
		testnet.SendMany(r.t, r.Node, beyondRival, round.rivals, 0)
		testnet.SendMany(r.t, r.Node, beyondLagging, round.prompt, 0)
		testnet.Sleep(150 * time.Millisecond)
		r.Set(testnet.Queues, laggingGateway)
		testnet.SendMany(r.t, r.Node, beyondLagging, round.late, 0)
		testnet.Sleep(100 * time.Millisecond)
		r.Set(testnet.Answers, laggingGateway)
		testnet.Sleep(400*time.Millisecond - time.Since(began))
	}
}

func (r lagRig) isSlow() bool {
	return slices.ContainsFunc(r.Connections(), func(c lnet.ConnectionInfo) bool {
		return c.Peer.NID == laggingGateway && c.Path == lnet.PathSlow
	})
}

// slowAfter plays rounds, and returns how many it took to find the link slow, or 0.
func (r lagRig) slowAfter(rounds ...lagRound) int {
	for i, round := range rounds {
		r.play(round)
		if r.isSlow() {
			return i + 1
		}
	}
	return 0
}

func TestALinkIsSlowAfterTwoComparisonsInARowFindItsWaitsThreeTimesAsLong(t *testing.T) {
	lags, repeat := laggingRound, func(n int, r lagRound) []lagRound { return slices.Repeat([]lagRound{r}, n) }
	// Against 128 waits of the rivals, one tick in 128 waits has the weight 1.
	thrice, nearlyThrice := lagRound{12, 500, 128}, lagRound{12, 501, 128}
	for name, c := range map[string]struct {
		rounds    []lagRound
		slowAfter int
	}{
		"just enough traffic":                {repeat(2, lags), 2},
		"too few ticks for one round":        {repeat(4, lagRound{11, 0, 100}), 4},
		"too few waits of the rivals":        {repeat(4, lagRound{12, 0, 99}), 4},
		"three times as long":                {repeat(2, thrice), 2},
		"a little less":                      {repeat(2, nearlyThrice), 0},
		"a better result between":            {[]lagRound{lags, nearlyThrice, lags, lags}, 4},
		"100 prompt messages between":        {[]lagRound{lags, {0, 100, 100}, lags, lags}, 4},
		"99 of them, which prove nothing":    {[]lagRound{lags, {0, 99, 100}, lags}, 3},
		"few ticks, but three times as many": {[]lagRound{lags, {3, 125, 128}, {9, 0, 0}}, 3},
		"a second result within 10 s":        {slices.Concat(repeat(1, lags), repeat(23, lagRound{}), repeat(1, lags)), 25},
		"a second result after 10 s":         {slices.Concat(repeat(1, lags), repeat(24, lagRound{}), repeat(3, lags)), 28},
	} {
		onLagRig(t, twoEqualGateways, func(t *testing.T, r lagRig) {
			testnet.Want(t, name+": rounds until it is slow", r.slowAfter(c.rounds...), c.slowAfter)
		})
	}
}

func TestALinkThatIsStillSlowAfterItsWaitWaitsTwiceAsLong(t *testing.T) {
	onLagRig(t, twoEqualGateways, func(t *testing.T, r lagRig) {
		r.play(laggingRound, laggingRound, laggingRound, laggingRound)
		testnet.Want(t, "lines in the log", r.Logged("a path is slow"), 1)
		testnet.Sleep(14 * time.Second)
		testnet.Want(t, "slow after 14.8 s", r.isSlow(), true)
		testnet.Sleep(400 * time.Millisecond)
		testnet.Want(t, "slow after 15.2 s", r.isSlow(), false)
		testnet.Want(t, "rounds until it is slow again", r.slowAfter(laggingRound), 1)
		r.Cancel(r.awaited.Handle) // the wait ends on an idle link too
		testnet.Sleep(29900 * time.Millisecond)
		testnet.Want(t, "slow after 29.9 s", r.isSlow(), true)
		testnet.Sleep(100 * time.Millisecond)
		testnet.Want(t, "slow after 30 s", r.isSlow(), false)
	})
}

func TestASlowLinkWaitsNoLongerThanTheLongestRecoveryInterval(t *testing.T) {
	onLagRig(t, twoEqualGateways, func(t *testing.T, r lagRig) {
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Tunables.MaxRecoveryInterval = 2 * time.Second })
		r.play(laggingRound, laggingRound)
		testnet.Sleep(1900 * time.Millisecond)
		testnet.Want(t, "slow after 1.9 s", r.isSlow(), true)
		testnet.Sleep(100 * time.Millisecond)
		testnet.Want(t, "slow after 2 s", r.isSlow(), false)
	})
}

func TestAGatewayIsOneRivalAtMostAndOnlyIfItLeadsToAllOfTheLinksNets(t *testing.T) {
	// Counted once, the rival has had enough waits for a result only after every second round.
	rounds := slices.Repeat([]lagRound{{late: 12, rivals: 50}}, 4)
	for name, c := range map[string]struct {
		toSecondNet []nid.NID
		slowAfter   int
	}{
		"they share one net":        {nil, 4},
		"they share two":            {[]nid.NID{laggingGateway, rivalGateway}, 4},
		"the rival has another net": {[]nid.NID{rivalGateway}, 4},
		"the rival lacks one":       {[]nid.NID{laggingGateway}, 0},
	} {
		prepare := func(t *testing.T, r *testnet.Rig) {
			twoEqualGateways(t, r)
			testnet.Reconfigure(t, r.Node, testnet.Via(nid.MustParse("10.0.2.2@o2ib2").Net(), c.toSecondNet...))
		}
		onLagRig(t, prepare, func(t *testing.T, r lagRig) {
			testnet.Want(t, name+": rounds until it is slow", r.slowAfter(rounds...), c.slowAfter)
		})
	}
}

func TestALinkIsComparedWithEightRivalsAtMost(t *testing.T) {
	for earlierRivals, slowAfter := range map[int]int{7: 2, 8: 0} {
		prepare := func(t *testing.T, r *testnet.Rig) {
			for i := range earlierRivals {
				r.Describe(testnet.Router(testnet.NumberedNID(i)))
				testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, testnet.NumberedNID(i)))
			}
			r.Settle()
			testnet.SendMany(t, r.Node, beyondRival, earlierRivals, 0) // they take turns, so each is used
			twoEqualGateways(t, r)
		}
		onLagRig(t, prepare, func(t *testing.T, r lagRig) {
			testnet.Want(t, "rounds until it is slow", r.slowAfter(laggingRound, laggingRound), slowAfter)
		})
	}
}

func TestASiblingBecomesARivalAtTheFirstReviewAfterItsFirstUse(t *testing.T) {
	prepare := func(t *testing.T, r *testnet.Rig) {
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, laggingGateway, rivalGateway))
	}
	onLagRig(t, prepare, func(t *testing.T, r lagRig) {
		testnet.Want(t, "rounds until it is slow", r.slowAfter(laggingRound, laggingRound, laggingRound), 3)
	})
}
