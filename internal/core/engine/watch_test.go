package engine_test

import (
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestAFlowThatAsksForNoAnswerIsConfirmedByPings(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Send(peer0, lnet.PutOptions{})
		testnet.Sleep(time.Second)
		testnet.Want(t, "pings after one PUT", len(r.Pings(peer0)), 0)
		r.Set(testnet.Swallows, peer0)
		for range 30 {
			r.Send(peer0, lnet.PutOptions{})
			testnet.Sleep(50 * time.Millisecond)
		}
		testnet.Want(t, "the flow has moved to the other rail", len(r.Sent(peer1)) > 0, true)
	})
}

func TestALinkThatAnswersOrHasNoSiblingIsNotPinged(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.AnswersPings, peer0)
		r.Send(peer0, acked)
		for range 40 {
			r.Deliver(peer0, testnet.PingFrom(peer0, own0))
			testnet.Sleep(50 * time.Millisecond)
		}
		testnet.Want(t, "pings of a peer that is heard", len(r.Pings(peer0)), 0)
	})
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, acked)
		testnet.Sleep(5 * time.Second)
		testnet.Want(t, "pings of a peer with one path", len(r.Pings(peer0)), 0)
	})
}

func TestARequestThatHasUsedUpItsResendsKeepsItsConnection(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, repeatable)
		testnet.Sleep(3 * time.Second)
		testnet.Want(t, "resets", len(r.Resets(peer0)), 0)
	}, func(c *lnet.Config) { c.Tunables.Retries = 0 })
}

func TestASilentLinkThatHoldsNothingToRepeatKeepsItsConnection(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		r.Send(peer0, repeatable)
		testnet.Sleep(3 * time.Second)
		testnet.WantList(t, "resets, and copies on the other rail", []int{len(r.Resets(peer0)), len(r.Sent(peer1))}, 0, 1)
	})
}

func TestATransferThatCannotMoveKeepsItsConnection(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.SendTo(pinned(), 0, repeatable)
		testnet.Sleep(3 * time.Second)
		testnet.Want(t, "resets", len(r.Resets(peer0)), 0)
	})
}

func TestAUserProcessOwesItsNodesLinkNothing(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		for range 20 {
			r.SendTo(toUser(peer0), 0, acked)
			testnet.Sleep(100 * time.Millisecond)
		}
		testnet.Want(t, "pings of the node", len(r.Pings(peer0)), 0)
	})
}

func TestALargeTransferIsASignOfLifeAndASmallOneIsNot(t *testing.T) {
	for size, isPinged := range map[int]bool{100: true, 1 << 20: false} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			for range 10 {
				r.SendTo(testnet.Target(peer0, 0), size, lnet.PutOptions{})
				testnet.Sleep(100 * time.Millisecond)
			}
			testnet.Want(t, fmt.Sprint("a one-way flow is pinged, at size ", size), len(r.Pings(peer0)) > 0, isPinged)
		})
	}
}

func TestAPingOfAPathPassesTheQueue(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		for range 10 {
			r.SendTo(pinned(), 0, acked)
		}
		testnet.Sleep(500 * time.Millisecond)
		testnet.Want(t, "pings that the driver has", len(r.Pings(peer0)), 1)
	})
}
