package monitor_test

import (
	"strings"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// LU-13714: only pings keep a side up, and not the traffic or the answers to the router's own pushes.
func TestASideThatNobodyPingsGoesDown(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		testnet.Reconfigure(t, r.B, func(c *lnet.Config) { c.Routes = c.Routes[1:] })
		time.Sleep(100 * time.Second)
		if route := r.A.Routes()[0]; !route.Up {
			t.Errorf("before the check period is over: %+v", route)
		}
		time.Sleep(11 * time.Second)
		if routes := r.A.Routes(); !strings.Contains(routes[0].DownBecause, "no interface up on o2ib1") || !routes[1].Up {
			t.Errorf("after the check period: %+v", routes)
		}
		answer, err := r.B.Ping(t.Context(), testnet.RouterNIDs[0][1], lnet.PingOptions{})
		testnet.Must(t, err)
		time.Sleep(100 * time.Millisecond)
		if !answer.NIs[1].Up || !r.A.Routes()[0].Up {
			t.Errorf("after a ping: %+v, %+v", answer, r.A.Routes())
		}
	})
}

func TestOnlyAnotherNodesPingOfARoutersNetKeepsItUp(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		areUp := func() []bool {
			return []bool{r.Interfaces()[1].ReportedDown == "", r.Interfaces()[2].ReportedDown == ""}
		}
		testnet.Sleep(100 * time.Second)
		r.Deliver(peer0, testnet.PingFrom(peer0, own0))
		r.Deliver(peer1, testnet.Message(wire.Get, peer1, own1, 0))
		r.Deliver(peer1, testnet.PingFrom(own0, own1))
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Timeout = time.Minute })
		testnet.Sleep(11 * time.Second)
		testnet.WantList(t, "the sides after a check period", areUp(), true, false)
		testnet.Sleep(100 * time.Second)
		testnet.WantList(t, "a check period after the last ping", areUp(), false, false)
		testnet.Want(t, "lines in the log", r.Logged("reporting a net as down"), 2)
		testnet.WantList(t, "the answer to the next ping", described(t, r, peer1).NIs, wire.PingNI{NID: own0}, wire.PingNI{NID: own1, Up: true})
		testnet.WantList(t, "the sides after it", areUp(), false, true)
		testnet.Want(t, "lines on that", r.Logged("reporting a net as up"), 1)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routing = false })
		testnet.WantList(t, "the sides of a node that is no router", areUp(), true, true)
	}, testnet.Routing)
}

func TestTheFirstPingOfAnUnpingedNetShowsOnlyItsSoundInterfacesAsUp(t *testing.T) {
	testnet.OnRig(t, testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib", "10.0.0.21@o2ib"), func(t *testing.T, r *testnet.Rig) {
		testnet.Sleep(2 * time.Minute)
		monitor.Of(r.Node).SetCarrier(1, testnet.ErrBroken)
		testnet.Must(t, r.SetHealth(r.NIDs()[2], 0))
		nis := described(t, r, peer0).NIs
		testnet.WantList(t, "which are up", []bool{nis[0].Up, nis[1].Up, nis[2].Up}, true, false, false)
	}, testnet.Routing)
}

// hearLastFrom has a neighbour ping any one of the node's NIDs, and returns when it did.
func hearLastFrom(r *testnet.Rig, from, to nid.NID) time.Time {
	testnet.Sleep(300 * time.Millisecond)
	var last time.Time
	for range 2 { // the first wakes the node's clock, by which arrivals are timed
		last = time.Now()
		ping := testnet.PingFrom(from, to)
		_, receiver := r.Driver(to).Host.Place(testnet.Process(from), 0)
		if m, _ := receiver.Receive(&lnd.Arrival{From: testnet.Process(from), Header: &ping}); m != nil {
			m.Owner.Done(lnd.Result{}, nil)
		}
		r.Settle()
	}
	return last
}

// onQuietSide runs test on a router that last heard of its first net at quiet, from the first of so many neighbours. They take no more messages.
func onQuietSide(t *testing.T, own []nid.NID, count int, test func(t *testing.T, r *testnet.Rig, neighbours []nid.NID, quiet time.Time)) {
	t.Helper()
	testnet.OnRig(t, own, func(t *testing.T, r *testnet.Rig) {
		var neighbours []nid.NID
		for i := range count {
			neighbours = append(neighbours, nid.FromAddr(testnet.NumberedNID(i).Addr(), own[0].Net()))
		}
		r.Connect(neighbours...)
		quiet := hearLastFrom(r, neighbours[0], own[0])
		r.Set(testnet.Queues, neighbours...)
		test(t, r, neighbours, quiet)
	}, testnet.Routing, testnet.NoDiscovery)
}

