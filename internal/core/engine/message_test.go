package engine_test

import (
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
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
