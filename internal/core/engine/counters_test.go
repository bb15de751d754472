package engine_test

import (
	"testing"
	"testing/synctest"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func TestArrivalsAloneKeepTheTimeOfALinksLastSignOfLifeCurrent(t *testing.T) {
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		w.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 100), Put: true, RemoteOffset: true})
		w.restart()
		for tick := range 5 {
			w.until(tick)
			w.DeliverWhole(peer0, oneWay(own0), make([]byte, 100)...)
		}
		testnet.Want(t, "the tick at which the peer was heard", w.tickOf(w.link(peer0).Heard.Time()), 4)
	})
}

func TestEachMessageForAnotherNodeCountsAsOneTransit(t *testing.T) {
	onRouter(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer1)
		for range 3 { // the first leaves its buffer at hand, so the others pass at once
			r.DeliverWhole(peer0, oneWay(peer1), make([]byte, 100)...)
		}
		r.Deliver(peer0, testnet.PingFrom(peer0, own0))
		arrivals, present := monitor.Of(r.Node).Engine.Transits()
		testnet.WantList(t, "transits so far, and now", []int{int(arrivals), present}, 3, 0)
	})
}

func TestOperationsAreNotTimedUnlessThatWasAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := testnet.Lone(t)
		testnet.Attach(t, node, 0, lnet.MD{Put: true})
		testnet.Must(t, node.Put(t.Context(), testnet.Target(nid.Loopback(), 0), nil, acked))
		puts, _ := node.Latencies()
		testnet.Want(t, "the times of PUTs", puts, lnet.Latencies{})
	})
}
