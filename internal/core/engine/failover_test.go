package engine_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestWhatMayHaveBeenDeliveredIsNotResent(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		p.Sink.Take()
		failed, _ := p.Burst(100, lnet.PutOptions{}, func() { p.Site.Sim.RemoveDevice(testnet.RailsA[0].Addr()) })
		for _, err := range failed {
			if !errors.Is(err, lnet.ErrUncertain) || !errors.Is(err, lnet.ErrPathLost) {
				t.Errorf("it does not say that it is in doubt: %v", err)
			}
		}
		synctest.Wait()
		seen := map[uint64]bool{}
		for _, e := range p.Sink.Events {
			if seen[e.HeaderData] {
				t.Errorf("PUT %d came twice", e.HeaderData)
			}
			seen[e.HeaderData] = true
		}
		if len(failed) == 0 || len(failed) > 16 || len(seen) < 100-len(failed) || p.A.Stats().Resends < 30 {
			t.Errorf("%d failed, %d arrived, %d were resent", len(failed), len(seen), p.A.Stats().Resends)
		}
	})
}

func TestBuffersThatAwaitAnAnswerEndWithItsPathAlone(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		var ends [2]<-chan lnet.Event
		for rail := range ends {
			var h lnet.Handle
			h, ends[rail] = testnet.Attach(t, p.A, 5, lnet.MD{Buffer: make([]byte, 1), Put: true})
			to := testnet.Target(testnet.RailsB[rail], 0)
			to.Source = testnet.RailsA[rail]
			testnet.Must(t, p.A.Put(t.Context(), to, nil, lnet.PutOptions{Answers: []lnet.Handle{h}}))
		}
		p.Site.Sim.SetSilent(testnet.RailsB[0].Addr(), true)
		if e := <-ends[0]; !errors.Is(e.Err, lnet.ErrPathLost) {
			t.Errorf("it ended with %v", e.Err)
		}
		if time.Sleep(time.Minute); len(ends[1]) > 0 {
			t.Errorf("the other rail's ended too: %v", (<-ends[1]).Err)
		}
	})
}

func TestAQueuedRequestIsResentOnAnotherPathAndABegunOneOnlyIfItIsRepeatable(t *testing.T) {
	for name, c := range map[string]struct {
		behaviour testnet.Behaviour
		options   lnet.PutOptions
		want      []error
	}{
		"queued":                {testnet.Queues, acked, nil},
		"begun":                 {testnet.Stalls, acked, []error{testnet.ErrBroken, lnet.ErrUncertain, lnet.ErrPathLost}},
		"begun, and repeatable": {testnet.Stalls, repeatable, nil},
		"sent":                  {testnet.Swallows, acked, []error{testnet.ErrBroken, lnet.ErrUncertain, lnet.ErrPathLost}},
		"sent, and repeatable":  {testnet.Swallows, repeatable, nil},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(c.behaviour, peer0)
			put := r.Send(peer0, c.options)
			r.Break(peer0)
			testnet.WantErr(t, name, put.Err(), c.want...)
			s, resends := r.Stats(), uint64(len(r.Sent(peer1)))
			testnet.Want(t, name+": it was resent", resends == 1, c.want == nil)
			testnet.WantList(t, name+": resends, good and bad ones, and failovers", []uint64{s.Resends, s.SuccessfulResends, s.FailedResends, s.Failovers}, resends, resends, 0, 1)
		})
	}
}

func TestARequestThatNamesItsSourceKeepsToItsPath(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		put := r.SendTo(pinned(), 0, repeatable)
		r.Break(peer0)
		testnet.WantErr(t, "the PUT", put.Err(), testnet.ErrBroken, lnet.ErrPathLost)
		testnet.Want(t, "messages on the other rail", len(r.Sent(peer1)), 0)
	})
}

func TestAFailureThatIsNotThePathsIsNotResent(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		put := r.Send(peer0, repeatable)
		r.Finish(peer0, lnd.Result{Err: testnet.ErrBroken, Unsent: true})
		testnet.WantErr(t, "the PUT", put.Err(), testnet.ErrBroken)
		testnet.Want(t, "the interface's health", r.Interfaces()[1].Health.Value, lnet.MaxHealth)
		testnet.Want(t, "failovers", r.Stats().Failovers, 0)
	})
}

