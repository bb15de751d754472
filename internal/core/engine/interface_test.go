package engine_test

import (
	"errors"
	"reflect"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestDeletingAPeerDisturbsNeitherItsConnectionNorItsMessages(t *testing.T) {
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		a, b := network.Start(t, 0, testnet.Transient), network.Start(t, 1, testnet.Transient)
		testnet.Must(t, b.SetLazy(testnet.Portal, true))
		results := make(chan error, 2)
		for bits := range uint64(2) {
			_, err := a.StartPut(testnet.Target(network.NID(1), bits), nil, lnet.PutOptions{Ack: true, Timeout: time.Hour}, func(e lnet.Event) { results <- e.Err })
			testnet.Must(t, err)
		}
		testnet.Eventually(t, "both PUTs have left", func() bool { return a.Stats().Sent.Put == 2 })
		testnet.Must(t, a.DeletePeer(network.NID(1)))
		if _, known := a.Peer(network.NID(1)); known {
			t.Error("the peer is still listed, want it gone")
		}
		testnet.Attach(t, b, 0, lnet.MD{Put: true})
		testnet.Must(t, <-results)
		if p, known := a.Peer(network.NID(1)); !known || !p.NIs[0].Connected {
			t.Errorf("after its ACK the peer is %+v, want it known and connected", p)
		}
		testnet.Must(t, a.DeletePeer(network.NID(1)))
		testnet.Must(t, b.Close(t.Context()))
		err := <-results
		if lost, ok := errors.AsType[*lnet.ConnError](err); !ok || lost.Stage != lnd.StageEstablished {
			t.Errorf("the PUT that still waited ended with %v, want the loss of its connection", err)
		}
	})
}

// pretendPeerTableIsFull sets the table's count, since really filling the table is slow.
func pretendPeerTableIsFull(r *testnet.Rig) {
	count := reflect.ValueOf(monitor.Of(r.Node).Engine.Peers.Table).Elem().FieldByName("count")
	*(*int)(count.Addr().UnsafePointer()) = 1 << 30
}

func TestANeighbourForWhomThePeerTableHasNoRoomConnectsAndIsNotServed(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		pretendPeerTableIsFull(r)
		for _, from := range []nid.NID{peer0, other0} {
			r.Deliver(from, testnet.PingFrom(from, own0))
		}
		testnet.WantList(t, "answers to the known and to the new one", []int{len(r.Sent(peer0)), len(r.Sent(other0))}, 1, 0)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropOverloaded: 1})
		testnet.Want(t, "the limit is recorded", testnet.HasReached(r.Node, "peer_table"), true)
	})
}
