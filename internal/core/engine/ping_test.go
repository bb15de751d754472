package engine_test

import (
	"testing"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
)

func TestAPingerBeyondARouterIsAnsweredEvenIfThePeerTableHasNoRoomForIt(t *testing.T) {
	for _, isFull := range []bool{false, true} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Connect(other0)
			if isFull {
				pretendPeerTableIsFull(r)
			}
			r.Deliver(other0, testnet.PingFrom(peer1, own0))
			testnet.Want(t, "answers", len(r.Sent(other0)), 1)
			testnet.Want(t, "it is known", r.NI(peer1).NID.IsValid(), !isFull)
			testnet.Want(t, "the limit is recorded", testnet.HasReached(r.Node, "peer_table"), isFull)
		})
	}
}

func TestAPushOverLoopbackIsAcknowledgedAndIgnored(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Connect(own0) // which makes the node a peer of itself
		description := testnet.MultiRail(own0, own1)
		to := engine.Target{NID: own0, Portal: wire.PingPortal, MatchBits: wire.PingMatchBits}
		_, err := monitor.Of(r.Node).Engine.Run(t.Context(), &engine.Request{Target: to, Type: wire.Put, Buffer: description.Bytes(), Answered: true}, nil)
		testnet.WantErr(t, "the push", err)
		testnet.Want(t, "the NID that it lists is learnt", r.NI(own1).NID.IsValid(), false)
	})
}

func TestAPingOnASideThatIsUpDoesNotHurryTheTestOfAQuietOne(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1, other1)
		r.Set(testnet.Stalls, peer1, other1)
		asked := func() int { return len(r.Pings(peer1)) + len(r.Pings(other1)) }
		for i := 0; i < 1000 && asked() == 0; i++ {
			testnet.Sleep(sched.Tick)
		}
		r.Deliver(peer0, testnet.PingFrom(peer0, own0))
		testnet.Want(t, "neighbours asked in the first step", asked(), 1)
	})
}
