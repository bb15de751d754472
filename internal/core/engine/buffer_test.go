package engine_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestABufferThatIsCancelledInMidTransferWaitsForItsDriver(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 8), Put: true, Timeout: time.Second})
		m := r.Begin(peer0, testnet.Message(wire.Put, peer0, own0, 2))
		r.Cancel(inbox.Handle)
		testnet.Want(t, "another PUT is taken", r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 2)), false)
		testnet.Sleep(400 * time.Millisecond)
		testnet.Want(t, "resets within the grace", len(r.Resets(peer0)), 0)
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "resets after it", len(r.Resets(peer0)), 1)
		testnet.WantErr(t, "while the driver has it", inbox.Err(), testnet.ErrPending)
		m.Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		testnet.WantErr(t, "afterwards", inbox.Err(), lnet.ErrCanceled)
		testnet.Want(t, "events", len(inbox.Events()), 2)
	})
}

func TestOnlyTheLastOfABuffersTransfersEndsIt(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 8), Put: true, Threshold: 2})
		put := testnet.Message(wire.Put, peer0, own0, 2)
		first, second := r.Begin(peer0, put), r.Begin(peer0, put)
		second.Owner.Done(lnd.Result{}, nil)
		testnet.WantErr(t, "after one", inbox.Err(), testnet.ErrPending)
		first.Owner.Done(lnd.Result{}, nil)
		testnet.WantErr(t, "after both", inbox.Err())
		testnet.Want(t, "events", len(inbox.Events()), 2)
	})
}

func TestABufferTakesOnlyWhatItAllows(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true})
		r.Offer(lnet.Match{Bits: 1, PID: wire.DefaultPID, From: peer0, Partition: 1}, lnet.MD{Put: true})
		r.Deliver(peer0, testnet.Message(wire.Get, peer0, own0, 0))
		testnet.Want(t, "replies from a buffer for PUTs", len(r.Sent(peer0)), 0)
		put := testnet.Message(wire.Put, peer0, own0, 0)
		put.MatchBits = 1
		testnet.Want(t, "a PUT from the named process is taken", r.Deliver(peer0, put), true)
		_, err := r.Attach(testnet.Portal+1, lnet.Match{Bits: 2, Partition: 1}, lnet.MD{Put: true}, testnet.Ignore)
		testnet.Must(t, err)
		put.Portal++
		testnet.Want(t, "one for another portal is taken", r.Deliver(peer0, put), false)
	})
}

// offerForAnswer attaches a buffer, and sends a request that names it.
func offerForAnswer(r *testnet.Rig, to nid.NID, o lnet.PutOptions) *testnet.Outcome {
	reply := r.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 100), Put: true, Threshold: 1})
	o.Answers = []lnet.Handle{reply.Handle}
	r.Send(to, o)
	return reply
}

func TestASilentPathEndsAnAnswerInMidTransferOnlyIfItsCallerRetries(t *testing.T) {
	for _, retries := range []bool{false, true} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Swallows, peer0)
			reply := offerForAnswer(r, peer0, lnet.PutOptions{CallerRetries: retries})
			arriving := r.Begin(peer0, testnet.Message(wire.Put, peer0, own0, 100))
			testnet.Sleep(2 * time.Second)
			testnet.Want(t, fmt.Sprint("the connection is reset, with retries ", retries), len(r.Resets(peer0)) > 0, retries)
			arriving.Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
			r.Settle()
			testnet.Want(t, "the buffer has ended", errors.Is(reply.Err(), testnet.ErrPending), false)
		})
	}
}

func TestAnAnswerThatOvertakesTheEndOfItsRequestIsTiedToItsPathToo(t *testing.T) {
	for _, retries := range []bool{false, true} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Stalls, peer0)
			offerForAnswer(r, peer0, lnet.PutOptions{CallerRetries: retries})
			arriving := r.Begin(peer0, testnet.Message(wire.Put, peer0, own0, 100))
			r.Set(testnet.Swallows, peer0)
			testnet.Sleep(2 * time.Second)
			testnet.Want(t, fmt.Sprint("the connection is reset, with retries ", retries), len(r.Resets(peer0)) > 0, retries)
			arriving.Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		})
	}
}

func TestABufferThatWasCanceledInMidTransferSaysSoLast(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 200), Put: true})
		arriving := r.Begin(peer0, testnet.Message(wire.Put, peer0, own0, 100))
		r.Cancel(inbox.Handle)
		arriving.Owner.Done(lnd.Result{}, nil)
		r.Settle()
		testnet.WantErr(t, "its end", inbox.Err(), lnet.ErrCanceled)
		testnet.Want(t, "the last event has data", inbox.Events()[1].Data != nil, false)
	})
}

