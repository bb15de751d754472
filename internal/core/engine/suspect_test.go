package engine_test

import (
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestASilentLinkIsClosedEarlyOnlyIfThatFreesARepeatableTransferAndLosesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		before func(*testnet.Rig) // on the link that has just fallen silent
		begun  lnet.PutOptions
		want   int
	}{
		"a repeatable transfer alone":        {func(*testnet.Rig) {}, repeatable, 1},
		"a transfer that is not repeatable":  {func(*testnet.Rig) {}, acked, 0},
		"beside a PUT that awaits its ACK":   {func(r *testnet.Rig) { r.Send(peer0, acked) }, repeatable, 0},
		"after a PUT that gets no ACK":       {func(r *testnet.Rig) { r.Send(peer0, lnet.PutOptions{}) }, repeatable, 0},
		"after a repeatable PUT with no ACK": {func(r *testnet.Rig) { r.Send(peer0, lnet.PutOptions{Repeatable: true}) }, repeatable, 1},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Swallows, peer0)
			c.before(r)
			r.Set(testnet.Stalls, peer0)
			r.Send(peer0, c.begun)
			testnet.Sleep(2 * time.Second)
			testnet.Want(t, name+": resets", len(r.Resets(peer0)), c.want)
		})
	}
}

func TestWhatHasNotLeftMovesOffASilentLink(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		free, bound := r.Send(peer0, acked), r.SendTo(pinned(), 0, acked)
		testnet.Sleep(time.Second)
		testnet.WantErr(t, "a PUT that may take any path", free.Err())
		testnet.WantErr(t, "one that names its source", bound.Err(), testnet.ErrPending)
		testnet.WantList(t, "messages on each rail", []int{len(r.Sent(peer0)), len(r.Sent(peer1))}, 2, 1)
		testnet.Want(t, "resends", r.Stats().Resends, 1)
		testnet.WantCounts(t, "failures", r.Stats().Failures, nil)
	})
}

func TestWhatAwaitsAnAnswerOverASilentLinkActsAsItsCallerHasAllowed(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		answer := r.Offer(lnet.Match{}, lnet.MD{Put: true})
		r.Send(peer0, lnet.PutOptions{CallerRetries: true, Answers: []lnet.Handle{answer.Handle}})
		once, again, retried := r.Send(peer0, acked), r.Send(peer0, repeatable), r.Send(peer0, lnet.PutOptions{Ack: true, CallerRetries: true})
		bound := r.SendTo(pinned(), 0, lnet.PutOptions{Ack: true, CallerRetries: true})
		testnet.Sleep(time.Second)
		testnet.WantErr(t, "a plain PUT", once.Err(), testnet.ErrPending)
		testnet.WantErr(t, "a repeatable one", again.Err())
		testnet.WantErr(t, "one whose caller retries", retried.Err(), lnet.ErrTimeout, lnet.ErrPathLost, lnet.ErrUncertain)
		testnet.WantErr(t, "the buffer for such a PUT's answer", answer.Err(), lnet.ErrTimeout, lnet.ErrPathLost)
		testnet.WantErr(t, "such a PUT that names its source", bound.Err(), testnet.ErrPending)
	})
}

func TestABegunRequestWhoseCallerRetriesGetsNoGraceOnASilentLink(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		put := r.Send(peer0, lnet.PutOptions{Ack: true, CallerRetries: true})
		testnet.Sleep(time.Second)
		testnet.WantErr(t, "the PUT", put.Err(), lnet.ErrTimeout, lnet.ErrPathLost, lnet.ErrUncertain)
	})
}

func TestWithoutHealthNothingMovesOffASilentLink(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		put := r.Send(peer0, repeatable)
		testnet.Sleep(2 * time.Second)
		testnet.WantErr(t, "the PUT", put.Err(), testnet.ErrPending)
	}, func(c *lnet.Config) { c.Tunables.HealthSensitivity = 0 })
}

func TestAQueuedRequestMovesEvenIfItsCallerWouldRetry(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		put := r.Send(peer0, lnet.PutOptions{Ack: true, CallerRetries: true})
		testnet.Sleep(2 * time.Second)
		testnet.WantErr(t, "the PUT", put.Err())
	})
}

func TestATransferThatHoldsAPutWithoutAnAckIsNotClosedForARepeatableOne(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, repeatable)
		r.Send(peer0, acked)
		testnet.Sleep(3 * time.Second)
		testnet.Want(t, "resets", len(r.Resets(peer0)), 0)
	})
}

