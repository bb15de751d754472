package lnet_test

// These tests hold work to what it touches. They count things, and time nothing.

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func numberedNID(i int) nid.NID {
	return nid.MustParse(fmt.Sprintf("10.9.%d.%d@o2ib", i/250, 1+i%250))
}

func TestCommandsAllocateNoMoreWithManyPeers(t *testing.T) {
	allocations := func(peers int) float64 {
		node := testnet.Simulated(t, 1, 1).Start(t, 0, func(c *lnet.Config) {
			for i := range peers {
				c.Peers = append(c.Peers, lnet.PeerConfig{Primary: numberedNID(i)})
			}
		})
		return testing.AllocsPerRun(10, func() {
			added := lnet.PeerConfig{Primary: numberedNID(peers)}
			must(t, node.AddPeer(added))
			node.Peer(added.Primary)
			must(t, node.DeletePeer(added.Primary))
			must(t, node.ChangeSettings(func(c *lnet.Config) error {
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

func TestAChangeOfRoutesPingsOnlyItsGateways(t *testing.T) {
	behindRouters(t, 1, func(t *testing.T, r routed) {
		before := r.routers[0].Stats().Received.Get
		reconfigure(t, r.a, testnet.Via(far, numberedNID(0)))
		time.Sleep(time.Second)
		if got := r.routers[0].Stats().Received.Get - before; got != 0 {
			t.Errorf("the gateway that was there got %d pings, want none", got)
		}
	})
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestQueuedMessagesAllEndAndTheirMemoryReturns(t *testing.T) {
	const queued = 60_000
	synctest.Test(t, func(t *testing.T) {
		node := testnet.Simulated(t, 1, 1).Start(t, 0, transient)
		before := liveHeap()
		var closed atomic.Int64
		for range queued {
			_, err := node.StartPut(target(numberedNID(0), 0), nil, lnet.PutOptions{}, func(e lnet.Event) {
				if errors.Is(e.Err, lnet.ErrClosed) && !errors.Is(e.Err, lnet.ErrUncertain) {
					closed.Add(1)
				}
			})
			must(t, err)
		}
		peak := liveHeap()
		must(t, node.Close(t.Context()))
		if got := closed.Load(); got != queued {
			t.Errorf("%d PUTs ended as closed and unsent, want %d", got, queued)
		}
		if after := liveHeap(); after > before+(peak-before)/5 {
			t.Errorf("the heap grew from %d to %d bytes and is now %d, want four fifths of that back", before, peak, after)
		}
		runtime.KeepAlive(node)
	})
}

func TestDeletingAPeerDisturbsNeitherItsConnectionNorItsMessages(t *testing.T) {
	testnet.Each(t, func(t *testing.T, network *testnet.Network) {
		a, b := network.Start(t, 0, transient), network.Start(t, 1, transient)
		must(t, b.SetLazy(portal, true))
		results := make(chan error, 2)
		for bits := range uint64(2) {
			_, err := a.StartPut(target(network.NID(1), bits), nil, lnet.PutOptions{Ack: true, Timeout: time.Hour}, func(e lnet.Event) { results <- e.Err })
			must(t, err)
		}
		testnet.Eventually(t, "both PUTs have left", func() bool { return a.Stats().Sent.Put == 2 })
		must(t, a.DeletePeer(network.NID(1)))
		if _, known := a.Peer(network.NID(1)); known {
			t.Error("the peer is still listed, want it gone")
		}
		attach(t, b, 0, lnet.MD{Put: true})
		must(t, <-results)
		if p, known := a.Peer(network.NID(1)); !known || !p.NIs[0].Connected {
			t.Errorf("after its ACK the peer is %+v, want it known and connected", p)
		}
		must(t, a.DeletePeer(network.NID(1)))
		must(t, b.Close(t.Context()))
		err := <-results
		if lost, ok := errors.AsType[*lnet.ConnError](err); !ok || lost.Stage != lnd.StageEstablished {
			t.Errorf("the PUT that still waited ended with %v, want the loss of its connection", err)
		}
	})
}
