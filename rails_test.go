package lnet_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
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
		counts[e.Source]++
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
