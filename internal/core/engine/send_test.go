package engine_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestARequestsHeaderSaysWhatWasAsked(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		to := lnet.Target{NID: peer0, PID: 77, Portal: 9, MatchBits: 5, Offset: 3}
		put := r.SendTo(to, 100, lnet.PutOptions{HeaderData: 6})
		r.Send(peer0, acked)
		get := r.Fetch(peer0, lnet.GetOptions{})
		r.Fetch(peer0, lnet.GetOptions{Exact: true})
		sent := r.Sent(peer0)
		testnet.Want(t, "the PUT", sent[0].Header, wire.Header{
			Type: wire.Put, Src: testnet.Process(own0), Dst: wire.Process{NID: peer0, PID: 77}, Length: 100,
			Handle: wire.NoAck(), Portal: 9, MatchBits: 5, Offset: 3, HeaderData: 6,
		})
		testnet.Want(t, "a PUT with Ack names its operation", sent[1].Handle != wire.NoAck(), true)
		testnet.WantList(t, "a GET's length and count", []uint32{sent[2].Length, sent[2].Count}, 0, 100)
		testnet.WantList(t, "the bytes that the driver gets", []int{len(sent[0].Data), len(sent[2].Data), len(sent[3].Data)}, 100, 0, 100)
		testnet.WantList(t, "the events", []lnet.EventKind{put.Events()[0].Kind, get.Events()[0].Kind}, lnet.EventSent, lnet.EventFetched)
		testnet.Want(t, "the traffic", r.Stats().Traffic, lnet.Traffic{
			Sent: lnet.Counts{Put: 2, Get: 2}, SentBytes: 200, Received: lnet.Counts{Ack: 1, Reply: 2}, ReceivedBytes: 200,
		})
		testnet.Want(t, "the peer's traffic", r.NI(peer0).Traffic, r.Stats().Traffic)
		testnet.Want(t, "the interface's traffic", r.Interfaces()[1].Traffic, r.Stats().Traffic)
	})
}

func TestAPeerGetsOnlyAsManyMessagesAsItHasCredits(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Set(testnet.Queues, peer0)
		puts := sendSome(r, peer0, 10, acked)
		testnet.Want(t, "messages in the driver", len(r.Sent(peer0)), 8)
		testnet.Want(t, "the peer's credits", r.NI(peer0).Credits.Available, -2)
		testnet.Want(t, "queued bytes", r.NI(peer0).QueuedBytes, 1000)
		testnet.Want(t, "operations that await a response", r.Stats().Awaiting, 10)
		r.Set(testnet.Answers, peer0)
		testnet.Want(t, "PUTs that have ended", ended(puts), 10)
		testnet.Want(t, "the peer's credits afterwards", r.NI(peer0).Credits.Available, 8)
		testnet.Want(t, "the interface's credits afterwards", r.Interfaces()[1].Credits.Available, 256)
		testnet.Want(t, "operations that still await one", r.Stats().Awaiting, 0)
	})
}

func fourCredits(c *lnet.Config) { c.Interfaces[0].Credits = 4 }

func TestAnInterfaceCarriesOnlyAsManyMessagesAsItHasCredits(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0, other0)
		r.Set(testnet.Queues, peer0, other0)
		sendSome(r, peer0, 3, acked)
		puts := sendSome(r, other0, 3, acked)
		testnet.Want(t, "messages for the second peer in the driver", len(r.Sent(other0)), 1)
		r.Cancel(puts[2].Handle)
		r.Settle()
		testnet.WantErr(t, "a PUT that waited for a credit", puts[2].Err(), lnet.ErrCanceled)
		r.Set(testnet.Answers, peer0, other0)
		testnet.Want(t, "messages for it afterwards", len(r.Sent(other0)), 2)
		testnet.Want(t, "the interface's credits", r.Interfaces()[1].Credits.Available, 4)
	}, fourCredits)
}

func TestAPeerThatIsNotConnectedHoldsHalfOfTheInterfacesCreditsAtMost(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		sendSome(r, peer0, 8, acked)
		testnet.Want(t, "messages in the driver", len(r.Sent(peer0)), 8)
		testnet.Want(t, "the interface's credits", r.Interfaces()[1].Credits.Available, 2)
		r.Set(testnet.Answers, peer0)
		testnet.Want(t, "its credits afterwards", r.Interfaces()[1].Credits.Available, 4)
	}, fourCredits)
}

