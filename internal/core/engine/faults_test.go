package engine_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

func TestFaultRulesDropAndDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := testnet.NewPair(t, testnet.RailsA[:1], testnet.RailsB[:1], testnet.Transient)
		dropRules := func(node *lnet.Node) { node.DeleteFaults(func(lnet.Fault) bool { return true }) }
		testnet.Must(t, p.B.AddFault(lnet.Fault{Source: testnet.NIDPattern("10.9.9.9@o2ib"), Rate: 1}))
		testnet.Must(t, p.B.AddFault(lnet.Fault{Source: testnet.NIDPattern("o2ib"), Types: []wire.Type{wire.Put}, Rate: 10}))
		failed, _ := p.Burst(100, lnet.PutOptions{}, func() {})
		if f := p.B.Faults(); len(failed) != 10 || f[0].Matched != 0 || f[1].Matched != 100 || f[1].Hits.Put != 10 || p.B.Stats().Drops[lnet.DropFault] != 10 {
			t.Errorf("%d failed: %+v", len(failed), f)
		}
		dropRules(p.B)
		testnet.Must(t, p.B.AddFault(lnet.Fault{Interval: 10 * time.Second}))
		for range 1000 {
			testnet.Must(t, p.A.Put(t.Context(), testnet.Target(p.To, 0), nil, lnet.PutOptions{}))
			time.Sleep(100 * time.Millisecond)
		}
		if hits := p.B.Faults()[0].Hits.Put; hits < 8 || hits > 10 {
			t.Errorf("%d hits in ten intervals", hits)
		}
		dropRules(p.B)
		for _, node := range []*lnet.Node{p.A, p.B} {
			testnet.Must(t, node.AddFault(lnet.Fault{Portals: []uint32{testnet.Portal}, Rate: 1, Delay: 2 * time.Second}))
			for i, op := range testnet.TransferOps {
				for _, size := range []int{100, 9000} {
					began := time.Now()
					testnet.Must(t, testnet.Move(t, p.A, p.B, op, make([]byte, size), make([]byte, size), i+1))
					if took := time.Since(began); took < 2*time.Second || took > 2500*time.Millisecond {
						t.Errorf("a delayed %s of %d took %v", op, size, took)
					}
				}
			}
			dropRules(node)
		}
		for _, bad := range []lnet.Fault{{}, {Rate: 1, Interval: 1}, {Rate: 1, Portals: []uint32{64}}, {Rate: 1, Failures: []lnet.Failure{"x"}}, {Rate: 1, Delay: -1}} {
			if p.A.AddFault(bad) == nil {
				t.Errorf("%+v was taken", bad)
			}
		}
	})
}

func TestAFaultRuleHitsOnlyWhatItNames(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true, Truncate: true})
		other := testnet.NIDPattern(other0.String())
		for name, f := range map[string]lnet.Fault{
			"source": {Source: other}, "destination": {Destination: other}, "interface": {Local: other},
			"type": {Types: []wire.Type{wire.Get}}, "portal": {Portals: []uint32{1}}, "direction": {Types: []wire.Type{wire.Put}, Failures: []lnet.Failure{lnet.LocalError}},
		} {
			f.Rate = 1
			testnet.Must(t, r.AddFault(f))
			testnet.Want(t, "a PUT passes a rule for another "+name, r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0)), true)
		}
		r.DeleteFaults(func(lnet.Fault) bool { return true })
		testnet.Must(t, r.AddFault(lnet.Fault{Portals: []uint32{0}, Rate: 1}))
		testnet.WantErr(t, "a PUT whose ACK has no portal", r.Send(peer0, acked).Err())
		testnet.Must(t, r.AddFault(lnet.Fault{Rate: 2}))
		testnet.WantErr(t, "a PUT to the node itself", r.SendTo(testnet.Target(own0, 0), 0, acked).Err())
		testnet.Want(t, "the first of two PUTs passes a rate of 2", r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0)), false)
		r.ResetFaults(func(f lnet.Fault) bool { return f.Rate == 1 })
		testnet.Want(t, "hits after a reset of another rule", r.Faults()[1].Hits.Put, 1)
		r.ResetFaults(func(lnet.Fault) bool { return true })
		testnet.Want(t, "hits after a reset", r.Faults()[1].Hits.Put, 0)
		for _, bad := range []lnet.Fault{{Rate: -1}, {Interval: -1}, {Rate: 1, Types: []wire.Type{9}}, {Rate: 1, Delay: 1, Failures: []lnet.Failure{lnet.LocalError}}} {
			testnet.Want(t, fmt.Sprintf("%+v is refused", bad), r.AddFault(bad) != nil, true)
		}
	})
}

