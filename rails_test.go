package lnet_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/rdmasim"
	"github.com/lnetd/lnetd/internal/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

var (
	railsA = testnet.NIDs("10.0.0.1@o2ib", "10.0.1.1@o2ib1")
	railsB = testnet.NIDs("10.0.0.2@o2ib", "10.0.1.2@o2ib1")
)

// sink takes every PUT, and remembers how each came.
type sink struct {
	mu     sync.Mutex
	events []lnet.Event
}

func newSink(tb testing.TB, node *lnet.Node) *sink {
	tb.Helper()
	s := new(sink)
	_, err := node.Attach(portal, lnet.Match{}, lnet.MD{Buffer: make([]byte, 16<<20), Put: true}, func(e lnet.Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if e.Kind == lnet.EventPut && e.Err == nil {
			s.events = append(s.events, e)
		}
	})
	must(tb, err)
	return s
}

// take returns the PUTs since the last call, counted by source and by destination NID.
func (s *sink) take() (counts map[nid.NID]int, total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts, total = map[nid.NID]int{}, len(s.events)
	for _, e := range s.events {
		counts[e.From.NID]++
		counts[e.To.NID]++
	}
	s.events = nil
	return counts, total
}

// pair is two nodes, of which a sends to b.
type pair struct {
	t    *testing.T
	site *testnet.Site
	a, b *lnet.Node
	to   nid.NID
	sink *sink
}

// twoRails runs test in virtual time on nodes that have found each other's rails.
func twoRails(t *testing.T, test func(*testing.T, *pair), changes ...func(*lnet.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, railsA, railsB, changes...)
		p.settle()
		test(t, p)
	})
}

func newPair(t *testing.T, a, b []nid.NID, changes ...func(*lnet.Config)) *pair {
	t.Helper()
	p := &pair{t: t, site: testnet.NewSite(t, 1), to: b[0]}
	p.site.Sim.SetFaults(rdmasim.Faults{Delay: latency})
	p.a, p.b = p.site.Start(t, a, changes...), p.site.Start(t, b)
	p.sink = newSink(t, p.b)
	return p
}

func (p *pair) put(o lnet.PutOptions) error {
	o.Ack = true
	return p.a.Put(p.t.Context(), target(p.to, 0), make([]byte, 100), o)
}

// settle sends until discovery is over and the standbys are connected.
func (p *pair) settle() {
	p.t.Helper()
	for range 3 {
		must(p.t, p.put(lnet.PutOptions{}))
		time.Sleep(time.Second)
	}
}

// spread makes 100 PUTs, and returns where they went.
func (p *pair) spread() map[nid.NID]int {
	p.t.Helper()
	p.sink.take()
	for range 100 {
		must(p.t, p.put(lnet.PutOptions{}))
	}
	synctest.Wait()
	counts, _ := p.sink.take()
	return counts
}

func (p *pair) wantSpread(when string, want map[nid.NID]int) {
	p.t.Helper()
	got := p.spread()
	for id, count := range want {
		if got[id] < count-1 || got[id] > count+1 {
			p.t.Errorf("%s: want %v, got %v", when, want, got)
			return
		}
	}
}

func (p *pair) wantPaths(want ...lnet.PathState) {
	p.t.Helper()
	var got []lnet.PathState
	for _, c := range p.a.Connections() {
		got = append(got, c.Path)
	}
	if !slices.Equal(slices.Compact(got), want) {
		p.t.Errorf("the paths are %v, want %v", got, want)
	}
}

// burst starts count PUTs, calls during while they are under way, and returns their errors and how long the last took.
func (p *pair) burst(count int, o lnet.PutOptions, during func()) (failed []error, took time.Duration) {
	p.t.Helper()
	o.Ack = true
	results, began := make(chan error, count), time.Now()
	for i := range count {
		o.HeaderData = uint64(i)
		_, err := p.a.StartPut(target(p.to, 0), make([]byte, 100+i%2*9000), o, func(e lnet.Event) { results <- e.Err })
		must(p.t, err)
	}
	time.Sleep(3 * latency)
	during()
	for range count {
		if err := <-results; err != nil {
			failed = append(failed, err)
		}
	}
	return failed, time.Since(began)
}

func pattern(s string) nid.Pattern {
	p, err := nid.ParsePattern(s)
	if err != nil {
		panic(err)
	}
	return p
}