func TestMessagesForAUserProcessWaitForTheInterfacesCredits(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		for range 6 {
			r.SendTo(lnet.Target{NID: peer0, PID: user(peer0).PID, Portal: testnet.Portal}, 0, acked)
		}
		testnet.Want(t, "messages in the driver", len(r.Sent(peer0)), 4)
	}, fourCredits)
}

func TestAGetThatTheDriverHasFetchedNeedsNoReply(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		get := r.Fetch(peer0, lnet.GetOptions{Exact: true})
		r.Finish(peer0, lnd.Result{Fetched: true, Length: 100})
		testnet.WantErr(t, "the GET", get.Err())
		testnet.Want(t, "its bytes", len(get.Events()[0].Data), 100)
		testnet.Want(t, "the traffic", r.Stats().Traffic, lnet.Traffic{Sent: lnet.Counts{Get: 1}, Received: lnet.Counts{Reply: 1}, ReceivedBytes: 100})
	})
}

func TestAFailureSaysWhetherTheRequestMayHaveArrived(t *testing.T) {
	for name, c := range map[string]struct {
		result lnd.Result
		want   []error
	}{
		"unsent":   {lnd.Result{Err: testnet.ErrBroken, Unsent: true}, []error{testnet.ErrBroken}},
		"begun":    {lnd.Result{Err: testnet.ErrBroken}, []error{testnet.ErrBroken, lnet.ErrUncertain}},
		"no match": {lnd.Result{Err: lnet.ErrNoMatch}, []error{lnet.ErrNoMatch}},
	} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Queues, peer0)
			get := r.Fetch(peer0, lnet.GetOptions{Exact: true})
			r.Finish(peer0, c.result)
			testnet.WantErr(t, name, get.Err(), c.want...)
			testnet.Want(t, name+": the traffic", r.Stats().Traffic, lnet.Traffic{})
			testnet.Want(t, name+": the bytes of its event", len(get.Events()[0].Data), 0)
		})
	}
}

func TestAResponseThatOvertakesTheEndOfItsRequestCounts(t *testing.T) {
	for _, result := range []lnd.Result{{}, {Err: testnet.ErrBroken}} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Stalls, peer0)
			put := r.Send(peer0, acked)
			r.Deliver(peer0, testnet.ResponseTo(&r.Sent(peer0)[0].Header))
			testnet.WantErr(t, "while the driver has the buffer", put.Err(), testnet.ErrPending)
			r.Finish(peer0, result)
			testnet.WantErr(t, "afterwards", put.Err())
		})
	}
}

func TestNothingIsSentForACallThatComesTooLate(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		testnet.WantErr(t, "with a context that has ended", r.Put(ctx, testnet.Target(peer0, 0), nil, acked), context.Canceled)
		testnet.Must(t, r.Close(t.Context()))
		testnet.WantErr(t, "on a closed node", r.Put(t.Context(), testnet.Target(peer0, 0), nil, acked), lnet.ErrClosed)
		_, err := r.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Put: true}, testnet.Ignore)
		testnet.WantErr(t, "a buffer on a closed node", err, lnet.ErrClosed)
		testnet.Want(t, "messages", len(r.Sent(peer0)), 0)
		testnet.Want(t, "peers", len(r.Peers()), 0)
	})
}

func TestAForcedGatewayNeedsNoRoute(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		testnet.WantErr(t, "the PUT", r.Send(peer1, lnet.PutOptions{Ack: true, Gateway: other0}).Err())
		testnet.Want(t, "its destination", r.Sent(other0)[0].Dst.NID, peer1)
		testnet.Want(t, "pings to discover the destination", len(r.Pings(other0)), 0)
		for name, c := range map[string]struct{ to, gateway nid.NID }{
			"the node itself": {peer1, own0}, "a gateway on the target's net": {peer0, other0}, "a gateway out of reach": {peer0, other1},
		} {
			testnet.Want(t, name+" is refused", r.Put(t.Context(), testnet.Target(c.to, 0), nil, lnet.PutOptions{Gateway: c.gateway}) != nil, true)
		}
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, other0))
		testnet.Want(t, "a gateway behind another is refused", r.Put(t.Context(), testnet.Target(peer0, 0), nil, lnet.PutOptions{Gateway: other1}) != nil, true)
	})
}