func TestARepeatableGetWhoseReplyBreaksOffIsAskedAgain(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0, peer1)
		get := r.Fetch(peer0, lnet.GetOptions{Repeatable: true, Exact: true})
		lost := &lnd.ConnError{Peer: peer0, Stage: lnd.StageEstablished, Err: testnet.ErrBroken}
		r.Begin(peer0, testnet.ResponseTo(&r.Sent(peer0)[0].Header)).Owner.Done(lnd.Result{Err: lost}, nil)
		reply := testnet.ResponseTo(&r.Sent(peer1)[0].Header)
		refusal := reply
		refusal.Type, refusal.Length = wire.Ack, 0
		r.Deliver(peer1, refusal)
		testnet.WantErr(t, "after a refusal, which says nothing of the first request", get.Err(), testnet.ErrPending)
		r.Deliver(peer1, reply)
		testnet.WantErr(t, "after the reply", get.Err())
	})
}

func TestAResendThatFailsTooIsCounted(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer0, peer1)
		testnet.WantErr(t, "the PUT", r.Send(peer0, acked).Err(), testnet.ErrBroken)
		testnet.WantList(t, "good and bad resends", []uint64{r.Stats().SuccessfulResends, r.Stats().FailedResends}, 0, 1)
	})
}

func TestWhatWaitsForALostLinkDialsItOnlyIfThereIsNoBetterHope(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Set(testnet.Queues, peer0)
		puts := sendSome(r, peer0, 12, acked)
		r.Break(peer0)
		testnet.Sleep(time.Second)
		testnet.Want(t, "PUTs that a lost connection has ended", ended(puts), 8)
		testnet.Want(t, "messages that reached the driver", len(r.Sent(peer0)), 12)
		puts = sendSome(r, peer0, 20, acked)
		r.Forget()
		r.Set(testnet.Refuses, peer0)
		testnet.Want(t, "PUTs that a failed dial has ended", ended(puts), 20)
		testnet.Want(t, "further messages that reached the driver", len(r.Sent(peer0)), 0)
		r.Set(testnet.Queues, peer0)
		late := r.Send(peer0, acked)
		testnet.Sleep(time.Second)
		testnet.WantErr(t, "a PUT that came after the failure", late.Err(), testnet.ErrPending)
	})
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		puts := sendSome(r, peer0, 12, acked)
		r.Break(peer0)
		testnet.Want(t, "PUTs that have ended", ended(puts), 12)
		testnet.WantList(t, "messages on each rail", []int{len(r.Sent(peer0)), len(r.Sent(peer1))}, 8, 12)
	})
}

// The driver returns its messages before it reports the loss, or never has any.
func TestALossEndsTheQueueWithoutTheDriversHelp(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		puts := sendSome(r, peer0, 12, acked)
		r.Driver(peer0).Host.Disconnected(testnet.Process(peer0), &lnd.ConnError{Stage: lnd.StageConnect, Err: testnet.ErrBroken})
		r.Settle()
		testnet.Want(t, "PUTs that have ended", ended(puts), 12)
	})
}

func TestARequestThatLeavesAfterItsLinkWasLostWaitsForNoAnswer(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Set(testnet.Stalls, peer0)
		answer := r.Offer(lnet.Match{}, lnet.MD{Put: true})
		put := r.Send(peer0, lnet.PutOptions{Ack: true, Answers: []lnet.Handle{answer.Handle}})
		r.Driver(peer0).Host.Disconnected(testnet.Process(peer0), testnet.ErrBroken)
		r.Finish(peer0, lnd.Result{})
		testnet.WantErr(t, "the PUT", put.Err(), testnet.ErrBroken, lnet.ErrUncertain)
		testnet.WantErr(t, "the buffer for its answer", answer.Err(), testnet.ErrBroken)
	})
}

