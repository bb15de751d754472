package paths_test

import (
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

// LU-15713: the turn is counted across nets.
func TestTrafficSpreadsOverNets(t *testing.T) {
	testnet.TwoRails(t, func(_ *testing.T, p *testnet.Pair) {
		p.WantSpread("with equal rails", map[nid.NID]int{testnet.RailsB[0]: 50, testnet.RailsB[1]: 50})
		p.WantPaths(lnet.PathActive)
	})
}

func TestTrafficSpreadsOverAllPairsOfOneNet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib"), testnet.NIDs("10.0.0.2@o2ib", "10.0.0.12@o2ib")
		p := testnet.NewPair(t, a, b)
		p.Settle()
		p.WantSpread("without rules", map[nid.NID]int{a[0]: 50, a[1]: 50, b[0]: 50, b[1]: 50})
		if got := len(p.A.Connections()); got != 4 {
			t.Errorf("%d connections for four pairs", got)
		}
		for name, c := range map[string]struct {
			rules []lnet.Rule
			want  map[nid.NID]int
		}{
			"a local NID's priority": {[]lnet.Rule{{Source: testnet.NIDPattern("10.0.0.11@o2ib")}}, map[nid.NID]int{a[1]: 100, b[0]: 50}},
			"a peer NID's priority":  {[]lnet.Rule{{Destination: testnet.NIDPattern("10.0.0.[10-19]@o2ib"), Priority: 7}}, map[nid.NID]int{a[1]: 50, b[1]: 100}},
			"a preferred source":     {[]lnet.Rule{{Source: testnet.NIDPattern("10.0.0.1@o2ib"), Destination: testnet.NIDPattern("o2ib")}}, map[nid.NID]int{a[0]: 100, b[0]: 50}},
			"the earlier of two rules": {
				[]lnet.Rule{{Source: testnet.NIDPattern("10.0.0.1@o2ib"), Priority: 5}, {Source: testnet.NIDPattern("10.0.0.*@o2ib"), Priority: 3}}, map[nid.NID]int{a[1]: 100},
			},
		} {
			testnet.Reconfigure(t, p.A, testnet.Rules(c.rules...))
			p.WantSpread(name, c.want)
		}
	})
}

// LU-12889.
func TestAPeerWithoutMultiRailSeesOneSource(t *testing.T) {
	for name, change := range map[string]func(*lnet.Config){"transient": testnet.Transient, "discovery off": testnet.NoDiscovery} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib")
				p := &testnet.Pair{T: t, Site: testnet.NewSite(t, 1), To: testnet.RailsB[0]}
				p.A, p.B = p.Site.Start(t, a), p.Site.Start(t, testnet.RailsB, change)
				p.Sink = testnet.NewSink(t, p.B)
				p.Settle()
				p.WantSpread("at first", map[nid.NID]int{a[0]: 100, testnet.RailsB[0]: 100})
				testnet.Must(t, p.A.SetHealth(a[0], 0))
				p.WantSpread("in poor health", map[nid.NID]int{a[0]: 100})
				// LU-15446: a ping is not bound to that source.
				p.Site.Sim.RemoveDevice(a[0].Addr())
				time.Sleep(time.Second)
				if _, err := p.A.Ping(t.Context(), p.To, lnet.PingOptions{}); err != nil || p.Put(lnet.PutOptions{}) == nil {
					t.Errorf("without its source a ping must pass and a PUT fail: %v", err)
				}
			})
		})
	}
}

func TestRoutedTrafficSpreadsOverTheDestinationsNIDs(t *testing.T) {
	testnet.MultiRailBehindRouter(t, func(t *testing.T, r testnet.Routed, rails []nid.NID) {
		r.WantSpread("without rules", map[nid.NID]int{rails[0]: 50, rails[1]: 50})
		testnet.Reconfigure(t, r.A, testnet.Rules(lnet.Rule{Destination: testnet.NIDPattern(rails[1].String())}))
		r.WantSpread("with a priority", map[nid.NID]int{rails[1]: 100})
	})
}

func TestRoutesAreChosenByRulePriorityAndHops(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		r.WantShares("equal routes", 50, 50)
		testnet.Reconfigure(t, r.A, func(c *lnet.Config) { c.Routes[0].Hops = 2 })
		r.WantShares("fewer hops", 0, 100)
		testnet.Reconfigure(t, r.A, func(c *lnet.Config) { c.Routes[1].Priority = 1 })
		r.WantShares("priority before hops", 100, 0)
		testnet.Reconfigure(t, r.A, testnet.Rules(lnet.Rule{Destination: testnet.NIDPattern("o2ib1"), Gateway: testnet.NIDPattern("10.0.0.102@o2ib")}))
		r.WantShares("a rule before priority", 0, 100)
	})
}