func TestAnAnswerThatHasBegunKeepsASilentConnectionUnlessItIsAPings(t *testing.T) {
	for portal, resets := range map[uint32]int{testnet.Portal: 0, wire.PingPortal: 1} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Offer(lnet.Match{Bits: wire.PingMatchBits}, lnet.MD{Get: true, Truncate: true})
			r.Set(testnet.Stalls, peer0)
			get := testnet.PingFrom(peer0, own0)
			get.Portal = portal
			r.Deliver(peer0, get)
			r.Send(peer0, repeatable)
			testnet.Sleep(3 * time.Second)
			testnet.Want(t, fmt.Sprint("resets with a REPLY of portal ", portal), min(len(r.Resets(peer0)), 1), resets)
		})
	}
}

// markSuspect does what the monitor does at each tick of a silence on the link from own0.
func markSuspect(r *testnet.Rig, peer nid.NID) {
	monitor.Of(r.Node).Engine.MarkSuspect(linkBetween(r, own0, peer))
}

func TestALinkThatWasHeardInThisTickDoesNotBecomeSuspect(t *testing.T) {
	for wait, moved := range map[time.Duration]int{0: 0, sched.Tick: 1} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Queues, peer0)
			r.Send(peer0, acked)
			r.Deliver(peer0, testnet.PingFrom(peer0, own0))
			testnet.Sleep(wait)
			markSuspect(r, peer0)
			r.Settle()
			testnet.Want(t, fmt.Sprint("PUTs that have moved after ", wait), len(r.Sent(peer1)), moved)
		})
	}
}

func TestAGatewayThatFallsSilentEndsTheAnswersOfRetryingCallersOnce(t *testing.T) {
	retrying := lnet.PutOptions{CallerRetries: true}
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		addSpareGateway(t, r)
		testnet.Sleep(time.Second)
		retried, plain := offerForAnswer(r, peer1, retrying), offerForAnswer(r, peer1, lnet.PutOptions{})
		markSuspect(r, peer0)
		again := offerForAnswer(r, peer1, retrying)
		markSuspect(r, peer0)
		r.Settle()
		testnet.WantErr(t, "the answer of a caller that retries", retried.Err(), lnet.ErrTimeout, lnet.ErrPathLost)
		testnet.WantErr(t, "another caller's", plain.Err(), testnet.ErrPending)
		testnet.WantErr(t, "the answer to the retry", again.Err(), testnet.ErrPending)
	})
}

func TestAGatewayThatHasNeverConnectedHasLostNoAnswer(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		addSpareGateway(t, r)
		answer := offerForAnswer(r, peer1, lnet.PutOptions{CallerRetries: true})
		testnet.Sleep(sched.Tick)
		markSuspect(r, peer0)
		r.Settle()
		testnet.WantErr(t, "an answer through the other gateway", answer.Err(), testnet.ErrPending)
	})
}

func TestASilentLinkIsNotClosedAtTheFirstTickOfSuspicion(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, repeatable)
		for resets := range 2 {
			markSuspect(r, peer0)
			testnet.Want(t, "resets", len(r.Resets(peer0)), resets)
		}
	})
}

func TestARequestThatIsAlreadyMovingIsNotAbortedAtTheNextTick(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		put := r.Send(peer0, lnet.PutOptions{Ack: true, CallerRetries: true})
		resume := holdDeferredWork(t, r)
		markSuspect(r, peer0)
		markSuspect(r, peer0)
		resume()
		testnet.WantErr(t, "the PUT", put.Err())
	})
}

func TestACanceledRequestOnASilentLinkCountsAsAbortedAndDoesNotMove(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		put := r.Send(peer0, acked)
		r.Cancel(put.Handle)
		r.Set(testnet.Queues, peer0)
		markSuspect(r, peer0)
		testnet.Sleep(2 * sched.Tick)
		testnet.WantErr(t, "the PUT", put.Err(), lnet.ErrCanceled)
		testnet.WantCounts(t, "failures", r.Stats().Failures, map[lnet.Failure]uint64{lnet.LocalAborted: 1})
		testnet.Want(t, "messages on the other rail", len(r.Sent(peer1)), 0)
	})
}

func TestTheBufferForTheAnswerToARepeatableRequestOutlastsASilence(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		answer := offerForAnswer(r, peer0, lnet.PutOptions{Repeatable: true})
		markSuspect(r, peer0)
		r.Settle()
		testnet.WantErr(t, "the buffer", answer.Err(), testnet.ErrPending)
		testnet.Want(t, "resends of the PUT, which has ended", r.Stats().Resends, 0)
	})
}

func TestARequestIsNotRepeatedOverALinkThatDoesNotAnswerEither(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		put := r.Send(peer0, repeatable)
		r.Break(peer1)
		markSuspect(r, peer0)
		r.Settle()
		testnet.WantErr(t, "the PUT", put.Err(), testnet.ErrPending)
		testnet.Want(t, "messages on the other rail", len(r.Sent(peer1)), 0)
	})
}

// interruptedDriver stands in for an interface's driver until its next send, and lets something happen just after that.
type interruptedDriver struct {
	lnd.Driver
	ni        *engine.LocalNI
	meanwhile func()
}

