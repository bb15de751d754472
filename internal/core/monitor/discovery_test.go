package monitor_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestTheAccessListCoversAdvertisedNIDs(t *testing.T) {
	firstRail, err := nid.ParseRanges("*@o2ib")
	testnet.Must(t, err)
	allow := func(c *lnet.Config) { c.Allow = firstRail }
	want := map[nid.NID]int{testnet.RailsB[0]: 100}
	testnet.TwoRails(t, func(_ *testing.T, p *testnet.Pair) { p.WantSpread("from the start", want) }, allow)
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		testnet.Reconfigure(t, p.A, allow)
		p.WantSpread("after a change", want)
	})
}

func TestMalformedPushesCostOnePing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := testnet.NewPair(t, testnet.RailsA[:1], testnet.RailsB[:1])
		p.Settle()
		testnet.DeafTo(t, p.A, wire.Get, p.To)
		before := p.B.Stats().Sent.Get
		for range 200 {
			push := engine.Request{Target: lnet.Target{NID: p.To, MatchBits: wire.PingMatchBits}, Type: wire.Put, Buffer: make([]byte, 64)}
			_, err := monitor.Of(p.A).Engine.Run(t.Context(), &push, nil)
			testnet.Must(t, err)
		}
		time.Sleep(time.Second)
		if pings := p.B.Stats().Sent.Get - before; pings != 1 {
			t.Errorf("200 malformed pushes led to %d pings, want 1", pings)
		}
	})
}

func TestDiscoveryMergesAPeerOnBothSides(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		for primary, node := range map[nid.NID]*lnet.Node{testnet.RailsA[0]: p.B, testnet.RailsB[0]: p.A} {
			if peers := node.Peers(); len(peers) != 1 || peers[0].Primary != primary || len(peers[0].NIs) != 2 || !peers[0].MultiRail {
				t.Errorf("%v is known as %+v", primary, peers)
			}
		}
		p.Site.Sim.RemoveDevice(testnet.RailsA[0].Addr())
		time.Sleep(time.Second)
		if reply, err := p.B.Ping(t.Context(), testnet.RailsA[1], lnet.PingOptions{}); err != nil || reply.NIs[0].Up || !reply.NIs[1].Up {
			t.Errorf("%+v, %v", reply, err)
		}
	})
}

// LU-14661.
func TestAPeerThatRestartsWithDiscoveryOffLosesItsRails(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		testnet.Must(t, p.B.Close(t.Context()))
		p.B = p.Site.Start(t, testnet.RailsB, testnet.NoDiscovery)
		p.Sink = testnet.NewSink(t, p.B)
		time.Sleep(time.Second)
		p.Settle()
		p.WantSpread("afterwards", map[nid.NID]int{testnet.RailsB[0]: 100})
	})
}

func TestFirstContactCostsOnePingAndAPushOnlyBetweenMultiRailNodes(t *testing.T) {
	withoutDiscovery := testnet.MultiRail(peer0, peer1)
	withoutDiscovery.Features &^= wire.FeatureDiscovery
	for name, c := range map[string]struct {
		peer                 wire.Ping
		change               func(*lnet.Config)
		pings, pushes, rails int
	}{
		"both Multi-Rail":            {testnet.MultiRail(peer0, peer1), func(*lnet.Config) {}, 1, 1, 2},
		"the peer has discovery off": {withoutDiscovery, func(*lnet.Config) {}, 1, 0, 1},
		"this node has it off":       {testnet.MultiRail(peer0, peer1), testnet.NoDiscovery, 0, 0, 1},
		"this node is transient":     {testnet.MultiRail(peer0, peer1), testnet.Transient, 0, 0, 1},
	} {
		testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
			r.Describe(c.peer)
			for range 3 {
				r.Send(peer0, acked)
			}
			testnet.WantList(t, name+": pings, pushes and NIDs", []int{len(r.Pings(peer0)), len(r.Pushes(peer0)), len(railsOf(r, peer0))}, c.pings, c.pushes, c.rails)
			_, err := r.Discover(t.Context(), peer0, lnet.PingOptions{})
			testnet.Must(t, err)
			testnet.Want(t, name+": pushes after a discovery by hand", len(r.Pushes(peer0)), 2*c.pushes)
		}, c.change)
	}
}

