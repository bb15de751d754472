package lnet_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func TestInterfacesComeAndGoUnderLoad(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		for _, node := range []*lnet.Node{p.a, p.b} {
			second := node.Config().Interfaces[1]
			failed, took := p.burst(100, lnet.PutOptions{Repeatable: true}, func() {
				reconfigure(t, node, func(c *lnet.Config) { c.Interfaces = c.Interfaces[:1] })
			})
			if len(failed) > 0 || took > time.Second {
				t.Errorf("after %v: %v", took, failed)
			}
			p.wantSpread("with one rail", map[nid.NID]int{railsB[0]: 100})
			reconfigure(t, node, func(c *lnet.Config) { c.Interfaces = append(c.Interfaces, second) })
			time.Sleep(5 * time.Second)
			p.settle()
			p.wantSpread("with two again", map[nid.NID]int{railsB[0]: 50, railsB[1]: 50})
		}
	})
}

func TestOnlyWhatDiffersIsTouched(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		failed, _ := p.burst(100, lnet.PutOptions{}, func() {
			reconfigure(t, p.a, func(*lnet.Config) {})
			reconfigure(t, p.a, func(c *lnet.Config) {
				c.Interfaces[0].Credits, c.Interfaces[0].ConnsPerPeer, c.Timeout = 2, 3, time.Minute
				c.Peers = []lnet.PeerConfig{{Primary: railsB[0], Others: railsB[1:]}}
			})
		})
		if credits := p.a.Interfaces()[1].Credits; len(failed) > 0 || p.a.Stats().Failovers > 0 || credits.Max != 2 || !p.a.Peers()[0].Configured {
			t.Errorf("%v, %+v", failed, credits)
		}
		reconfigure(t, p.a, func(c *lnet.Config) { c.Interfaces[1].PeerCredits = 16 })
		p.settle()
		time.Sleep(5 * time.Second)
		p.wantSpread("after a restart of one interface", map[nid.NID]int{railsB[0]: 50, railsB[1]: 50})
		if got := p.a.Peers()[0].NIs[1].Credits; got.Max != 16 || got.Available != 16 {
			t.Errorf("%+v", got)
		}
	})
}

func TestABadChangeLeavesEverythingAlone(t *testing.T) {
	twoRails(t, func(t *testing.T, p *pair) {
		third, taken := p.site.Interface(t, nid.MustParse("10.0.2.1@o2ib2")), p.b.Config().Interfaces[0]
		route := func(net nid.Net, gateway string) func(*lnet.Config) { return testnet.Via(net, nid.MustParse(gateway)) }
		remote := nid.Net{Type: nid.TCP}
		for want, change := range map[string]func(*lnet.Config){
			"cannot start 10.0.0.2@o2ib": func(c *lnet.Config) { c.Interfaces = append(c.Interfaces[1:], third, taken) },
			"configured twice":           func(c *lnet.Config) { c.Interfaces = append(c.Interfaces, c.Interfaces[0]) },
			"needs no route":             route(near, "10.0.1.9@o2ib1"),
			"gateway's net":              route(remote, "10.0.5.9@o2ib5"),
			"own NID":                    route(remote, "10.0.0.1@o2ib"),
			"cannot be a peer's":         func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: railsA[1]}} },
			"belongs to the peer": func(c *lnet.Config) {
				c.Peers = []lnet.PeerConfig{{Primary: railsB[0], Others: railsB[1:]}, {Primary: railsB[1]}}
			},
			"selection rule 0":   rules(lnet.Rule{Gateway: pattern("o2ib")}),
			"health_sensitivity": func(c *lnet.Config) { c.Tunables.HealthSensitivity = 5000 },
		} {
			before := p.a.Config()
			err := p.a.Reconfigure(func(c *lnet.Config) error {
				c.Routing = true
				change(c)
				return nil
			})
			if diff := cmp.Diff(before, p.a.Config(), cmpopts.EquateComparable(netip.Addr{})); err == nil || !strings.Contains(err.Error(), want) || diff != "" {
				t.Errorf("want %q, got %v\n%s", want, err, diff)
			}
		}
		p.wantSpread("afterwards", map[nid.NID]int{railsB[0]: 50, railsB[1]: 50})
		must(t, p.a.Close(t.Context()))
		if err := p.a.Reconfigure(func(*lnet.Config) error { return nil }); !errors.Is(err, lnet.ErrClosed) {
			t.Error(err)
		}
	})
}

func TestInterfacesThatCannotRestartGoBack(t *testing.T) {
	network := testnet.TCP(t)
	a, b := network.Start(t, 0), network.Start(t, 1)
	taken := testnet.FreePort(t)
	network.Start(t, 0, func(c *lnet.Config) { c.AcceptPort = taken })
	if err := a.Reconfigure(func(c *lnet.Config) error { c.AcceptPort = taken; return nil }); !errors.Is(err, lnet.ErrAddressInUse) {
		t.Error(err)
	}
	_, err := b.Ping(t.Context(), network.NID(0), lnet.PingOptions{})
	must(t, err)
}