func TestADelayedMessageCanBeCancelled(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.AddFault(lnet.Fault{Rate: 1, Delay: time.Minute}))
		put := r.Send(peer0, lnet.PutOptions{})
		r.Cancel(put.Handle)
		r.Settle()
		testnet.WantErr(t, "the PUT", put.Err(), lnet.ErrCanceled)
		testnet.Sleep(2 * time.Minute)
		testnet.Want(t, "messages", len(r.Sent(peer0)), 0)
	})
}

func TestThereAreAtMostSoManyFaultRules(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		for range 1024 {
			testnet.Must(t, r.AddFault(lnet.Fault{Rate: 1}))
		}
		testnet.Want(t, "one more is taken", r.AddFault(lnet.Fault{Rate: 1}) == nil, false)
	})
}

func TestOnlyARateOf2HitsTheFirstMessageForSure(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true})
		firstHits := func(rate int) (hits int) {
			for range 20 {
				testnet.Must(t, r.AddFault(lnet.Fault{Rate: rate}))
				if !r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0)) {
					hits++
				}
				r.DeleteFaults(func(lnet.Fault) bool { return true })
			}
			return hits
		}
		testnet.WantList(t, "first messages that rates of 2 and of a billion hit", []int{firstHits(2), firstHits(1 << 30)}, 20, 0)
	})
}

func TestAnIntervalWithoutMessagesIsNotMadeUpFor(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.AddFault(lnet.Fault{Interval: time.Minute}))
		r.Deliver(peer0, testnet.PingFrom(peer0, own0))
		testnet.Sleep(time.Hour + time.Second)
		r.ResetStats()
		for range 5 {
			r.Deliver(peer0, testnet.PingFrom(peer0, own0))
		}
		testnet.Want(t, "drops", r.Stats().Drops[lnet.DropFault], 1)
	})
}

func TestAnInjectedFailureCostsHealthEvenWithoutAnotherPath(t *testing.T) {
	for class, want := range map[lnet.Failure][]int{lnet.LocalDropped: {900, 1000}, lnet.RemoteDropped: {1000, 900}} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Refuses, peer1)
			r.Break(peer1)
			testnet.Must(t, r.AddFault(lnet.Fault{Portals: []uint32{testnet.Portal}, Rate: 1, Failures: []lnet.Failure{class}}))
			r.SendTo(pinned(), 0, acked)
			testnet.WantList(t, "the health of both ends after "+string(class), []int{r.Interfaces()[1].Health.Value, r.NI(peer0).Health.Value}, want...)
		}, func(c *lnet.Config) { c.Tunables.Retries = 0 })
	}
}

func TestADelayEndsWithItsMessage(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{}, lnet.MD{Put: true})
		testnet.Must(t, r.AddFault(lnet.Fault{Rate: 1, Delay: time.Hour}))
		arriving := r.Begin(peer0, testnet.Message(wire.Put, peer0, own0, 0))
		r.Cancel(inbox.Handle)
		testnet.Sleep(time.Second)
		testnet.Want(t, "it is still held after its buffer was canceled", arriving.Parked.Load(), false)
		testnet.Want(t, "its connection is reset", len(r.Resets(peer0)), 1)
		arriving.Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
	})
}

func TestADelayedMessageLeavesOnceItsTimeHasCome(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.AddFault(lnet.Fault{Types: []wire.Type{wire.Put}, Rate: 1, Delay: time.Second}))
		put := r.Send(peer0, acked)
		testnet.Sleep(500 * time.Millisecond)
		testnet.WantErr(t, "before", put.Err(), testnet.ErrPending)
		testnet.Sleep(time.Second)
		testnet.WantErr(t, "after", put.Err())
	})
}

func TestAFaultRuleMayNameEachTypeOfMessageAndNoOther(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		for kind, want := range map[wire.Type]bool{wire.Ack: true, wire.Put: true, wire.Get: true, wire.Reply: true, wire.Reply + 1: false} {
			err := r.AddFault(lnet.Fault{Rate: 1, Types: []wire.Type{kind}})
			testnet.Want(t, fmt.Sprintf("a rule for type %d is taken", kind), err == nil, want)
		}
	})
}

func TestARateHitsOneMessageInEverySoMany(t *testing.T) {
	for _, rate := range []int{1, 2, 3} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			testnet.Must(t, r.AddFault(lnet.Fault{Rate: rate}))
			for round := range uint64(5) {
				for range rate {
					r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0))
				}
				testnet.Want(t, fmt.Sprint("drops at a rate of ", rate), r.Stats().Drops[lnet.DropFault], round+1)
			}
		})
	}
}