func TestOperationsAreTimedByKind(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		sendSome(r, peer0, 2, acked)
		r.Fetch(peer0, lnet.GetOptions{})
		r.Set(testnet.Refuses, other0)
		r.Send(other0, acked)
		puts, gets := r.Latencies()
		testnet.WantList(t, "the times of PUTs and of GETs", []time.Duration{puts.Sum, gets.Sum}, 2*testnet.FakeDelay, testnet.FakeDelay)
		testnet.Want(t, "PUTs of 512 to 1,023 µs", puts.Counts[10], 2)
	})
}

func TestNoHandlerRunsOnAProgramsGoroutine(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Set(testnet.Queues, peer0)
		events := make(chan lnet.EventKind) // a handler that ran inside FinishIn would wait for ever
		handler := func(e lnet.Event) { events <- e.Kind }
		_, putErr := r.StartPut(lnet.Target{NID: peer0, Portal: testnet.Portal}, nil, lnet.PutOptions{}, handler)
		_, attachErr := r.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Buffer: make([]byte, 8), Get: true, Threshold: 1}, handler)
		testnet.Must(t, errors.Join(putErr, attachErr))
		r.Deliver(peer0, testnet.Message(wire.Get, peer0, own0, 8))

		r.FinishIn(&lnd.Batch{OfCaller: true}, peer0)
		testnet.Want(t, "the messages that keep their credits meanwhile", r.Stats().Messages, 0)
		testnet.WantList(t, "the events", []lnet.EventKind{<-events, <-events}, lnet.EventSent, lnet.EventGet)
	})
}

func TestAPutWithoutAnAckReportsThatItHasFailed(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer0)
		testnet.WantErr(t, "the PUT", r.Send(peer0, lnet.PutOptions{}).Err(), testnet.ErrBroken)
	})
}

func TestAResendThatHadNoEffectLeavesTheFirstTryUncertain(t *testing.T) {
	lost := &lnd.ConnError{Stage: lnd.StageEstablished, Err: testnet.ErrBroken}
	for _, second := range []lnd.Result{{Err: testnet.ErrBroken, Unsent: true}, {Err: lnet.ErrNoMatch}} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Queues, peer0, peer1)
			put := r.Send(peer0, repeatable)
			r.Finish(peer0, lnd.Result{Err: lost})
			r.Finish(peer1, second)
			testnet.WantErr(t, "the PUT", put.Err(), second.Err, lnet.ErrUncertain)
		})
	}
}

func TestOnlyAMessageThatHasLeftEndsAStall(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Set(testnet.Queues, peer0)
		puts, link := sendSome(r, peer0, 2, acked), outboundLinks(r, peer0)[0]
		testnet.Sleep(500 * time.Millisecond)
		r.Cancel(puts[0].Handle)
		r.Settle()
		testnet.Want(t, "the flow after one is canceled", link.Status().Flow, netstate.Stalled)
		r.Finish(peer0, lnd.Result{})
		testnet.Want(t, "the flow after one has left", link.Status().Flow, netstate.Flowing)
	})
}

func TestAPeerIsNotTiedToASourceThatWasDown(t *testing.T) {
	sources := testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib")
	for _, back := range sources {
		testnet.OnRig(t, sources, func(t *testing.T, r *testnet.Rig) {
			for _, source := range sources {
				r.Driver(source).Host.LinkChanged(testnet.ErrBroken)
			}
			testnet.WantErr(t, "while both are down", r.Put(t.Context(), testnet.Target(peer0, 0), nil, acked), testnet.ErrBroken)
			r.Driver(back).Host.LinkChanged(nil)
			testnet.WantErr(t, "once one is back", r.Send(peer0, acked).Err())
			testnet.Want(t, "its source", r.Sent(peer0)[0].Src.NID, back)
		}, testnet.NoDiscovery)
	}
}

func TestARequestThroughAForcedGatewayHasNobodyDiscovered(t *testing.T) {
	for gateway, want := range map[nid.NID]bool{other0: false, {}: true} {
		testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
			r.Describe(testnet.Router(other0, other1))
			testnet.Sleep(2 * time.Second)
			testnet.WantErr(t, "the PUT", r.Send(peer1, lnet.PutOptions{Ack: true, Gateway: gateway}).Err())
			testnet.Want(t, "the target is known after a PUT with the gateway "+gateway.String(), r.NI(peer1).NID.IsValid(), want)
		}, testnet.Via(testnet.Far, other0))
	}
}

