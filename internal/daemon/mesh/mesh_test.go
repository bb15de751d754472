package mesh_test

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lnetd/lnetd/internal/daemon/mesh"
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
	share := mesh.NewRings([]nid.NID{routed, routed, nidOn("o2ib1", 3), own}).Share([]nid.NID{own}, map[nid.Net]nid.Net{routed.Net(): own.Net()})
	if want := []mesh.Pair{{own, routed}}; !slices.Equal(share, want) {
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
