package netif_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

func onNextNet(id nid.NID) nid.NID {
	return nid.FromAddr(id.Addr(), nid.Net{Type: id.Net().Type, Num: id.Net().Num + 1})
}

func withSecondNet(c *lnet.Config) {
	second := c.Interfaces[0]
	second.Net.Num++
	c.Interfaces = append(c.Interfaces, second)
}

func TestNetsShareAnAddress(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Network) {
		a, b := n.Start(t, 0, withSecondNet), n.Start(t, 1, withSecondNet)
		ping := func(from *lnet.Node, source, to nid.NID) error {
			_, err := from.Ping(t.Context(), to, lnet.PingOptions{Source: source})
			return err
		}
		testnet.Must(t, ping(a, n.NID(0), n.NID(1)))
		testnet.Must(t, ping(a, onNextNet(n.NID(0)), onNextNet(n.NID(1))))

		// The listener outlives the interface that opened it.
		testnet.Must(t, b.ChangeSettings(func(c *lnet.Config) error {
			c.Interfaces = c.Interfaces[1:]
			return nil
		}))
		late := n.Start(t, 2, withSecondNet)
		testnet.Must(t, ping(late, onNextNet(n.NID(2)), onNextNet(n.NID(1))))
		if ping(late, n.NID(2), n.NID(1)) == nil {
			t.Error("a NID that was deleted answers")
		}
	})
}

func TestBulkConnectionsTakeTheirOwnPort(t *testing.T) {
	n, port := testnet.TCP(t), testnet.FreePort(t)
	withBulkPort := func(c *lnet.Config) { c.AcceptPortBulk = port }
	a := n.Start(t, 0, withBulkPort)
	n.Start(t, 1, withBulkPort)
	_, err := a.Ping(t.Context(), n.NID(1), lnet.PingOptions{})
	testnet.Must(t, err)
	testnet.Eventually(t, "all three connections are up", func() bool {
		return len(slices.DeleteFunc(a.Connections(), func(c lnet.ConnectionInfo) bool { return c.State != "established" })) == 3
	})
	for _, c := range a.Connections() {
		if atBulkPort := c.TCP.RemotePort == port; c.Active && atBulkPort == (c.Type == "control") {
			t.Errorf("the %s connection goes to port %d, and the bulk port is %d", c.Type, c.TCP.RemotePort, port)
		}
	}
}

// tryNode returns the error with which a node starts, and closes it with the test.
func tryNode(t *testing.T, config lnet.Config, options ...lnet.Option) error {
	t.Helper()
	node, err := lnet.New(config, options...)
	if err == nil {
		t.Cleanup(func() { testnet.Must(t, node.Close(context.Background())) })
	}
	return err
}

func wantRefusal(t *testing.T, err error, words string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), words) {
		t.Errorf("got the error %v, want %q", err, words)
	}
}

// holdEveryAddress listens as a kernel does, but only on the loopback device. It returns the port.
func holdEveryAddress(t *testing.T) uint16 {
	t.Helper()
	onLoopback := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var bindErr error
		err := raw.Control(func(fd uintptr) { bindErr = syscall.BindToDevice(int(fd), "lo") })
		return errors.Join(err, bindErr)
	}}
	listener, err := onLoopback.Listen(t.Context(), "tcp4", ":0")
	if errors.Is(err, os.ErrPermission) {
		t.Skip(err)
	}
	testnet.Must(t, err)
	t.Cleanup(func() { testnet.Must(t, listener.Close()) })
	return netip.MustParseAddrPort(listener.Addr().String()).Port()
}

func TestAPortThatIsTakenOnEveryAddressStopsOnlyANodeThatMustListen(t *testing.T) {
	n := testnet.TCP(t)
	n.Port = holdEveryAddress(t)
	wantRefusal(t, tryNode(t, n.Config(0)), "the port is in use on every address")
	n.Start(t, 1, testnet.Transient)
	n.Start(t, 2, func(c *lnet.Config) { c.Accept = tcp.AcceptNone })
}

