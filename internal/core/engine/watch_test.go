package engine_test

import (
	"fmt"
	"sync"
	"testing"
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

func TestAFlowThatAsksForNoAnswerIsConfirmedByPings(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Send(peer0, lnet.PutOptions{})
		testnet.Sleep(time.Second)
		testnet.Want(t, "pings after one PUT", len(r.Pings(peer0)), 0)
		r.Set(testnet.Swallows, peer0)
		for range 30 {
			r.Send(peer0, lnet.PutOptions{})
			testnet.Sleep(50 * time.Millisecond)
		}
		testnet.Want(t, "the flow has moved to the other rail", len(r.Sent(peer1)) > 0, true)
	})
}

func TestALinkThatAnswersOrHasNoSiblingIsNotPinged(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.AnswersPings, peer0)
		r.Send(peer0, acked)
		for range 40 {
			r.Deliver(peer0, testnet.PingFrom(peer0, own0))
			testnet.Sleep(50 * time.Millisecond)
		}
		testnet.Want(t, "pings of a peer that is heard", len(r.Pings(peer0)), 0)
	})
	onOneRail(t, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, acked)
		testnet.Sleep(5 * time.Second)
		testnet.Want(t, "pings of a peer with one path", len(r.Pings(peer0)), 0)
	})
}

func TestARequestThatHasUsedUpItsResendsKeepsItsConnection(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, repeatable)
		testnet.Sleep(3 * time.Second)
		testnet.Want(t, "resets", len(r.Resets(peer0)), 0)
	}, func(c *lnet.Config) { c.Tunables.Retries = 0 })
}

func TestASilentLinkThatHoldsNothingToRepeatKeepsItsConnection(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		r.Send(peer0, repeatable)
		testnet.Sleep(3 * time.Second)
		testnet.WantList(t, "resets, and copies on the other rail", []int{len(r.Resets(peer0)), len(r.Sent(peer1))}, 0, 1)
	})
}

func TestATransferThatCannotMoveKeepsItsConnection(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		r.SendTo(pinned(), 0, repeatable)
		testnet.Sleep(3 * time.Second)
		testnet.Want(t, "resets", len(r.Resets(peer0)), 0)
	})
}

func TestAUserProcessOwesItsNodesLinkNothing(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Swallows, peer0)
		for range 20 {
			r.SendTo(toUser(peer0), 0, acked)
			testnet.Sleep(100 * time.Millisecond)
		}
		testnet.Want(t, "pings of the node", len(r.Pings(peer0)), 0)
	})
}

func TestALargeTransferIsASignOfLifeAndASmallOneIsNot(t *testing.T) {
	for size, isPinged := range map[int]bool{100: true, 1 << 20: false} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			for range 10 {
				r.SendTo(testnet.Target(peer0, 0), size, lnet.PutOptions{})
				testnet.Sleep(100 * time.Millisecond)
			}
			testnet.Want(t, fmt.Sprint("a one-way flow is pinged, at size ", size), len(r.Pings(peer0)) > 0, isPinged)
		})
	}
}

func TestAPingOfAPathPassesTheQueue(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Stalls, peer0)
		for range 10 {
			r.SendTo(pinned(), 0, acked)
		}
		testnet.Sleep(500 * time.Millisecond)
		testnet.Want(t, "pings that the driver has", len(r.Pings(peer0)), 1)
	})
}

// watchRig is a rig whose engine tells the test, and not the monitor, what it notices. So nobody pings, unless the test does.
// Its time is counted in ticks of the engine's clock, which starts with the first message.
type watchRig struct {
	*testnet.Rig
	t      *testing.T
	engine *engine.Engine
	start  time.Duration

	mu      sync.Mutex
	notices map[engine.NoticeKind][]int // the ticks at which they came
	since   []int                       // of each NothingHeard
}