func TestAUserProcessThatLeavesEndsOnlyWhatWaitsForIt(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		host := r.Driver(peer0).Host
		host.Connected(user(peer0), 2)
		testnet.Want(t, "its NID is connected", r.NI(peer0).Connected, true)
		host.Disconnected(user(peer0), testnet.ErrBroken)
		testnet.Want(t, "its NID is connected afterwards", r.NI(peer0).Connected, false)
		r.Set(testnet.Swallows, peer0)
		ofNode, ofUser := r.Send(peer0, acked), r.SendTo(lnet.Target{NID: peer0, PID: user(peer0).PID, Portal: testnet.Portal}, 0, acked)
		host.Disconnected(user(peer0), testnet.ErrBroken)
		r.Settle()
		testnet.WantErr(t, "the PUT to the node", ofNode.Err(), testnet.ErrPending)
		testnet.WantErr(t, "the PUT to the process", ofUser.Err(), testnet.ErrBroken, lnet.ErrUncertain)
		testnet.Want(t, "the node's last failure", r.NI(peer0).LastFailure, "")
	})
}

func TestWhatWaitsOnARemovedInterfaceHearsOfItsRemoval(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer1)
		r.Set(testnet.Stalls, other1)
		sent, begun := r.Send(peer1, acked), r.Send(other1, acked)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces = c.Interfaces[:1] })
		r.Settle()
		testnet.WantErr(t, "a PUT that has left", sent.Err(), netstate.ErrRemoved, lnet.ErrUncertain)
		testnet.WantErr(t, "one that has begun", begun.Err(), netstate.ErrRemoved, lnet.ErrUncertain)
		testnet.Want(t, "the PUTs that the peer has got", r.NI(peer1).Traffic.Sent.Put, 1)
	}, testnet.NoDiscovery)
}

func TestAnAnswerMayBeLostInAnotherGatewayThanItsRequest(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		elsewhere := nid.MustParse("10.0.2.2@o2ib2")
		r.Describe(testnet.Router(peer0, peer1))
		r.Describe(testnet.Router(other0, other1, elsewhere))
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) {
			c.Routes = []lnet.Route{{Net: testnet.Far, Gateway: other0}, {Net: testnet.Far, Gateway: peer0, Priority: 1}, {Net: elsewhere.Net(), Gateway: other0}}
		})
		r.Settle()
		var answers [2]*testnet.Outcome
		for i, to := range testnet.NIDs("10.0.1.9@o2ib1", "10.0.2.9@o2ib2") {
			answers[i] = r.Offer(lnet.Match{}, lnet.MD{Put: true})
			r.Send(to, lnet.PutOptions{Answers: []lnet.Handle{answers[i].Handle}})
		}
		r.Break(peer0)
		testnet.WantErr(t, "an answer from a net that the lost gateway reaches", answers[0].Err(), testnet.ErrBroken, lnet.ErrPathLost)
		testnet.WantErr(t, "one from another net", answers[1].Err(), testnet.ErrPending)
	}, testnet.NoDiscovery)
}

func TestOnlyAConnectionsFailureIsMarkedAsALostPath(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		put := r.Send(peer0, acked)
		r.Finish(peer0, lnd.Result{Err: lnet.ErrTimeout})
		testnet.WantErr(t, "a transfer that timed out", put.Err(), lnet.ErrTimeout, lnet.ErrUncertain)
	})
}

func TestAFailoverAndAFailbackAreCountedOnceEach(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer0)
		r.Break(peer0)
		health := r.NI(peer0).Health.Value
		testnet.Sleep(10 * time.Second)
		testnet.Want(t, "failed pings have cost health", r.NI(peer0).Health.Value < health, true)
		r.Set(testnet.Answers, peer0)
		testnet.Sleep(time.Minute)
		sendSome(r, peer0, 2, acked)
		s := r.Stats()
		testnet.WantList(t, "failovers and failbacks", []uint64{s.Failovers, s.Failbacks}, 1, 1)
	})
}

func TestAStandbyThatIsLostIsNoFailover(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Break(peer1)
		testnet.Want(t, "failovers", r.Stats().Failovers, 0)
	})
}

func TestWithoutHealthOnlyALostConnectionIsAFailover(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, acked)
		r.Finish(peer0, lnd.Result{Err: lnet.ErrTimeout})
		testnet.Want(t, "failovers after a timeout", r.Stats().Failovers, 0)
		r.Break(peer0)
		testnet.Want(t, "and after a loss", r.Stats().Failovers, 1)
	}, func(c *lnet.Config) { c.Tunables.HealthSensitivity = 0 })
}

