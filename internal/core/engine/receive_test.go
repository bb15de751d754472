package engine_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestAPutIsStoredAcknowledgedAndReported(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{Bits: 5}, lnet.MD{Buffer: make([]byte, 8), Put: true})
		put := testnet.Message(wire.Put, peer0, own0, 2)
		put.MatchBits, put.HeaderData = 5, 6
		r.Deliver(peer0, put, 1, 2)
		testnet.Want(t, "the ACK", r.Sent(peer0)[0].Header, wire.Header{Type: wire.Ack, Src: put.Dst, Dst: put.Src, Handle: put.Handle, MatchBits: 5, Count: 2})
		put.Handle = wire.NoAck()
		r.Deliver(peer0, put, 3, 4)
		testnet.Want(t, "ACKs", len(r.Sent(peer0)), 1)
		e := inbox.Events()[1]
		testnet.WantList(t, "the second event's data", e.Data, 3, 4)
		if e.Kind != lnet.EventPut || e.Last || e.Offset != 2 || e.From != put.Src || e.To != put.Dst || e.HeaderData != 6 {
			t.Errorf("the second event is %+v", e)
		}
	})
}

func TestAPutThatFailsOnItsWayIsNotAcknowledged(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{}, lnet.MD{Buffer: make([]byte, 8), Put: true, Threshold: 1})
		r.Begin(peer0, testnet.Message(wire.Put, peer0, own0, 2)).Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		testnet.WantErr(t, "the event", inbox.Err(), testnet.ErrBroken)
		testnet.Want(t, "its bytes", len(inbox.Events()[0].Data), 0)
		testnet.Want(t, "ACKs", len(r.Sent(peer0)), 0)
		testnet.Want(t, "the traffic", r.Stats().Traffic, lnet.Traffic{})
	})
}

func TestAGetIsAnsweredByAReplyOrByItsDriver(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		source := r.Offer(lnet.Match{}, lnet.MD{Buffer: []byte{1, 2, 3, 4}, Get: true})
		get := testnet.Message(wire.Get, peer0, own0, 2)
		r.Deliver(peer0, get)
		testnet.WantList(t, "the reply", r.Sent(peer0)[0].Data, 1, 2)
		m, err := r.Receiver(peer0).Receive(&lnd.Arrival{From: get.Src, Header: &get, Direct: true})
		testnet.Must(t, err)
		testnet.WantList(t, "the driver's source", m.Data, 3, 4)
		m.Owner.Done(lnd.Result{}, nil)
		testnet.Want(t, "the second event", source.Events()[1].Kind, lnet.EventGet)
		testnet.Want(t, "the traffic", r.Stats().Traffic, lnet.Traffic{Received: lnet.Counts{Get: 2}, Sent: lnet.Counts{Reply: 1}, SentBytes: 4})
		if m, _ := r.Receiver(peer0).Receive(&lnd.Arrival{From: get.Src, Header: &get, Direct: true}); m != nil {
			t.Error("a GET beyond the buffer's end is served")
		}
		r.Deliver(peer0, get)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropNoRoom: 2})
		testnet.Want(t, "replies", len(r.Sent(peer0)), 1)
	})
}

func TestAResponseMustFitItsRequest(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*wire.Header)
		want  lnet.DropCause
	}{
		"an ACK for a GET":         {func(h *wire.Header) { h.Type, h.Length = wire.Ack, 0 }, lnet.DropStale},
		"another life of the node": {func(h *wire.Header) { h.Handle.Instance += testnet.RigPartitions }, lnet.DropStale},
		"an unknown operation":     {func(h *wire.Header) { h.Handle.Object += 256 }, lnet.DropStale},
		"more than was asked for":  {func(h *wire.Header) { h.Length++ }, lnet.DropNoRoom},
	} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Swallows, peer0)
			get := r.Fetch(peer0, lnet.GetOptions{})
			reply := testnet.ResponseTo(&r.Sent(peer0)[0].Header)
			spoilt := reply
			c.spoil(&spoilt)
			r.Deliver(peer0, spoilt)
			testnet.WantCounts(t, name, r.Stats().Drops, map[lnet.DropCause]uint64{c.want: 1})
			first := r.Begin(peer0, reply)
			testnet.Want(t, name+": a second reply is taken", r.Deliver(peer0, reply), false)
			first.Owner.Done(lnd.Result{}, nil)
			testnet.WantErr(t, name+": the GET", get.Err())
		})
	}
}

