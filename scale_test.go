package lnet_test

import (
	"fmt"
	"os"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync/atomic"
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testnet"
)

// These benchmarks run on a fabric that costs next to nothing, to show what Soft-RoCE hides.

func transient(c *lnet.Config) { c.Transient = true } // so that no discovery runs beside the benchmark

// star connects node 0 to each of its peers, which take any PUT.
func star(b *testing.B, peers, depth int) (*testnet.Network, *lnet.Node) {
	b.Helper()
	network := testnet.Simulated(b, 1, peers+1)
	hub := network.Start(b, 0, testnet.Depth(depth), transient)
	for i := 1; i <= peers; i++ {
		node := network.Start(b, i, testnet.Depth(depth), transient)
		_, err := node.Attach(portal, lnet.Match{}, lnet.MD{Buffer: testnet.Alloc(b, node, 16<<10), Put: true, RemoteOffset: true}, ignore)
		must(b, err)
	}
	return network, hub
}

// drive makes count acknowledged PUTs, inFlight at a time, to the peers in turn.
func drive(b *testing.B, network *testnet.Network, hub *lnet.Node, peers, inFlight, count int, data []byte) {
	b.Helper()
	var (
		started, ended atomic.Int64
		next           lnet.Handler
	)
	done := make(chan struct{})
	start := func() {
		if i := int(started.Add(1)); i <= count {
			if _, err := hub.StartPut(target(network.NID(1+i%peers), 0), data, lnet.PutOptions{Ack: true}, next); err != nil {
				panic(err)
			}
		}
	}
	next = func(e lnet.Event) {
		if e.Err != nil {
			b.Error(e.Err)
		}
		if start(); ended.Add(1) == int64(count) {
			close(done)
		}
	}
	for range inFlight {
		start()
	}
	<-done
}

func lockWait() float64 {
	sample := []metrics.Sample{{Name: "/sync/mutex/wait/total:seconds"}}
	metrics.Read(sample)
	return sample[0].Value.Float64()
}

// measure reports costs for each LNet message, of which a PUT and its ACK are two. Both ends' work counts.
func measure(b *testing.B, network *testnet.Network, hub *lnet.Node, peers int, data []byte) {
	b.Helper()
	drive(b, network, hub, peers, 64, 20*peers+1000, data)
	calls, waited := network.Sim.Calls(), lockWait()
	b.ReportAllocs()
	b.ResetTimer()
	drive(b, network, hub, peers, 64, b.N, data)
	b.StopTimer()
	messages := float64(2 * b.N)
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/messages, "ns/msg")
	b.ReportMetric(float64(network.Sim.Calls()-calls)/messages, "rdma-calls/msg")
	b.ReportMetric((lockWait()-waited)*1e9/messages, "lock-wait-ns/msg")
}

func BenchmarkMessage(b *testing.B) {
	for _, size := range []int{160, 16 << 10} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			network, hub := star(b, 1, 128)
			measure(b, network, hub, 1, testnet.Alloc(b, hub, size))
		})
	}
}

// ownMemory returns the live heap and stacks, plus the memory that is mapped outside the heap.
func ownMemory(b *testing.B) float64 {
	b.Helper()
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	status, err := os.ReadFile("/proc/self/status")
	must(b, err)
	var dataKiB uint64
	_, rest, _ := strings.Cut(string(status), "VmData:")
	_, err = fmt.Sscan(rest, &dataKiB)
	must(b, err)
	return float64(stats.HeapAlloc+stats.StackInuse) + float64(dataKiB<<10) - float64(stats.Sys)
}

func BenchmarkPeers(b *testing.B) {
	for _, peers := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprint(peers), func(b *testing.B) {
			network, hub := star(b, peers, 8)
			drive(b, network, hub, peers, peers, peers, nil) // all connect at once
			measure(b, network, hub, peers, make([]byte, 160))
		})
	}
}

// BenchmarkIdleConnections opens them between two nodes, so that nothing else grows.
func BenchmarkIdleConnections(b *testing.B) {
	for _, shared := range []bool{false, true} {
		for _, count := range []int{1000, 10_000} {
			b.Run(fmt.Sprintf("shared=%v/%d", shared, count), func(b *testing.B) {
				network := testnet.Simulated(b, 1, 2)
				network.Shared = shared
				hub, _ := network.Start(b, 0, transient, func(c *lnet.Config) { c.Interfaces[0].ConnsPerPeer = count }), network.Start(b, 1)
				before := ownMemory(b)
				for range count { // each is used once
					_, err := hub.Ping(b.Context(), network.NID(1), lnet.PingOptions{})
					must(b, err)
				}
				testnet.Eventually(b, "all are open", func() bool { return network.Sim.Live("queue pair") == 2*count })
				b.ReportMetric((ownMemory(b)-before)/float64(2*count)/1024, "KiB/connection")
			})
		}
	}
}
