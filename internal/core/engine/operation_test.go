package engine_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

func TestACancelledRequestIsTakenBackOrCutOff(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0, other0)
		r.Set(testnet.Queues, peer0)
		r.Set(testnet.Stalls, other0)
		queued, begun := r.Send(peer0, acked), r.Send(other0, acked)
		r.Cancel(queued.Handle)
		r.Cancel(begun.Handle)
		r.Settle()
		testnet.WantErr(t, "the queued PUT", queued.Err(), lnet.ErrCanceled)
		testnet.Sleep(400 * time.Millisecond)
		testnet.WantErr(t, "the other, within its grace", begun.Err(), testnet.ErrPending)
		testnet.Sleep(600 * time.Millisecond)
		testnet.WantErr(t, "after its grace", begun.Err(), lnet.ErrCanceled, lnet.ErrUncertain)
		testnet.WantList(t, "resets", []int{len(r.Resets(peer0)), len(r.Resets(other0))}, 0, 1)
		testnet.Want(t, "the cause of the reset", errors.Is(r.Resets(other0)[0], lnet.ErrCanceled), true)
		testnet.Want(t, "the interface's health", r.Interfaces()[1].Health.Value, lnet.MaxHealth)
	})
}

func TestATransferThatEndsWithinItsGraceKeepsItsConnection(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Set(testnet.Stalls, peer0)
		put := r.Send(peer0, acked)
		r.Cancel(put.Handle)
		testnet.Sleep(300 * time.Millisecond)
		r.Set(testnet.Swallows, peer0)
		testnet.WantErr(t, "the PUT", put.Err(), lnet.ErrCanceled, lnet.ErrUncertain)
		testnet.Sleep(time.Minute)
		testnet.Want(t, "resets", len(r.Resets(peer0)), 0)
	})
}

func TestAnOperationEndsAtItsTimeoutWhereverItStands(t *testing.T) {
	for behaviour, want := range map[testnet.Behaviour]struct {
		errs     []error
		missed   uint64
		failures map[lnet.Failure]uint64
	}{
		testnet.Swallows: {[]error{lnet.ErrTimeout, lnet.ErrUncertain}, 1, nil},
		testnet.Queues:   {[]error{lnet.ErrTimeout}, 0, map[lnet.Failure]uint64{lnet.LocalTimeout: 1}},
		testnet.Stalls:   {[]error{lnet.ErrTimeout, lnet.ErrUncertain}, 0, map[lnet.Failure]uint64{lnet.NetworkTimeout: 1}},
	} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Connect(peer0)
			r.Set(behaviour, peer0)
			put := r.Send(peer0, lnet.PutOptions{Ack: true, Timeout: 2 * time.Second})
			testnet.Sleep(1900 * time.Millisecond)
			testnet.WantErr(t, "before the timeout", put.Err(), testnet.ErrPending)
			testnet.Sleep(1200 * time.Millisecond)
			testnet.WantErr(t, "after it", put.Err(), want.errs...)
			testnet.Want(t, "missed responses", r.Stats().ResponseTimeouts, want.missed)
			testnet.WantCounts(t, "failures", r.Stats().Failures, want.failures)
		})
	}
}

func TestTheFirstCauseOfAnOperationsEndIsKept(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		get := r.Fetch(peer0, lnet.GetOptions{Timeout: 200 * time.Millisecond})
		reply := r.Begin(peer0, testnet.ResponseTo(&r.Sent(peer0)[0].Header))
		r.Cancel(get.Handle)
		testnet.Sleep(450 * time.Millisecond)
		testnet.WantErr(t, "while the reply arrives", get.Err(), testnet.ErrPending)
		testnet.Sleep(time.Second)
		testnet.Want(t, "resets", len(r.Resets(peer0)), 1)
		reply.Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		testnet.WantErr(t, "in the end", get.Err(), lnet.ErrCanceled, lnet.ErrUncertain)
		testnet.Want(t, "missed responses", r.Stats().ResponseTimeouts, 0)
	})
}

func TestAHandleThatHasEndedNamesNothing(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		first := r.Send(peer0, acked)
		r.Set(testnet.Swallows, peer0)
		second := r.Send(peer0, acked) // it takes the place of the first
		r.Cancel(first.Handle)
		r.Cancel(lnet.Handle{})
		r.Deliver(peer0, testnet.ResponseTo(&r.Sent(peer0)[0].Header))
		testnet.WantErr(t, "the second PUT", second.Err(), testnet.ErrPending)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropStale: 1})
	})
}

func TestEachOfManyOperationsFindsItsResponse(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		puts := sendSome(r, peer0, 600, acked)
		for i, sent := range slices.Backward(r.Sent(peer0)) {
			r.Deliver(peer0, testnet.ResponseTo(&sent.Header))
			testnet.WantErr(t, "a PUT that has its ACK", puts[i].Err())
		}
	})
}

