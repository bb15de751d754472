package engine_test

import (
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
)

// answerAddress has a request arrive from peer0, and returns where to answer it.
func answerAddress(r *testnet.Rig) lnet.Target {
	inbox := r.Offer(lnet.Match{}, lnet.MD{Put: true, NoAck: true})
	r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0))
	return inbox.Events()[0].ReplyTo(testnet.Portal, 0)
}

func TestAnAnswerMakesADeletedPeerKnownAgain(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		to := answerAddress(r)
		testnet.Must(t, r.DeletePeer(peer0))
		testnet.WantErr(t, "the answer", r.SendTo(to, 0, lnet.PutOptions{}).Err())
		testnet.Want(t, "the known NID", r.NI(peer0).NID, peer0)
	})
}

func TestOnlyABulkAnswerLeavesThePartitionThatItNames(t *testing.T) {
	const bulk = 64 << 10
	for name, c := range map[string]struct {
		isAnswer         bool
		size, partitions int
	}{
		"a small answer": {true, bulk - 1, 1},
		"a bulk answer":  {true, bulk, testnet.RigPartitions},
		"a bulk request": {false, bulk, 1},
	} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			to := answerAddress(r)
			if !c.isAnswer {
				to = lnet.Target{NID: peer0, Portal: testnet.Portal, Partition: to.Partition}
			}
			r.Driver(peer0).Host.Place(testnet.Process(peer0), testnet.RigPartitions-1) // a connection in each partition
			used := map[int]bool{}
			for i := range testnet.RigPartitions {
				r.SendTo(to, c.size, lnet.PutOptions{})
				used[r.Sent(peer0)[i].Partition] = true
			}
			testnet.Want(t, name+": partitions used", len(used), c.partitions)
		})
	}
}
