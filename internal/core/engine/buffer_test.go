package engine_test

import (
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
)

func TestABufferThatIsCancelledInMidTransferWaitsForItsDriver(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 8), Put: true, Timeout: time.Second})
		m := r.Begin(peer0, testnet.Message(lnd.Put, peer0, own0, 2))
		r.Cancel(inbox.Handle)
		testnet.Want(t, "another PUT is taken", r.Deliver(peer0, testnet.Message(lnd.Put, peer0, own0, 2)), false)
		testnet.Sleep(400 * time.Millisecond)
		testnet.Want(t, "resets within the grace", len(r.Resets(peer0)), 0)
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "resets after it", len(r.Resets(peer0)), 1)
		testnet.WantErr(t, "while the driver has it", inbox.Err(), testnet.ErrPending)
		m.Owner.Done(lnd.Result{Err: testnet.ErrBroken})
		testnet.WantErr(t, "afterwards", inbox.Err(), lnet.ErrCanceled)
		testnet.Want(t, "events", len(inbox.Events()), 2)
	})
}

func TestOnlyTheLastOfABuffersTransfersEndsIt(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 8), Put: true, Threshold: 2})
		put := testnet.Message(lnd.Put, peer0, own0, 2)
		first, second := r.Begin(peer0, put), r.Begin(peer0, put)
		second.Owner.Done(lnd.Result{})
		testnet.WantErr(t, "after one", inbox.Err(), testnet.ErrPending)
		first.Owner.Done(lnd.Result{})
		testnet.WantErr(t, "after both", inbox.Err())
		testnet.Want(t, "events", len(inbox.Events()), 2)
	})
}

func TestABufferTakesOnlyWhatItAllows(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true})
		r.Offer(lnet.Match{Bits: 1, PID: lnd.DefaultPID, From: peer0, Partition: 1}, lnet.MD{Put: true})
		r.Deliver(peer0, testnet.Message(lnd.Get, peer0, own0, 0))
		testnet.Want(t, "replies from a buffer for PUTs", len(r.Sent(peer0)), 0)
		put := testnet.Message(lnd.Put, peer0, own0, 0)
		put.MatchBits = 1
		testnet.Want(t, "a PUT from the named process is taken", r.Deliver(peer0, put), true)
		_, err := r.Attach(testnet.Portal+1, lnet.Match{Bits: 2, Partition: 1}, lnet.MD{Put: true}, testnet.Ignore)
		testnet.Must(t, err)
		put.Portal++
		testnet.Want(t, "one for another portal is taken", r.Deliver(peer0, put), false)
	})
}
