package netif_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

func TestInterfacesComeAndGoUnderLoad(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		for _, node := range []*lnet.Node{p.A, p.B} {
			second := node.Config().Interfaces[1]
			failed, took := p.Burst(100, lnet.PutOptions{Repeatable: true}, func() {
				testnet.Reconfigure(t, node, func(c *lnet.Config) { c.Interfaces = c.Interfaces[:1] })
			})
			if len(failed) > 0 || took > time.Second {
				t.Errorf("after %v: %v", took, failed)
			}
			p.WantSpread("with one rail", map[nid.NID]int{testnet.RailsB[0]: 100})
			testnet.Reconfigure(t, node, func(c *lnet.Config) { c.Interfaces = append(c.Interfaces, second) })
			time.Sleep(5 * time.Second)
			p.Settle()
			p.WantSpread("with two again", map[nid.NID]int{testnet.RailsB[0]: 50, testnet.RailsB[1]: 50})
		}
	})
}

func TestOnlyWhatDiffersIsTouched(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		failed, _ := p.Burst(100, lnet.PutOptions{}, func() {
			testnet.Reconfigure(t, p.A, func(*lnet.Config) {})
			testnet.Reconfigure(t, p.A, func(c *lnet.Config) {
				c.Interfaces[0].Credits, c.Interfaces[0].ConnsPerPeer, c.Timeout = 2, 3, time.Minute
				c.Peers = []lnet.PeerConfig{{Primary: testnet.RailsB[0], Others: testnet.RailsB[1:]}}
			})
		})
		if credits := p.A.Interfaces()[1].Credits; len(failed) > 0 || p.A.Stats().Failovers > 0 || credits.Max != 2 || !p.A.Peers()[0].Configured {
			t.Errorf("%v, %+v", failed, credits)
		}
		testnet.Reconfigure(t, p.A, func(c *lnet.Config) { c.Interfaces[1].PeerCredits = 16 })
		p.Settle()
		time.Sleep(5 * time.Second)
		p.WantSpread("after a restart of one interface", map[nid.NID]int{testnet.RailsB[0]: 50, testnet.RailsB[1]: 50})
		if got := p.A.Peers()[0].NIs[1].Credits; got.Max != 16 || got.Available != 16 {
			t.Errorf("%+v", got)
		}
	})
}

func TestABadChangeLeavesEverythingAlone(t *testing.T) {
	testnet.TwoRails(t, func(t *testing.T, p *testnet.Pair) {
		third, taken := p.Site.Interface(t, nid.MustParse("10.0.2.1@o2ib2")), p.B.Config().Interfaces[0]
		route := func(net nid.Net, gateway string) func(*lnet.Config) { return testnet.Via(net, nid.MustParse(gateway)) }
		remote := nid.Net{Type: nid.TCP}
		for want, change := range map[string]func(*lnet.Config){
			"cannot start 10.0.0.2@o2ib": func(c *lnet.Config) { c.Interfaces = append(c.Interfaces[1:], third, taken) },
			"configured twice":           func(c *lnet.Config) { c.Interfaces = append(c.Interfaces, c.Interfaces[0]) },
			"needs no route":             route(testnet.Near, "10.0.1.9@o2ib1"),
			"gateway's net":              route(remote, "10.0.5.9@o2ib5"),
			"own NID":                    route(remote, "10.0.0.1@o2ib"),
			"cannot be a peer's":         func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: testnet.RailsA[1]}} },
			"belongs to the peer": func(c *lnet.Config) {
				c.Peers = []lnet.PeerConfig{{Primary: testnet.RailsB[0], Others: testnet.RailsB[1:]}, {Primary: testnet.RailsB[1]}}
			},
			"selection rule 0":   testnet.Rules(lnet.Rule{Gateway: testnet.NIDPattern("o2ib")}),
			"health_sensitivity": func(c *lnet.Config) { c.Tunables.HealthSensitivity = 5000 },
		} {
			before := p.A.Config()
			err := p.A.Reconfigure(func(c *lnet.Config) error {
				c.Routing = true
				change(c)
				return nil
			})
			if diff := cmp.Diff(before, p.A.Config(), cmpopts.EquateComparable(netip.Addr{})); err == nil || !strings.Contains(err.Error(), want) || diff != "" {
				t.Errorf("want %q, got %v\n%s", want, err, diff)
			}
		}
		p.WantSpread("afterwards", map[nid.NID]int{testnet.RailsB[0]: 50, testnet.RailsB[1]: 50})
		testnet.Must(t, p.A.Close(t.Context()))
		if err := p.A.Reconfigure(func(*lnet.Config) error { return nil }); !errors.Is(err, lnet.ErrClosed) {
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
	testnet.Must(t, err)
}

