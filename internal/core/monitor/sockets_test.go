package monitor_test

import (
	"slices"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

var tcpRails = [2][]nid.NID{testnet.NIDs("10.0.0.1@tcp", "10.0.1.1@tcp1"), testnet.NIDs("10.0.0.2@tcp", "10.0.1.2@tcp1")}

// onTCPRails is [testnet.OnRails] on tcp.
func onTCPRails(t *testing.T, test func(*testing.T, *testnet.Rig, nid.NID)) {
	t.Helper()
	testnet.OnRig(t, tcpRails[0], func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.MultiRail(tcpRails[1]...))
		for range 2 {
			r.Send(tcpRails[1][0], lnet.PutOptions{Ack: true})
			testnet.Sleep(time.Second)
		}
		r.Forget()
		test(t, r, tcpRails[1][0])
	}, testnet.Rules(lnet.Rule{Source: testnet.NIDPattern("tcp")}))
}

func TestOnlyASocketThatStaysStuckWhileSmallPacketsPassEndsALink(t *testing.T) {
	for name, c := range map[string]struct {
		timeouts   []int // one for each half second
		passesFrom int
		isReset    bool
	}{
		"three timeouts":                       {[]int{1, 2, 3}, 0, true},
		"two":                                  {[]int{1, 2, 2, 2}, 0, false},
		"an outage":                            {[]int{1, 2, 3, 4}, 9, false},
		"an outage that ends before a new try": {[]int{1, 2, 3, 3, 3}, 3, false},
		"three, after some that have passed":   {[]int{1, 0, 1, 2, 3, 4}, 0, false},
		"five, after some that have passed":    {[]int{1, 0, 1, 3, 5}, 0, true},
	} {
		onTCPRails(t, func(t *testing.T, r *testnet.Rig, peer nid.NID) {
			for i, count := range c.timeouts {
				r.AcksKeepAlives.Store(i >= c.passesFrom)
				r.SetTimeouts(peer, count)
				r.Send(peer, lnet.PutOptions{})
				testnet.Sleep(500 * time.Millisecond)
			}
			testnet.Want(t, name+": reset", len(r.Resets(peer)) > 0, c.isReset)
		})
	}
}

func TestAnOverdueAnswerGetsEverFewerPingsOfFullSize(t *testing.T) {
	onTCPRails(t, func(t *testing.T, r *testnet.Rig, peer nid.NID) {
		r.Set(testnet.AnswersPings, peer)
		r.Send(peer, lnet.PutOptions{Ack: true})
		testnet.Sleep(45 * time.Second)
		fullSize := slices.DeleteFunc(r.Pings(peer), func(s testnet.Sent) bool { return !s.FullSize })
		testnet.Want(t, "pings of full size", len(fullSize), 6)
		testnet.Want(t, "resets", len(r.Resets(peer)), 0)
	})
}

func TestASocketsLastTryHasTimeToBeAcknowledged(t *testing.T) {
	onReviewRig(t, func(t *testing.T, r reviewRig) {
		r.Send(r.peer, lnet.PutOptions{})
		r.timeoutsAt(450, 1)
		r.timeoutsAt(550, 3)
		r.until(950) // the try is seen at 600, and the sibling is pinged 300 ms later
		testnet.Want(t, "reset before the look that follows", r.isReset(), false)
		r.until(1050)
		testnet.Want(t, "reset after that", r.isReset(), true)
	})
}

func TestTimeoutsFromBeforeTheFirstKeepaliveEndNoLink(t *testing.T) {
	onReviewRig(t, func(t *testing.T, r reviewRig) {
		r.Send(r.peer, lnet.PutOptions{})
		r.timeoutsAt(550, 3) // the first review has seen none
		r.until(3050)
		testnet.Want(t, "reset without a further try", r.isReset(), false)
		r.timeoutsAt(3050, 4)
		r.until(3550)
		testnet.Want(t, "reset after one", r.isReset(), true)
	})
}

func TestAStuckSocketEndsNoLinkUntilASiblingIsHeard(t *testing.T) {
	onReviewRig(t, func(t *testing.T, r reviewRig) {
		r.Send(r.peer, lnet.PutOptions{})
		r.Set(testnet.Queues, tcpRails[1][1])
		r.timeoutsAt(450, 1)
		r.timeoutsAt(550, 3)
		r.until(1250)
		testnet.Want(t, "reset while the sibling is quiet", r.isReset(), false)
		r.Set(testnet.Answers, tcpRails[1][1])
		r.until(1350)
		testnet.Want(t, "reset once it has answered", r.isReset(), true)
	})
}

func TestTimeoutsThatHavePassedExcuseALinkForAMinute(t *testing.T) {
	onReviewRig(t, func(t *testing.T, r reviewRig) {
		r.Send(r.peer, lnet.PutOptions{})
		r.timeoutsAt(450, 1)
		r.timeoutsAt(550, 0)
		r.until(59_000)
		r.Send(r.peer, lnet.PutOptions{})
		r.timeoutsAt(59_450, 1)
		r.timeoutsAt(59_550, 3)
		r.until(60_650) // the sibling is pinged as the minute ends
		testnet.Want(t, "reset before the look that follows", r.isReset(), false)
		r.until(60_750)
		testnet.Want(t, "reset after that", r.isReset(), true)
	})
}
