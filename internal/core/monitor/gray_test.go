package monitor_test

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// stream keeps some repeatable PUTs in flight, until the test ends.
type stream struct {
	mu      sync.Mutex
	done    int
	longest time.Duration
	failed  error
}

func startStream(t *testing.T, p *testnet.Pair, inFlight, size int) *stream {
	t.Helper()
	_, err := p.B.Attach(testnet.Portal, lnet.Match{Bits: 1}, lnet.MD{Buffer: make([]byte, size), Put: true, RemoteOffset: true}, testnet.Ignore)
	testnet.Must(t, err)
	s := new(stream)
	var isOver atomic.Bool
	var running sync.WaitGroup
	for range inFlight {
		running.Go(func() {
			for data := make([]byte, size); !isOver.Load(); {
				began := time.Now()
				err := p.A.Put(context.Background(), testnet.Target(p.To, 1), data, lnet.PutOptions{Ack: true, Repeatable: true})
				s.record(time.Since(began), err)
				if err != nil {
					return
				}
			}
		})
	}
	t.Cleanup(func() {
		isOver.Store(true)
		running.Wait()
		testnet.WantErr(t, "the stream", s.failed)
	})
	return s
}

func (s *stream) record(took time.Duration, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done++
	s.longest, s.failed = max(s.longest, took), cmp.Or(s.failed, err)
}

// watch returns the PUTs a second over a time, and the longest that one took.
func (s *stream) watch(d time.Duration) (rate float64, longest time.Duration) {
	s.mu.Lock()
	s.done, s.longest = 0, 0
	s.mu.Unlock()
	time.Sleep(d)
	s.mu.Lock()
	defer s.mu.Unlock()
	return float64(s.done) / d.Seconds(), s.longest
}

func slowDown(p *testnet.Pair, delay time.Duration) {
	p.Site.Sim.SetFaults(rdmasim.Faults{Delay: delay})
}

func TestARailThatLosesLargePacketsIsLeftUntilOnePasses(t *testing.T) {
	for _, conns := range []int{1, 2} {
		for _, size := range []int{3000, 64 << 10} {
			testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
				slowDown(p, 20*time.Millisecond)
				s := startStream(t, p, 2, size)
				p.Site.Sim.SetLargest(testnet.RailsB[1].Addr(), 1500)
				if _, longest := s.watch(10 * time.Second); longest > 3*time.Second {
					t.Errorf("%d connections, %d bytes: a PUT took %v", conns, size, longest)
				}
				if _, longest := s.watch(50 * time.Second); longest > time.Second {
					t.Errorf("%d connections, %d bytes: traffic has returned to the rail, and a PUT took %v", conns, size, longest)
				}
				peer, _ := p.A.Peer(p.To)
				if last := peer.NIs[1]; !strings.Contains(last.LastFailure, "MTU") || last.LastFailureAt.IsZero() {
					t.Errorf("want the last failure to name the MTU, got %q at %v", last.LastFailure, last.LastFailureAt)
				}
				p.Site.Sim.SetLargest(testnet.RailsB[1].Addr(), 0)
				s.watch(45 * time.Second)
				p.WantPaths(lnet.PathActive)
			}, func(c *lnet.Config) { c.Interfaces[0].ConnsPerPeer, c.Interfaces[1].ConnsPerPeer = conns, conns })
		}
	}
}

func TestALossyRailDoesNotHoldASoundOneBack(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		slowDown(p, 2*time.Millisecond)
		s := startStream(t, p, 8, 100)
		testnet.Reconfigure(t, p.A, testnet.Rules(lnet.Rule{Source: testnet.NIDPattern("o2ib")}))
		alone, _ := s.watch(time.Second)
		testnet.Reconfigure(t, p.A, testnet.Rules())
		p.Site.Sim.SetLoss(testnet.RailsB[1].Addr(), 0.1)
		both, _ := s.watch(6 * time.Second)
		t.Logf("%.2f of the sound rail's rate", both/alone)
		if both < 0.9*alone {
			t.Errorf("both rails have %.0f PUTs a second, and the sound one alone %.0f", both, alone)
		}
		p.WantPaths(lnet.PathActive, lnet.PathSlow)
		p.Site.Sim.SetLoss(testnet.RailsB[1].Addr(), 0)
		s.watch(12 * time.Second)
		p.WantPaths(lnet.PathActive)
		testnet.Want(t, "failovers", p.A.Stats().Failovers, 0)
	})
}

