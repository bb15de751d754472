package lnet_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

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
		time.Second,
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