func TestATimeoutThatCostsHealthIsAFailover(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, acked)
		r.Finish(peer0, lnd.Result{Err: lnet.ErrTimeout})
		testnet.Want(t, "failovers", r.Stats().Failovers, 1)
	})
}

func TestWhatWaitsForCreditsMovesWhenItsLinkIsLost(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		puts := sendSome(r, peer0, 12, acked)
		r.Driver(peer0).Host.Disconnected(testnet.Process(peer0), &lnd.ConnError{Stage: lnd.StageEstablished, Err: testnet.ErrBroken})
		r.Settle()
		testnet.WantList(t, "PUTs that have ended, and that took the other rail", []int{ended(puts), len(r.Sent(peer1))}, 4, 4)
	})
}

func TestAMessageThatIsMadeAfterALossWaitsForANewConnection(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer0)
		r.Send(peer0, acked)
		r.Set(testnet.Queues, peer0)
		put := r.Send(peer0, acked)
		testnet.Sleep(time.Second)
		testnet.WantErr(t, "the PUT", put.Err(), testnet.ErrPending)
	})
}

func TestAnAnswerThroughAGatewayIsAwaitedWhileOneOfItsRailsAnswers(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.Router(other0, peer0, other1))
		r.Connect(other0, peer0)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) {
			c.Peers = []lnet.PeerConfig{{Primary: other0, Others: []nid.NID{peer0}}}
			testnet.Via(testnet.Far, other0)(c)
		})
		r.Settle()
		r.Set(testnet.Swallows, peer1)
		reply := offerForAnswer(r, peer1, lnet.PutOptions{})
		unused := peer0
		if len(r.Sent(peer0)) > 0 {
			unused = other0
		}
		r.Break(unused)
		testnet.WantErr(t, "the buffer", reply.Err(), testnet.ErrPending)
	})
}

func TestACanceledTransferCostsNoHealth(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.Cancel(r.Send(peer0, acked).Handle)
		r.Finish(peer0, lnd.Result{Err: &lnd.ConnError{Stage: lnd.StageEstablished, Err: testnet.ErrBroken}})
		testnet.Want(t, "the peer's health", r.NI(peer0).Health.Value, lnet.MaxHealth)
	})
}

func TestAFailureTowardAUserProcessCostsItsNodeNoHealth(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.SendTo(toUser(peer0), 0, acked)
		testnet.Want(t, "the driver may keep its own state for the message", r.Held(peer0)[0].Outlet != nil, false)
		r.Finish(peer0, lnd.Result{Err: &lnd.ConnError{Stage: lnd.StageEstablished, Err: testnet.ErrBroken}})
		testnet.Want(t, "the peer's health", r.NI(peer0).Health.Value, lnet.MaxHealth)
		r.SendTo(toUser(peer0), 0, lnet.PutOptions{Ack: true, Timeout: time.Second})
		r.Finish(peer0, lnd.Result{})
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "and after a missing ACK", r.NI(peer0).Health.Failures[lnet.RemoteTimeout], 0)
	})
}

func TestAFailedTransferGivesNoHealthBack(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true})
		r.Set(testnet.Swallows, peer0)
		arriving := r.Begin(peer0, testnet.Message(wire.Put, peer0, own0, 0))
		testnet.Must(t, r.SetHealth(peer0, 500))
		arriving.Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		testnet.Want(t, "the peer's health", r.NI(peer0).Health.Value, 500)
	})
}

func TestOneMessageFromAGatewayRestoresAllItsHealth(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(other0)
		testnet.Must(t, r.SetHealth(other0, 100))
		r.Deliver(other0, testnet.PingFrom(other0, own0))
		testnet.Want(t, "its health", r.NI(other0).Health.Value, lnet.MaxHealth)
	}, testnet.Via(testnet.Far, other0))
}