func TestOnlyAnEmptyAckRefusesAnExactGet(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		get := r.Fetch(peer0, lnet.GetOptions{Exact: true})
		ack := testnet.ResponseTo(&r.Sent(peer0)[0].Header)
		ack.Type, ack.Length, ack.Count = wire.Ack, 0, 1
		r.Deliver(peer0, ack)
		testnet.WantErr(t, "after an ACK of one byte", get.Err(), testnet.ErrPending)
		ack.Count = 0
		r.Deliver(peer0, ack)
		testnet.WantErr(t, "after an empty one", get.Err(), lnet.ErrNoMatch)
	})
}

func TestAResponseThatStandsForLessThanTheWholeIsAnError(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		put, exact, plain := r.Send(peer0, acked), r.Fetch(peer0, lnet.GetOptions{Exact: true}), r.Fetch(peer0, lnet.GetOptions{})
		for _, sent := range r.Sent(peer0) {
			h := testnet.ResponseTo(&sent.Header)
			h.Length, h.Count = h.Length/2, h.Count/2
			r.Deliver(peer0, h)
		}
		testnet.WantErr(t, "the PUT", put.Err(), lnet.ErrTruncated, lnet.ErrUncertain)
		testnet.WantErr(t, "the exact GET", exact.Err(), lnet.ErrTruncated, lnet.ErrUncertain)
		testnet.WantErr(t, "the other GET", plain.Err())
	})
}

func TestAMessageForAnotherNIDOfTheNetOrOfTheNodeBreaksTheProtocol(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		for _, to := range []nid.NID{other0, own1} {
			h := testnet.Message(wire.Get, peer0, to, 0)
			_, offered := r.Receiver(peer0).Receive(&lnd.Arrival{From: h.Src, Header: &h})
			_, served := r.Receiver(peer0).Receive(&lnd.Arrival{From: h.Src, Header: &h, Direct: true})
			testnet.WantErr(t, to.String(), offered, lnd.ErrProtocol)
			testnet.WantErr(t, to.String()+", directly", served, lnd.ErrProtocol)
		}
		r.Driver(peer0).Host.Disconnected(testnet.Process(peer0), lnd.Misaddressed.Because(testnet.ErrBroken))
		testnet.WantCounts(t, "violations", r.Stats().Violations, map[lnd.Violation]uint64{lnd.Misaddressed: 1})
	}, testnet.Routing)
}

func TestAUserProcessCannotSpeakForAnotherNode(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{}, lnet.MD{Put: true})
		h := testnet.Message(wire.Put, other1, own1, 0)
		m, err := r.Receiver(peer1).Receive(&lnd.Arrival{From: user(peer1), Header: &h})
		testnet.Must(t, err)
		m.Owner.Done(lnd.Result{}, nil)
		testnet.Want(t, "the sender", inbox.Events()[0].From, user(peer1))
	})
}

func TestArrivalsAreScreenedBeforeTheyAreMatched(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true, Get: true})
		testnet.Want(t, "a PUT with no source is taken", r.Deliver(peer0, testnet.Message(wire.Put, nid.NID{}, own0, 0)), false)
		beyond := testnet.Message(wire.Put, peer0, own0, 0)
		beyond.Portal = 64
		r.Deliver(peer0, beyond)
		beyond.Portal = 0
		r.Deliver(peer0, beyond)
		get := testnet.Message(wire.Get, nid.NID{}, own0, 0)
		if m, _ := r.Receiver(peer0).Receive(&lnd.Arrival{From: testnet.Process(peer0), Header: &get, Direct: true}); m != nil {
			t.Error("a GET with no source is served")
		}
		receiver := r.Receiver(peer0)
		testnet.Must(t, r.Close(t.Context()))
		_, err := receiver.Receive(&lnd.Arrival{From: testnet.Process(peer0), Header: &beyond})
		testnet.Must(t, err)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropNotAllowed: 2, lnet.DropNoMatch: 2, lnet.DropClosed: 1})
	})
}

