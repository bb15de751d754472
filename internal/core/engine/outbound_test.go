package engine_test

import (
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// outboundLinks returns the links to a neighbour, in the order of the node's interfaces.
func outboundLinks(r *testnet.Rig, hop nid.NID) []*netstate.Link {
	return monitor.Of(r.Node).Engine.Peers.Find(hop).State.Links()
}

func TestOnlyMessagesForTheNodeAtANIDShareAnOutlet(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0, other0)
		sendSome(r, peer0, 2, acked)
		r.SendTo(toUser(peer0), 0, acked)
		r.Send(other0, acked)
		held := r.Held(peer0)
		testnet.Want(t, "two for the node have one outlet", held[0].Outlet != nil && held[0].Outlet == held[1].Outlet, true)
		testnet.Want(t, "the outlet for a user process", held[2].Outlet, nil)
		testnet.Want(t, "another peer has the same", r.Held(other0)[0].Outlet == held[0].Outlet, false)
	})
}

func TestAMessageIsConfirmedIfNoAnswerWouldShowASilentPathAndThereIsAnother(t *testing.T) {
	for name, c := range map[string]struct {
		send func(*testnet.Rig, nid.NID)
		want bool
	}{
		"a PUT without an ACK": {func(r *testnet.Rig, to nid.NID) { r.Send(to, lnet.PutOptions{}) }, true},
		"a PUT with one":       {func(r *testnet.Rig, to nid.NID) { r.Send(to, acked) }, false},
		"a forwarded PUT with one": {func(r *testnet.Rig, to nid.NID) {
			r.Deliver(peer0, testnet.Message(wire.Put, peer0, to, 100))
		}, true},
	} {
		onRouter(t, func(t *testing.T, r *testnet.Rig) {
			lone := nid.MustParse("10.0.1.9@o2ib1")
			r.Connect(peer1, lone)
			r.Set(testnet.Queues, peer1, lone)
			c.send(r, peer1)
			c.send(r, lone)
			testnet.Want(t, name+", for a peer with two NIDs", r.Held(peer1)[0].Confirm, c.want)
			testnet.Want(t, name+", for a peer with one", r.Held(lone)[0].Confirm, false)
		}, withTwoNIDs)
	}
}

func TestFurtherMessagesDoNotPutOffAStall(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Set(testnet.Stalls, peer0)
		sendSome(r, peer0, 8, acked)
		testnet.Want(t, "the interface's credits at first", r.Interfaces()[1].Credits.Available, 8)
		for range 10 {
			r.Send(peer0, acked)
			testnet.Sleep(50 * time.Millisecond)
		}
		testnet.Want(t, "its credits half a second later", r.Interfaces()[1].Credits.Available, 16)
	}, func(c *lnet.Config) { c.Interfaces[0].Credits = 16 })
}

func TestALinkIsJudgedOnlyByTheWaitsOfMessagesThatHadAChoice(t *testing.T) {
	fromOwn0 := lnet.Target{NID: peer1, Portal: testnet.Portal, Source: own0}
	for name, c := range map[string]struct {
		to      lnet.Target
		gateway nid.NID
		want    uint64
	}{
		"to a neighbour":                      {to: testnet.Target(peer0, 0), want: 1},
		"to a neighbour, from a named source": {to: pinned()},
		"by a route, from a named source":     {to: fromOwn0, want: 1},
		"through a forced gateway":            {to: testnet.Target(peer1, 0), gateway: peer0},
	} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Describe(testnet.Router(peer0, other1))
			testnet.Sleep(2 * time.Second)
			testnet.WantErr(t, name, r.SendTo(c.to, 0, lnet.PutOptions{Gateway: c.gateway}).Err())
			testnet.Want(t, name+": waits", engine.WaitStatsOf(outboundLinks(r, peer0)...).Waits, c.want)
		}, testnet.Via(testnet.Far, peer0))
	}
}

// delayAReply has the node hold back its REPLY to a GET from peer0 for a second, and returns the buffer that this comes from.
func delayAReply(t *testing.T, r *testnet.Rig) *testnet.Outcome {
	t.Helper()
	testnet.Must(t, r.AddFault(lnet.Fault{Types: []wire.Type{wire.Reply}, Rate: 1, Delay: time.Second}))
	source := r.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 8), Get: true})
	r.Deliver(peer0, testnet.Message(wire.Get, peer0, own0, 8))
	return source
}

func TestTheTimeoutOfADelayedAnswerRunsFromTheEndOfItsDelay(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		delayAReply(t, r)
		testnet.Sleep(2500 * time.Millisecond)
		testnet.Want(t, "messages in the driver before", len(r.Held(peer0)), 1)
		testnet.Sleep(time.Second)
		testnet.Want(t, "messages in the driver after", len(r.Held(peer0)), 0)
		testnet.WantCounts(t, "failures", r.Stats().Failures, map[lnet.Failure]uint64{lnet.LocalTimeout: 1})
	}, func(c *lnet.Config) { c.Timeout = 2 * time.Second })
}

func TestADelayedAnswerNeverLeavesOnceItsBufferIsCanceled(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		source := delayAReply(t, r)
		r.Cancel(source.Handle)
		testnet.Sleep(200 * time.Millisecond)
		testnet.WantErr(t, "the buffer", source.Err(), lnet.ErrCanceled)
		testnet.Sleep(2 * time.Second)
		testnet.WantList(t, "messages and resets", []int{len(r.Sent(peer0)), len(r.Resets(peer0))}, 0, 0)
	})
}
