package engine_test

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestARequestBetweenTwoInboxesWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, inbox := testnet.Lone(t), lnet.MD{Buffer: make([]byte, 2), Put: true, MaxSize: 1}
		_, first := testnet.Attach(t, node, 0, inbox)
		for i := range uint64(4) {
			testnet.Must(t, node.Put(t.Context(), testnet.Target(nid.Loopback(), 0), []byte{1}, lnet.PutOptions{HeaderData: i}))
		}
		time.Sleep(time.Second)
		_, second := testnet.Attach(t, node, 0, inbox)
		synctest.Wait()
		if len(first) != 2 || len(second) != 2 || (<-second).HeaderData != 2 || (<-second).HeaderData != 3 {
			t.Errorf("want the second inbox to get the third and fourth request; the node has %+v", node.Stats())
		}

		testnet.Must(t, node.SetLazy(testnet.Portal, false))
		testnet.Attach(t, node, 1, inbox)
		testnet.Must(t, node.Put(t.Context(), testnet.Target(nid.Loopback(), 0), nil, lnet.PutOptions{}))
		if synctest.Wait(); node.Stats().Dropped.Put != 1 {
			t.Errorf("want SetLazy to outrank MaxSize, and a PUT dropped; got %+v", node.Stats().Dropped)
		}
	})
}

func TestEachFormOfMatchTakesItsOwnHeldPutsInOrder(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		const held = testnet.Portal + 1
		other := p.Site.Start(t, testnet.NIDs("10.0.0.3@o2ib"))
		testnet.Must(t, p.B.SetLazy(held, true))
		for i := range uint64(12) { // from the two senders in turn, and from both rails of the first
			to := lnet.Target{NID: testnet.RailsB[0], Portal: held, MatchBits: i / 2 % 3}
			testnet.Must(t, []*lnet.Node{p.A, other}[i%2].Put(t.Context(), to, nil, lnet.PutOptions{HeaderData: i}))
			time.Sleep(time.Second)
		}
		for _, c := range []struct {
			match     lnet.Match
			threshold int
			want      []uint64
		}{
			{lnet.Match{Bits: 2}, 3, []uint64{4, 5, 10}},
			{lnet.Match{From: testnet.RailsA[1], Ignore: 1}, 4, []uint64{0, 2, 6, 8}},
			{lnet.Match{Ignore: ^uint64(0)}, 0, []uint64{1, 3, 7, 9, 11}},
		} {
			var got []uint64
			_, err := p.B.Attach(held, c.match, lnet.MD{Put: true, Threshold: c.threshold}, func(e lnet.Event) {
				if e.Kind == lnet.EventPut {
					got = append(got, e.HeaderData)
				}
			})
			testnet.Must(t, err)
			if synctest.Wait(); !slices.Equal(got, c.want) {
				t.Errorf("%+v took the PUTs %v, want %v", c.match, got, c.want)
			}
		}
	})
}

func TestLazyPortalHoldsPutsUpToItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node := testnet.Lone(t)
		testnet.Must(t, node.SetLazy(testnet.Portal, true))
		for i := range 66 {
			testnet.Must(t, node.Put(t.Context(), testnet.Target(nid.Loopback(), uint64(i)), bytes.Repeat([]byte{byte(i)}, lnet.MTU), lnet.PutOptions{}))
		}
		_, events := testnet.Attach(t, node, 9, lnet.MD{Buffer: make([]byte, lnet.MTU), Put: true, Threshold: 1})
		if e := <-events; bytes.Count(e.Data, []byte{9}) != lnet.MTU || node.Stats().Dropped.Put != 2 {
			t.Errorf("%d bytes arrived, and %d PUTs were dropped", len(e.Data), node.Stats().Dropped.Put)
		}
		testnet.Must(t, node.SetLazy(testnet.Portal, false))
		if synctest.Wait(); node.Stats().Dropped.Put != 65 {
			t.Errorf("%d PUTs were dropped", node.Stats().Dropped.Put)
		}
	})
}

func TestALazyPortalHasAShareAndAnAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := testnet.NewSite(t, 1)
		node, greedy, other := site.Start(t, testnet.RailsA[:1]), site.Start(t, testnet.RailsB[:1]), site.Start(t, testnet.NIDs("10.0.0.3@o2ib"))
		testnet.Must(t, node.SetLazy(testnet.Portal, true))
		testnet.SendMany(t, greedy, testnet.RailsA[0], 70, lnet.MTU)
		time.Sleep(time.Second)
		testnet.SendMany(t, other, testnet.RailsA[0], 5, lnet.MTU)
		time.Sleep(time.Second)
		if got := node.Stats().Dropped.Put; got != 6 || !testnet.HasReached(node, "lazy_puts") {
			t.Errorf("%d PUTs were dropped, want the first sender's last 6; %+v", got, node.Limits())
		}
		time.Sleep(time.Minute)
		if got := node.Stats().Dropped.Put; got != 75 {
			t.Errorf("%d of 75 PUTs were dropped after the timeout", got)
		}
	})
}

func TestAHeldPutIsAcknowledgedOnlyOnceABufferHasIt(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.SetLazy(testnet.Portal, true))
		put := testnet.Message(wire.Put, peer0, own0, 2)
		r.Begin(peer0, put).Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		r.Deliver(peer0, put, 1, 2)
		r.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 8), Get: true})
		testnet.Sleep(40 * time.Second)
		testnet.Want(t, "ACKs while it is held", len(r.Sent(peer0)), 0)
		inbox := r.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 8), Put: true})
		testnet.Want(t, "events", len(inbox.Events()), 1)
		testnet.WantList(t, "the data", inbox.Events()[0].Data, 1, 2)
		testnet.Want(t, "ACKs", len(r.Sent(peer0)), 1)
	})
}

func TestAPutThatIsStillArrivingSeesAChangeOfItsLazyPortal(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.SetLazy(testnet.Portal, true))
		put := testnet.Message(wire.Put, peer0, own0, 0)
		first, second := r.Begin(peer0, put), r.Begin(peer0, put)
		inbox := r.Offer(lnet.Match{}, lnet.MD{Put: true, Threshold: 1})
		first.Owner.Done(lnd.Result{}, nil)
		r.Settle()
		testnet.WantErr(t, "a buffer that was attached meanwhile", inbox.Err())
		testnet.Must(t, r.SetLazy(testnet.Portal, false))
		r.Settle()
		second.Owner.Done(lnd.Result{}, nil)
		r.Settle()
		testnet.WantCounts(t, "drops on a portal that is no longer lazy", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropNoMatch: 1})
	})
}