func TestARequestIsTriedOnItsOwnLinkAgainOnlyIfItHasNotLeftAndThePeerHasOthers(t *testing.T) {
	lost := &lnd.ConnError{Stage: lnd.StageEstablished, Err: testnet.ErrBroken}
	for _, unsent := range []bool{false, true} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Stalls, peer0)
			r.SendTo(pinned(), 0, repeatable)
			r.Finish(peer0, lnd.Result{Err: lost, Unsent: unsent})
			testnet.Want(t, fmt.Sprint("it is sent twice, with unsent ", unsent), len(r.Sent(peer0)) == 2, unsent)
		})
	}
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, acked)
		r.Finish(peer0, lnd.Result{Err: lost, Unsent: true})
		testnet.Want(t, "tries for a peer with one NID", len(r.Sent(peer0)), 1)
	})
}

func TestAPingThatMayHaveLeftIsSentAgainAndIsNeverUncertain(t *testing.T) {
	testnet.OnRig(t, testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib"), func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		result := make(chan error, 1)
		go func() {
			_, err := r.Ping(t.Context(), peer0, lnet.PingOptions{})
			result <- err
		}()
		r.Settle()
		for range 3 {
			for _, own := range r.NIDs() {
				r.FinishFrom(own, peer0, lnd.Result{Err: lnet.ErrTimeout})
			}
		}
		testnet.Want(t, "resends", r.Stats().Resends, 2)
		testnet.WantErr(t, "the ping", <-result, lnet.ErrTimeout)
	}, testnet.NoDiscovery)
}

func TestOnlyAResendCountsAsOne(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Send(peer0, acked)
		r.Set(testnet.Refuses, other0)
		r.Send(other0, acked)
		s := r.Stats()
		testnet.WantList(t, "successful and failed resends", []uint64{s.SuccessfulResends, s.FailedResends}, 0, 0)
		r.ResetStats()
		testnet.Want(t, "the interface's traffic after a reset", r.Interfaces()[1].Traffic, lnet.Traffic{})
	})
}

func TestARequestThatItsCallerRetriesDoesNotWaitForANewConnection(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Set(testnet.Queues, peer0)
		for range 8 { // they take all the credits
			r.Send(peer0, lnet.PutOptions{})
		}
		retried, plain := r.Send(peer0, lnet.PutOptions{CallerRetries: true}), r.Send(peer0, lnet.PutOptions{})
		r.Break(peer0)
		testnet.WantList(t, "how many events each has had", []int{len(retried.Events()), len(plain.Events())}, 1, 0)
		testnet.Want(t, "the messages that wait for a new connection", len(r.Held(peer0)), 1)
	})
}

// ownSecond is a second NID for a rig on the net of own0.
var ownSecond = nid.MustParse("10.0.0.11@o2ib")

// brokenAt returns a connection's failure at one stage.
func brokenAt(stage lnd.Stage) error { return &lnd.ConnError{Stage: stage, Err: testnet.ErrBroken} }

// railsOfOnePeer is a change that configures a Multi-Rail peer.
func railsOfOnePeer(primary nid.NID, others ...nid.NID) func(*lnet.Config) {
	return func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: primary, Others: others}} }
}

func linkBetween(r *testnet.Rig, own, peer nid.NID) *netstate.Link {
	e := monitor.Of(r.Node).Engine
	return e.Peers.Find(peer).State.LinkFrom(e.Topology().Local(own))
}

// holdDeferredWork keeps the goroutine that takes messages back busy in a slow handler, until resume is called.
func holdDeferredWork(t *testing.T, r *testnet.Rig) (resume func()) {
	t.Helper()
	gate := make(chan struct{})
	h, err := r.Attach(testnet.Portal, lnet.Match{Bits: 99}, lnet.MD{Put: true}, func(lnet.Event) { <-gate })
	testnet.Must(t, err)
	r.Cancel(h)
	r.Settle()
	return func() {
		close(gate)
		r.Settle()
	}
}

func TestARemovedInterfaceExplainsOnlyItsDriversClosing(t *testing.T) {
	for cause, want := range map[error]error{lnd.ErrClosed: netstate.ErrRemoved, testnet.ErrBroken: testnet.ErrBroken} {
		testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
			buffer := r.Offer(lnet.Match{}, lnet.MD{Put: true, Threshold: 1})
			arriving := r.Begin(peer1, testnet.Message(wire.Put, peer1, own1, 0))
			testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces = c.Interfaces[:1] })
			arriving.Owner.Done(lnd.Result{Err: cause}, nil)
			r.Settle()
			testnet.WantErr(t, "the PUT that was arriving", buffer.Events()[0].Err, want)
		}, testnet.NoDiscovery)
	}
}