func TestAPingChangesNothingOfThePeer(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.MultiRail(peer0, peer1))
		reply, err := r.Ping(t.Context(), peer0, lnet.PingOptions{})
		testnet.Must(t, err)
		r.Settle()
		testnet.WantList(t, "the NIDs in the reply, of the peer, and its pings", []int{len(reply.NIs), len(railsOf(r, peer0)), len(r.Pings(peer0))}, 2, 1, 1)
		_, err = r.Discover(t.Context(), own0, lnet.PingOptions{})
		testnet.Must(t, err)
		testnet.Want(t, "peers after a discovery of the node itself", len(r.Peers()), 1)
		_, err = r.Ping(t.Context(), nid.MustParse("10.0.2.2@o2ib2"), lnet.PingOptions{Gateway: other0})
		testnet.Must(t, err)
		_, err = r.Ping(t.Context(), peer0, lnet.PingOptions{Gateway: other0})
		testnet.Want(t, "a gateway on the target's net is refused", err != nil, true)
		r.Describe(wire.Ping{NIs: []wire.PingNI{{NID: other1}}})
		_, err = r.Ping(t.Context(), other1, lnet.PingOptions{})
		testnet.Want(t, "a bad answer is an error", err != nil, true)
	})
}

func TestADiscoveryThatFailsIsTriedAgainWithTheNextMessage(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		for range 3 {
			r.Send(peer0, lnet.PutOptions{})
		}
		testnet.Want(t, "pings while one is under way", len(r.Pings(peer0)), 1)
		testnet.Sleep(time.Minute)
		r.Set(testnet.Answers, peer0)
		r.Send(peer0, acked)
		testnet.Want(t, "pings after it has timed out", len(r.Pings(peer0)), 2)
	})
}

func TestAPeerThatHasRestartedIsDiscoveredAgain(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		for _, c := range []struct {
			incarnation uint64
			pings, news int
		}{{1, 1, 1}, {1, 1, 1}, {2, 2, 2}} {
			r.Driver(peer0).Host.Connected(testnet.Process(peer0), c.incarnation)
			r.Send(peer0, acked)
			testnet.WantList(t, fmt.Sprint("pings and lines in the log with incarnation ", c.incarnation), []int{len(r.Pings(peer0)), r.Logged("connected")}, c.pings, c.news)
		}
	})
}

func TestAPushIsLearntAndThenAcknowledged(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Push(peer0, testnet.MultiRail(peer0, peer1, own1))
		testnet.WantList(t, "the peer's NIDs, which cannot be ours", railsOf(r, peer0), peer0, peer1)
		testnet.Want(t, "ACKs", len(r.Sent(peer0)), 1)
		r.Send(peer0, acked)
		testnet.Want(t, "discoveries of a peer that knows us", len(r.Pushes(peer0))+len(r.Pushes(peer1)), 0)
	})
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Push(peer0, testnet.MultiRail(peer0, peer1))
		testnet.WantList(t, "the peer's NIDs with discovery off", railsOf(r, peer0), peer0)
		push := testnet.PingFrom(peer0, own0)
		push.Type, push.Length = wire.Put, 64
		r.Deliver(peer0, push)
		r.Begin(peer0, push).Owner.Done(lnd.Result{Err: testnet.ErrBroken}, nil)
		testnet.WantList(t, "ACKs and pings after a malformed push and a broken one", []int{len(r.Sent(peer0)), len(r.Pings(peer0))}, 2, 0)
	}, testnet.NoDiscovery)
}

