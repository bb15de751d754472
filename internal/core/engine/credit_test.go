package engine_test

import (
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// cacheCredits has some messages for a peer in flight at once, so that its partition then has their credits at hand.
// It leaves the peer taking nothing.
func cacheCredits(r *testnet.Rig, to nid.NID, count int) {
	r.Connect(to)
	r.Set(testnet.Queues, to)
	sendSome(r, to, count, lnet.PutOptions{})
	r.Finish(to, lnd.Result{})
}

func TestAProbeTakesNoneOfTheCreditsThatAreAtHand(t *testing.T) {
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		cacheCredits(w.Rig, peer0, 1)
		w.probe(peer0)
		testnet.Want(t, "messages in the driver", len(w.Held(peer0)), 1)
		testnet.WantList(t, "credits of the peer and the interface", []int{w.NI(peer0).Credits.Available, w.Interfaces()[1].Credits.Available}, 8, 4)
	}, fourCredits)
}

func TestAnInterfaceCreditAtHandDoesNotReplaceThePeers(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		for i := range testnet.RigPartitions {
			cacheCredits(r, testnet.NumberedNID(i), 2)
		}
		r.Connect(peer0)
		r.Set(testnet.Queues, peer0)
		sendSome(r, peer0, 12, acked)
		testnet.Want(t, "messages in the driver", len(r.Held(peer0)), 8)
	})
}

func TestAnUnconnectedPeerLeavesHalfOfTheInterfacesCreditsEvenIfAllAreAtHand(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		cacheCredits(r, peer0, 4)
		r.Break(peer0)
		sendSome(r, peer0, 4, acked)
		testnet.Want(t, "messages in the driver", len(r.Held(peer0)), 4)
		testnet.Want(t, "the interface's credits", r.Interfaces()[1].Credits.Available, 2)
	}, fourCredits)
}

func TestAMessageThatEndsWhileItWaitsForTheInterfaceReturnsOnlyItsPeersCredit(t *testing.T) {
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		cacheCredits(w.Rig, peer0, 1)
		cacheCredits(w.Rig, other0, 1)
		w.restart()
		w.Send(other0, acked)
		put := w.Send(peer0, acked)
		w.Cancel(put.Handle)
		w.until(1)
		testnet.WantErr(t, "the PUT", put.Err(), lnet.ErrCanceled)
		testnet.WantList(t, "credits of the peer and the interface", []int{w.NI(peer0).Credits.Available, w.Interfaces()[1].Credits.Available}, 8, 0)
	}, func(c *lnet.Config) { c.Interfaces[0].Credits = 1 })
}

func TestAnAnswersTimeoutIncludesItsWaitForCredits(t *testing.T) {
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		w.Connect(peer0)
		w.Set(testnet.Queues, peer0)
		w.restart()
		sendSome(w.Rig, peer0, 8, lnet.PutOptions{})
		w.Deliver(peer0, testnet.PingFrom(peer0, own0))
		w.until(30)
		w.Finish(peer0, lnd.Result{})
		for _, c := range []struct{ tick, want int }{{39, 1}, {43, 0}} {
			w.until(c.tick)
			testnet.Want(t, fmt.Sprint("answers in the driver at tick ", c.tick), len(w.Held(peer0)), c.want)
		}
	}, func(c *lnet.Config) { c.Timeout = 4 * time.Second })
}
