package engine_test

import (
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// The clock may still be about to call a message whose deadline has passed, and would then cut off its successor.
func TestAMessageWhoseDeadlineHasPassedIsNotRecycled(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true})
		put := testnet.Message(wire.Put, peer0, own0, 0)
		first := r.Begin(peer0, put)
		first.Owner.Done(lnd.Result{}, nil)
		second := r.Begin(peer0, put)
		testnet.Want(t, "a message that ended in time is used again", second == first, true)
		testnet.Sleep(49 * time.Second)
		testnet.Want(t, "resets before the timeout", len(r.Resets(peer0)), 0)
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "resets after it", len(r.Resets(peer0)), 1)
		second.Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		third := r.Begin(peer0, put)
		testnet.Want(t, "one that was overdue is used again", third == second, false)
		third.Owner.Done(lnd.Result{}, nil)
	})
}

// A walk of the lane's queue may still hold such a message.
func TestAMessageThatAStallHasLookedAtIsNotRecycled(t *testing.T) {
	for wait, isRecycled := range map[time.Duration]bool{0: true, time.Second: false} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Connect(peer0)
			r.Set(testnet.Queues, peer0)
			r.Send(peer0, lnet.PutOptions{})
			first := r.Held(peer0)[0]
			testnet.Sleep(wait)
			r.Finish(peer0, lnd.Result{})
			r.Send(peer0, lnet.PutOptions{})
			testnet.Want(t, fmt.Sprint("used again after ", wait), r.Held(peer0)[0] == first, isRecycled)
		}, func(c *lnet.Config) { c.Interfaces[0].Credits = 2 })
	}
}

func TestAnAnswerThatThePeerDoesNotTakeTimesOut(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		source := r.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 8), Get: true, Threshold: 1})
		r.Deliver(peer0, testnet.Message(wire.Get, peer0, own0, 8))
		testnet.Sleep(49 * time.Second)
		testnet.WantErr(t, "before the timeout", source.Err(), testnet.ErrPending)
		testnet.Sleep(2 * time.Second)
		testnet.WantErr(t, "after it", source.Err(), lnet.ErrTimeout)
		testnet.Want(t, "resets", len(r.Resets(peer0)), 0)
	})
}

// delayPuts holds back each PUT on the tests' portal, in either direction.
func delayPuts(t *testing.T, r *testnet.Rig, delay time.Duration) {
	t.Helper()
	testnet.Must(t, r.AddFault(lnet.Fault{Types: []wire.Type{wire.Put}, Portals: []uint32{testnet.Portal}, Rate: 1, Delay: delay}))
}

// wantClockAtRest fails the test if the node goes on watching a deadline or a lane.
func wantClockAtRest(t *testing.T, r *testnet.Rig, when string) {
	t.Helper()
	clock := monitor.Of(r.Node).Engine.Clock
	testnet.Sleep(time.Second)
	before := clock.Now()
	testnet.Sleep(time.Second)
	testnet.Want(t, when+": the time for which the clock has ticked on", clock.Now()-before, 0)
}

func TestAMessageThatEndsJustAsTheClockComesForItIsLeftAlone(t *testing.T) {
	for name, step := range map[string]func(*lnd.Message){
		"expiry": engine.ExpireMessage, "cut-off": engine.CutOffMessage, "end of the delay": engine.UnparkMessage,
	} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Offer(lnet.Match{}, lnet.MD{Put: true, Truncate: true})
			delayPuts(t, r, time.Minute)
			arriving := r.Begin(peer0, oneWay(own0))
			testnet.Sleep(time.Second)
			arriving.Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
			step(arriving)
			wantClockAtRest(t, r, name)
			testnet.WantList(t, name+": resets and resumes", []int{len(r.Resets(peer0)), int(r.Resumes.Load())}, 0, 0)
		})
	}
}

func TestNothingIsWatchedOnceAForwardedMessageHasLeft(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Deliver(peer0, oneWay(peer1))
		testnet.Want(t, "messages for the next hop", len(r.Sent(peer1)), 1)
		wantClockAtRest(t, r, "afterwards")
	})
}

func TestADelayedRequestLeavesOnTimeAndThenWaitsLikeAnyOther(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		delayPuts(t, r, time.Second)
		testnet.Sleep(time.Second) // the clock rests, so its ticks count from the PUT
		began := time.Now()
		put := r.Send(peer0, acked)
		testnet.Sleep(3 * time.Second)
		testnet.Want(t, "its delay", r.Sent(peer0)[0].At.Sub(began), time.Second)
		r.Set(testnet.Answers, peer0)
		testnet.WantErr(t, "the PUT", put.Err())
	})
}

func TestClosingEndsADelay(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.AddFault(lnet.Fault{Types: []wire.Type{wire.Reply}, Rate: 1, Delay: time.Minute}))
		r.Deliver(peer0, testnet.PingFrom(peer0, own0))
		testnet.Want(t, "messages that are held", r.Stats().Messages, 1)
		began := time.Now()
		testnet.Must(t, r.Close(t.Context()))
		testnet.Want(t, "the node closes within two ticks", time.Since(began) <= 200*time.Millisecond, true)
	})
}

// A link's silence says nothing of a user process at the same NID.
func TestACanceledTransferOnASilentLinkGetsItsGraceOnlyIfItIsForAUserProcess(t *testing.T) {
	for name, c := range map[string]struct {
		to          lnet.Target
		earlyResets int
		cause       error
	}{
		"the node":       {pinned(), 1, lnet.ErrTimeout},
		"a user process": {toUser(peer0), 0, lnet.ErrCanceled},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Stalls, peer0)
			r.Send(peer0, acked)
			put := r.SendTo(c.to, 100, acked)
			testnet.Sleep(time.Second)
			r.Cancel(put.Handle)
			testnet.Sleep(400 * time.Millisecond)
			testnet.Want(t, name+": resets within the grace", len(r.Resets(peer0)), c.earlyResets)
			testnet.Sleep(500 * time.Millisecond)
			testnet.WantErr(t, name+": the cause of the reset", r.Resets(peer0)[0], c.cause)
		})
	}
}