func TestACallerWhoBlocksDoesNotWaitForOthersHandlers(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0, other0)
		release := make(chan struct{})
		defer close(release)
		slow, err := r.StartPut(testnet.Target(other0, 0), nil, acked, func(lnet.Event) { <-release })
		testnet.Must(t, err)
		r.Cancel(slow)
		results := make(chan error, 1)
		go func() { results <- r.Put(t.Context(), testnet.Target(peer0, 0), nil, lnet.PutOptions{}) }()
		r.Settle()
		r.FinishIn(&lnd.Batch{OfCaller: true}, peer0)
		r.Settle()
		testnet.Want(t, "PUTs that have returned", len(results), 1)
	})
}

var (
	errSentInCallersBatch = errors.New("the driver got the message with its caller's batch")
	errSentAlone          = errors.New("the driver got the message")
)

// tellingDriver can reach itself. It refuses each message, with an error that tells how that came.
type tellingDriver struct{ lnd.Driver }

func (tellingDriver) Send(_ *lnd.Message, batch *lnd.Batch) error {
	if batch != nil && batch.OfCaller {
		return errSentInCallersBatch
	}
	return errSentAlone
}

func (tellingDriver) ReachesItself() bool           { return true }
func (tellingDriver) Tune(int, time.Duration)       {}
func (tellingDriver) Connections() []lnd.Connection { return nil }
func (tellingDriver) Close() error                  { return nil }

func onTellingDrivers(t *testing.T, nids []nid.NID, test func(*testing.T, *lnet.Node, map[nid.NID]lnd.Host)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		config, hosts := lnet.Config{Tunables: lnet.DefaultTunables()}, map[nid.NID]lnd.Host{}
		testnet.NoDiscovery(&config)
		for _, id := range nids {
			config.Interfaces = append(config.Interfaces, lnet.InterfaceOf(id))
		}
		node, err := lnet.New(config, func(e *netif.Env) {
			e.NewDriver = func(id nid.NID, host lnd.Host) (lnd.Driver, error) {
				hosts[id] = host
				return tellingDriver{}, nil
			}
		})
		testnet.Must(t, err)
		defer func() { testnet.Must(t, node.Close(t.Context())) }()
		test(t, node, hosts)
	})
}

func TestOnlyACallerWhoBlocksWritesItsOwnRequest(t *testing.T) {
	onTellingDrivers(t, testnet.RailsA[:1], func(t *testing.T, node *lnet.Node, _ map[nid.NID]lnd.Host) {
		testnet.WantErr(t, "Put", node.Put(t.Context(), testnet.Target(peer0, 0), nil, acked), errSentInCallersBatch)
		results := make(chan error, 1)
		_, err := node.StartPut(testnet.Target(peer0, 0), nil, acked, func(e lnet.Event) { results <- e.Err })
		testnet.Must(t, err)
		testnet.WantErr(t, "StartPut", <-results, errSentAlone)
	})
}

func TestAPingOfTheNodeItselfTakesLoopbackIfNoInterfaceCouldCarryIt(t *testing.T) {
	own := testnet.NIDs("192.0.2.1@tcp", "2001:db8::1@tcp")
	for name, c := range map[string]struct {
		to, source nid.NID
		down       error
		dials      bool
	}{
		"from the same NID":             {to: own[0], source: own[0], dials: true},
		"from the other address family": {to: own[0], source: own[1]},
		"of an interface that is down":  {to: own[0], down: testnet.ErrBroken},
		"of 0@lo":                       {to: nid.Loopback()},
	} {
		onTellingDrivers(t, own, func(t *testing.T, node *lnet.Node, hosts map[nid.NID]lnd.Host) {
			hosts[own[0]].LinkChanged(c.down)
			_, err := node.Ping(t.Context(), c.to, lnet.PingOptions{Source: c.source})
			testnet.Want(t, name+": it goes to the driver", errors.Is(err, errSentInCallersBatch), c.dials)
			testnet.Want(t, name+": loopback answers it", err == nil, !c.dials)
		})
	}
}

func TestAnOperationBeyondTheLimitIsRefusedAndSendsNothing(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		release := monitor.Of(r.Node).Engine.ReserveEveryHandle()
		_, err := r.StartPut(testnet.Target(peer0, 0), nil, acked, testnet.Ignore)
		testnet.WantErr(t, "a PUT at the limit", err, lnet.ErrOverloaded)
		release()
		testnet.WantErr(t, "one below it", r.Send(peer0, acked).Err())
		testnet.Want(t, "messages", len(r.Sent(peer0)), 1)
	})
}