// watchOn takes over a rig that is idle.
func watchOn(t *testing.T, r *testnet.Rig) *watchRig {
	w := &watchRig{Rig: r, t: t, engine: monitor.Of(r.Node).Engine, notices: map[engine.NoticeKind][]int{}}
	for _, local := range w.engine.Topology().Locals {
		local.Pinged.Advance(time.Hour) // or a router would ping the neighbours on a quiet net
	}
	w.engine.DivertNotices(func(n engine.Notice) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.notices[n.Kind] = append(w.notices[n.Kind], w.tickOf(w.engine.Clock.Read()))
		if n.Kind == engine.NothingHeard {
			w.since = append(w.since, w.tickOf(n.Since))
		}
	})
	w.restart()
	return w
}

// onWatchRig runs test on a node that has both rails, of which it prefers the first, and discovers nobody. A hop is frozen after 5 ticks.
func onWatchRig(t *testing.T, test func(*testing.T, *watchRig), changes ...func(*lnet.Config)) {
	t.Helper()
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) { test(t, watchOn(t, r)) }, append(changes,
		testnet.NoDiscovery,
		testnet.Rules(lnet.Rule{Source: testnet.NIDPattern("o2ib")}),
		func(c *lnet.Config) { c.Tunables.PathTimeout = 20 * sched.Tick })...)
}

// restart lets the clock come to rest, forgets the notices, and counts from tick 0 again.
func (w *watchRig) restart() {
	testnet.Sleep(3 * time.Second)
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.notices)
	w.start, w.since = w.engine.Clock.Read(), nil
}

func (w *watchRig) tickOf(at time.Duration) int { return int((at - w.start) / sched.Tick) }

// until returns when a tick has been dealt with.
func (w *watchRig) until(tick int) {
	testnet.Sleep(w.start + time.Duration(tick)*sched.Tick - w.engine.Clock.Read())
}

func (w *watchRig) told(kind engine.NoticeKind) []int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.notices[kind]
}

func (w *watchRig) silentSince() []int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.since
}

// addSibling makes peer0 and peer1 one node.
func (w *watchRig) addSibling() {
	testnet.Must(w.t, w.AddPeer(lnet.PeerConfig{Primary: peer0, Others: []nid.NID{peer1}}))
}

func (w *watchRig) link(to nid.NID) *netstate.Link { return w.linkFrom(w.Driver(to).NID, to) }

func (w *watchRig) linkFrom(own, to nid.NID) *netstate.Link {
	return w.engine.Peers.Find(to).State.LinkFrom(w.engine.Topology().Local(own))
}

// signOfLife has a message arrive that asks for nothing.
func (w *watchRig) signOfLife(from nid.NID) {
	w.Begin(from, testnet.Message(wire.Ack, from, w.Driver(from).NID, 0))
}

// ask starts a GET through peer0, after any changes to it.
func (w *watchRig) ask(to nid.NID, changes ...func(*engine.Request)) {
	w.t.Helper()
	get := &engine.Request{
		Target: lnet.Target{NID: to, PID: wire.DefaultPID, Portal: testnet.Portal, Source: own0},
		Type:   wire.Get, Buffer: make([]byte, wire.MaxPingSize), Answered: true,
	}
	if to != peer0 {
		testnet.Must(w.t, w.engine.ForceGateway(get, peer0))
	}
	for _, change := range changes {
		change(get)
	}
	_, err := w.engine.Start(get, nil, testnet.Ignore)
	testnet.Must(w.t, err)
	w.Settle()
}

// probe pings through peer0 as the monitor does.
func (w *watchRig) probe(to nid.NID) {
	w.t.Helper()
	w.ask(to, func(r *engine.Request) {
		r.Portal, r.MatchBits, r.SkipsCredits = wire.PingPortal, wire.PingMatchBits, true
	})
}

func TestSilenceIsToldAtEachTickOnceItHasLastedLongEnough(t *testing.T) {
	put := func(w *watchRig) { w.SendTo(pinned(), 0, acked) }
	probe := func(w *watchRig) { w.probe(peer0) }
	for name, c := range map[string]struct {
		isConnected bool
		peer        testnet.Behaviour
		send        func(*watchRig)
		first       int
	}{
		"a request that has left":         {true, testnet.Swallows, put, 2},
		"a request that waits for a dial": {false, testnet.Queues, put, 2},
		"a ping that has left":            {true, testnet.Swallows, probe, 2},
		"a ping that waits for a dial":    {false, testnet.Queues, probe, 5},
	} {
		onWatchRig(t, func(t *testing.T, w *watchRig) {
			w.addSibling()
			if c.isConnected {
				w.Connect(peer0)
			}
			w.Set(c.peer, peer0)
			w.restart()
			c.send(w)
			w.until(c.first + 1)
			testnet.WantList(t, name+": notices", w.told(engine.NothingHeard), c.first, c.first+1)
		})
	}
}