func TestRemovingAnInterfaceIsAFailureOnlyOfThePeersThatUsedIt(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Connect(other1)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces = c.Interfaces[:1] })
		testnet.Want(t, "the connected peer has a last failure", r.NI(other1).LastFailure != "", true)
		testnet.Want(t, "the unused peer's last failure", r.NI(peer1).LastFailure, "")
	}, testnet.NoDiscovery, railsOfOnePeer(peer1))
}

func TestAClosingRouterResendsNothing(t *testing.T) {
	for isClosing, resends := range map[bool]int{false: 1, true: 0} {
		onRouter(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Queues, peer1)
			r.Deliver(peer0, oneWay(peer1))
			if isClosing {
				monitor.Of(r.Node).Engine.Abort()
			}
			r.Finish(peer1, lnd.Result{Err: brokenAt(lnd.StageEstablished), Unsent: true})
			testnet.Want(t, fmt.Sprint("resends, with closing ", isClosing), len(r.Sent(other1)), resends)
		}, railsOfOnePeer(peer1, other1))
	}
}

func TestALossWhileTheNodeClosesIsNoFailover(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		monitor.Of(r.Node).Engine.Abort()
		r.Break(peer0)
		testnet.Want(t, "failovers", r.Stats().Failovers, 0)
		testnet.Want(t, "the peer's health", r.NI(peer0).Health.Value, lnet.MaxHealth)
	})
}

func TestARequestIsResentOnlyFromAnInterfaceThatCanReachThePeer(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*testnet.Rig)
		want  []error
	}{
		"a sound one":          {func(*testnet.Rig) {}, nil},
		"one that is down":     {func(r *testnet.Rig) { r.Driver(own1).Host.LinkChanged(errors.New("no carrier")) }, []error{testnet.ErrBroken}},
		"one off their subnet": {func(r *testnet.Rig) { linkBetween(r, own1, peer1).OffSubnet.Store(true) }, []error{testnet.ErrBroken}},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			c.spoil(r)
			r.Set(testnet.Queues, peer0)
			put := r.Send(peer0, acked)
			r.Break(peer0)
			testnet.WantErr(t, name, put.Err(), c.want...)
			testnet.Want(t, name+": it was resent", len(r.Sent(peer1)) > 0, c.want == nil)
		})
	}
}

func TestARequestIsNotResentToANIDThatHasBecomeTheNodesOwn(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, ownSecond)
		put := r.Send(ownSecond, acked)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces = append(c.Interfaces, lnet.InterfaceOf(ownSecond)) })
		r.FinishFrom(own0, ownSecond, lnd.Result{Err: brokenAt(lnd.StageConnect), Unsent: true})
		testnet.WantErr(t, "the PUT", put.Err(), testnet.ErrBroken)
		testnet.Want(t, "resends", r.Stats().Resends, 0)
	})
}

func TestDialingAFailedLinkForLackOfABetterIsNoFailback(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0, peer1)
		r.Break(peer0)
		r.Break(peer1)
		testnet.Must(t, r.SetHealth(peer1, 0))
		r.Send(peer0, acked)
		testnet.Want(t, "messages for the failed link", len(r.Sent(peer0)), 1)
		testnet.Want(t, "failbacks while it is not connected", r.Stats().Failbacks, 0)
		r.Set(testnet.Answers, peer0)
		r.Send(peer0, acked)
		testnet.Want(t, "failbacks once it is", r.Stats().Failbacks, 1)
	})
}

func TestTrafficHasItsStandbysLookedAtOnceATick(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		standby := linkBetween(r, own1, peer1)
		r.Send(peer0, acked)
		standby.Remote.State.Health.Set(500) // unlike SetHealth, this tells nobody
		r.Send(peer0, acked)
		testnet.Want(t, "a ping is due within the tick", standby.NextPing.Load() != nil, false)
		testnet.Sleep(sched.Tick)
		r.Send(peer0, acked)
		testnet.Want(t, "a ping is due after it", standby.NextPing.Load() != nil, true)
	})
}