func TestAnOperationThatIsCancelledWhileConnectingSaysSo(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		cancelled, closed := r.Send(peer0, acked), r.Send(peer0, acked)
		r.Cancel(cancelled.Handle)
		testnet.Must(t, r.Close(t.Context()))
		testnet.Want(t, "the cancelled one", strings.Contains(cancelled.Err().Error(), "still connecting"), true)
		testnet.Want(t, "the one that the node's end has ended", closed.Err(), lnet.ErrClosed)
	})
}

func TestCloseGivesAnAnswerOnItsWayOneSecond(t *testing.T) {
	for takenAfter, want := range map[time.Duration]time.Duration{300 * time.Millisecond: 300 * time.Millisecond, 2 * time.Second: time.Second} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Queues, peer0)
			r.Deliver(peer0, testnet.PingFrom(peer0, own0))
			defer time.AfterFunc(takenAfter, func() { r.Set(testnet.Answers, peer0) }).Stop()
			began := time.Now()
			testnet.Must(t, r.Close(t.Context()))
			testnet.Want(t, "the time that Close takes", time.Since(began).Round(100*time.Millisecond), want)
			r.Settle()
		})
	}
}

// errLostInFlight is a failure for which the path is to blame.
var errLostInFlight = &lnd.ConnError{Stage: lnd.StageEstablished, Err: testnet.ErrBroken}

// startAsMonitor starts a request that only the monitor can make, and returns where its error will be.
func startAsMonitor(t *testing.T, r *testnet.Rig, request *engine.Request) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	_, err := monitor.Of(r.Node).Engine.Start(request, nil, func(e lnet.Event) { result <- e.Err })
	testnet.Must(t, err)
	r.Settle()
	return result
}

func TestOnlyOperationsThatAskForAResponseCountAsAwaiting(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		r.Send(peer0, lnet.PutOptions{})
		r.Send(peer0, acked)
		r.Fetch(peer0, lnet.GetOptions{})
		testnet.Want(t, "while they are queued", r.Stats().Awaiting, 2)
		r.Set(testnet.Answers, peer0)
		testnet.Want(t, "once they have ended", r.Stats().Awaiting, 0)
	})
}

func TestAnswersThatNameNoBufferAreIgnored(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, other0)
		operation := r.Send(other0, acked)
		put := r.Send(peer0, lnet.PutOptions{Answers: []lnet.Handle{{}, operation.Handle}})
		r.Break(peer0)
		testnet.WantErr(t, "the PUT", put.Err())
		testnet.WantErr(t, "the operation that it names", operation.Err(), testnet.ErrPending)
	})
}

func TestOnlyAnOperationThatGetsItsResponseCountsAsAnAnswerOfItsLink(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Send(peer0, acked)
		r.Set(testnet.Swallows, peer0)
		put := r.Send(peer0, acked)
		wantAnswersOfPeer(t, r, "with one PUT of two acknowledged", 1, 1)
		r.Cancel(put.Handle)
		wantAnswersOfPeer(t, r, "with the other cancelled", 0, 1)
	})
}

func TestAPeerMayTruncateAPush(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		to := lnet.Target{NID: peer0, Portal: wire.PingPortal, MatchBits: wire.PingMatchBits}
		result := startAsMonitor(t, r, &engine.Request{Target: to, Type: wire.Put, Buffer: make([]byte, 100), Answered: true})
		ack := testnet.ResponseTo(&r.Pushes(peer0)[0].Header)
		ack.Count /= 2
		r.Deliver(peer0, ack)
		testnet.WantErr(t, "the push", <-result)
	})
}

func TestALateTimeoutOfAnOperationEndsNoOtherAndIsNotCounted(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		old := r.Send(peer0, lnet.PutOptions{Ack: true, Timeout: time.Second})
		testnet.Sleep(2 * time.Second)
		next := r.Send(peer0, acked)
		engine.ExpireLate(old.Handle)
		r.Settle()
		testnet.WantErr(t, "the next PUT", next.Err(), testnet.ErrPending)
		testnet.Want(t, "missed responses", r.Stats().ResponseTimeouts, 1)
	})
}

func TestLateNewsOfALostLinkEndsOnlyTheOperationThatStillWaitsOnIt(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(other0)
		old := r.Send(peer0, acked)
		r.Set(testnet.Swallows, peer0)
		next := r.Send(peer0, acked) // it takes the place of the old one
		engine.LoseAnswerLate(old.Handle, linkForAnswers(r, peer0), testnet.ErrBroken)
		engine.LoseAnswerLate(next.Handle, linkForAnswers(r, other0), testnet.ErrBroken)
		r.Settle()
		testnet.WantErr(t, "after news of another operation, and of another link", next.Err(), testnet.ErrPending)
		engine.LoseAnswerLate(next.Handle, linkForAnswers(r, peer0), testnet.ErrBroken)
		r.Settle()
		testnet.WantErr(t, "after news of its own", next.Err(), testnet.ErrBroken, lnet.ErrUncertain)
	})
}