func rules(list ...lnet.Rule) func(*lnet.Config) { return func(c *lnet.Config) { c.Rules = list } }

func reconfigure(t *testing.T, node *lnet.Node, change func(*lnet.Config)) {
	t.Helper()
	must(t, node.Reconfigure(func(c *lnet.Config) error { change(c); return nil }))
}

// LU-15713: the turn is counted across nets.
func TestTrafficSpreadsOverNets(t *testing.T) {
	twoRails(t, func(_ *testing.T, p *pair) {
		p.wantSpread("with equal rails", map[nid.NID]int{railsB[0]: 50, railsB[1]: 50})
		p.wantPaths(lnet.PathActive)
	})
}

func TestTrafficSpreadsOverAllPairsOfOneNet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib"), testnet.NIDs("10.0.0.2@o2ib", "10.0.0.12@o2ib")
		p := newPair(t, a, b)
		p.settle()
		p.wantSpread("without rules", map[nid.NID]int{a[0]: 50, a[1]: 50, b[0]: 50, b[1]: 50})
		if got := len(p.a.Connections()); got != 4 {
			t.Errorf("%d connections for four pairs", got)
		}
		for name, c := range map[string]struct {
			rules []lnet.Rule
			want  map[nid.NID]int
		}{
			"a local NID's priority": {[]lnet.Rule{{Source: pattern("10.0.0.11@o2ib")}}, map[nid.NID]int{a[1]: 100, b[0]: 50}},
			"a peer NID's priority":  {[]lnet.Rule{{Destination: pattern("10.0.0.[10-19]@o2ib"), Priority: 7}}, map[nid.NID]int{a[1]: 50, b[1]: 100}},
			"a preferred source":     {[]lnet.Rule{{Source: pattern("10.0.0.1@o2ib"), Destination: pattern("o2ib")}}, map[nid.NID]int{a[0]: 100, b[0]: 50}},
			"the earlier of two rules": {
				[]lnet.Rule{{Source: pattern("10.0.0.1@o2ib"), Priority: 5}, {Source: pattern("10.0.0.*@o2ib"), Priority: 3}}, map[nid.NID]int{a[1]: 100},
			},
		} {
			reconfigure(t, p.a, rules(c.rules...))
			p.wantSpread(name, c.want)
		}
	})
}

func TestHealthRanksAbovePriorityAndRecovers(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		for _, id := range []nid.NID{railsB[1], railsA[1]} {
			p.wantSpread("by priority", map[nid.NID]int{railsB[1]: 100})
			p.wantPaths(lnet.PathStandby, lnet.PathActive)
			must(t, p.a.SetHealth(id, 300))
			p.wantSpread("in poor health", map[nid.NID]int{railsB[0]: 100})
			p.wantPaths(lnet.PathActive, lnet.PathRecovering)
			time.Sleep(3 * time.Second)
		}
		p.wantSpread("after the pings", map[nid.NID]int{railsB[1]: 100})
	}, rules(lnet.Rule{Source: pattern("o2ib1")}))
}

// LU-12889.
func TestAPeerWithoutMultiRailSeesOneSource(t *testing.T) {
	for name, change := range map[string]func(*lnet.Config){"transient": transient, "discovery off": noDiscovery} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib")
				p := &pair{t: t, site: testnet.NewSite(t, 1), to: railsB[0]}
				p.a, p.b = p.site.Start(t, a), p.site.Start(t, railsB, change)
				p.sink = newSink(t, p.b)
				p.settle()
				p.wantSpread("at first", map[nid.NID]int{a[0]: 100, railsB[0]: 100})
				must(t, p.a.SetHealth(a[0], 0))
				p.wantSpread("in poor health", map[nid.NID]int{a[0]: 100})
				// LU-15446: a ping is not bound to that source.
				p.site.Sim.RemoveDevice(a[0].Addr())
				time.Sleep(time.Second)
				if _, err := p.a.Ping(t.Context(), p.to, lnet.PingOptions{}); err != nil || p.put(lnet.PutOptions{}) == nil {
					t.Errorf("without its source a ping must pass and a PUT fail: %v", err)
				}
			})
		})
	}
}

func noDiscovery(c *lnet.Config) { c.Tunables.Discovery = false }