func TestANewPeerBeyondAGatewayKeepsSeeingTheSourceOfItsFirstMessage(t *testing.T) {
	testnet.OnRig(t, []nid.NID{own0, ownSecond}, func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.Router(other0, other1))
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, other0))
		for range 2 { // so that both interfaces connect to the gateway
			r.Send(other0, acked)
			testnet.Sleep(time.Second)
		}
		r.Forget()
		r.Set(testnet.Swallows, peer1)
		sendSome(r, peer1, 4, acked)
		sent := r.Sent(other0)
		testnet.Want(t, "PUTs", len(sent), 4)
		for _, s := range sent {
			testnet.Want(t, "the source", s.Src.NID, sent[0].Src.NID)
		}
	})
}

func TestFirstContactTiesNoMultiRailPeerToASource(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Send(peer0, acked)
		testnet.Want(t, "its source", linkBetween(r, own0, peer0).Remote.State.Source.Load(), nil)
	}, railsOfOnePeer(peer0, peer1))
}

func TestALinkThatIsLostAlreadyPaysNothingForAFurtherLoss(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		for i := range 2 {
			r.Break(peer1)
			testnet.Want(t, fmt.Sprint("the health after loss ", i+1), r.NI(peer1).Health.Value, 900)
		}
	})
}

func TestALinkThatIsBackBeforeItsQueueIsRecalledKeepsThatQueue(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		put := r.Send(peer0, lnet.PutOptions{})
		resume := holdDeferredWork(t, r)
		r.Driver(peer0).Host.Disconnected(testnet.Process(peer0), brokenAt(lnd.StageEstablished))
		r.Driver(peer0).Host.Connected(testnet.Process(peer0), 1)
		resume()
		testnet.WantErr(t, "the PUT while it is queued", put.Err(), testnet.ErrPending)
		r.Set(testnet.Answers, peer0)
		testnet.WantErr(t, "the PUT", put.Err())
	})
}

func TestALossRecallsOnlyWhatWasQueuedBeforeIt(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		before := r.Send(peer0, acked)
		resume := holdDeferredWork(t, r)
		r.Driver(peer0).Host.Disconnected(testnet.Process(peer0), brokenAt(lnd.StageConnect))
		after := r.Send(peer0, acked)
		resume()
		testnet.WantErr(t, "the earlier PUT", before.Err(), testnet.ErrBroken)
		testnet.WantErr(t, "the later PUT", after.Err(), testnet.ErrPending)
	})
}

func TestWhatARecallHasMissedIsRecalledAtTheNextTick(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		puts := sendSome(r, peer0, 9, acked) // the last waits for a credit
		r.Driver(peer0).Host.Disconnected(testnet.Process(peer0), brokenAt(lnd.StageConnect))
		r.Settle()
		testnet.Want(t, "PUTs that have ended while the driver keeps its own", ended(puts), 1)
		r.Set(testnet.Queues, peer0)
		testnet.Sleep(2 * sched.Tick)
		testnet.Want(t, "PUTs that have ended once it lets them go", ended(puts), 9)
	})
}

func TestTheLossOfANodeLeavesTheQueueOfAUserProcessAtItsNID(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		var puts []*testnet.Outcome
		for range 9 { // the last waits for a credit
			puts = append(puts, r.SendTo(toUser(peer0), 0, lnet.PutOptions{}))
		}
		r.Driver(peer0).Host.Disconnected(testnet.Process(peer0), brokenAt(lnd.StageConnect))
		r.Settle()
		testnet.Want(t, "PUTs that the loss has ended", ended(puts), 0)
		r.Finish(peer0, lnd.Result{})
		testnet.Want(t, "PUTs that have reached the driver", len(r.Sent(peer0)), 9)
	})
}

