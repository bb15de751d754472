package engine_test

import (
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
)

func TestAPeerOwesASignOfLifeForAnArrivalOnlyOnceThatIsNotParked(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true, Truncate: true})
		delayPuts(t, r, time.Second)
		arriving := r.Begin(peer0, oneWay(own0))
		testnet.Sleep(900 * time.Millisecond)
		testnet.Want(t, "pings while the node holds the message back", len(r.Pings(peer0)), 0)
		testnet.Sleep(time.Second)
		testnet.Want(t, "the peer is pinged once it does not go on", len(r.Pings(peer0)) > 0, true)
		arriving.Owner.Done(lnd.Result{}, nil)
	})
}

func TestOnlyAPayloadThatHasArrivedGivesItsSenderHealthBack(t *testing.T) {
	for err, want := range map[error]int{nil: 600, testnet.ErrBroken: 500} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Offer(lnet.Match{}, lnet.MD{Put: true, Truncate: true})
			arriving := r.Begin(peer0, oneWay(own0))
			testnet.Must(t, r.SetHealth(peer0, 500))
			arriving.Owner.Done(lnd.Result{Err: err}, nil)
			testnet.Want(t, fmt.Sprint("its health after the error ", err), r.NI(peer0).Health.Value, want)
		})
	}
}

func TestAnArrivalThatEndsWhileParkedDoesNotParkTheNext(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true, Truncate: true})
		delayPuts(t, r, time.Second)
		first := r.Begin(peer0, oneWay(own0))
		testnet.Want(t, "the first is parked", first.Parked.Load(), true)
		first.Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		r.DeleteFaults(func(lnet.Fault) bool { return true })
		next := r.Begin(peer0, oneWay(own0))
		testnet.Want(t, "the next is parked", next.Parked.Load(), false)
		next.Owner.Done(lnd.Result{}, nil)
	})
}