func TestDropAsymmetricRouteConcernsOnlyWhatCameThroughAStrangeGateway(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true})
		testnet.Want(t, "from a neighbour", r.Deliver(peer0, testnet.Message(wire.Put, peer0, own0, 0)), true)
		testnet.Want(t, "from another NID of a local net", r.Deliver(peer0, testnet.Message(wire.Put, other0, own0, 0)), true)
		testnet.Want(t, "through the route's gateway", r.Deliver(other0, testnet.Message(wire.Put, peer1, own0, 0)), true)
		testnet.Want(t, "through another", r.Deliver(peer0, testnet.Message(wire.Put, peer1, own0, 0)), false)
		testnet.Want(t, "lines in the log", r.Logged("drop_asym_route"), 1)
	}, testnet.Via(testnet.Far, other0), func(c *lnet.Config) { c.Tunables.DropAsymmetricRoute = true })
}

func TestAnEventNamesAPeerBeyondAGatewayByItsPrimaryNID(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{}, lnet.MD{Put: true})
		r.Deliver(peer0, testnet.Message(wire.Put, other1, own0, 0))
		testnet.Must(t, r.AddPeer(lnet.PeerConfig{Primary: peer1, Others: []nid.NID{other1}}))
		r.Deliver(peer0, testnet.Message(wire.Put, other1, own0, 0))
		testnet.WantList(t, "the senders", []nid.NID{inbox.Events()[0].From.NID, inbox.Events()[1].From.NID}, other1, peer1)
	})
}

func TestAPingGetsThePartOfTheDescriptionThatItAsksFor(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		ping := testnet.PingFrom(peer0, own0)
		r.Deliver(peer0, ping)
		ping.Offset, ping.Count = 4, 8
		r.Deliver(peer0, ping)
		ping.Offset = 1 << 30
		r.Deliver(peer0, ping)
		replies := r.Sent(peer0)
		testnet.WantList(t, "the part", replies[1].Data, replies[0].Data[4:12]...)
		testnet.Want(t, "the bytes beyond its end", len(replies[2].Data), 0)
		m, err := r.Receiver(peer0).Receive(&lnd.Arrival{From: ping.Src, Header: &ping, Direct: true})
		testnet.Must(t, err)
		m.Owner.Done(lnd.Result{}, nil)
	})
}

func TestANIDIsConnectedUntilItsLastUserProcessLeaves(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		id := testnet.RailsB[0]
		host := r.Driver(id).Host
		first, second := user(id), wire.Process{NID: id, PID: wire.UserPID | 2}
		host.Connected(first, 1)
		host.Connected(second, 1)
		host.Disconnected(first, testnet.ErrBroken)
		testnet.Want(t, "connected with one process left", r.NI(id).Connected, true)
		host.Disconnected(second, testnet.ErrBroken)
		testnet.Want(t, "connected with none", r.NI(id).Connected, false)
	})
}

func TestOnlyThePingPortalAnswersPings(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		get := testnet.PingFrom(peer0, own0)
		get.Portal = testnet.Portal
		r.Deliver(peer0, get)
		testnet.WantCounts(t, "drops", r.Stats().Drops, map[lnet.DropCause]uint64{lnet.DropNoMatch: 1})
	})
}

func TestAPushThatBreaksOffIsNotAcknowledged(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		push := testnet.Message(wire.Put, peer0, own0, 8)
		push.Portal, push.MatchBits = wire.PingPortal, wire.PingMatchBits
		r.Begin(peer0, push).Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		r.Settle()
		testnet.Want(t, "ACKs", len(r.Sent(peer0)), 0)
	})
}

func TestAPingFromBeyondARouterMakesOnlyAnotherNodeKnown(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		fromUser := testnet.PingFrom(other1, own0)
		fromUser.Src = user(other1)
		for _, h := range []wire.Header{testnet.PingFrom(peer1, own0), testnet.PingFrom(own0, own0), fromUser} {
			r.Deliver(peer0, h)
		}
		testnet.WantList(t, "the known NIDs", []nid.NID{r.NI(peer1).NID, r.NI(own0).NID, r.NI(other1).NID}, peer1, nid.NID{}, nid.NID{})
		testnet.Want(t, "limits reached", len(r.Limits()), 0)
	})
}