func TestALinkThatOnlyAwaitsAnOldRequestMayBeSilentForLonger(t *testing.T) {
	for name, c := range map[string]struct {
		peer         testnet.Behaviour
		heard, first int
	}{
		"a request that has not left":   {testnet.Queues, 12, 14},
		"for a quarter of its age":      {testnet.Swallows, 12, 16},
		"at most until a hop is frozen": {testnet.Swallows, 40, 45},
	} {
		onWatchRig(t, func(t *testing.T, w *watchRig) {
			w.addSibling()
			w.Connect(peer0)
			w.Set(c.peer, peer0)
			w.restart()
			w.SendTo(pinned(), 0, acked)
			for tick := 1; tick <= c.heard; tick++ {
				w.until(tick)
				w.signOfLife(peer0)
			}
			w.until(c.first)
			testnet.WantList(t, name+": notices", w.told(engine.NothingHeard), c.first)
		})
	}
}

func TestFurtherRequestsDoNotShortenTheSilenceOfADial(t *testing.T) {
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		w.addSibling()
		w.Set(testnet.Queues, peer0)
		w.restart()
		for tick := range 4 {
			w.SendTo(pinned(), 0, acked)
			w.until(tick + 1)
		}
		testnet.WantList(t, "the silence began at", w.silentSince(), 0, 0, 0)
	})
}

func TestAOneWayFlowIsSilentFromItsSecondTickWithoutASignOfLife(t *testing.T) {
	const never = -1
	for name, c := range map[string]struct {
		sends []int
		heard int
		want  []int
	}{
		"a burst within one tick":       {[]int{0, 0, 0}, never, nil},
		"a flow":                        {[]int{0, 1, 2, 6}, never, []int{3, 4, 5, 6, 7, 8}},
		"one that is heard and ends":    {[]int{0, 1}, 1, nil},
		"one that is heard and goes on": {[]int{0, 1, 4, 5}, 1, []int{7, 8}},
	} {
		onWatchRig(t, func(t *testing.T, w *watchRig) {
			w.addSibling()
			w.Connect(peer0)
			w.restart()
			for _, tick := range c.sends {
				w.until(tick)
				w.SendTo(pinned(), 0, lnet.PutOptions{})
				if tick == c.heard {
					w.signOfLife(peer0)
				}
			}
			w.until(8)
			testnet.WantList(t, name+": notices", w.told(engine.NothingHeard), c.want...)
		})
	}
}

func TestARouterTellsOfASilentHopWithoutASiblingOnlyIfThatMayBeFrozen(t *testing.T) {
	for name, c := range map[string]struct {
		isConnected bool
		hop         testnet.Behaviour
		want        []int
	}{
		"it takes nothing":     {true, testnet.Stalls, []int{2, 3}},
		"it takes all":         {true, testnet.Swallows, nil},
		"it has not connected": {false, testnet.Stalls, nil},
	} {
		onWatchRig(t, func(t *testing.T, w *watchRig) {
			if c.isConnected {
				w.Connect(peer1)
			}
			w.Set(c.hop, peer1)
			w.restart()
			w.Deliver(peer0, oneWay(peer1))
			w.Send(peer1, acked)
			w.until(3)
			testnet.WantList(t, name+": notices", w.told(engine.NothingHeard), c.want...)
		}, testnet.Routing)
	}
}