func TestAPushCountsOnlyFromANodeThatIsKnown(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		description := testnet.MultiRail(peer1, other1)
		push := testnet.PingFrom(peer1, own0)
		push.Type, push.Length = wire.Put, uint32(len(description.Bytes()))
		r.Deliver(peer0, push, description.Bytes()...)
		testnet.WantList(t, "the NIDs of a stranger beyond a gateway", railsOf(r, peer1))
		testnet.Want(t, "ACKs", len(r.Sent(peer0)), 1)
		r.Deliver(peer0, testnet.PingFrom(peer1, own0))
		r.Deliver(peer0, push, description.Bytes()...)
		testnet.WantList(t, "its NIDs once it has pinged", railsOf(r, peer1), peer1, other1)

		description = testnet.MultiRail(peer0, other0)
		m, err := r.Receiver(peer0).Receive(&lnd.Arrival{From: wire.Process{NID: peer0, PID: wire.UserPID}, Header: &push})
		testnet.Must(t, err)
		copy(m.Data, description.Bytes())
		m.Owner.Done(lnd.Result{}, nil)
		r.Settle()
		testnet.WantList(t, "the NIDs of a node whose user process has pushed", railsOf(r, peer0), peer0)
	})
}

func TestARailThatAPeerGivesUpIsClosed(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		put := r.Send(peer0, acked)
		r.Push(peer1, testnet.MultiRail(peer1))
		testnet.WantErr(t, "a PUT that waited there", put.Err(), lnet.ErrPathLost, lnet.ErrUncertain)
		testnet.WantList(t, "resets", []int{len(r.Resets(peer0)), len(r.Resets(peer1))}, 1, 0)
	})
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		plain := testnet.MultiRail(peer0, peer1)
		plain.Features &^= wire.FeatureDiscovery
		r.Push(peer1, plain)
		testnet.Want(t, "resets when it only turns discovery off", len(r.Resets(peer0)), 0)
	})
}

func TestARailThatItsNodeReportsDownIsLeftAtOnce(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer0)
		for range 2 {
			r.Push(peer1, withDown(testnet.MultiRail(peer0, peer1), 0))
		}
		testnet.Want(t, "resets", len(r.Resets(peer0)), 1)
		testnet.Sleep(5 * time.Minute)
		r.Set(testnet.Answers, peer0)
		r.Push(peer1, testnet.MultiRail(peer0, peer1))
		testnet.Sleep(300 * time.Millisecond)
		testnet.Want(t, "it is connected soon after it is reported up", r.NI(peer0).Connected, true)
	})
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Push(peer0, withDown(testnet.MultiRail(peer0, peer1), 0))
		testnet.Want(t, "resets of the rail that has brought the news", len(r.Resets(peer0)), 0)
	})
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Push(peer1, withDown(testnet.Router(peer0, peer1), 0))
		testnet.WantList(t, "resets and pings of a router's side", []int{len(r.Resets(peer0)), len(r.Pings(peer0))}, 0, 1)
	})
}

func TestAPeerSpeaksOnlyOfItsOwnNIDs(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Push(peer0, withDown(testnet.MultiRail(peer0, other1), 1))
		testnet.Want(t, "another peer's NID is down", r.NI(other1).Down, false)
	}, func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: other1}} })
}

func TestWithoutDiscoveryAMalformedPushStartsNothing(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		push := testnet.Message(wire.Put, peer0, own0, 3)
		push.Portal, push.MatchBits = wire.PingPortal, wire.PingMatchBits
		r.Deliver(peer0, push)
		testnet.WantList(t, "pings, and limits reached", []int{len(r.Pings(peer0)), len(r.Limits())}, 0, 0)
	}, testnet.NoDiscovery)
}