func (d interruptedDriver) Send(m *lnd.Message, batch *lnd.Batch) error {
	d.ni.Driver = d.Driver
	defer d.meanwhile()
	return d.Driver.Send(m, batch)
}

func TestARequestThatLeavesASilentLinkWhileAnotherIsRepeatedIsNotRepeatedToo(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*testnet.Rig)
		resends   int
	}{
		"it is answered": {func(r *testnet.Rig) { r.Deliver(peer0, testnet.ResponseTo(&r.Sent(peer0)[1].Header)) }, 1},
		"it is resent":   {func(r *testnet.Rig) { r.Break(peer0) }, 2},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Swallows, peer0, peer1)
			sendSome(r, peer0, 2, repeatable)
			ni := linkBetween(r, own1, peer1).Local.Host.(*engine.LocalNI)
			ni.Driver = interruptedDriver{ni.Driver, ni, func() { c.meanwhile(r) }}
			markSuspect(r, peer0)
			testnet.Want(t, name+": messages on the other rail", len(r.Sent(peer1)), c.resends)
		})
	}
}

func TestAPutWithoutAnAckKeepsASilentConnectionUnlessThePeerWasHeardInALaterTick(t *testing.T) {
	for wait, resets := range map[time.Duration]int{0: 0, sched.Tick: 1} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Send(peer0, lnet.PutOptions{})
			testnet.Sleep(wait)
			r.Deliver(peer0, testnet.PingFrom(peer0, own0))
			r.Set(testnet.Stalls, peer0)
			r.Send(peer0, repeatable)
			testnet.Sleep(2 * time.Second)
			testnet.Want(t, fmt.Sprint("resets, if it is heard after ", wait), len(r.Resets(peer0)), resets)
		})
	}
}

func TestAllConnectionsOfASilentLinkCountInWhetherItIsClosedEarly(t *testing.T) {
	for name, c := range map[string]struct {
		begun  []lnet.PutOptions // by connection
		resets int
	}{
		"the first has a repeatable transfer, and the second none": {[]lnet.PutOptions{repeatable}, 1},
		"the first would lose a transfer":                          {[]lnet.PutOptions{acked, repeatable}, 0},
		"the second would":                                         {[]lnet.PutOptions{repeatable, acked}, 0},
	} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Driver(peer0).Host.Place(testnet.Process(peer0), 1)
			partitions := r.PartitionsOf(peer0)
			r.Set(testnet.Stalls, peer0)
			for i, o := range c.begun {
				r.SendTo(lnet.Target{NID: peer0, Portal: testnet.Portal, Partition: partitions[i]}, 0, o)
			}
			testnet.Sleep(2 * time.Second)
			testnet.Want(t, name+": resets", len(r.Resets(peer0)), c.resets)
		})
	}
}

// slowRecallDriver has each recall wait until gate is closed.
type slowRecallDriver struct {
	lnd.Driver
	gate chan struct{}
}

func (d slowRecallDriver) Recall(m *lnd.Message) bool {
	<-d.gate
	return d.Driver.Recall(m)
}

// Messages are reused, so a late recall of one that has ended could hit its successor.
func TestARecallThatComesTooLateTakesBackNoNewerMessage(t *testing.T) {
	lose := func(r *testnet.Rig) {
		r.Driver(peer0).Host.Disconnected(testnet.Process(peer0), brokenAt(lnd.StageConnect))
		r.Settle()
	}
	for name, beginRecall := range map[string]func(*testing.T, *testnet.Rig){
		"for a loss, while a silence passes it over": func(_ *testing.T, r *testnet.Rig) {
			r.SendTo(pinned(), 0, lnet.PutOptions{})
			lose(r)
			markSuspect(r, peer0)
		},
		"for a silence, while a loss passes it over": func(t *testing.T, r *testnet.Rig) {
			resume := holdDeferredWork(t, r)
			r.PartitionsOf(peer0) // the link gets its lane, so that the loss has a queue to walk
			lose(r)
			r.Send(peer0, lnet.PutOptions{})
			go markSuspect(r, peer0)
			r.Settle()
			resume()
		},
	} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			gate, ni := make(chan struct{}), r.Driver(own0).Host.(*engine.LocalNI)
			ni.Driver = slowRecallDriver{ni.Driver, gate}
			r.Set(testnet.Queues, peer0)
			beginRecall(t, r)
			r.Finish(peer0, lnd.Result{})
			newer := r.Send(peer0, lnet.PutOptions{})
			close(gate)
			r.Settle()
			testnet.WantErr(t, name+": the newer PUT", newer.Err(), testnet.ErrPending)
			testnet.Want(t, name+": messages that have reached the driver", len(r.Sent(peer0)), 2)
		})
	}
}
