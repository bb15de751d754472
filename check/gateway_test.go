package check_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/check"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

var (
	client, server = testnet.NIDs("10.0.0.1@o2ib"), testnet.NIDs("10.0.1.2@o2ib1")
	gateways       = [][]nid.NID{testnet.NIDs("10.0.0.11@o2ib", "10.0.1.11@o2ib1"), testnet.NIDs("10.0.0.12@o2ib", "10.0.1.12@o2ib1")}
	toServers      = testnet.Via(server[0].Net(), gateways[0][0], gateways[1][0])
	toClients      = testnet.Via(client[0].Net(), gateways[0][1], gateways[1][1])
)

func onSite(t *testing.T, test func(*testing.T, *testnet.Site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		site := testnet.NewSite(t, 1)
		defer time.Sleep(time.Minute) // for what closes in the background
		test(t, site)
	})
}

func startRouters(t *testing.T, site *testnet.Site) []*lnet.Node {
	t.Helper()
	return []*lnet.Node{site.Start(t, gateways[0], testnet.Routing), site.Start(t, gateways[1], testnet.Routing)}
}

// asConfigured checks as a client with both routes, of which no node runs.
func asConfigured(t *testing.T, site *testnet.Site) check.Options {
	t.Helper()
	config := lnet.Config{Interfaces: []lnet.Interface{site.Interface(t, client[0])}}
	toServers(&config)
	return check.Options{Config: &config, NodeOptions: []lnet.Option{lnet.WithFabric(site.Sim.Open)}}
}

func swallow(t *testing.T, router *lnet.Node) {
	t.Helper()
	from, err := nid.ParsePattern(client[0].String())
	must(t, err)
	to, err := nid.ParsePattern(server[0].String())
	must(t, err)
	must(t, router.AddFault(lnet.Fault{Source: from, Destination: to, Rate: 1}))
}

func TestTheGatewayThatSwallowsIsNamedEveryTime(t *testing.T) {
	onSite(t, func(t *testing.T, site *testnet.Site) {
		swallow(t, startRouters(t, site)[1])
		site.Start(t, server, toClients)
		o := asConfigured(t, site)
		for try := range 6 {
			if try == 3 {
				o = check.Options{Node: site.Start(t, client, toServers)}
			}
			results := run(t, o, server[0].String())
			expect(t, results, "ping ok", "ping gateway")
			expectCause(t, results[1], "and not through 10.0.0.12@o2ib")
			if r := results[1]; len(r.Suspects) != 2 || !strings.Contains(fmt.Sprint(r.Candidates), "drop_asym_route") || strings.Contains(r.Advice, "routing 0") {
				t.Errorf("want the peer's route as a candidate too, and no advice to stop the gateway: %+v", r)
			}
			for i, r := range results {
				if r.Gateway != gateways[i][0] || len(r.FarSide) != 1 || r.FarSide[0] != (lnet.PingNI{NID: gateways[i][1], Up: true}) {
					t.Errorf("want the gateway %v with its far side in %+v", gateways[i][0], r)
				}
			}
		}
	})
}

func TestWhatAGatewaySaysOfItself(t *testing.T) {
	onSite(t, func(t *testing.T, site *testnet.Site) {
		site.Start(t, gateways[0])
		site.Start(t, gateways[1], testnet.Routing)
		site.Sim.RemoveDevice(gateways[1][1].Addr())
		synctest.Wait()
		results := run(t, asConfigured(t, site), server[0].String())
		expect(t, results, "route gateway", "route gateway")
		expectCause(t, results[0], "has routing off")
		expectCause(t, results[1], "reports its side on o2ib1 down")
	})
}

func TestAServerThatIsDownIsNotTheGatewaysFault(t *testing.T) {
	onSite(t, func(t *testing.T, site *testnet.Site) {
		startRouters(t, site)
		results := run(t, asConfigured(t, site), server[0].String(), gateways[0][1].String())
		expect(t, results[:2], "ping no-answer", "ping no-answer")
		expectCause(t, results[0], "the gateway answers")
		expect(t, results[2:4], "ping ok", "ping ok")
		expectNote(t, results[2], "the gateway's own")
	})
}

func TestAMissingReturnRouteIsNoMissingSelftest(t *testing.T) {
	onSite(t, func(t *testing.T, site *testnet.Site) {
		startRouters(t, site)
		node, o := site.Start(t, server), asConfigured(t, site)
		expectNote(t, run(t, o, server[0].String())[0], "route back was not tested")
		o.Bulk = true
		expect(t, run(t, o, server[0].String()), "bulk not-tested", "bulk not-tested")
		serveSelftest(t, node)
		results := run(t, o, server[0].String())
		expect(t, results, "bulk no-return-route", "bulk no-return-route")
		if !strings.Contains(results[0].Advice, "a route to o2ib ") {
			t.Errorf("want the missing route in the advice of %+v", results[0])
		}
		must(t, node.Reconfigure(func(c *lnet.Config) error {
			toClients(c)
			return nil
		}))
		expect(t, run(t, o, server[0].String()), "bulk ok", "bulk ok")
	})
}
