package engine_test

import (
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
)

func TestASilentLinkIsClosedEarlyOnlyIfThatFreesARepeatableTransferAndLosesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		before func(*testnet.Rig) // on the link that has just fallen silent
		begun  lnet.PutOptions
		want   int
	}{
		"a repeatable transfer alone":        {func(*testnet.Rig) {}, repeatable, 1},
		"a transfer that is not repeatable":  {func(*testnet.Rig) {}, acked, 0},
		"beside a PUT that awaits its ACK":   {func(r *testnet.Rig) { r.Send(peer0, acked) }, repeatable, 0},
		"after a PUT that gets no ACK":       {func(r *testnet.Rig) { r.Send(peer0, lnet.PutOptions{}) }, repeatable, 0},
		"after a repeatable PUT with no ACK": {func(r *testnet.Rig) { r.Send(peer0, lnet.PutOptions{Repeatable: true}) }, repeatable, 1},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Swallows, peer0)
			c.before(r)
			r.Set(testnet.Stalls, peer0)
			r.Send(peer0, c.begun)
			testnet.Sleep(2 * time.Second)
			testnet.Want(t, name+": resets", len(r.Resets(peer0)), c.want)
		})
	}
}

func TestWhatHasNotLeftMovesOffASilentLink(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		free, bound := r.Send(peer0, acked), r.SendTo(pinned(), 0, acked)
		testnet.Sleep(time.Second)
		testnet.WantErr(t, "a PUT that may take any path", free.Err())
		testnet.WantErr(t, "one that names its source", bound.Err(), testnet.ErrPending)
		testnet.WantList(t, "messages on each rail", []int{len(r.Sent(peer0)), len(r.Sent(peer1))}, 2, 1)
		testnet.Want(t, "resends", r.Stats().Resends, 1)
		testnet.WantCounts(t, "failures", r.Stats().Failures, nil)
	})
}

func TestWhatAwaitsAnAnswerOverASilentLinkActsAsItsCallerHasAllowed(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		answer := r.Offer(lnet.Match{}, lnet.MD{Put: true})
		r.Send(peer0, lnet.PutOptions{CallerRetries: true, Answers: []lnet.Handle{answer.Handle}})
		once, again, retried := r.Send(peer0, acked), r.Send(peer0, repeatable), r.Send(peer0, lnet.PutOptions{Ack: true, CallerRetries: true})
		bound := r.SendTo(pinned(), 0, lnet.PutOptions{Ack: true, CallerRetries: true})
		testnet.Sleep(time.Second)
		testnet.WantErr(t, "a plain PUT", once.Err(), testnet.ErrPending)
		testnet.WantErr(t, "a repeatable one", again.Err())
		testnet.WantErr(t, "one whose caller retries", retried.Err(), lnet.ErrTimeout, lnet.ErrPathLost, lnet.ErrUncertain)
		testnet.WantErr(t, "the buffer for such a PUT's answer", answer.Err(), lnet.ErrTimeout, lnet.ErrPathLost)
		testnet.WantErr(t, "such a PUT that names its source", bound.Err(), testnet.ErrPending)
	})
}

func TestABegunRequestWhoseCallerRetriesGetsNoGraceOnASilentLink(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		put := r.Send(peer0, lnet.PutOptions{Ack: true, CallerRetries: true})
		testnet.Sleep(time.Second)
		testnet.WantErr(t, "the PUT", put.Err(), lnet.ErrTimeout, lnet.ErrPathLost, lnet.ErrUncertain)
	})
}

func TestWithoutHealthNothingMovesOffASilentLink(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		put := r.Send(peer0, repeatable)
		testnet.Sleep(2 * time.Second)
		testnet.WantErr(t, "the PUT", put.Err(), testnet.ErrPending)
	}, func(c *lnet.Config) { c.Tunables.HealthSensitivity = 0 })
}

func TestAQueuedRequestMovesEvenIfItsCallerWouldRetry(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		put := r.Send(peer0, lnet.PutOptions{Ack: true, CallerRetries: true})
		testnet.Sleep(2 * time.Second)
		testnet.WantErr(t, "the PUT", put.Err())
	})
}

func TestATransferThatHoldsAPutWithoutAnAckIsNotClosedForARepeatableOne(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, repeatable)
		r.Send(peer0, acked)
		testnet.Sleep(3 * time.Second)
		testnet.Want(t, "resets", len(r.Resets(peer0)), 0)
	})
}

func TestAnAnswerThatHasBegunKeepsASilentConnectionUnlessItIsAPings(t *testing.T) {
	for portal, resets := range map[uint32]int{testnet.Portal: 0, wire.PingPortal: 1} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Offer(lnet.Match{Bits: wire.PingMatchBits}, lnet.MD{Get: true, Truncate: true})
			r.Set(testnet.Stalls, peer0)
			get := testnet.PingFrom(peer0, own0)
			get.Portal = portal
			r.Deliver(peer0, get)
			r.Send(peer0, repeatable)
			testnet.Sleep(3 * time.Second)
			testnet.Want(t, fmt.Sprint("resets with a REPLY of portal ", portal), min(len(r.Resets(peer0)), 1), resets)
		})
	}
}