func TestDropAsymRouteLeavesNeighboursAlone(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Deliver(peer0, testnet.PingFrom(peer0, own0))
		r.Deliver(peer0, testnet.PingFrom(other0, own0))
		testnet.WantCounts(t, "drops", r.Stats().Drops, nil)
	}, func(c *lnet.Config) { c.Tunables.DropAsymmetricRoute = true })
}

func TestANodeThatClosesItsConnectionsLogsNoLoss(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Driver(peer0).Host.Disconnected(testnet.Process(peer0), lnd.ErrClosed)
		r.Driver(peer0).Host.Disconnected(testnet.Process(other0), testnet.ErrBroken) // it was never known
		r.Settle()
		testnet.Want(t, "lines in the log", r.Logged("disconnected"), 0)
	})
}

func TestOnlyAGatewayOnALocalNetCanBeForced(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		_, err := r.StartPut(testnet.Target(peer1, 0), nil, lnet.PutOptions{Gateway: other1}, testnet.Ignore)
		testnet.Want(t, "the error is that of the path", errors.As(err, new(*lnd.ConnError)), true)
		r.Send(peer1, lnet.PutOptions{Gateway: other0})
		testnet.WantList(t, "messages and pings through the gateway", []int{len(r.Sent(other0)), len(r.Pings(other0))}, 1, 0)
		r.SendTo(toUser(peer0), 0, lnet.PutOptions{})
		testnet.Want(t, "pings of a user process's node", len(r.Pings(peer0)), 0)
	})
}

func TestAMessageThatNamesItsSourceOrAUserProcessStaysOnItsRail(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.SendTo(toUser(peer1), 0, lnet.PutOptions{})
		testnet.Want(t, "messages for the user process", len(r.Sent(peer1)), 1)
		_, err := r.StartPut(lnet.Target{NID: peer1, Portal: testnet.Portal, Source: own0}, nil, lnet.PutOptions{}, testnet.Ignore)
		testnet.Want(t, "a source on another net is taken", err == nil, false)
	})
}

func TestAPeerWithoutMultiRailAlwaysSeesOneSource(t *testing.T) {
	testnet.OnRig(t, testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib"), func(t *testing.T, r *testnet.Rig) {
		r.Send(peer0, acked)
		r.Break(peer0)
		sendSome(r, peer0, 3, acked)
		for _, m := range r.Sent(peer0) {
			testnet.Want(t, "the source", m.Src.NID, own0)
		}
	}, testnet.NoDiscovery)
}

func TestAWholePutIsStoredAtOnce(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		sink := make([]byte, 5)
		buffer := r.Offer(lnet.Match{}, lnet.MD{Buffer: sink, Put: true, Truncate: true, Threshold: 2})
		for range 2 {
			testnet.Want(t, "it needs no message", r.DeliverWhole(peer0, testnet.Message(wire.Put, peer0, own0, 3), 1, 2, 3), true)
		}
		events, acks := buffer.Events(), r.Sent(peer0)
		testnet.WantList(t, "the buffer", sink, 1, 2, 3, 1, 2)
		testnet.WantList(t, "which events are last", []bool{events[0].Last, events[1].Last}, false, true)
		testnet.WantList(t, "the bytes acknowledged", []uint32{acks[0].Count, acks[1].Count}, 3, 2)
		testnet.Want(t, "the traffic", r.Stats().Traffic, lnet.Traffic{Received: lnet.Counts{Put: 2}, ReceivedBytes: 5, Sent: lnet.Counts{Ack: 2}})
	})
}

func TestAPeerThatConnectedWhileTheTableWasFullIsServedOnceThereIsRoom(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		ping := testnet.PingFrom(peer0, own0)
		_, err := engine.ReceiverWithoutLink(r.Driver(own0).Host).Receive(&lnd.Arrival{From: ping.Src, Header: &ping})
		testnet.Must(t, err)
		r.Settle()
		testnet.Want(t, "replies", len(r.Sent(peer0)), 1)
		testnet.Want(t, "pings counted for the peer", r.NI(peer0).Traffic.Received.Get, 1)
	})
}