func sleepUntilPast(start time.Time, d time.Duration) { testnet.Sleep(time.Until(start.Add(d))) }

func isSideDown(r *testnet.Rig) bool { return r.Interfaces()[1].ReportedDown != "" }

func pingsToNeighbours(r *testnet.Rig, neighbours ...nid.NID) (count int) {
	for _, id := range neighbours {
		count += len(r.Pings(id))
	}
	return count
}

func TestAQuietNetIsDownAfterSixSecondsUnlessANeighbourShowsLife(t *testing.T) {
	onTCP := testnet.NIDs("10.0.0.1@tcp")
	for name, c := range map[string]struct {
		own                  []nid.NID
		neighbour            testnet.Behaviour
		acksKeepAlives, down bool
	}{
		"it answers":                      {testnet.RailsA[:1], testnet.Answers, false, false},
		"its adapter takes the ping":      {testnet.RailsA[:1], testnet.Swallows, false, false},
		"its adapter takes nothing":       {testnet.RailsA[:1], testnet.Queues, false, true},
		"its kernel acknowledges":         {onTCP, testnet.Swallows, true, false},
		"only our socket takes the pings": {onTCP, testnet.Swallows, false, true},
	} {
		onQuietSide(t, c.own, 1, func(t *testing.T, r *testnet.Rig, neighbours []nid.NID, quiet time.Time) {
			r.Set(c.neighbour, neighbours...)
			r.AcksKeepAlives.Store(c.acksKeepAlives)
			sleepUntilPast(quiet, 6*time.Second-1)
			testnet.Want(t, name+": down just before", isSideDown(r), false)
			testnet.Sleep(1)
			testnet.Want(t, name+": down after 6 s", isSideDown(r), c.down)
		})
	}
}

func TestAFailedDialProvesAQuietNetUpOnlyIfTheNeighboursHostHasAnswered(t *testing.T) {
	for name, c := range map[string]struct {
		failure error
		down    bool
	}{
		"the port is closed":            {&lnd.ConnError{Stage: lnd.StageConnect, Fault: lnd.FaultNoListener}, false},
		"LNet refuses":                  {&lnd.ConnError{Stage: lnd.StageHandshake, Fault: lnd.FaultRejected}, false},
		"the router cannot pin memory":  {&lnd.ConnError{Stage: lnd.StageLocal, Fault: lnd.FaultLockedMemory}, true},
		"the router has no device":      {&lnd.ConnError{Stage: lnd.StageLocal, Fault: lnd.FaultNoInterface}, true},
		"the router has no free socket": {&lnd.ConnError{Stage: lnd.StageLocal}, true},
		"no host has the address":       {&lnd.ConnError{Stage: lnd.StageAddress, Fault: lnd.FaultUnreachable}, true},
		"there is no route":             {&lnd.ConnError{Stage: lnd.StageRoute, Fault: lnd.FaultNoRoute}, true},
		"nothing comes back":            {&lnd.ConnError{Stage: lnd.StageConnect, Fault: lnd.FaultNoAnswer}, true},
		"the request is filtered":       {&lnd.ConnError{Stage: lnd.StageConnect, Fault: lnd.FaultFiltered}, true},
		"a connection is lost":          {&lnd.ConnError{Stage: lnd.StageEstablished}, true},
		"the cause is unknown":          {testnet.ErrBroken, true},
	} {
		onQuietSide(t, testnet.RailsA[:1], 1, func(t *testing.T, r *testnet.Rig, neighbours []nid.NID, quiet time.Time) {
			last := neighbours[0]
			r.Break(last)
			sleepUntilPast(quiet, 3500*time.Millisecond)
			testnet.Want(t, name+": dials", len(r.Pings(last)), 1)
			r.Driver(last).Host.Disconnected(testnet.Process(last), c.failure)
			r.Finish(last, lnd.Result{Err: c.failure, Unsent: true})
			sleepUntilPast(quiet, 6*time.Second)
			testnet.Want(t, name+": the net is down", isSideDown(r), c.down)
			sleepUntilPast(quiet, 20*time.Second)
			testnet.Want(t, name+": the neighbour is dialed again", len(r.Pings(last)) > 1, c.down)
		})
	}
}

