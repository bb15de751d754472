package lnet_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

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
