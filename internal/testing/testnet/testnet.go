// Package testnet gives tests the same small networks over loopback TCP, the simulated fabric and real RDMA.
package testnet

import (
	"context"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// Network is a place to start nodes.
type Network struct {
	Net     nid.Net
	Keys    o2ib.KeyMode
	Shared  bool                        // connections share their receive buffers
	Sim     *rdmasim.Network            // set on a simulated network
	Open    func() (rdma.Fabric, error) // set on an RDMA network
	Profile rdmasim.Profile             // of its RDMA devices; in the lab, the one that models them
	Port    uint16                      // set on a TCP network
	addrs   []netip.Addr
}

// RealAddrs returns the addresses in $LNETD_TEST_RDMA, which the lab sets: three
// on one RDMA device. RDMA tests then run there, and not on the simulator.
func RealAddrs() (addrs []netip.Addr) {
	for _, text := range strings.Fields(os.Getenv("LNETD_TEST_RDMA")) {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs
}

// FreePort returns a TCP port on which nothing listens now.
func FreePort(tb testing.TB) uint16 {
	tb.Helper()
	port, err := host.FreePort(netip.MustParseAddr("127.0.0.1"))
	Must(tb, err)
	return port
}

// Must ends the test on an error.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func consecutive(first string, count int) []netip.Addr {
	var addrs []netip.Addr
	for next := netip.MustParseAddr(first); len(addrs) < count; next = next.Next() {
		addrs = append(addrs, next)
	}
	return addrs
}

// TCP returns three loopback addresses and a free port.
func TCP(tb testing.TB) *Network {
	tb.Helper()
	return &Network{Net: nid.Net{Type: nid.TCP}, Port: FreePort(tb), addrs: consecutive("127.0.7.1", 3)}
}

// Simulated returns a fabric with the given number of devices. The test fails if it is misused, or anything is left on it.
func Simulated(tb testing.TB, seed uint64, devices int) *Network {
	tb.Helper()
	sim := rdmasim.New(seed)
	n := &Network{Net: nid.Net{Type: nid.O2IB}, Sim: sim, Open: sim.Open, addrs: consecutive("10.0.0.1", devices)}
	for _, addr := range n.addrs {
		sim.AddDevice(addr)
	}
	tb.Cleanup(func() {
		if err := sim.Check(); err != nil {
			tb.Errorf("seed %d: %v", seed, err)
		}
	})
	return n
}

// RDMA returns the real fabric in the lab, and elsewhere a simulated one.
func RDMA(tb testing.TB) *Network {
	tb.Helper()
	if addrs := RealAddrs(); len(addrs) > 0 {
		profile := rdmasim.RXE
		if os.Getenv("LNETD_TEST_PROVIDER") == "siw" {
			profile = rdmasim.IWARP
		}
		return &Network{Net: nid.Net{Type: nid.O2IB}, Open: rdma.Open, Profile: profile, addrs: addrs}
	}
	return Simulated(tb, 1, 3)
}

// Family returns a simulated fabric with three devices of one family.
func Family(tb testing.TB, profile rdmasim.Profile) *Network {
	tb.Helper()
	n := Simulated(tb, 1, 3)
	n.Profile = profile
	n.Sim.SetProfile(profile)
	return n
}

// EachFamily runs test on the real fabric in the lab, and elsewhere on each simulated family of devices.
func EachFamily(t *testing.T, test func(*testing.T, *Network)) {
	t.Helper()
	if len(RealAddrs()) > 0 {
		test(t, RDMA(t))
		return
	}
	for _, profile := range rdmasim.Profiles {
		t.Run(profile.Name, func(t *testing.T) { test(t, Family(t, profile)) })
	}
}

// Each runs test on tcp, and on o2ib with shared receives, and on o2ib with each of the given key modes, or else the default one.
// The simulator runs the default mode on each family of devices too.
func Each(t *testing.T, test func(*testing.T, *Network), modes ...o2ib.KeyMode) {
	t.Helper()
	t.Run("tcp", func(t *testing.T) { test(t, TCP(t)) })
	if len(modes) == 0 {
		modes = []o2ib.KeyMode{o2ib.KeysAuto}
	}
	t.Run("o2ib-shared", func(t *testing.T) {
		n := RDMA(t)
		n.Shared = true
		test(t, n)
	})
	for _, mode := range modes {
		if mode == o2ib.KeysWindow && RDMA(t).Profile.NoWindows {
			continue
		}
		t.Run("o2ib-"+mode.String(), func(t *testing.T) {
			n := RDMA(t)
			n.Keys = mode
			test(t, n)
		})
	}
	if len(RealAddrs()) == 0 {
		EachFamily(t, test)
	}
}

// Addr returns address i.
func (n *Network) Addr(i int) netip.Addr { return n.addrs[i] }

// NID returns the NID of node i.
func (n *Network) NID(i int) nid.NID { return nid.FromAddr(n.addrs[i], n.Net) }

// Config returns the configuration of node i.
func (n *Network) Config(i int) lnet.Config {
	return lnet.Config{Interfaces: []lnet.Interface{{Net: n.Net, Addr: n.addrs[i], Keys: n.Keys, SharedReceives: n.Shared}}, AcceptPort: n.Port, Accept: tcp.AcceptAll}
}

// Options returns what a node on this network must be built with.
func (n *Network) Options() []lnet.Option {
	if n.Sim == nil {
		return nil
	}
	return []lnet.Option{lnet.WithFabric(n.Open)}
}

// Start starts node i, after any changes to its configuration. It closes with the test.
func (n *Network) Start(tb testing.TB, i int, changes ...func(*lnet.Config)) *lnet.Node {
	tb.Helper()
	return start(tb, n.Config(i), changes, n.Options()...)
}

// Depth is a change that sets peer_credits.
func Depth(depth int) func(*lnet.Config) {
	return func(c *lnet.Config) { c.Interfaces[0].PeerCredits = depth }
}

// Alloc returns zero-copy memory. It is freed with the test, once the node has closed.
func Alloc(tb testing.TB, node *lnet.Node, size int) []byte {
	tb.Helper()
	region, err := node.Alloc(size)
	Must(tb, err)
	tb.Cleanup(func() {
		Must(tb, node.Close(context.Background()))
		Must(tb, region.Free())
	})
	return region.Bytes()
}

// Fill writes a pattern that depends on the message and on the position.
func Fill(b []byte, message int) {
	for i := range b {
		b[i] = byte((uint64(i+1) * (uint64(message)*2 + 0x9E3779B97F4A7C15)) >> 29)
	}
}

// Pattern returns what [Fill] writes.
func Pattern(size, message int) []byte {
	b := make([]byte, size)
	Fill(b, message)
	return b
}

// Eventually waits until done, or fails the test after a minute.
func Eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("waited a minute, and wanted that %s", what)
		}
	}
}
