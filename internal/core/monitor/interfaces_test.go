package monitor_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestAnAnswerOutlastsAFlapOfTheOnlyLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Simulated(t, 1, 2)
		client, server := network.Start(t, 0), network.Start(t, 1)
		arrived := make(chan lnet.Event, 1)
		for _, node := range []*lnet.Node{client, server} {
			_, err := node.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Put: true, Threshold: 1}, func(e lnet.Event) { arrived <- e })
			testnet.Must(t, err)
		}
		testnet.Must(t, client.Put(t.Context(), testnet.Target(network.NID(1), 0), nil, lnet.PutOptions{}))
		request := <-arrived
		synctest.Wait()

		down := errors.New("the link is down")
		network.Sim.SetSilent(network.Addr(1), true)
		monitor.Of(server).SetCarrier(0, down)
		if err := server.Put(t.Context(), testnet.Target(network.NID(0), 0), nil, lnet.PutOptions{}); !errors.Is(err, down) {
			t.Errorf("a new request ended with %v", err)
		}
		time.AfterFunc(time.Second, func() {
			network.Sim.SetSilent(network.Addr(1), false)
			monitor.Of(server).SetCarrier(0, nil)
		})
		testnet.Must(t, server.Put(t.Context(), request.ReplyTo(testnet.Portal, 0), nil, lnet.PutOptions{Ack: true}))
		if answer := <-arrived; answer.Err != nil || answer.To.NID != network.NID(0) {
			t.Errorf("the client got %+v", answer)
		}
	})
}

func TestALinkLossUnderASendClosesOnlySoftRoCEsConnection(t *testing.T) {
	for name, softRoCE := range map[string]bool{"Soft-RoCE": true, "another device": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := testnet.Simulated(t, 1, 2)
				if softRoCE {
					network.Sim.SetProfile(rdmasim.RXE)
				}
				sender, receiver := network.Start(t, 0), network.Start(t, 1)
				_, err := receiver.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Put: true}, testnet.Ignore)
				testnet.Must(t, err)
				to := testnet.Target(network.NID(1), 0)
				testnet.Must(t, sender.Put(t.Context(), to, nil, lnet.PutOptions{Ack: true}))
				synctest.Wait()

				network.Sim.SetSilent(network.Addr(0), true)
				ended := make(chan error, 1)
				_, err = sender.StartPut(to, nil, lnet.PutOptions{Ack: true}, func(e lnet.Event) { ended <- e.Err })
				testnet.Must(t, err)
				synctest.Wait()
				down := errors.New("the link is down")
				monitor.Of(sender).SetCarrier(0, down)
				time.Sleep(time.Second)
				network.Sim.SetSilent(network.Addr(0), false)
				monitor.Of(sender).SetCarrier(0, nil)
				if err := <-ended; softRoCE && !errors.Is(err, down) || !softRoCE && err != nil {
					t.Errorf("the PUT ended with %v; want the link's loss on Soft-RoCE, and success elsewhere", err)
				}
				testnet.Must(t, sender.Put(t.Context(), to, nil, lnet.PutOptions{Ack: true}))
			})
		})
	}
}

func TestANodeFollowsItsAddressToAnotherDevice(t *testing.T) {
	for name, move := range map[string]func(*testnet.Network, *lnet.Node){
		"a bond fails over": func(n *testnet.Network, _ *lnet.Node) { n.Sim.FailOver(n.Addr(0), n.Addr(2)) },
		"only the host has news": func(n *testnet.Network, node *lnet.Node) {
			n.Sim.MoveAddress(n.Addr(0), n.Addr(2))
			monitor.Of(node).SetCarrier(0, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := testnet.Simulated(t, 1, 4)
				server, client := network.Start(t, 0), network.Start(t, 1)
				ping := func(from *lnet.Node) {
					_, err := from.Ping(t.Context(), network.NID(0), lnet.PingOptions{})
					testnet.Must(t, err)
				}
				ping(client)
				monitor.Of(server).SetCarrier(0, nil)
				time.Sleep(time.Second)
				if failure := client.Connections()[0].LastFailure; failure != "" {
					t.Fatalf("news without a move ended a connection: %s", failure)
				}
				move(network, server)
				time.Sleep(time.Second)
				if client.Connections()[0].LastFailure == "" {
					t.Error("the connection on the old device is still open, want it ended")
				}
				ping(network.Start(t, 3))
				ping(client)
			})
		})
	}
}

func TestAnInterfaceThatGoesDownIsLeftAndAnnounced(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		for range 2 {
			r.Driver(own0).Host.LinkChanged(testnet.ErrBroken)
			r.Settle()
		}
		testnet.Want(t, "the peer is told that it is up", lastPush(t, r, peer1).NIs[0].Up, false)
		testnet.Sleep(time.Minute)
		testnet.WantList(t, "resets, pings and lines in the log", []int{len(r.Resets(peer0)), len(r.Pings(peer0)), r.Logged("interface down")}, 1, 0, 1)
		r.Driver(own0).Host.LinkChanged(nil)
		testnet.Sleep(time.Second)
		testnet.Want(t, "its link is connected again", r.NI(peer0).Connected, true)
		testnet.Want(t, "the peer is told that it is up again", lastPush(t, r, peer1).NIs[0].Up, true)
		testnet.Want(t, "lines on that", r.Logged("interface up"), 1)
	})
}