func TestACancelledRequestIsNotResent(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		put := r.Send(peer0, repeatable)
		r.Cancel(put.Handle)
		r.Finish(peer0, lnd.Result{Err: errLostInFlight})
		testnet.WantErr(t, "the PUT", put.Err(), lnet.ErrCanceled, lnet.ErrUncertain)
		testnet.Want(t, "messages on the other rail", len(r.Sent(peer1)), 0)
	})
}

func TestAGetIsNotResentWhileItsDriverStillHasTheFirstRequest(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		get := r.Fetch(peer0, lnet.GetOptions{Repeatable: true, Exact: true})
		r.Begin(peer0, testnet.ResponseTo(&r.Sent(peer0)[0].Header)).Owner.Done(lnd.Result{Err: errLostInFlight}, nil)
		r.Settle()
		testnet.Want(t, "messages on the other rail", len(r.Sent(peer1)), 0)
		testnet.WantErr(t, "while the driver has its buffer", get.Err(), testnet.ErrPending)
		r.Finish(peer0, lnd.Result{})
		testnet.Want(t, "events afterwards", len(get.Events()), 1)
	})
}

func TestARequestThatLeavesASilentLinkSeesWhatHasHappenedMeanwhile(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*testnet.Rig, lnet.Handle)
		want      []error
		sent      []int // on each rail, and as resends
	}{
		"nothing":         {func(*testnet.Rig, lnet.Handle) {}, nil, []int{0, 1, 1}},
		"it is cancelled": {(*testnet.Rig).Cancel, []error{lnet.ErrCanceled}, []int{0, 0, 0}},
		"the other interface goes down": {func(r *testnet.Rig, _ lnet.Handle) {
			r.Driver(own1).Host.LinkChanged(testnet.ErrBroken)
		}, nil, []int{1, 0, 0}},
		"all interfaces go down": {func(r *testnet.Rig, _ lnet.Handle) {
			r.Driver(own0).Host.LinkChanged(testnet.ErrBroken)
			r.Driver(own1).Host.LinkChanged(testnet.ErrBroken)
		}, []error{testnet.ErrBroken}, []int{0, 0, 0}},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			resume := pauseDeferredWork(t, r)
			r.Set(testnet.Queues, peer0)
			put := r.Send(peer0, acked)
			monitor.Of(r.Node).Engine.MarkSuspect(linkForAnswers(r, peer0))
			r.Set(testnet.Answers, peer0)
			c.meanwhile(r, put.Handle)
			r.Forget()
			resume()
			testnet.WantErr(t, name, put.Err(), c.want...)
			testnet.WantList(t, name+": messages on each rail, and resends", []int{len(r.Sent(peer0)), len(r.Sent(peer1)), int(r.Stats().Resends)}, c.sent...)
		})
	}
}

func TestARecoveryPingIsNotTriedOnItsOwnLinkAgain(t *testing.T) {
	for isRecovery, tries := range map[bool]int{false: 2, true: 1} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Queues, peer0)
			to := lnet.Target{NID: peer0, Source: own0, Portal: wire.PingPortal, MatchBits: 1} // the monitor's own pings have other bits
			startAsMonitor(t, r, &engine.Request{Target: to, Type: wire.Get, Answered: true, SkipsCredits: isRecovery})
			r.Finish(peer0, lnd.Result{Err: errLostInFlight, Unsent: true})
			pings := slices.DeleteFunc(r.Pings(peer0), func(s testnet.Sent) bool { return s.MatchBits != to.MatchBits })
			testnet.Want(t, fmt.Sprint("tries, with recovery ", isRecovery), len(pings), tries)
		})
	}
}

func TestARequestIsRepeatedOnlyOverALinkThatAnswers(t *testing.T) {
	for standby, repeats := range map[testnet.Behaviour]uint64{testnet.Answers: 1, testnet.Refuses: 0} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			if standby == testnet.Refuses {
				r.Set(standby, peer1)
				r.Break(peer1)
			}
			r.Set(testnet.Swallows, peer0)
			r.Send(peer0, repeatable)
			monitor.Of(r.Node).Engine.MarkSuspect(linkForAnswers(r, peer0))
			r.Settle()
			testnet.Want(t, "resends", r.Stats().Resends, repeats)
		})
	}
}

// queueFiller stands for a message that waits for a peer's credit, and costs much less.
type queueFiller struct{}

func (queueFiller) Grant(credits.Credit) {}

func TestARequestIsNotResentIntoAFullQueue(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		put := r.Send(peer0, repeatable)
		var cache credits.Cache[credits.Credit]
		cache.Init(new(lock.Mutex))
		budget, tickets := &linkForAnswers(r, peer1).Remote.State.Credits, make([]credits.Ticket[credits.Credit], 8+65_536)
		for i := range tickets {
			budget.Take(&cache, &tickets[i], queueFiller{})
		}
		r.Finish(peer0, lnd.Result{Err: errLostInFlight})
		testnet.WantErr(t, "the PUT", put.Err(), testnet.ErrBroken, lnet.ErrUncertain, lnet.ErrPathLost)
		testnet.Want(t, "the limit is recorded", testnet.HasReached(r.Node, "peer_queue"), true)
	})
}