func TestTheDefaultPortIsTakenTooOnlyOnRequestAndWhereItIsFree(t *testing.T) {
	port := testnet.FreePort(t)
	addr := netip.AddrFrom4([4]byte{127, 88, byte(port >> 8), byte(port)}) // no other run of this test has it
	atDefault := netip.AddrPortFrom(addr, tcp.DefaultPort)
	other, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(atDefault))
	if err != nil {
		t.Skip(err)
	}
	core, warnings := observer.New(zap.WarnLevel)
	listensWith := func(requested bool) bool {
		config := lnet.Config{Interfaces: []lnet.Interface{{Net: nid.Net{Type: nid.TCP}, Addr: addr}}, AcceptPort: port, AcceptDefaultPort: requested}
		node, err := lnet.New(config, lnet.WithLogger(zap.New(core)))
		testnet.Must(t, err)
		defer func() { testnet.Must(t, node.Close(t.Context())) }()
		return slices.ContainsFunc(host.TCPListeners(), func(l host.Listener) bool { return l.Addr == atDefault })
	}
	listensWith(true)
	testnet.Want(t, "warnings while another has the port", warnings.FilterMessageSnippet("cannot listen").Len(), 0)
	testnet.Must(t, other.Close())
	testnet.Want(t, "it listens there unasked", listensWith(false), false)
	testnet.Want(t, "it listens there on request", listensWith(true), true)
}

func TestNetsThatShareAnAddressMoveToAnotherPortTogether(t *testing.T) {
	n := testnet.TCP(t)
	node := n.Start(t, 0, withSecondNet, func(c *lnet.Config) {
		c.Interfaces = append(c.Interfaces, lnet.InterfaceOf(onNextNet(onNextNet(n.NID(0)))))
	})
	n.Port = testnet.FreePort(t)
	testnet.Reconfigure(t, node, func(c *lnet.Config) { c.AcceptPort = n.Port })
	_, err := n.Start(t, 1, withSecondNet).Ping(t.Context(), onNextNet(n.NID(0)), lnet.PingOptions{})
	testnet.Must(t, err)
}

func TestNetsThatShareAnAddressNeedOneKeyMode(t *testing.T) {
	n := testnet.Simulated(t, 1, 1)
	config := n.Config(0)
	withSecondNet(&config)
	config.Interfaces[1].Keys = o2ib.KeysRegister
	wantRefusal(t, tryNode(t, config, n.Options()...), "need one key mode")
}

func TestTCPUsesTheHostsInterfaceBesideASimulatedFabricOnTheSameAddress(t *testing.T) {
	n := testnet.TCP(t)
	n.Sim = testnet.Simulated(t, 1, 0).Sim
	n.Open = n.Sim.Open
	n.Sim.AddDevice(n.Addr(0))
	node := n.Start(t, 0, func(c *lnet.Config) {
		c.Interfaces = append(c.Interfaces, lnet.Interface{Net: nid.Net{Type: nid.O2IB}, Addr: n.Addr(0)})
	})
	running := node.Config().Interfaces
	testnet.WantList(t, "the host's interfaces", []string{running[0].Name, running[1].Name}, "lo", "")
}

func TestAFabricThatCannotBeOpenedFailsTheNodeAndTheProbe(t *testing.T) {
	broken := lnet.WithFabric(func() (rdma.Fabric, error) { return nil, testnet.ErrBroken })
	config := lnet.Config{Interfaces: []lnet.Interface{lnet.InterfaceOf(testnet.RailsA[0])}}
	testnet.WantErr(t, "the node", tryNode(t, config, broken), testnet.ErrBroken)
	prober := lnet.NewProber(config, broken)
	_, err := prober.Probe(t.Context(), testnet.RailsA[0], testnet.RailsB[0])
	testnet.WantErr(t, "the probe", err, testnet.ErrBroken)
	testnet.Must(t, prober.Close())
}

func TestAHostWithoutRDMASaysSo(t *testing.T) {
	if _, err := os.Stat("/dev/infiniband"); !errors.Is(err, os.ErrNotExist) {
		t.Skip("this host may have RDMA")
	}
	config := lnet.Config{Interfaces: []lnet.Interface{lnet.InterfaceOf(nid.MustParse("127.0.7.1@o2ib"))}}
	testnet.WantErr(t, "an o2ib interface", tryNode(t, config), rdma.ErrUnavailable)
}
