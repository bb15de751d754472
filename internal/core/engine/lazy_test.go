package engine_test

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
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

const lazyTimeout = 8 * time.Second

// onLazyPortal runs test on a rig whose portal holds PUTs for lazyTimeout.
func onLazyPortal(t *testing.T, test func(*testing.T, *testnet.Rig)) {
	t.Helper()
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.SetLazy(testnet.Portal, true))
		test(t, r)
	}, func(c *lnet.Config) { c.Timeout = lazyTimeout })
}

// putToHold returns the header of an empty PUT.
func putToHold(from nid.NID, bits uint64) wire.Header {
	h := testnet.Message(wire.Put, from, own0, 0)
	h.MatchBits = bits
	return h
}

func bitsOfTakenPuts(buffer *testnet.Outcome) (bits []uint64) {
	for _, e := range buffer.Events() {
		if e.Kind == lnet.EventPut {
			bits = append(bits, e.MatchBits)
		}
	}
	return bits
}

// mergeLazySenders makes other0 a NID of peer0, so that its held PUTs come to match the buffers for peer0.
func mergeLazySenders(t *testing.T, r *testnet.Rig) {
	t.Helper()
	testnet.Must(t, r.AddPeer(lnet.PeerConfig{Primary: peer0, Others: []nid.NID{other0}}))
}

// pauseDeferredWork occupies the engine's own goroutine with a slow handler, in the last partition.
func pauseDeferredWork(t *testing.T, r *testnet.Rig) (resume func()) {
	t.Helper()
	slow := make(chan struct{})
	h, err := r.Attach(testnet.Portal+1, lnet.Match{Partition: testnet.RigPartitions}, lnet.MD{Put: true}, func(lnet.Event) { <-slow })
	testnet.Must(t, err)
	r.Cancel(h)
	r.Settle()
	return func() {
		close(slow)
		r.Settle()
	}
}

func TestNewPutsDoNotKeepAnOldOneOnALazyPortal(t *testing.T) {
	onLazyPortal(t, func(t *testing.T, r *testnet.Rig) {
		dropsAfter := func(d time.Duration) uint64 {
			for began := time.Now(); time.Since(began) < d; testnet.Sleep(lazyTimeout / 20) {
				r.Deliver(peer0, putToHold(peer0, 0))
			}
			return r.Stats().Drops[lnet.DropNoMatch]
		}
		testnet.Want(t, "drops before the timeout", dropsAfter(lazyTimeout*9/10), 0)
		testnet.Want(t, "some are dropped soon after it", dropsAfter(lazyTimeout*3/10) > 0, true)
	})
}

func TestTheClockRestsOnceNoPutIsHeld(t *testing.T) {
	onLazyPortal(t, func(t *testing.T, r *testnet.Rig) {
		r.Deliver(peer0, putToHold(peer0, 0))
		testnet.Sleep(2 * lazyTimeout)
		clock := monitor.Of(r.Node).Engine.Clock
		lastTick := clock.Now()
		testnet.Sleep(lazyTimeout)
		testnet.Want(t, "the last tick", clock.Now(), lastTick)
	})
}

func TestAHeldPutFindsABufferUntilItsTimeoutAndNoLonger(t *testing.T) {
	for age, want := range map[time.Duration][]int{lazyTimeout: {1, 0}, lazyTimeout + 1: {0, 1}} {
		onLazyPortal(t, func(t *testing.T, r *testnet.Rig) {
			inbox := r.Offer(lnet.Match{From: peer0}, lnet.MD{Put: true})
			r.Begin(other0, putToHold(other0, 0)).Owner.Done(lnd.Result{}, nil)
			testnet.Sleep(age)
			mergeLazySenders(t, r)
			testnet.Must(t, r.SetLazy(testnet.Portal, true)) // which has the held PUTs looked at
			r.Settle()
			testnet.WantList(t, "PUTs taken and dropped after "+age.String(), []int{len(inbox.Events()), int(r.Stats().Dropped.Put)}, want...)
		})
	}
}

func TestEachHeldPutThatComesToMatchGoesToItsOwnFirstBuffer(t *testing.T) {
	onLazyPortal(t, func(t *testing.T, r *testnet.Rig) {
		even := r.Offer(lnet.Match{From: peer0, Ignore: 2}, lnet.MD{Put: true})
		all := r.Offer(lnet.Match{From: peer0, Ignore: 3}, lnet.MD{Put: true})
		r.Deliver(other0, putToHold(other0, 1))
		r.Deliver(other0, putToHold(other0, 2))
		mergeLazySenders(t, r)
		testnet.Sleep(lazyTimeout / 4)
		testnet.WantList(t, "the older buffer", bitsOfTakenPuts(even), 2)
		testnet.WantList(t, "the newer", bitsOfTakenPuts(all), 1)
	})
}