func TestCommandsAllocateNoMoreWithManyPeers(t *testing.T) {
	allocations := func(peers int) float64 {
		node := testnet.Simulated(t, 1, 1).Start(t, 0, func(c *lnet.Config) {
			for i := range peers {
				c.Peers = append(c.Peers, lnet.PeerConfig{Primary: testnet.NumberedNID(i)})
			}
		})
		return testing.AllocsPerRun(10, func() {
			added := lnet.PeerConfig{Primary: testnet.NumberedNID(peers)}
			testnet.Must(t, node.AddPeer(added))
			node.Peer(added.Primary)
			testnet.Must(t, node.DeletePeer(added.Primary))
			testnet.Must(t, node.ChangeSettings(func(c *lnet.Config) error {
				c.Timeout += time.Second
				return nil
			}))
			node.Interfaces()
			node.Routes()
			node.Stats()
		})
	}
	if few, many := allocations(10), allocations(5000); many > 2*few {
		t.Errorf("the commands allocate %v times with 5,000 peers, want about the %v with 10", many, few)
	}
}

func TestADriverIsRestartedOnlyForWhatItTakesAtItsStart(t *testing.T) {
	nids := testnet.NIDs("10.0.0.1@o2ib", "10.0.0.1@tcp")
	both := func(change func(*lnet.Interface)) func(*lnet.Config) {
		return func(c *lnet.Config) {
			change(&c.Interfaces[0])
			change(&c.Interfaces[1])
		}
	}
	for name, c := range map[string]struct {
		change    func(*lnet.Config)
		o2ib, tcp bool
	}{
		"credits":           {both(func(i *lnet.Interface) { i.Credits, i.PeerBufferCredits, i.ConnsPerPeer, i.Timeout = 9, 9, 9, 9 }), false, false},
		"peer_credits":      {both(func(i *lnet.Interface) { i.PeerCredits = 16 }), true, false},
		"the traffic class": {both(func(i *lnet.Interface) { i.TOS.IsSet = true }), true, true},
		"accept_port":       {func(c *lnet.Config) { c.AcceptPort = 1 }, false, true},
		"service":           {func(c *lnet.Config) { c.Service = 1 }, true, false},
	} {
		testnet.OnRig(t, nids, func(t *testing.T, r *testnet.Rig) {
			before := []*testnet.FakeDriver{r.Driver(nids[0]), r.Driver(nids[1])}
			testnet.Reconfigure(t, r.Node, c.change)
			for i, want := range []bool{c.o2ib, c.tcp} {
				_, _, closed := before[i].Settings()
				testnet.WantList(t, fmt.Sprint(name, ": ", nids[i], " is closed, and replaced"), []bool{closed, r.Driver(nids[i]) != before[i]}, want, want)
			}
			testnet.Want(t, name+": interfaces", len(r.Interfaces()), 3)
		})
	}
}

func TestARunningDriverGetsItsTimeoutAndConnectionCount(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) {
			c.Timeout, c.Interfaces[0].Timeout, c.Interfaces[0].ConnsPerPeer = time.Minute, time.Second, 4
		})
		connections, own, _ := r.Driver(testnet.RailsA[0]).Settings()
		_, inherited, _ := r.Driver(testnet.RailsA[1]).Settings()
		testnet.Want(t, "conns_per_peer", connections, 4)
		testnet.WantList(t, "the timeouts", []time.Duration{own, inherited}, time.Second, time.Minute)
	})
}