func TestOnlySoManyMalformedPushesAreFollowedUpAtOnce(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		pinged := 0
		for i := range 65 {
			from := nid.MustParse(fmt.Sprintf("10.0.0.%d@o2ib", 100+i))
			r.Set(testnet.Swallows, from)
			push := testnet.Message(wire.Put, from, own0, 3)
			push.Portal, push.MatchBits = wire.PingPortal, wire.PingMatchBits
			r.Deliver(from, push)
			pinged += len(r.Pings(from))
		}
		testnet.Want(t, "peers that are pinged", pinged, 64)
		testnet.Want(t, "the limit is reached", testnet.HasReached(r.Node, "malformed_pushes"), true)
	})
}

func TestAPeerThatHasNotTakenOurPushGetsMessagesOnOneRail(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.MultiRail(peer0, peer1))
		testnet.Must(t, r.AddFault(lnet.Fault{Types: []wire.Type{wire.Put}, Portals: []uint32{wire.PingPortal}, Rate: 1, Failures: []lnet.Failure{lnet.RemoteError}}))
		_, err := r.Discover(t.Context(), peer0, lnet.PingOptions{})
		testnet.Want(t, "the discovery succeeds", err == nil, false)
		r.Connect(peer1)
		for range 4 {
			r.Send(peer0, acked)
		}
		testnet.Want(t, "messages on the other rail", len(r.Sent(peer1)), 0)
		_, err = r.Discover(t.Context(), nid.MustParse("10.0.7.1@o2ib7"), lnet.PingOptions{})
		testnet.Want(t, "a discovery without a path says so", errors.As(err, new(*lnd.ConnError)), true)
	})
}

func TestAPingThroughAGatewayTakesThatOne(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		reply, err := r.Ping(t.Context(), peer1, lnet.PingOptions{Gateway: other0})
		testnet.Must(t, err)
		testnet.WantList(t, "NIDs in the reply, and pings through the gateway", []int{len(reply.NIs), len(r.Pings(other0))}, 1, 1)
	})
}

func TestADiscoveryWithoutAPathNamesItsTarget(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		_, err := r.Discover(t.Context(), peer1, lnet.PingOptions{})
		failure, ok := errors.AsType[*lnd.ConnError](err)
		if !ok || failure.Peer != peer1 {
			t.Errorf("got the error %v, want one about %v", err, peer1)
		}
	})
}

func TestOnlyAMultiRailPeersPushSparesItsDiscovery(t *testing.T) {
	plain := testnet.MultiRail(peer0)
	plain.Features &^= wire.FeatureMultiRail
	for pings, description := range []wire.Ping{testnet.MultiRail(peer0), plain} {
		testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
			r.Push(peer0, description)
			r.Send(peer0, acked)
			testnet.Want(t, "pings", len(r.Pings(peer0)), pings)
		})
	}
}

func TestAPeerThatHasOnlyAnsweredARecoveryPingIsStillDiscovered(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.MultiRail(peer0))
		r.Connect(peer0)
		testnet.Must(t, r.SetHealth(peer0, 900))
		testnet.Sleep(time.Second)
		testnet.WantList(t, "pings and pushes of the recovery", []int{len(r.Pings(peer0)), len(r.Pushes(peer0))}, 1, 0)
		r.Send(peer0, acked)
		testnet.Want(t, "pushes after the first message", len(r.Pushes(peer0)), 1)
	})
}

func TestAPeerKeepsTheNIDAtWhichItWasDiscoveredWhateverTheAccessList(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.MultiRail(peer0, other0, peer1))
		_, err := r.Discover(t.Context(), peer0, lnet.PingOptions{})
		testnet.Must(t, err)
		testnet.WantList(t, "its NIDs", railsOf(r, peer0), peer0, peer1)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Timeout = time.Minute })
		testnet.WantList(t, "those after an unrelated change", railsOf(r, peer0), peer0, peer1)
	}, allowOnly(t, "*@o2ib1"))
}

func TestARoutersRailThatIsReportedDownIsNotDialedToTestThat(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Push(peer1, withDown(testnet.Router(peer0, peer1), 0))
		testnet.Want(t, "it is down", r.NI(peer0).Down, true)
		testnet.Want(t, "pings", len(r.Pings(peer0)), 0)
	})
}