func TestAQuietNetsLastSenderIsAskedFirstAndEightMoreEachSecond(t *testing.T) {
	onQuietSide(t, testnet.RailsA, 30, func(t *testing.T, r *testnet.Rig, neighbours []nid.NID, quiet time.Time) {
		sleepUntilPast(quiet, 3*time.Second-1)
		testnet.Want(t, "pings within 3 s", pingsToNeighbours(r, neighbours...), 0)
		testnet.Sleep(1)
		testnet.Want(t, "pings of the last sender", len(r.Pings(neighbours[0])), 1)
		r.Deliver(peer1, testnet.PingFrom(peer1, own1)) // a ping on another net hurries nothing
		var counts []int
		for range 6 {
			counts = append(counts, pingsToNeighbours(r, neighbours...))
			testnet.Sleep(time.Second)
		}
		testnet.WantList(t, "pings by the second, until the net is down", counts, 1, 9, 17, 25, 25, 25)
	})
}

func TestANetWithTwoInterfacesIsAskedAsOne(t *testing.T) {
	own := testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib")
	onQuietSide(t, own, 12, func(t *testing.T, r *testnet.Rig, neighbours []nid.NID, _ time.Time) {
		quiet := hearLastFrom(r, peer0, own[1])
		r.Set(testnet.Queues, peer0)
		sleepUntilPast(quiet, 3*time.Second)
		testnet.Want(t, "the first pings", pingsToNeighbours(r, append(neighbours, peer0)...), 1)
	})
}

func TestANetThatIsCutOffIsTriedOneNeighbourAtATimeUntilOneAnswers(t *testing.T) {
	onQuietSide(t, testnet.RailsA[:1], 3, func(t *testing.T, r *testnet.Rig, neighbours []nid.NID, quiet time.Time) {
		sleepUntilPast(quiet, 6*time.Second)
		for _, id := range neighbours {
			r.Break(id)
		}
		r.Forget()
		for second := range 3 {
			testnet.Sleep(time.Second)
			testnet.Want(t, "dials", pingsToNeighbours(r, neighbours...), second+1)
		}
		testnet.Want(t, "the net is down", isSideDown(r), true)
		r.Set(testnet.Answers, neighbours[2])
		testnet.Sleep(time.Second)
		testnet.Want(t, "it is down after an answer", isSideDown(r), false)
	})
}

func TestANeighbourThatIsDeletedIsNeitherAskedNorMissed(t *testing.T) {
	onQuietSide(t, testnet.RailsA[:1], 1, func(t *testing.T, r *testnet.Rig, neighbours []nid.NID, quiet time.Time) {
		sleepUntilPast(quiet, 6*time.Second)
		r.Break(neighbours[0])
		testnet.Must(t, r.DeletePeer(neighbours[0]))
		r.Forget()
		testnet.Sleep(10 * time.Second)
		testnet.Want(t, "pings", len(r.Pings(neighbours[0])), 0)
		testnet.Want(t, "the net is down", isSideDown(r), false)
	})
}

func TestARoutersConnectionToItselfIsNoSignOfLife(t *testing.T) {
	onQuietSide(t, testnet.RailsA[:1], 1, func(t *testing.T, r *testnet.Rig, _ []nid.NID, quiet time.Time) {
		r.Connect(own0)
		sleepUntilPast(quiet, 6*time.Second)
		testnet.Want(t, "the net is down", isSideDown(r), true)
	})
}

func TestAQuietNeighbourIsPingedAgainOnlyIfTheLastPingHasLeft(t *testing.T) {
	for behaviour, pings := range map[testnet.Behaviour]int{testnet.Swallows: 3, testnet.Queues: 1} {
		onQuietSide(t, testnet.NIDs("10.0.0.1@tcp"), 1, func(t *testing.T, r *testnet.Rig, neighbours []nid.NID, quiet time.Time) {
			r.Set(behaviour, neighbours...)
			sleepUntilPast(quiet, 5*time.Second)
			testnet.Want(t, "pings", len(r.Pings(neighbours[0])), pings)
		})
	}
}

func TestAnAnswerThatIsStampedWithTheTickBeforeItsPingCounts(t *testing.T) {
	onQuietSide(t, testnet.RailsA[:1], 1, func(t *testing.T, r *testnet.Rig, _ []nid.NID, quiet time.Time) {
		sleepUntilPast(quiet, 3*time.Second)
		e := monitor.Of(r.Node).Engine
		e.Topology().Locals[0].Heard.Advance(e.Clock.Read() - sched.Tick)
		sleepUntilPast(quiet, 8*time.Second)
		testnet.Want(t, "the net is down", isSideDown(r), false)
	})
}