func TestARecycledBufferIsNotTiedToARequestThatNamesItsOldHandle(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		old := r.Offer(lnet.Match{}, lnet.MD{Put: true})
		r.Set(testnet.Queues, peer0)
		r.Send(peer0, lnet.PutOptions{Answers: []lnet.Handle{old.Handle}})
		r.Cancel(old.Handle)
		r.Settle()
		next := r.Offer(lnet.Match{}, lnet.MD{Put: true})
		r.Set(testnet.Swallows, peer0)
		testnet.Sleep(time.Second)
		r.Break(peer0)
		testnet.WantErr(t, "the new buffer", next.Err(), testnet.ErrPending)
	})
}

func TestOnlyABufferForRequestsMakesItsPortalLazy(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{Bits: 1}, lnet.MD{Buffer: make([]byte, 8), Get: true, MaxSize: 8})
		testnet.Want(t, "an unmatched PUT is held", r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0)), false)
	})
}

func TestAHeldPutGoesOnlyToABufferThatTakesPutsFromItsSender(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.SetLazy(testnet.Portal, true))
		r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0))
		forGets, forOther := r.Offer(lnet.Match{}, lnet.MD{Get: true}), r.Offer(lnet.Match{From: other0}, lnet.MD{Put: true})
		forPeer := r.Offer(lnet.Match{From: peer0}, lnet.MD{Put: true})
		testnet.WantList(t, "events of the three buffers", []int{len(forGets.Events()), len(forOther.Events()), len(forPeer.Events())}, 0, 0, 1)
	})
}

func TestABufferWithIgnoreBitsMatchesAnyOfThem(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		exact, masked := r.Offer(lnet.Match{Bits: 5}, lnet.MD{Put: true}), r.Offer(lnet.Match{Ignore: 7}, lnet.MD{Put: true})
		put := testnet.Message(wire.Put, peer0, own0, 0)
		put.MatchBits = 5
		r.Deliver(peer0, put)
		testnet.WantList(t, "events of the exact buffer, and of the masked one, which comes first", []int{len(exact.Events()), len(masked.Events())}, 0, 1)
	})
}

// linkForAnswers returns the link to a neighbour.
func linkForAnswers(r *testnet.Rig, id nid.NID) *netstate.Link {
	return monitor.Of(r.Node).Engine.Peers.Find(id).State.Links()[0]
}

// wantAnswersOfPeer checks how many answers are awaited from peer0, and how many have come.
func wantAnswersOfPeer(t *testing.T, r *testnet.Rig, when string, awaited, come int) {
	t.Helper()
	link := linkForAnswers(r, peer0)
	_, got := link.Load()
	testnet.WantList(t, when+": answers that are awaited, and that have come", []int{got, int(engine.AnswersOf(link))}, awaited, come)
}

func TestAnAnswerCountsForItsLinkWhenItBeginsOrIfItsCallerRetriesWhenItEnds(t *testing.T) {
	for name, c := range map[string]struct {
		retries, overtakes bool // overtakes: it begins before its request has ended
		awaited, come      int  // in mid-transfer
	}{
		"plain":                     {come: 1},
		"plain, and it overtakes":   {overtakes: true},
		"retried":                   {retries: true, awaited: 1},
		"retried, and it overtakes": {retries: true, overtakes: true, awaited: 1},
	} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			if c.overtakes {
				r.Set(testnet.Stalls, peer0)
			}
			offerForAnswer(r, peer0, lnet.PutOptions{CallerRetries: c.retries})
			arriving := r.Begin(peer0, testnet.Message(wire.Put, peer0, own0, 100))
			r.Set(testnet.Answers, peer0)
			wantAnswersOfPeer(t, r, name+", in mid-transfer", c.awaited, c.come)
			arriving.Owner.Done(lnd.Result{}, nil)
			wantAnswersOfPeer(t, r, name+", afterwards", 0, c.awaited+c.come)
		})
	}
}

func TestACancelledBufferAwaitsNoAnswerAndCountsNone(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Cancel(offerForAnswer(r, peer0, lnet.PutOptions{}).Handle)
		wantAnswersOfPeer(t, r, "before its answer", 0, 0)
	})
	for name, request := range map[string]testnet.Behaviour{"after its request": testnet.Answers, "before its request's end": testnet.Stalls} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(request, peer0)
			reply := offerForAnswer(r, peer0, lnet.PutOptions{CallerRetries: true})
			arriving := r.Begin(peer0, testnet.Message(wire.Put, peer0, own0, 100))
			r.Cancel(reply.Handle)
			r.Set(testnet.Answers, peer0)
			wantAnswersOfPeer(t, r, "in mid-transfer, "+name, 0, 0)
			arriving.Owner.Done(lnd.Result{}, nil)
		})
	}
}