func TestEquallyLossyRailsStayEqual(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		slowDown(p, 4*time.Millisecond)
		s := startStream(t, p, 8, 100)
		for _, id := range testnet.RailsB {
			p.Site.Sim.SetLoss(id.Addr(), 0.03)
		}
		for range 6 {
			s.watch(5 * time.Second)
			p.WantPaths(lnet.PathActive)
		}
		testnet.Want(t, "failovers", p.A.Stats().Failovers, 0)
	})
}

func routesUp(node *lnet.Node) (up []bool) {
	for _, r := range node.Routes() {
		up = append(up, r.Up)
	}
	return up
}

func TestARouterThatIsCutOffOnItsFarSideIsLeft(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		slowDown(r.Pair, 10*time.Millisecond)
		s := startStream(t, r.Pair, 4, 100)
		before, _ := s.watch(2 * time.Second)
		testnet.Silence(r.Site, true, testnet.RouterNIDs[0][1])
		s.watch(4 * time.Second)
		testnet.WantList(t, "the routes, before the router knows", routesUp(r.A), false, true)
		if after, _ := s.watch(time.Second); after < 0.7*before {
			t.Errorf("%.0f PUTs a second have become %.0f", before, after)
		}
		s.watch(3 * time.Second)
		for i, router := range r.Routers {
			testnet.Want(t, "the far side is reported down", router.Interfaces()[2].ReportedDown != "", i == 0)
			testnet.Want(t, "the near side", router.Interfaces()[1].ReportedDown, "")
		}
		testnet.Silence(r.Site, false, testnet.RouterNIDs[0][1])
		s.watch(15 * time.Second)
		testnet.WantList(t, "the routes, after the repair", routesUp(r.A), true, true)
	})
}

func TestAnIdleRouterTellsACutSideFromAQuietOne(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		r.Routers[0].ResetStats()
		testnet.Sleep(5 * time.Minute)
		testnet.WantList(t, "the routes of a quiet site", routesUp(r.A), true, true)
		if pings := r.Routers[0].Stats().Sent.Get; pings > 2*100+10 {
			t.Errorf("an idle router sent %d pings in five minutes", pings)
		}
		testnet.Silence(r.Site, true, testnet.RouterNIDs[0][1])
		testnet.Sleep(7 * time.Second)
		testnet.WantList(t, "the routes after a cut", routesUp(r.A), false, true)
	})
}

func TestAPingThatWasAcknowledgedBeforeACutDoesNotHideIt(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		testnet.DeafTo(t, r.B, wire.Get, testnet.RouterNIDs[0][1])
		testnet.Sleep(12 * time.Second)
		testnet.WantList(t, "the routes, while the neighbour's adapter acknowledges", routesUp(r.A), true, true)
		testnet.Silence(r.Site, true, testnet.RouterNIDs[0][1])
		testnet.Sleep(8 * time.Second)
		testnet.WantList(t, "the routes after a cut", routesUp(r.A), false, true)
	})
}

func TestANeighbourThatHasLeftIsNoCut(t *testing.T) {
	testnet.BehindRouters(t, 1, func(t *testing.T, r testnet.Routed) {
		testnet.Must(t, r.B.Close(t.Context()))
		testnet.Sleep(30 * time.Second)
		testnet.WantList(t, "the route", routesUp(r.A), true)
	})
}

func TestAPeerThatIsSilentBeyondAllRoutersBlamesNone(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		for _, kind := range []wire.Type{wire.Put, wire.Get} {
			testnet.DeafTo(t, r.B, kind, testnet.NearEnd)
		}
		_, err := r.A.StartPut(testnet.Target(r.To, 0), nil, lnet.PutOptions{Ack: true}, testnet.Ignore)
		testnet.Must(t, err)
		for range 20 {
			testnet.Sleep(time.Second)
			testnet.WantList(t, "the routes", routesUp(r.A), true, true)
		}
	})
}

