package engine_test

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

func TestAPeerThatReadsNoAnswersGetsOnlyItsShare(t *testing.T) {
	const share, requests = 65_536, 70_000
	synctest.Test(t, func(t *testing.T) {
		p := testnet.NewPair(t, testnet.RailsA[:1], testnet.RailsB[:1])
		other := p.Site.Start(t, testnet.NIDs("10.0.0.3@o2ib"))
		p.Settle()
		p.Site.Sim.SetFaults(rdmasim.Faults{})
		testnet.DeafTo(t, p.A, wire.Ack, p.To)
		for range requests / 1000 {
			for range 1000 {
				_, err := p.A.StartPut(testnet.Target(p.To, 0), nil, lnet.PutOptions{Ack: true}, testnet.Ignore)
				testnet.Must(t, err)
			}
			time.Sleep(time.Millisecond)
		}
		if held := p.B.Stats().Messages; held > share+8 || !testnet.HasReached(p.B, "answers") {
			t.Errorf("%d answers wait, want at most %d and those in flight; %+v", held, share, p.B.Limits())
		}
		testnet.Must(t, other.Put(t.Context(), testnet.Target(p.To, 0), nil, lnet.PutOptions{Ack: true}))
		time.Sleep(2 * time.Minute)
		if held := p.B.Stats().Messages; held != 0 {
			t.Errorf("%d answers still wait after the timeout", held)
		}
	})
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestQueuedMessagesAllEndAndTheirMemoryReturns(t *testing.T) {
	const queued = 60_000
	synctest.Test(t, func(t *testing.T) {
		node := testnet.Simulated(t, 1, 1).Start(t, 0, testnet.Transient)
		before := liveHeap()
		var closed atomic.Int64
		for range queued {
			_, err := node.StartPut(testnet.Target(testnet.NumberedNID(0), 0), nil, lnet.PutOptions{}, func(e lnet.Event) {
				if errors.Is(e.Err, lnet.ErrClosed) && !errors.Is(e.Err, lnet.ErrUncertain) {
					closed.Add(1)
				}
			})
			testnet.Must(t, err)
		}
		peak := liveHeap()
		testnet.Must(t, node.Close(t.Context()))
		if got := closed.Load(); got != queued {
			t.Errorf("%d PUTs ended as closed and unsent, want %d", got, queued)
		}
		if after := liveHeap(); after > before+(peak-before)/5 {
			t.Errorf("the heap grew from %d to %d bytes and is now %d, want four fifths of that back", before, peak, after)
		}
		runtime.KeepAlive(node)
	})
}

func TestAPeersQueueIsBounded(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		testnet.SendMany(t, r.Node, peer0, 8+65_536, 0)
		_, err := r.StartPut(testnet.Target(peer0, 0), nil, acked, testnet.Ignore)
		testnet.WantErr(t, "one more PUT", err, lnet.ErrOverloaded)
		testnet.Want(t, "the limit is recorded", testnet.HasReached(r.Node, "peer_queue"), true)
		testnet.WantErr(t, "a PUT to another peer", r.Send(other0, acked).Err())
	})
}

// queueAnswers has a peer that takes nothing send GETs until one is dropped, and returns how many were answered.
func queueAnswers(r *testnet.Rig, from nid.NID) (count int) {
	r.Connect(from)
	r.Set(testnet.Queues, from)
	before, receiver := r.Stats().Drops[lnet.DropOverloaded], r.Receiver(from)
	for ; count <= 1<<17 && r.Stats().Drops[lnet.DropOverloaded] == before; count += 1 << 10 {
		for range 1 << 10 {
			ping := testnet.PingFrom(from, own0)
			_, _ = receiver.Receive(&lnd.Arrival{From: ping.Src, Header: &ping})
		}
	}
	return count - int(r.Stats().Drops[lnet.DropOverloaded]-before)
}

func TestEachPeerThatReadsNoAnswersGetsHalfOfWhatIsLeft(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		first, second := queueAnswers(r, peer0), queueAnswers(r, other0)
		testnet.WantList(t, "thousands of answers", []int{first >> 10, second >> 10}, 64, 32)
		_, err := r.StartPut(testnet.Target(peer0, 0), nil, acked, testnet.Ignore)
		testnet.WantErr(t, "a request behind them", err, lnet.ErrOverloaded)
		r.Offer(lnet.Match{}, lnet.MD{Put: true})
		queued := r.NI(peer0).Credits.Available
		r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0))
		testnet.Want(t, "the queue after a PUT that asks for an ACK", r.NI(peer0).Credits.Available, queued)
	})
}

func TestAFullPeerTableRefusesWhatNeedsAnotherEntry(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		table := monitor.Of(r.Node).Engine.Peers
		for i := 0; ; i++ {
			if _, err := table.Get(nid.MustParse(fmt.Sprint(i, "@gni"))); err != nil {
				break
			}
		}
		_, err := r.StartPut(testnet.Target(other0, 0), nil, acked, testnet.Ignore)
		testnet.WantErr(t, "a PUT to a new peer", err, peers.ErrFull)
		testnet.WantErr(t, "a route through one", r.Reconfigure(func(c *lnet.Config) error {
			testnet.Via(nid.MustParse("1@gni").Net(), other0)(c)
			return nil
		}), peers.ErrFull)
		r.Deliver(other0, testnet.PingFrom(other0, own0))
		r.Deliver(peer0, oneWay(peer1))
		r.Push(peer0, testnet.MultiRail(peer0, other1))
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropOverloaded: 2})
		testnet.Want(t, "an advertised NID is known", r.NI(other1).NID.IsValid(), false)
		testnet.Want(t, "limits reached", len(r.Limits()), 1)
		testnet.Want(t, "the peer table is that limit", testnet.HasReached(r.Node, "peer_table"), true)
	}, testnet.Routing)
}

func TestAPeerGetsItsAssuredAnswersAndMoreOnlyWhileTheNodeHasRoom(t *testing.T) {
	// Each answer beyond 256 takes one of the room, so at 278 the queue is as long as what is left of 300.
	for room, want := range map[int]int{0: 256, 300: 278} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			monitor.Of(r.Node).Engine.LeaveExcessAnswers(room)
			for round := range 2 { // the first must give back just what it took
				r.Set(testnet.Queues, peer0)
				for range 300 {
					r.Begin(peer0, testnet.PingFrom(peer0, own0))
				}
				testnet.Want(t, fmt.Sprint("answers that wait, with room for ", room, ", in round ", round), r.NI(peer0).Credits.Waiting(), want)
				r.Set(testnet.Answers, peer0)
				testnet.Sleep(time.Second)
			}
		})
	}
}