func TestWhatWaitsForALostLinkMovesOnceAnotherWorks(t *testing.T) {
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		w.addSibling()
		w.Connect(peer0)
		w.Set(testnet.Queues, peer0)
		w.restart()
		put := w.Send(peer0, acked)
		w.Driver(peer0).Host.Disconnected(testnet.Process(peer0), &lnd.ConnError{Peer: peer0, Stage: lnd.StageEstablished, Err: testnet.ErrBroken})
		w.until(5)
		testnet.WantErr(t, "the PUT while no link works", put.Err(), testnet.ErrPending)
		testnet.WantList(t, "notices of a lost link's silence", w.told(engine.NothingHeard))
		w.Connect(peer1)
		w.until(7)
		testnet.WantErr(t, "the PUT", put.Err())
		testnet.Want(t, "messages on the other rail", len(w.Sent(peer1)), 1)
	})
}

func TestTheUseOfALinkThatHasASiblingIsToldOnceAPeriod(t *testing.T) {
	for hasSibling, want := range map[bool][]int{true: {1, 5, 9}, false: nil} {
		onWatchRig(t, func(t *testing.T, w *watchRig) {
			if hasSibling {
				w.addSibling()
			}
			w.Set(testnet.Swallows, peer0)
			w.restart()
			for tick := range 10 {
				w.SendTo(pinned(), 0, acked)
				w.until(tick + 1)
			}
			w.until(15)
			w.probe(peer0) // which is no use
			w.until(20)
			testnet.WantList(t, fmt.Sprint("notices, with a sibling: ", hasSibling), w.told(engine.InUse), want...)
		})
	}
}

func TestASignOfLifePutsOnlyASilentLinkOnTrial(t *testing.T) {
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		w.Set(testnet.Swallows, peer0)
		w.restart()
		w.Send(peer0, acked)
		link := w.link(peer0)
		w.until(1)
		w.signOfLife(peer0)
		testnet.Want(t, "a sound link's phase", link.Status().Phase, netstate.Up)
		w.until(2)
		w.engine.MarkSuspect(link)
		w.until(3)
		w.signOfLife(peer0)
		testnet.Want(t, "a silent link's phase", link.Status().Phase, netstate.OnTrial)
		testnet.WantList(t, "requests for pings", w.told(engine.Degraded), 3)
	})
}

func TestARouterNotesTheFirstOtherNodeThatItHearsInATick(t *testing.T) {
	for _, isRouter := range []bool{true, false} {
		onWatchRig(t, func(t *testing.T, w *watchRig) {
			w.Set(testnet.Swallows, other1)
			w.restart()
			w.Send(other1, acked) // which keeps the clock going
			local := w.engine.Topology().Local(own0)
			for i, first := range []nid.NID{peer0, other0} {
				w.until(i + 1)
				for _, from := range []nid.NID{own0, first, peer0, other0} {
					w.signOfLife(from)
				}
				testnet.Want(t, fmt.Sprint(first, " is noted"), local.LastHeard.Load() == w.link(first), isRouter)
				testnet.Want(t, "the time is noted", local.Heard.Time() == w.engine.Clock.Now(), isRouter)
			}
		}, func(c *lnet.Config) { c.Routing = isRouter })
	}
}

func TestTheClockRestsOnceNoLaneIsBusy(t *testing.T) {
	onWatchRig(t, func(t *testing.T, w *watchRig) {
		w.Send(peer0, acked)
		w.until(5)
		last := w.engine.Clock.Now()
		w.until(10)
		testnet.Want(t, "the time of the last tick", w.engine.Clock.Now(), last)
	})
}

func TestAReplyThatHasLeftDoesNotKeepASilentConnection(t *testing.T) {
	for _, handle := range []wire.Handle{{Instance: 1, Object: 1}, wire.NoAck()} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Offer(lnet.Match{}, lnet.MD{Get: true})
			get := testnet.Message(wire.Get, peer0, own0, 0)
			get.Handle = handle
			r.Deliver(peer0, get)
			testnet.Want(t, "replies", len(r.Sent(peer0)), 1)
			r.Set(testnet.Stalls, peer0)
			r.Send(peer0, repeatable)
			testnet.Sleep(2 * time.Second)
			testnet.Want(t, fmt.Sprint("resets after a REPLY to the handle ", handle), len(r.Resets(peer0)), 1)
		})
	}
}
