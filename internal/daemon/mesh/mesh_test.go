package mesh_test

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/daemon/mesh"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func nidOn(net string, n int) nid.NID {
	return nid.FromAddr(netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}), nid.MustParse("0.0.0.1@"+net).Net())
}

func TestEachRailProbesAndIsProbedByAFixedNumber(t *testing.T) {
	for _, nodes := range []int{3, 100, 10000} {
		var targets []nid.NID
		for n := range nodes {
			targets = append(targets, nidOn("o2ib", n+1), nidOn("tcp", n+1))
		}
		rings, probers, want := mesh.NewRings(targets), map[nid.NID]int{}, min(mesh.ShareSize, nodes-1)
		for own := range slices.Chunk(targets, 2) {
			share := rings.Share(own, nil)
			if len(share) != 2*want {
				t.Fatalf("of %d nodes, %v has %d pairs, want %d", nodes, own, len(share), 2*want)
			}
			for _, p := range share {
				probers[p.Target]++
			}
		}
		for _, target := range targets {
			if probers[target] != want {
				t.Fatalf("of %d nodes, %v has %d probers, want %d", nodes, target, probers[target], want)
			}
		}
	}
}

func TestOnlyNetsThatCanBeReachedAreProbed(t *testing.T) {
	own, routed := nidOn("tcp", 1), nidOn("o2ib", 2)
	via := mesh.Via{Gateway: nidOn("tcp", 9)}
	share := mesh.NewRings([]nid.NID{routed, routed, nidOn("o2ib1", 3), own}).Share([]nid.NID{own}, map[nid.Net][]mesh.Via{routed.Net(): {via}, nidOn("o2ib1", 3).Net(): {{Gateway: routed}}})
	if want := []mesh.Pair{{own, routed, via}}; !slices.Equal(share, want) {
		t.Errorf("the share is %v, want %v", share, want)
	}
}

type counts struct {
	mu          sync.Mutex
	timed, lost map[nid.NID]int
}

func (c *counts) Forget(mesh.Pair) {}

func (c *counts) Record(p mesh.Pair, o mesh.Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if o.Lost {
		c.lost[p.Target]++
	} else if o.RTT > 0 {
		c.timed[p.Target]++
	}
}

func TestADeadTargetDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := testnet.Simulated(t, 1, 3)
		prober, live, dead := network.Start(t, 0), network.NID(1), network.NID(2)
		network.Start(t, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		c := &counts{timed: map[nid.NID]int{}, lost: map[nid.NID]int{}}
		mesh.Run(ctx, prober, mesh.NewRings([]nid.NID{network.NID(0), live, dead}), time.Second, c)
		if c.timed[live] != 59 || c.lost[live] != 0 || c.timed[dead] != 0 || c.lost[dead] < 10 {
			t.Errorf("timed %v and lost %v; want all but the first of 60 timed for %v, and only losses for %v", c.timed, c.lost, live, dead)
		}
	})
}

func TestAcrossRoutersEachTargetHasAFewProbersAndEveryRouterIsProbed(t *testing.T) {
	var clients, servers []nid.NID
	for n := range 10000 {
		clients = append(clients, nidOn("tcp", 1000+n))
	}
	for n := range 16 {
		servers = append(servers, nidOn("o2ib", 1000+n))
	}
	rings := mesh.NewRings(slices.Concat(clients, servers))
	for _, ends := range [][2][]nid.NID{{clients, servers}, {servers, clients}} {
		sources, net := ends[0], ends[1][0].Net()
		var vias []mesh.Via
		for n := range 20 {
			vias = append(vias, mesh.Via{Gateway: nidOn(sources[0].Net().String(), 1+n)})
		}
		pings, routers := map[nid.NID]int{}, map[mesh.Via]bool{}
		for _, source := range sources {
			for _, p := range rings.Share([]nid.NID{source}, map[nid.Net][]mesh.Via{net: vias}) {
				if p.Target.Net() == net {
					pings[p.Target]++
					routers[p.Via] = true
				}
			}
		}
		testnet.Want(t, "the routers that are probed", len(routers), len(vias))
		testnet.Want(t, "the targets that are probed", len(pings), min(len(ends[1]), len(sources)*mesh.ShareSize))
		if most := slices.Max(slices.Collect(maps.Values(pings))); most > 4*mesh.ShareSize {
			t.Errorf("a target on %v gets %d pings an interval", net, most)
		}
	}
}

func TestTheMeshLetsARouterDrain(t *testing.T) {
	testnet.BehindRouters(t, 2, func(t *testing.T, r testnet.Routed) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		c := &counts{timed: map[nid.NID]int{}, lost: map[nid.NID]int{}}
		time.AfterFunc(10*time.Second, func() { testnet.Reconfigure(t, r.Routers[0], func(c *lnet.Config) { c.Routing = false }) })
		mesh.Run(ctx, r.A, mesh.NewRings([]nid.NID{testnet.NearEnd, testnet.FarEnd}), 100*time.Millisecond, c)
		testnet.Want(t, "drained", r.Routers[0].Routing().Drained, true)
		if timed := c.timed[testnet.FarEnd]; timed < 290 || timed > 300 || len(c.lost) > 0 {
			t.Errorf("timed %d and lost %v; want 200 through one router and 100 through the other", timed, c.lost)
		}
	})
}

// pingingKernel answers every ping, until it wedges.
type pingingKernel struct {
	kernel.Device
	wedgesAt time.Time
}

func (k pingingKernel) LocalHealth(nid.NID) (int, error) {
	if time.Now().After(k.wedgesAt) {
		return 0, kernel.ErrWedged
	}
	return lnet.MaxHealth, nil
}

func (k pingingKernel) Ping(_ context.Context, from, _ nid.NID) (kernel.Reply, error) {
	time.Sleep(900 * time.Millisecond)
	_, err := k.LocalHealth(from)
	return kernel.Reply{}, err
}

func TestAWedgedKernelBlamesNoTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, err := lnet.New(lnet.Config{})
		testnet.Must(t, err)
		defer func() { testnet.Must(t, node.Close(context.Background())) }()
		near, routed := nid.MustParse("192.0.2.2@o2ib"), nid.MustParse("198.51.100.2@tcp")
		host := kernel.Host{Device: pingingKernel{wedgesAt: time.Now().Add(20 * time.Second)}, HasAddress: func(netip.Addr) bool { return true }, Files: fstest.MapFS{
			"sys/module/lnet/refcnt":       {},
			"sys/kernel/debug/lnet/nis":    {Data: []byte("192.0.2.1@o2ib up -1 1 8 0 256 256 256\n")},
			"sys/kernel/debug/lnet/routes": {Data: []byte("tcp -1 0 up 192.0.2.11@o2ib\ntcp -1 0 up 192.0.2.12@o2ib\n")},
		}}
		ctx, cancel := context.WithTimeout(kernel.NewContext(t.Context(), host), time.Minute)
		defer cancel()
		c := &counts{timed: map[nid.NID]int{}, lost: map[nid.NID]int{}}
		mesh.Run(ctx, node, mesh.NewRings([]nid.NID{nid.MustParse("192.0.2.1@o2ib"), near, routed}), time.Second, c)
		if min(c.timed[near], c.timed[routed]) < 18 || max(c.timed[near], c.timed[routed]) > 19 || len(c.lost) > 0 {
			t.Errorf("timed %v and lost %v; want a ping each second for 20 s, and no loss", c.timed, c.lost)
		}
	})
}