// LU-14661.
func TestAPeerThatRestartsWithDiscoveryOffLosesItsRails(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		must(t, p.b.Close(t.Context()))
		p.b = p.site.Start(t, railsB, noDiscovery)
		p.sink = newSink(t, p.b)
		time.Sleep(time.Second)
		p.settle()
		p.wantSpread("afterwards", map[nid.NID]int{railsB[0]: 100})
	})
}

// LU-17476.
func TestABufferForOneNIDTakesThePeersOthers(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		_, err := p.b.Attach(portal, lnet.Match{From: railsA[0], Bits: 9}, lnet.MD{Buffer: make([]byte, 1), Put: true}, ignore)
		must(t, err)
		must(t, p.a.Put(t.Context(), target(railsB[1], 9), []byte{1}, lnet.PutOptions{Ack: true}))
	}, rules(lnet.Rule{Source: pattern("o2ib1")}))
}

func TestACutRailLosesNothingAndIsUsedAgain(t *testing.T) {
	unplug := func(id nid.NID) (cut, mend func(*rdmasim.Network)) {
		return func(sim *rdmasim.Network) { sim.RemoveDevice(id.Addr()) }, func(sim *rdmasim.Network) { sim.AddDevice(id.Addr()) }
	}
	type fault struct {
		cut, mend func(*rdmasim.Network)
		stall     time.Duration
	}
	faults := map[string]fault{"silence": {
		func(sim *rdmasim.Network) { sim.SetSilent(railsB[0].Addr(), true) }, func(sim *rdmasim.Network) { sim.SetSilent(railsB[0].Addr(), false) },
		lnet.DefaultTunables().PathTimeout + 500*time.Millisecond,
	}}
	for name, id := range map[string]nid.NID{"our device": railsA[0], "the peer's device": railsB[0]} {
		cut, mend := unplug(id)
		faults[name] = fault{cut, mend, 100 * time.Millisecond} // of virtual time, in which any timeout would show
	}
	for name, f := range faults {
		t.Run(name, func(t *testing.T) {
			twoRails(t, func(t *testing.T, p *pair) {
				failed, took := p.burst(100, lnet.PutOptions{Repeatable: true}, func() { f.cut(p.site.Sim) })
				s := p.a.Stats()
				if len(failed) > 0 || took > f.stall || s.Failovers != 1 || s.Resends == 0 || s.SuccessfulResends == 0 || s.FailedResends > 1 {
					t.Errorf("after %v: %v\n%+v", took, failed, s)
				}
				p.wantSpread("while it is cut", map[nid.NID]int{railsB[1]: 100})
				time.Sleep(3 * time.Second)
				f.mend(p.site.Sim)
				time.Sleep(time.Minute)
				p.wantSpread("when it is mended", map[nid.NID]int{railsB[0]: 50, railsB[1]: 50})
				if s := p.a.Stats(); s.Failbacks != 1 {
					t.Errorf("%d failbacks", s.Failbacks)
				}
			})
		})
	}
}

func TestWhatMayHaveBeenDeliveredIsNotResent(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		p.sink.take()
		failed, _ := p.burst(100, lnet.PutOptions{}, func() { p.site.Sim.RemoveDevice(railsA[0].Addr()) })
		for _, err := range failed {
			if !errors.Is(err, lnet.ErrUncertain) || !errors.Is(err, lnet.ErrPathLost) {
				t.Errorf("it does not say that it is in doubt: %v", err)
			}
		}
		synctest.Wait()
		seen := map[uint64]bool{}
		for _, e := range p.sink.events {
			if seen[e.HeaderData] {
				t.Errorf("PUT %d came twice", e.HeaderData)
			}
			seen[e.HeaderData] = true
		}
		if len(failed) == 0 || len(failed) > 16 || len(seen) < 100-len(failed) || p.a.Stats().Resends < 30 {
			t.Errorf("%d failed, %d arrived, %d were resent", len(failed), len(seen), p.a.Stats().Resends)
		}
	})
}

func TestBuffersThatAwaitAnAnswerEndWithItsPathAlone(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		var ends [2]<-chan lnet.Event
		for rail := range ends {
			var h lnet.Handle
			h, ends[rail] = attach(t, p.a, 5, lnet.MD{Buffer: make([]byte, 1), Put: true})
			to := target(railsB[rail], 0)
			to.Source = railsA[rail]
			must(t, p.a.Put(t.Context(), to, nil, lnet.PutOptions{Answers: []lnet.Handle{h}}))
		}
		p.site.Sim.SetSilent(railsB[0].Addr(), true)
		if e := <-ends[0]; !errors.Is(e.Err, lnet.ErrPathLost) {
			t.Errorf("it ended with %v", e.Err)
		}
		if time.Sleep(time.Minute); len(ends[1]) > 0 {
			t.Errorf("the other rail's ended too: %v", (<-ends[1]).Err)
		}
	})
}