func TestABufferThatIsUsedUpWhileAHandlerRunsEndsWellAfterThatHandler(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0, other0) // in two partitions
		events, slow := make(chan lnet.Event, 3), make(chan struct{})
		inbox, err := r.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Buffer: make([]byte, 8), Put: true, Threshold: 2}, func(e lnet.Event) {
			if e.Source == other0 {
				<-slow
			}
			events <- e
		})
		testnet.Must(t, err)
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, lnet.PutOptions{CallerRetries: true, Answers: []lnet.Handle{inbox}})
		go r.Begin(other0, testnet.Message(wire.Put, other0, own0, 2)).Owner.Done(lnd.Result{}, nil)
		r.Settle()
		r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 2))
		r.Set(testnet.Answers, peer0)
		wantAnswersOfPeer(t, r, "after a request that names the full buffer", 0, 0)
		close(slow)
		first, second, last := <-events, <-events, <-events
		testnet.WantList(t, "which events are last", []bool{first.Last, second.Last, last.Last}, false, false, true)
		testnet.Want(t, "the kind of the last", last.Kind, lnet.EventDetached)
		testnet.WantErr(t, "its error", last.Err)
		testnet.WantList(t, "the length and capacity of its data", []int{len(last.Data), cap(last.Data)}, 0, 8)
	})
}

func TestTheLastHandlerOfABufferCanAttachTheNext(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		var (
			attach func()
			kinds  []lnet.EventKind
		)
		attach = func() {
			_, _ = r.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Put: true, Threshold: 1}, func(e lnet.Event) {
				if e.Last {
					kinds = append(kinds, e.Kind)
					attach()
				}
			})
		}
		attach()
		for range 3 {
			r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0))
		}
		testnet.WantList(t, "the last events", kinds, lnet.EventPut, lnet.EventPut, lnet.EventPut)
	})
}

func TestCancellingABufferThatIsUsedUpLeavesTheNextOneOpen(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		first := r.Offer(lnet.Match{}, lnet.MD{Put: true, Threshold: 1})
		next := r.Offer(lnet.Match{}, lnet.MD{Put: true, Threshold: 1})
		put := testnet.Message(wire.Put, peer0, own0, 0)
		arriving := r.Begin(peer0, put)
		r.Cancel(first.Handle)
		arriving.Owner.Done(lnd.Result{}, nil)
		r.Deliver(peer0, put)
		testnet.WantErr(t, "the next buffer", next.Err())
	})
}

func TestAClosingNodeRefusesABufferForWhichPutsWait(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.SetLazy(testnet.Portal, true))
		r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0))
		monitor.Of(r.Node).Engine.Abort()
		_, err := r.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Put: true}, testnet.Ignore)
		r.Settle()
		testnet.WantErr(t, "the buffer", err, lnet.ErrClosed)
		testnet.Want(t, "ACKs", len(r.Sent(peer0)), 0)
	})
}

func TestALateTimeoutOfABufferEndsNoOtherAndFreesNoSecondHandle(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		engine.LeaveHandles(monitor.Of(r.Node).Engine, 64)
		old := r.Offer(lnet.Match{}, lnet.MD{Put: true, Timeout: time.Second})
		testnet.Sleep(2 * time.Second)
		next := r.Offer(lnet.Match{}, lnet.MD{Put: true})
		engine.ExpireLate(old.Handle)
		r.Settle()
		testnet.WantErr(t, "the next buffer", next.Err(), testnet.ErrPending)
		testnet.Want(t, "further buffers that fit", len(attachUntilOverloaded(t, r, 0)), 63)
	})
}

func TestLateNewsOfALostLinkEndsOnlyTheBufferThatStillWaitsOnIt(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(other0)
		old := offerForAnswer(r, peer0, lnet.PutOptions{})
		r.Cancel(old.Handle)
		next := offerForAnswer(r, peer0, lnet.PutOptions{}) // it takes the place of the old one
		engine.LoseAnswerLate(old.Handle, linkForAnswers(r, peer0), testnet.ErrBroken)
		engine.LoseAnswerLate(next.Handle, linkForAnswers(r, other0), testnet.ErrBroken)
		r.Settle()
		testnet.WantErr(t, "after news of another buffer, and of another link", next.Err(), testnet.ErrPending)
		engine.LoseAnswerLate(next.Handle, linkForAnswers(r, peer0), testnet.ErrBroken)
		r.Settle()
		testnet.WantErr(t, "after news of its own", next.Err(), testnet.ErrBroken)
	})
}