func TestANewInterfaceThatCannotStartDisturbsNoOther(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		running, bad := r.Driver(testnet.RailsA[0]), nid.MustParse("10.0.2.1@o2ib2")
		r.Set(testnet.Refuses, bad)
		err := r.Reconfigure(func(c *lnet.Config) error {
			c.Interfaces[0].PeerCredits = 16
			c.Interfaces = append(c.Interfaces, lnet.InterfaceOf(testnet.RailsA[1]), lnet.InterfaceOf(bad))
			return nil
		})
		testnet.WantErr(t, "the change", err, testnet.ErrBroken)
		_, _, oldIsClosed := running.Settings()
		_, _, newIsClosed := r.Driver(testnet.RailsA[1]).Settings()
		testnet.WantList(t, "the old driver, and the new one that had started, are closed", []bool{oldIsClosed, newIsClosed}, false, true)
		testnet.Want(t, "a peer may connect to the new one", r.Driver(testnet.RailsA[1]).Host.Allow(testnet.RailsB[1], testnet.RailsB[1].Addr()), false)
	})
}

func TestAnInterfaceThatCannotGoBackEitherIsReported(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, testnet.RailsA[0])
		err := r.Reconfigure(func(c *lnet.Config) error { c.Service = 1; return nil })
		testnet.Want(t, "the error says so", strings.Contains(fmt.Sprint(err), "could not be started again"), true)
	})
}

func TestANIDIsTheNodesOrAConfiguredPeersButNotBoth(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		taken := nid.MustParse("10.0.0.7@o2ib")
		take := func(c *lnet.Config) error {
			c.Interfaces = append(c.Interfaces, lnet.InterfaceOf(taken))
			return nil
		}
		testnet.Want(t, "the node's own NID is refused as a peer's", r.AddPeer(lnet.PeerConfig{Primary: taken, Others: testnet.RailsA[:1]}) != nil, true)
		testnet.Must(t, r.AddPeer(lnet.PeerConfig{Primary: taken}))
		testnet.Want(t, "a configured peer's NID is refused as the node's", r.ChangeSettings(take) != nil, true)
		testnet.Must(t, r.ChangeSettings(func(*lnet.Config) error { return nil }))
		testnet.Want(t, "configured peers after a change of settings", len(r.Config().Peers), 1)
		testnet.Must(t, r.DeletePeer(taken))
		r.Connect(taken)
		testnet.Must(t, r.ChangeSettings(take))
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces = c.Interfaces[:1] })
		testnet.Want(t, "peers after the node has given the NID up", len(r.Peers()), 0)
	})
}

func TestAPeerNeedsBothItsNIDAndItsAddressInTheAccessList(t *testing.T) {
	listed, other := testnet.RailsB[0], nid.MustParse("10.0.0.3@o2ib")
	allowed, err := nid.ParseRanges(listed.String())
	testnet.Must(t, err)
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		allows := r.Driver(listed).Host.Allow
		testnet.WantList(t, "both, the NID alone, the address alone", []bool{allows(listed, listed.Addr()), allows(listed, other.Addr()), allows(other, listed.Addr())}, true, false, false)
	}, func(c *lnet.Config) { c.Allow = allowed })
}

func TestAnInterfaceKeepsItsDriverOnlyWithTheSameNetAndAddress(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		for _, id := range testnet.NIDs("10.0.0.1@o2ib5", "10.0.0.7@o2ib5") {
			testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces = []lnet.Interface{lnet.InterfaceOf(id)} })
			testnet.WantList(t, "the NIDs", r.NIDs(), id)
		}
		testnet.Want(t, "warnings", r.Logged("cannot stop"), 0)
		add := func(net nid.Net) error {
			return r.Reconfigure(func(c *lnet.Config) error {
				c.Interfaces = append(c.Interfaces, lnet.Interface{Net: net, Addr: netip.MustParseAddr("2001:db8::1")})
				return nil
			})
		}
		testnet.Want(t, "IPv6 is taken on o2ib", add(nid.Net{Type: nid.O2IB}) == nil, false)
		testnet.WantErr(t, "IPv6 on tcp", add(nid.Net{Type: nid.TCP}))
	})
}