func TestAPeerThatStallsOnAllRailsKeepsItsConnections(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		silence := func(silent bool) {
			for _, id := range railsB {
				p.site.Sim.SetSilent(id.Addr(), silent)
			}
		}
		failed, _ := p.burst(40, lnet.PutOptions{}, func() {
			silence(true)
			time.Sleep(20 * time.Second)
			silence(false)
		})
		if s := p.a.Stats(); len(failed) > 0 || s.Failovers > 0 {
			t.Errorf("%v\n%+v", failed, s)
		}
	})
}

func TestAConfiguredPeerIsReachedWhenTheNamedRailIsDead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, railsA, railsB, func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: railsB[0], Others: railsB[1:]}} })
		p.site.Sim.SetSilent(railsB[0].Addr(), true)
		must(t, p.put(lnet.PutOptions{}))
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		if _, err := p.a.Ping(ctx, railsB[0], lnet.PingOptions{}); err == nil {
			t.Error("a ping of the dead NID went to another")
		}
	})
}

func TestTCPIsAStandbyForO2IB(t *testing.T) {
	a, b := testnet.NIDs("10.0.0.1@o2ib", "127.0.7.1@tcp"), testnet.NIDs("10.0.0.2@o2ib", "127.0.7.2@tcp")
	p := newPair(t, a, b, func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: b[0], Others: b[1:]}} })
	goesTo := func(id nid.NID) func() bool {
		return func() bool {
			for range 10 {
				must(t, p.put(lnet.PutOptions{Repeatable: true}))
			}
			counts, total := p.sink.take()
			return total > 5 && counts[id] == total
		}
	}
	testnet.Eventually(t, "tcp stands by", func() bool {
		return goesTo(b[0])() && slices.ContainsFunc(p.a.Connections(), func(c lnet.ConnectionInfo) bool { return c.Path == lnet.PathStandby })
	})
	p.site.Sim.RemoveDevice(a[0].Addr())
	testnet.Eventually(t, "tcp has taken over", goesTo(b[1]))
	p.site.Sim.AddDevice(a[0].Addr())
	testnet.Eventually(t, "o2ib is back", goesTo(b[0]))
}

// LU-13501.
func TestWithOnePathNothingIsResentAndHealthStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, railsA[:1], railsB[:1])
		must(t, p.b.Close(t.Context()))
		err := p.put(lnet.PutOptions{Repeatable: true})
		peer := p.a.Peers()[0].NIs[0]
		if err == nil || errors.Is(err, lnet.ErrUncertain) || errors.Is(err, lnet.ErrPathLost) || p.a.Stats().Resends > 0 ||
			peer.Health.Value != lnet.MaxHealth || peer.Health.Failures[lnet.RemoteDropped] == 0 || !peer.Down {
			t.Errorf("%v\n%+v", err, peer)
		}
	})
}

func TestFailureClassesDecideResendsAndHealth(t *testing.T) {
	for class, want := range map[lnet.Failure]struct{ resent, local, remote bool }{
		lnet.LocalInterrupt: {true, true, false}, lnet.LocalDropped: {true, true, false}, lnet.LocalAborted: {true, true, false},
		lnet.LocalNoRoute: {true, true, false}, lnet.LocalTimeout: {true, true, false}, lnet.LocalError: {false, true, false},
		lnet.RemoteDropped: {true, false, true}, lnet.RemoteError: {false, false, true}, lnet.RemoteTimeout: {false, false, true},
		lnet.NetworkTimeout: {false, true, true},
	} {
		t.Run(string(class), func(t *testing.T) {
			twoRails(t, func(t *testing.T, p *pair) {
				must(t, p.a.AddFault(lnet.Fault{Local: pattern("o2ib"), Types: []lnd.Type{lnd.Put}, Rate: 1, Failures: []lnet.Failure{class}}))
				err := p.put(lnet.PutOptions{})
				local, remote := p.a.Interfaces()[1].Health.Value, p.a.Peers()[0].NIs[0].Health.Value
				if (err == nil) != want.resent || (local == 900) != want.local || (remote == 900) != want.remote || p.a.Stats().Failures[class] != 1 {
					t.Errorf("%v, with health %d here and %d there", err, local, remote)
				}
			}, rules(lnet.Rule{Source: pattern("o2ib")}))
		})
	}
}

