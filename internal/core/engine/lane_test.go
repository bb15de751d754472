package engine_test

import (
	"fmt"
	"slices"
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

func TestAPeersConnectionsLieInPartitionsOfTheirOwn(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		const lanes = 2
		r.Connect(other0, peer0) // so that the peer's home is not the first partition
		home, _ := r.Driver(peer0).Host.Place(testnet.Process(peer0), 0)
		next, second := r.Driver(peer0).Host.Place(testnet.Process(peer0), 1)
		testnet.WantList(t, "its partitions", r.PartitionsOf(peer0), lnet.Partition(home+1), lnet.Partition(next+1))
		wantPartitions := func(what string, want ...int) {
			t.Helper()
			var got []int
			for _, sent := range r.Sent(peer0) {
				got = append(got, sent.Partition)
			}
			slices.Sort(got)
			testnet.WantList(t, what, got, want...)
			r.Forget()
		}
		for wish, want := range map[lnet.Partition][]int{0: {home, next}, 1: {home, next}, 2: {home, home}, 3: {next, next}} {
			for range lanes {
				r.SendTo(lnet.Target{NID: peer0, Portal: testnet.Portal, Partition: wish}, 0, lnet.PutOptions{})
			}
			wantPartitions(fmt.Sprint("PUTs that ask for partition ", wish), want...)
		}
		source := r.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 64<<10), Get: true, RemoteOffset: true})
		for size, want := range map[int][]int{100: {next, next}, 64 << 10: {home, next}} {
			for range lanes {
				get := testnet.Message(wire.Get, peer0, own0, size)
				_, err := second.Receive(&lnd.Arrival{From: get.Src, Header: &get})
				testnet.Must(t, err)
			}
			r.Settle()
			wantPartitions(fmt.Sprint("replies of ", size), want...)
			for range lanes {
				r.SendTo(source.Events()[0].ReplyTo(testnet.Portal, 0), size, lnet.PutOptions{})
			}
			wantPartitions(fmt.Sprint("PUTs of ", size, " in answer"), want...)
		}
	})
}

func TestTheNodeReachesItselfInItsFirstPartition(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		testnet.WantList(t, "partitions", r.PartitionsOf(own0), 1)
	})
}

func TestAnInterfaceCountsTheTrafficOfAllPeersInAPartition(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		const count = 2 * testnet.RigPartitions
		for i := range count {
			r.Send(testnet.NumberedNID(i), acked)
		}
		testnet.Want(t, "PUTs", r.Interfaces()[1].Traffic.Sent.Put, count)
	})
}

func TestAnAwaitedAnswerIsLoadOnItsLinkUnlessItTestsARoute(t *testing.T) {
	for name, c := range map[string]struct {
		send func(*watchRig)
		want int
	}{
		"a GET from the neighbour": {func(w *watchRig) { w.ask(peer0) }, 1},
		"a GET from beyond it":     {func(w *watchRig) { w.ask(other1) }, 1},
		"a probe of the neighbour": {func(w *watchRig) { w.probe(peer0) }, 1},
		"a probe beyond it":        {func(w *watchRig) { w.probe(other1) }, 0},
	} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			w := watchOn(t, r)
			c.send(w)
			_, awaited := w.link(peer0).Load()
			testnet.Want(t, name+": load after its answer", awaited, 0)
			w.Set(testnet.Swallows, peer0)
			c.send(w)
			_, awaited = w.link(peer0).Load()
			testnet.Want(t, name+": load without one", awaited, c.want)
		})
	}
}

func TestAnAnswerOfAUserProcessDoesNotSettleWhatItsNodeOwes(t *testing.T) {
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		w.addSibling()
		testnet.WantErr(t, "a PUT to the process", w.SendTo(toUser(peer0), 0, acked).Err())
		w.Set(testnet.Swallows, peer0)
		w.restart()
		w.SendTo(pinned(), 0, acked)
		w.until(3)
		testnet.Want(t, "notices of the node's silence", len(w.silentSince()), 2)
	})
}

func TestALossBeforeARequestWasMadeDoesNotEndItsWait(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Break(peer0)
		r.Set(testnet.Queues, peer0)
		put := r.SendTo(toUser(peer0), 0, acked)
		r.Finish(peer0, lnd.Result{}) // the process takes it, while its node's link stays lost
		testnet.WantErr(t, "the PUT", put.Err(), testnet.ErrPending)
	})
}