func TestASecondNodeIsRefusedANIDThatIsInUse(t *testing.T) {
	network := testnet.TCP(t)
	network.Start(t, 0)
	config := network.Config(0)
	config.Transient = true // it would need no listener, so only the look for another node stops it
	_, err := lnet.New(config)
	if !errors.Is(err, lnet.ErrAddressInUse) || !strings.Contains(err.Error(), "would make servers drop") {
		t.Errorf("got %v, want the harm named", err)
	}
}

func TestAProbeNeedsOneNetWithADriver(t *testing.T) {
	prober := lnet.NewProber(lnet.Config{})
	for want, pair := range map[string][]nid.NID{"is not on the net": testnet.NIDs("127.0.0.1@tcp", "127.0.0.1@tcp1"), "no driver": testnet.NIDs("1@gni", "2@gni")} {
		if _, err := prober.Probe(t.Context(), pair[0], pair[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	testnet.Must(t, prober.Close())
	_, err := prober.Probe(t.Context(), testnet.RailsA[0], testnet.RailsB[0])
	testnet.WantErr(t, "a probe after the close", err, lnet.ErrClosed)
}

func TestAFailedChangeThatStoppedNothingRestartsNothing(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, testnet.RailsA[1])
		err := r.Reconfigure(func(c *lnet.Config) error {
			c.Interfaces = append(c.Interfaces, lnet.InterfaceOf(testnet.RailsA[1]))
			return nil
		})
		testnet.WantErr(t, "the change", err, testnet.ErrBroken)
		testnet.Want(t, "it speaks of the earlier interfaces", strings.Contains(err.Error(), "earlier"), false)
	})
}

func TestAnInterfaceThatTheHostLacksIsRefusedWithTheChoices(t *testing.T) {
	for _, kind := range []nid.Type{nid.TCP, nid.O2IB} {
		err := tryNode(t, lnet.Config{Interfaces: []lnet.Interface{{Net: nid.Net{Type: kind}, Name: "missing0"}}})
		testnet.WantErr(t, fmt.Sprint(kind), err, host.ErrMissing)
		wantRefusal(t, err, "missing0; use one of")
	}
}

func TestAnInterfaceKeepsItsNameOnlyIfItIsGivenAsItRuns(t *testing.T) {
	const own = "10.0.0.1@o2ib"
	for what, c := range map[string]struct {
		nid, name, wantName string
		stops               bool
	}{
		"the same name":   {own, "ib0", "ib0", false},
		"no name":         {own, "", "ib0", false},
		"another name":    {own, "ib1", "ib1", true},
		"another net":     {"10.0.0.1@o2ib1", "", "", true},
		"another address": {"10.0.0.7@o2ib", "", "", true},
	} {
		testnet.OnRig(t, testnet.NIDs(own), func(t *testing.T, r *testnet.Rig) {
			driver, spec := r.Driver(nid.MustParse(own)), lnet.InterfaceOf(nid.MustParse(c.nid))
			spec.Name = c.name
			testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces[0] = spec })
			_, _, closed := driver.Settings()
			testnet.Want(t, what+": the name", r.Config().Interfaces[0].Name, c.wantName)
			testnet.Want(t, what+": the driver is closed", closed, c.stops)
		}, func(c *lnet.Config) { c.Interfaces[0].Name = "ib0" })
	}
}

