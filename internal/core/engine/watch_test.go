package engine_test

import (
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