func TestARouterThatLosesItsFarNetIsLeft(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		whole := r.Routers[0].Config().Interfaces
		testnet.Reconfigure(t, r.Routers[0], func(c *lnet.Config) { c.Interfaces = c.Interfaces[:1] })
		testnet.Sleep(time.Second)
		testnet.WantList(t, "the routes", routesUp(r.A), false, true)
		testnet.Reconfigure(t, r.A, func(c *lnet.Config) { c.Routes[1].Priority = 1 })
		testnet.WantList(t, "in a new table", routesUp(r.A), false, true)
		testnet.Reconfigure(t, r.Routers[0], func(c *lnet.Config) { c.Interfaces = whole })
		testnet.Sleep(time.Second)
		testnet.WantList(t, "once it is back", routesUp(r.A), true, true)
	})
}

func TestTheLastRouterThatWorksIsNotDrained(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		turnOff := func(c *lnet.Config) { c.Routing = false }
		testnet.Want(t, "stranded, with two routers", r.Routers[1].Routing().Stranded, 0)
		testnet.Reconfigure(t, r.Routers[0], turnOff)
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "the first is drained", r.Routers[0].Routing().Drained, true)
		testnet.Want(t, "stranded, before the second drain", r.Routers[1].Routing().Stranded, 2)
		testnet.Reconfigure(t, r.Routers[1], turnOff)
		testnet.Sleep(5 * time.Second)
		testnet.Want(t, "the second is drained", r.Routers[1].Routing().Drained, false)
		for _, end := range []*lnet.Node{r.A, r.B} {
			testnet.Reconfigure(t, end, func(c *lnet.Config) { c.Routes = nil })
		}
		testnet.Sleep(time.Second)
		testnet.Want(t, "drained, once the routes are deleted", r.Routers[1].Routing().Drained, true)
	})
}

func TestADrainDoesNotCountOnARouterThatHasDiedUnseen(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		testnet.Silence(r.Site, true, testnet.RouterNIDs[1]...)
		testnet.Sleep(time.Second)
		testnet.Reconfigure(t, r.Routers[0], func(c *lnet.Config) { c.Routing = false })
		testnet.Sleep(2 * time.Second)
		testnet.Want(t, "the drain", r.Routers[0].Routing(), lnet.RoutingInfo{Forwarding: true, Stranded: 2})
	})
}

func TestOnePeersFaultTakesNoRouteDown(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		slowDown(r.Pair, 10*time.Millisecond)
		odd := nid.MustParse("10.0.1.3@o2ib1")
		testnet.NewSink(t, r.Site.Start(t, []nid.NID{odd}, testnet.Via(testnet.Near, testnet.RouterNIDs[0][1], testnet.RouterNIDs[1][1])))
		testnet.Must(t, r.Routers[0].AddFault(lnet.Fault{Destination: testnet.NIDPattern(odd.String()), Rate: 1}))
		s := startStream(t, r.Pair, 8, 100)
		for range 20 {
			_, err := r.A.StartPut(testnet.Target(odd, 0), nil, lnet.PutOptions{Ack: true, Timeout: 2 * time.Second}, testnet.Ignore)
			testnet.Must(t, err)
			s.watch(500 * time.Millisecond)
			testnet.WantList(t, "the routes", routesUp(r.A), true, true)
		}
	})
}

func TestANetThatNoRouterReachesStrandsNobody(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		testnet.Silence(r.Site, true, testnet.RouterNIDs[0][1], testnet.RouterNIDs[1][1])
		testnet.Sleep(10 * time.Second)
		testnet.WantList(t, "the routes", routesUp(r.A), false, false)
		testnet.Want(t, "stranded", r.Routers[0].Routing().Stranded, 0)
	})
}

func TestAddedRoutesEndAPeersRelianceOnItsFirst(t *testing.T) {
	testnet.BehindRouters(t, 1, func(t *testing.T, r testnet.Routed) {
		testnet.Want(t, "stranded before", r.Routers[0].Routing().Stranded, 2)
		testnet.Reconfigure(t, r.A, testnet.Via(testnet.Far, testnet.RouterNIDs[1][0], testnet.NumberedNID(0)))
		r.Site.Start(t, testnet.RouterNIDs[1], testnet.Routing)
		testnet.Sleep(5 * time.Second)
		testnet.Want(t, "and after", r.Routers[0].Routing().Stranded, 1)
	})
}