func TestADeletedPeersNIDCanBeTheNodesAtOnce(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.AddPeer(lnet.PeerConfig{Primary: testnet.RailsA[1]}))
		testnet.Must(t, r.DeletePeer(testnet.RailsA[1]))
		testnet.Must(t, r.ChangeSettings(func(c *lnet.Config) error {
			c.Interfaces = append(c.Interfaces, lnet.InterfaceOf(testnet.RailsA[1]))
			return nil
		}))
		testnet.WantList(t, "the NIDs", r.NIDs(), testnet.RailsA...)
	})
}

// idleDriver is that of a node without traffic. It counts how often it is tuned.
type idleDriver struct {
	lnd.Driver
	tunings            int
	startErr, closeErr error // for the next start or close only
}

func (d *idleDriver) Tune(int, time.Duration)     { d.tunings++ }
func (*idleDriver) Connections() []lnd.Connection { return nil }

func (d *idleDriver) Close() (err error) {
	err, d.closeErr = d.closeErr, nil
	return err
}

// startNode starts a node all of whose interfaces have this driver, and returns its warnings too.
func (d *idleDriver) startNode(t *testing.T) (*lnet.Node, *observer.ObservedLogs) {
	t.Helper()
	core, warnings := observer.New(zap.WarnLevel)
	config := lnet.Config{Interfaces: []lnet.Interface{lnet.InterfaceOf(testnet.RailsA[0])}}
	node, err := lnet.New(config, lnet.WithLogger(zap.New(core)), func(e *netif.Env) {
		e.NewDriver = func(nid.NID, lnd.Host) (_ lnd.Driver, err error) {
			err, d.startErr = d.startErr, nil
			return d, err
		}
	})
	testnet.Must(t, err)
	t.Cleanup(func() { testnet.Must(t, node.Close(context.Background())) })
	return node, warnings
}

func TestAFailedChangeIsUndoneOnlyIfItHasStoppedAnInterface(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*lnet.Config)
		tunings int
	}{
		"a new interface": {func(c *lnet.Config) { c.Interfaces = append(c.Interfaces, lnet.InterfaceOf(testnet.RailsA[1])) }, 0},
		"a restart":       {func(c *lnet.Config) { c.Service = 1 }, 1},
	} {
		driver := new(idleDriver)
		node, _ := driver.startNode(t)
		driver.tunings, driver.startErr = 0, testnet.ErrBroken
		err := node.Reconfigure(func(config *lnet.Config) error {
			c.change(config)
			return nil
		})
		testnet.WantErr(t, name, err, testnet.ErrBroken)
		testnet.Want(t, name+": the error speaks of the earlier interfaces", strings.Contains(fmt.Sprint(err), "earlier"), false)
		testnet.Want(t, name+": tunings", driver.tunings, c.tunings)
		testnet.WantList(t, name+": the NIDs", node.NIDs(), testnet.RailsA[0])
	}
}

func TestAnInterfaceThatCannotStopCleanlyIsRemovedWithAWarning(t *testing.T) {
	driver := &idleDriver{closeErr: testnet.ErrBroken}
	node, warnings := driver.startNode(t)
	testnet.Reconfigure(t, node, func(c *lnet.Config) { c.Interfaces = nil })
	testnet.WantList(t, "the NIDs", node.NIDs())
	testnet.Want(t, "warnings", warnings.FilterMessageSnippet("cannot stop").Len(), 1)
}

func TestAChangeWhosePeersDoNotFitIsRefused(t *testing.T) {
	const tableSize = 1 << 18
	// One NID is much quicker to make than so many, and counts each time that it is named.
	tooMany := peers.Spec{Primary: testnet.RailsB[0], Others: slices.Repeat(testnet.RailsB[1:], tableSize)}
	testnet.OnRig(t, nil, func(t *testing.T, r *testnet.Rig) {
		manager := netif.NewManager(netif.Env{}, monitor.Of(r.Node))
		testnet.WantErr(t, "the change", manager.Apply(netif.Config{Peers: []peers.Spec{tooMany}}), peers.ErrFull)
		testnet.Want(t, "peers", len(r.Peers()), 0)
	})
}