func TestAConnectionWithNoAlternativeOutlastsItsInterface(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Send(peer0, acked)
		monitor.Of(r.Node).SetCarrier(0, testnet.ErrBroken)
		r.Settle()
		testnet.Want(t, "resets", len(r.Resets(peer0)), 0)
		testnet.WantErr(t, "a PUT meanwhile", r.Put(t.Context(), testnet.Target(peer0, 0), nil, acked), testnet.ErrBroken)
	})
}

func TestNewsOfARemovedInterfaceIsIgnored(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		host := r.Driver(own1).Host
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces = c.Interfaces[:1] })
		host.LinkChanged(testnet.ErrBroken)
		r.Settle()
		testnet.Want(t, "lines in the log", r.Logged("interface down"), 0)
	})
}

func TestALinkThatIsLostAlreadyIsNotGivenUpAgain(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, peer1)
		r.Break(peer1)
		monitor.Of(r.Node).SetCarrier(1, testnet.ErrBroken)
		r.Push(peer0, withDown(testnet.MultiRail(peer0, peer1), 1))
		testnet.Want(t, "resets", len(r.Resets(peer1)), 0)
	})
}

func TestATransientNodeTellsNobodyOfAChange(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Connect(peer0)
		monitor.Of(r.Node).SetCarrier(1, testnet.ErrBroken)
		r.Settle()
		testnet.Want(t, "pushes", len(r.Pushes(peer0)), 0)
	}, testnet.Transient, func(c *lnet.Config) { c.Peers = []lnet.PeerConfig{{Primary: peer0}} })
}

func TestAnInterfaceIsDownWithoutItsAddressOrItsLink(t *testing.T) {
	addr := netip.PrefixFrom(own0.Addr(), 24)
	for want, addresses := range map[string][]host.Address{
		"<nil>":                             {{Interface: "ib0", Prefix: addr, Up: true}},
		"the link of ib0 is down":           {{Interface: "ib0", Prefix: addr}},
		"ib0 has lost the address 10.0.0.1": nil,
	} {
		testnet.Want(t, "the fault", fmt.Sprint(monitor.CarrierFault(monitor.InterfaceSettings{Local: &netstate.Local{NID: own0}, Name: "ib0"}, addresses)), want)
	}
}

func TestEachFlapOfAnInterfaceIsLogged(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		for _, down := range []error{testnet.ErrBroken, nil, nil, testnet.ErrBroken, nil} {
			monitor.Of(r.Node).SetCarrier(0, down)
		}
		testnet.WantList(t, "lines on down and on up", []int{r.Logged("interface down"), r.Logged("interface up")}, 2, 2)
	})
}

// carrierDriver carries nothing, and signals each look at the host's interfaces.
type carrierDriver struct {
	lnd.Driver
	looks chan struct{}
}

func (carrierDriver) Tune(int, time.Duration)       {}
func (carrierDriver) Connections() []lnd.Connection { return nil }
func (carrierDriver) Close() error                  { return nil }

func (d carrierDriver) LinkChanged(error) {
	select {
	case d.looks <- struct{}{}:
	default:
	}
}

// onHostCarriers starts a node in real time, whose first interfaces count as the host's from its next configuration on.
func onHostCarriers(t *testing.T, onHost int, nids ...string) (node *lnet.Node, looks <-chan struct{}) {
	t.Helper()
	var config lnet.Config
	for _, id := range testnet.NIDs(nids...) {
		config.Interfaces = append(config.Interfaces, lnet.InterfaceOf(id))
	}
	driver := carrierDriver{looks: make(chan struct{}, 2)}
	node, err := lnet.New(config, func(e *netif.Env) {
		e.NewDriver = func(nid.NID, lnd.Host) (lnd.Driver, error) { return driver, nil }
	})
	testnet.Must(t, err)
	t.Cleanup(func() { testnet.Must(t, node.Close(context.Background())) })
	for _, local := range monitor.Of(node).Engine.Topology().Locals[:onHost] {
		local.Subnet = netip.PrefixFrom(local.NID.Addr(), 24)
	}
	return node, driver.looks
}

func TestTheHostDecidesWhetherAnInterfaceIsUpUnlessThatIsSimulated(t *testing.T) {
	node, _ := onHostCarriers(t, 2, "127.0.0.1@tcp", "203.0.113.77@tcp1", "203.0.113.78@tcp2")
	testnet.Reconfigure(t, node, testnet.NoDiscovery)
	all := node.Interfaces()
	testnet.WantList(t, "up: with the host's address, without, and simulated", []bool{all[1].Up, all[2].Up, all[3].Up}, true, false, true)
}

func TestTheHostIsLookedAtForANewConfigurationAndThenWatched(t *testing.T) {
	node, looks := onHostCarriers(t, 1, "127.0.0.1@tcp")
	testnet.Reconfigure(t, node, testnet.NoDiscovery)
	for i := range 2 {
		select {
		case <-looks:
		case <-time.After(10 * time.Second):
			t.Fatalf("%d looks, want a second one by the watch", i)
		}
	}
}

func TestAnInterfaceStaysUpWhileTheHostCannotBeAsked(t *testing.T) {
	node, _ := onHostCarriers(t, 1, "127.0.0.1@tcp")
	var limit syscall.Rlimit
	testnet.Must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	_, err := host.Addresses() // the runtime's poller cannot start without descriptors
	testnet.Must(t, err)
	testnet.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	defer func() { testnet.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()
	testnet.Reconfigure(t, node, testnet.NoDiscovery)
	testnet.Want(t, "why it is down", node.Interfaces()[1].DownBecause, "")
}
