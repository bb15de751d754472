package monitor_test

import (
	"slices"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// reviewRig is [onTCPRails] with times in milliseconds since the test began. A link is first reviewed 500 ms after a send.
type reviewRig struct {
	*testnet.Rig
	peer  nid.NID
	began time.Time
}

func onReviewRig(t *testing.T, test func(*testing.T, reviewRig)) {
	t.Helper()
	onTCPRails(t, func(t *testing.T, r *testnet.Rig, peer nid.NID) {
		r.AcksKeepAlives.Store(true)
		r.Set(testnet.AnswersPings, peer)
		testnet.Sleep(2 * time.Second) // earlier reviews end
		r.Forget()
		test(t, reviewRig{r, peer, time.Now()})
	})
}

func (r reviewRig) until(ms int) {
	testnet.Sleep(time.Until(r.began.Add(time.Duration(ms) * time.Millisecond)))
}

func (r reviewRig) timeoutsAt(ms, count int) {
	r.until(ms)
	r.SetTimeouts(r.peer, count)
}

func (r reviewRig) isReset() bool { return len(r.Resets(r.peer)) > 0 }

// fullSizePings returns their times, rounded down to 100 ms.
func (r reviewRig) fullSizePings() (ms []int) {
	for _, s := range r.Pings(r.peer) {
		if s.FullSize {
			ms = append(ms, int(s.At.Sub(r.began).Milliseconds())/100*100)
		}
	}
	return ms
}

func TestALinkIsReviewedOnlyWhileItIsInUse(t *testing.T) {
	for name, c := range map[string]struct {
		awaitsAnswer bool
		stuckFrom    int
		isReset      bool
	}{
		"just after a send":          {false, 850, true},
		"once it is idle":            {false, 950, false},
		"while an answer is awaited": {true, 5050, true},
	} {
		onReviewRig(t, func(t *testing.T, r reviewRig) {
			r.Send(r.peer, lnet.PutOptions{Ack: c.awaitsAnswer})
			r.timeoutsAt(c.stuckFrom, 1)
			r.timeoutsAt(c.stuckFrom+500, 3)
			r.until(c.stuckFrom + 2000)
			testnet.Want(t, name+": reset", r.isReset(), c.isReset)
		})
	}
}

type socketDriver interface {
	lnd.Driver
	KeepAlive(wire.Process, time.Duration) bool
	Unacknowledged(wire.Process) (some bool, timeouts int)
}

// backloggedDriver has unacknowledged data even before its first timeout.
type backloggedDriver struct{ socketDriver }

func (d backloggedDriver) Unacknowledged(to wire.Process) (some bool, timeouts int) {
	_, timeouts = d.socketDriver.Unacknowledged(to)
	return true, timeouts
}

func TestAnIdleLinkIsReviewedWhileItsSocketsHoldUnacknowledgedData(t *testing.T) {
	onReviewRig(t, func(t *testing.T, r reviewRig) {
		ni := monitor.Of(r.Node).Engine.Topology().Local(tcpRails[0][0]).Host.(*engine.LocalNI)
		ni.Driver = backloggedDriver{ni.Driver.(socketDriver)}
		r.Send(r.peer, lnet.PutOptions{})
		r.timeoutsAt(5050, 1)
		r.timeoutsAt(5550, 3)
		r.until(7000)
		testnet.Want(t, "reset", r.isReset(), true)
	})
}

func TestALinkThatIsLostIsReviewedNoMore(t *testing.T) {
	onReviewRig(t, func(t *testing.T, r reviewRig) {
		r.Send(r.peer, lnet.PutOptions{})
		r.timeoutsAt(450, 1)
		r.timeoutsAt(550, 3)
		r.until(650)
		r.Set(testnet.Refuses, r.peer)
		r.Break(r.peer)
		r.until(2000)
		testnet.Want(t, "reset", r.isReset(), false)
	})
}

func TestTheLinkOfADeletedPeerIsReviewedNoMore(t *testing.T) {
	onReviewRig(t, func(t *testing.T, r reviewRig) {
		r.Send(r.peer, acked)
		r.until(150)
		testnet.Must(t, r.DeletePeer(r.peer))
		r.Forget()
		r.until(3000)
		testnet.Want(t, "pings", len(r.Pings(r.peer)), 0)
	})
}

func TestAnOverdueAnswerGetsNoPingOfFullSizeWhileOthersCome(t *testing.T) {
	onReviewRig(t, func(t *testing.T, r reviewRig) {
		r.Send(r.peer, acked)
		r.Set(testnet.Answers, r.peer)
		for ms := 250; ms <= 2050; ms += 200 {
			r.until(ms)
			r.Send(r.peer, acked)
		}
		r.until(3000)
		testnet.WantList(t, "pings of full size", r.fullSizePings(), 2500)
	})
}

func TestTheGapBetweenPingsOfFullSizeIsForgottenAfterTwiceItsLength(t *testing.T) {
	// After the ping at 1700 the gap is 2 s.
	for againAt, want := range map[int][]int{
		5200: {500, 1700, 5700, 9700},
		5300: {500, 1700, 5800, 7000, 9000},
	} {
		onReviewRig(t, func(t *testing.T, r reviewRig) {
			request := r.Send(r.peer, acked)
			r.until(2000)
			r.Cancel(request.Handle)
			r.until(againAt)
			r.Send(r.peer, acked)
			r.until(10_000)
			testnet.WantList(t, "pings of full size", r.fullSizePings(), want...)
		})
	}
}

func TestAnOverduePingIsFollowedByOneOfFullSize(t *testing.T) {
	onReviewRig(t, func(t *testing.T, r reviewRig) {
		r.Set(testnet.Swallows, r.peer)
		r.Send(r.peer, lnet.PutOptions{Ack: true})
		r.until(3000)
		if got, want := r.fullSizePings(), []int{500}; !slices.Equal(got, want) { // the small one has left at 200
			t.Errorf("pings of full size at %v ms, want %v", got, want)
		}
		testnet.Want(t, "reset without a stuck socket", r.isReset(), false)
		r.Break(r.peer)
		r.until(4000)
		testnet.Want(t, "warnings that name the MTU", r.Logged("loses large packets"), 0)
	})
}

func TestAnAnswerThatStopsHalfwayGetsPingsOfFullSizeUntilItEnds(t *testing.T) {
	onReviewRig(t, func(t *testing.T, r reviewRig) {
		r.Fetch(r.peer, lnet.GetOptions{})
		r.until(50)
		reply := r.Begin(r.peer, testnet.ResponseTo(&r.Sent(r.peer)[0].Header))
		r.until(1500)
		testnet.Want(t, "pings of full size", len(r.fullSizePings()), 1)
		reply.Owner.Done(lnd.Result{}, nil)
		r.until(10_000)
		testnet.Want(t, "pings of full size after its end", len(r.fullSizePings()), 1)
	})
}