func TestAUserProcessGivesNoSignOfLifeForItsNode(t *testing.T) {
	for from, want := range map[wire.Process]bool{testnet.Process(peer0): true, user(peer0): false} {
		onOneRail(t, func(t *testing.T, r *testnet.Rig) {
			r.Connect(peer0)
			r.Offer(lnet.Match{Bits: 1}, lnet.MD{Put: true, Timeout: time.Minute}) // its deadline keeps the clock going
			testnet.Sleep(time.Second)
			link, put := linkForAnswers(r, peer0), testnet.Message(wire.Put, peer0, own0, 0)
			before := link.Heard.Time()
			_, err := r.Receiver(peer0).Receive(&lnd.Arrival{From: from, Header: &put})
			testnet.Must(t, err)
			testnet.Want(t, fmt.Sprint("the node is heard through ", from), link.Heard.Time() > before, want)
		})
	}
}

func TestTheAccessListScreensRelayedSendersAndLeavesNeighboursToTheirConnection(t *testing.T) {
	allowed, err := nid.ParseRanges(other1.String())
	testnet.Must(t, err)
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true})
		r.Connect(peer0)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Allow = allowed })
		for from, want := range map[nid.NID]bool{peer0: true, other1: true, peer1: false, other0: false} {
			testnet.Want(t, fmt.Sprint("a PUT from ", from, " is taken"), r.Deliver(peer0, testnet.Message(wire.Put, from, own0, 0)), want)
		}
	})
}

func TestDropAsymRouteLeavesLoopbackAlone(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Offer(lnet.Match{}, lnet.MD{Put: true})
		testnet.WantErr(t, "a PUT to 0@lo", r.SendTo(testnet.Target(nid.Loopback(), 0), 0, acked).Err())
	}, func(c *lnet.Config) { c.Tunables.DropAsymmetricRoute = true })
}

func TestOnlyMessagesForTheNodeFromBeyondAGatewayKeepTheirSenderKnown(t *testing.T) {
	far := nid.MustParse("10.0.2.2@o2ib2")
	for name, c := range map[string]struct {
		from, to nid.NID
		want     bool
	}{
		"from another net": {far, own0, true},
		"from a local net": {other0, own0, false},
		"for another node": {far, peer1, false},
	} {
		testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
			r.Deliver(peer0, testnet.PingFrom(c.from, own0))
			testnet.Want(t, name+": it is known at first", r.NI(c.from).NID.IsValid(), true)
			for range 20 {
				r.Deliver(peer0, testnet.Message(wire.Put, c.from, c.to, 0))
				testnet.Sleep(4 * time.Second)
			}
			testnet.Want(t, name+": it is known in the end", r.NI(c.from).NID.IsValid(), c.want)
		}, testnet.NoDiscovery)
	}
}

func TestABufferWithNoAckLeavesAWholePutUnacknowledged(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		inbox := r.Offer(lnet.Match{}, lnet.MD{Put: true, NoAck: true, Threshold: 1})
		r.DeliverWhole(peer0, testnet.Message(wire.Put, peer0, own0, 0))
		testnet.WantErr(t, "the buffer", inbox.Err())
		testnet.Want(t, "ACKs", len(r.Sent(peer0)), 0)
	})
}

func TestAWholeReplyIsStoredAtOnce(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		get := r.Fetch(peer0, lnet.GetOptions{})
		reply := testnet.ResponseTo(&r.Sent(peer0)[0].Header)
		reply.Length = 3
		testnet.Want(t, "it needs no message", r.DeliverWhole(peer0, reply, 1, 2, 3), true)
		testnet.WantList(t, "the data", get.Events()[0].Data, 1, 2, 3)
		testnet.Want(t, "the traffic", r.Stats().Traffic, lnet.Traffic{Sent: lnet.Counts{Get: 1}, Received: lnet.Counts{Reply: 1}, ReceivedBytes: 3})
	})
}

func TestAReplyThatOvertakesTheEndOfItsRequestLetsThatEndInPeace(t *testing.T) {
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		get := r.Fetch(peer0, lnet.GetOptions{})
		r.Deliver(peer0, testnet.ResponseTo(&r.Sent(peer0)[0].Header))
		testnet.Sleep(2 * time.Second)
		testnet.WantErr(t, "while the driver has the request", get.Err(), testnet.ErrPending)
		testnet.Want(t, "resets", len(r.Resets(peer0)), 0)
		r.Finish(peer0, lnd.Result{})
		testnet.WantErr(t, "afterwards", get.Err())
	})
}