func TestTunablesBoundResendsAndRecovery(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		must(t, p.a.AddFault(lnet.Fault{Portals: []uint32{portal}, Rate: 1, Failures: []lnet.Failure{lnet.LocalDropped}}))
		for _, c := range []struct{ retries, sensitivity, resends int }{{2, 100, 2}, {5, 100, 5}, {0, 100, 0}, {2, 0, 0}} {
			reconfigure(t, p.a, func(config *lnet.Config) {
				config.Tunables.Retries, config.Tunables.HealthSensitivity = c.retries, c.sensitivity
			})
			p.a.ResetStats()
			if err := p.put(lnet.PutOptions{}); err == nil || p.a.Stats().Resends != uint64(c.resends) {
				t.Errorf("%+v: %d resends, %v", c, p.a.Stats().Resends, err)
			}
		}
	})
	twoRails(t, func(t *testing.T, p *pair) {
		p.burst(100, lnet.PutOptions{}, func() { p.site.Sim.SetSilent(railsB[0].Addr(), true) })
		pings := func() uint64 { return p.a.Peers()[0].NIs[0].Health.Pings }
		time.Sleep(3 * time.Minute)
		before := pings()
		if time.Sleep(time.Hour); before < 3 || pings() != before {
			t.Errorf("%d pings, and %d after the limit", before, pings()-before)
		}
	}, func(c *lnet.Config) { c.Tunables.RecoveryLimit = time.Minute })
}

// LU-10931: a timeout that comes before the send has ended still gives the one last event.
func TestAMissingResponseCostsHealthIfItIsTracked(t *testing.T) {
	for tracking, want := range map[int]int{3: 900, 2: 900, 1: 1000} {
		twoRails(t, func(t *testing.T, p *pair) {
			err := p.a.Put(t.Context(), target(p.to, 77), nil, lnet.PutOptions{Ack: true, Timeout: time.Second})
			if got := p.a.Peers()[0].NIs[0].Health.Value; got != want || !errors.Is(err, lnet.ErrTimeout) || !errors.Is(err, lnet.ErrUncertain) {
				t.Errorf("with tracking %d the health is %d: %v", tracking, got, err)
			}
			p.site.Sim.SetSilent(railsB[0].Addr(), true)
			p.site.Sim.SetSilent(railsB[1].Addr(), true)
			if err := p.a.Put(t.Context(), target(p.to, 0), make([]byte, 9000), lnet.PutOptions{Ack: true, Timeout: time.Second}); !errors.Is(err, lnet.ErrTimeout) {
				t.Error(err)
			}
		}, rules(lnet.Rule{Source: pattern("o2ib")}), func(c *lnet.Config) { c.Tunables.ResponseTracking = tracking })
	}
}

// LU-13265: pushes that arrive together each have a buffer. LU-14810: one push at a time goes to a peer.
func TestPushesDoNotMix(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, railsA, railsB)
		var all sync.WaitGroup
		for _, host := range []string{"21", "22", "23", "24"} {
			node := p.site.Start(t, testnet.NIDs("10.0.0."+host+"@o2ib", "10.0.1."+host+"@o2ib1"))
			all.Go(func() {
				if _, err := node.Discover(t.Context(), p.to, lnet.PingOptions{}); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		for _, peer := range p.b.Peers() {
			if len(peer.NIs) != 2 || peer.NIs[0].NID.Addr().As4()[3] != peer.NIs[1].NID.Addr().As4()[3] {
				t.Errorf("%+v", peer)
			}
		}
		must(t, p.b.AddFault(lnet.Fault{Types: []lnd.Type{lnd.Put}, Rate: 1, Delay: time.Second}))
		for range 3 {
			all.Go(func() {
				if _, err := p.a.Discover(t.Context(), p.to, lnet.PingOptions{}); err != nil {
					t.Error(err)
				}
			})
		}
		if time.Sleep(900 * time.Millisecond); p.b.Faults()[0].Hits.Put != 1 {
			t.Errorf("%d pushes are on their way", p.b.Faults()[0].Hits.Put)
		}
		all.Wait()
	})
}
