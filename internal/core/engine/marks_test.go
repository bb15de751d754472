package engine_test

import (
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

func TestAHandleWithoutAMarkMustMatchInItsHighHalfToo(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		put := r.Send(peer0, acked)
		ack := testnet.ResponseTo(&r.Sent(peer0)[0].Header)
		for _, difference := range []uint64{1 << 32, 1 << 40} {
			ofEarlierLife := ack
			ofEarlierLife.Handle.Instance ^= difference
			r.Deliver(peer0, ofEarlierLife)
		}
		testnet.WantErr(t, "after ACKs for earlier lives", put.Err(), testnet.ErrPending)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropStale: 2})
		r.Deliver(peer0, ack)
		testnet.WantErr(t, "after its own", put.Err())
	})
}