func TestAPutThatFindsABufferOnItsWayFollowsTheOlderOnesAtOnce(t *testing.T) {
	onLazyPortal(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{From: peer0, Ignore: 3}, lnet.MD{Put: true})
		r.Deliver(other0, putToHold(other0, 1))
		arriving := r.Begin(other0, putToHold(other0, 2))
		mergeLazySenders(t, r)
		arriving.Owner.Done(lnd.Result{}, nil)
		r.Settle()
		testnet.WantList(t, "the PUTs", bitsOfTakenPuts(inbox), 1, 2)
	})
}

func TestAHeldPutFromADeletedNIDEndsOnce(t *testing.T) {
	onLazyPortal(t, func(t *testing.T, r *testnet.Rig) {
		mergeLazySenders(t, r)
		r.Deliver(other0, putToHold(other0, 0))
		testnet.Must(t, r.DeletePeer(peer0, other0))
		inbox := r.Offer(lnet.Match{From: peer0}, lnet.MD{Put: true})
		testnet.Sleep(2 * lazyTimeout)
		testnet.Want(t, "PUTs taken or dropped", len(inbox.Events())+int(r.Stats().Dropped.Put), 1)
	})
}

func TestAPutThatABufferTakesIsNotDroppedWithItsPortalsLaziness(t *testing.T) {
	onLazyPortal(t, func(t *testing.T, r *testnet.Rig) {
		arriving := r.Begin(peer0, putToHold(peer0, 0))
		inbox := r.Offer(lnet.Match{}, lnet.MD{Put: true, Threshold: 1})
		testnet.Must(t, r.SetLazy(testnet.Portal, false))
		r.Settle()
		arriving.Owner.Done(lnd.Result{}, nil)
		r.Settle()
		testnet.WantErr(t, "the buffer", inbox.Err())
		testnet.WantCounts(t, "drops", r.Stats().Drops, nil)
	})
}

func TestAHeldPutGoesToTheOldestBufferThatIsStillAttached(t *testing.T) {
	onLazyPortal(t, func(t *testing.T, r *testnet.Rig) {
		r.Deliver(peer0, putToHold(peer0, 0))
		resume := pauseDeferredWork(t, r)
		cancelled := r.Offer(lnet.Match{}, lnet.MD{Put: true})
		older := r.Offer(lnet.Match{}, lnet.MD{Put: true})
		r.Cancel(cancelled.Handle)
		newer := r.Offer(lnet.Match{}, lnet.MD{Put: true}) // it takes the place of the cancelled one
		resume()
		testnet.WantList(t, "events of the older and the newer", []int{len(older.Events()), len(newer.Events())}, 1, 0)
	})
}

func TestABufferThatIsUsedUpTakesNoHeldPut(t *testing.T) {
	onLazyPortal(t, func(t *testing.T, r *testnet.Rig) {
		r.Deliver(peer0, putToHold(peer0, 1))
		resume := pauseDeferredWork(t, r)
		first := r.Offer(lnet.Match{Ignore: 3}, lnet.MD{Put: true, Threshold: 1})
		arriving := r.Begin(other0, putToHold(other0, 2))
		resume()
		arriving.Owner.Done(lnd.Result{}, nil)
		next := r.Offer(lnet.Match{Ignore: 3}, lnet.MD{Put: true})
		testnet.WantList(t, "the first buffer", bitsOfTakenPuts(first), 2)
		testnet.WantList(t, "the next", bitsOfTakenPuts(next), 1)
	})
}

func TestAHeldPutThatIsTooLargeForItsBufferIsDroppedAndTheNextTaken(t *testing.T) {
	onLazyPortal(t, func(t *testing.T, r *testnet.Rig) {
		r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 3), 1, 2, 3)
		r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 2), 4, 5)
		sink := make([]byte, 2)
		r.Offer(lnet.Match{}, lnet.MD{Buffer: sink, Put: true})
		testnet.WantList(t, "the buffer", sink, 4, 5)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropNoRoom: 1})
		testnet.Want(t, "ACKs", len(r.Sent(peer0)), 1)
	})
}

func TestAHeldPutFromAJustDeletedNIDStillReachesItsNodesBuffer(t *testing.T) {
	onLazyPortal(t, func(t *testing.T, r *testnet.Rig) {
		mergeLazySenders(t, r)
		r.Deliver(other0, putToHold(other0, 1))
		testnet.Must(t, r.DeletePeer(peer0, other0))
		inbox := r.Offer(lnet.Match{From: peer0, Ignore: 3}, lnet.MD{Put: true})
		r.Deliver(other0, putToHold(other0, 2))
		testnet.WantList(t, "PUTs", bitsOfTakenPuts(inbox), 1, 2)
	})
}
