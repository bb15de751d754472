package engine_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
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