// addSpareGateway gives the rig two routes to the far net: the better through other0, and a spare through peer0. Nobody there answers.
func addSpareGateway(t *testing.T, r *testnet.Rig) {
	t.Helper()
	r.Describe(testnet.Router(peer0, nid.MustParse("10.0.1.12@o2ib1")))
	r.Describe(testnet.Router(other0, other1))
	testnet.Reconfigure(t, r.Node, func(c *lnet.Config) {
		c.Routes = []lnet.Route{{Net: testnet.Far, Gateway: other0}, {Net: testnet.Far, Gateway: peer0, Priority: 1}}
	})
	r.Set(testnet.Swallows, peer1)
}

func TestALostGatewayEndsNoRequestThatWentThroughAnother(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		addSpareGateway(t, r)
		put, answer := r.Send(peer1, acked), offerForAnswer(r, peer1, lnet.PutOptions{})
		r.Break(peer0)
		testnet.WantErr(t, "a PUT, whose ACK comes back the way it went", put.Err(), testnet.ErrPending)
		testnet.WantErr(t, "a buffer, whose answer may take any route", answer.Err(), testnet.ErrBroken, lnet.ErrPathLost)
	})
}

func TestAnAbandonedRouteEndsOnlyTheRequestsForItsNetAndNoPing(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		elsewhere := nid.MustParse("10.0.2.9@o2ib2")
		r.Describe(testnet.Router(other0, other1, nid.MustParse("10.0.2.3@o2ib2")))
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, other0))
		testnet.Reconfigure(t, r.Node, testnet.Via(elsewhere.Net(), other0))
		r.Set(testnet.Swallows, peer1, elsewhere)
		pinged := make(chan error, 1)
		go func() {
			_, err := r.Ping(t.Context(), peer1, lnet.PingOptions{})
			pinged <- err
		}()
		cut, spared := r.Send(peer1, acked), r.Send(elsewhere, acked)
		engine.AbandonRoute(monitor.Of(r.Node).Engine.Topology().Routes.To(testnet.Far)[0], testnet.ErrBroken)
		r.Settle()
		testnet.WantErr(t, "a PUT to that net", cut.Err(), testnet.ErrBroken, lnet.ErrPathLost, lnet.ErrUncertain)
		testnet.WantErr(t, "a PUT to another", spared.Err(), testnet.ErrPending)
		testnet.Want(t, "pings that have ended", len(pinged), 0)
	})
}

func TestALinkOffThePeersSubnetIsAbandonedOnlyIfItIsConnected(t *testing.T) {
	for _, c := range []struct {
		isOffSubnet, isConnected bool
		resets                   int
	}{{false, false, 1}, {false, true, 1}, {true, false, 0}, {true, true, 1}} {
		testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
			r.Connect(peer1)
			if c.isConnected {
				r.Connect(peer0)
			}
			link := linkBetween(r, own0, peer0)
			link.OffSubnet.Store(c.isOffSubnet)
			monitor.Of(r.Node).Engine.Abandon(link, testnet.ErrBroken)
			testnet.Want(t, fmt.Sprintf("%+v: resets", c), len(r.Resets(peer0)), c.resets)
			testnet.Want(t, fmt.Sprintf("%+v: it has a last failure", c), r.NI(peer0).LastFailure != "", c.resets > 0)
		}, testnet.NoDiscovery, railsOfOnePeer(peer0, peer1))
	}
}

func TestAPeerBeyondAGatewayIsReachedUndiscoveredIfThePeerTableIsFull(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.Router(other0, other1))
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, other0))
		testnet.Sleep(time.Second)
		r.Forget()
		pretendPeerTableIsFull(r)
		testnet.WantErr(t, "the PUT", r.Send(peer1, acked).Err())
		testnet.Want(t, "pings", len(r.Pings(other0)), 0)
	})
}

func TestAStandbyWhoseInterfaceIsDownIsNotWatched(t *testing.T) {
	for down, watched := range map[error]int{nil: 1, testnet.ErrBroken: 0} {
		testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Queues, peer1)
			r.Driver(own1).Host.LinkChanged(down)
			r.Settle()
			r.Send(peer0, acked)
			links := monitor.Of(r.Node).WatchedLinks(linkBetween(r, own1, peer1).Local)
			testnet.Want(t, fmt.Sprint("watched links, with the fault ", down), len(links), watched)
		}, testnet.NoDiscovery, railsOfOnePeer(peer0, peer1))
	}
}
