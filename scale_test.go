package lnet_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

// These benchmarks run on a fabric that costs next to nothing, to show what Soft-RoCE hides.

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
			if _, err := hub.StartPut(testnet.Target(network.NID(1+i%peers), 0), data, lnet.PutOptions{Ack: true}, next); err != nil {
				panic(err)
			}
		}
	}
	next = func(e lnet.Event) {
		if e.Err != nil {
			b.Error(e.Err)
		}
		start()
		if ended.Add(1) == int64(count) {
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
			network := testnet.Simulated(b, 1, 2)
			hub, peer := network.Start(b, 0, testnet.Depth(128), testnet.Transient), network.Start(b, 1, testnet.Depth(128), testnet.Transient)
			_, err := peer.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Buffer: testnet.Alloc(b, peer, size), Put: true, RemoteOffset: true}, testnet.Ignore)
			must(b, err)
			data := testnet.Alloc(b, hub, size)
			drive(b, network, hub, 1, 64, 1000, data)
			measure(b, network, hub, 1, data)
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

// star is a node that is connected to a crowd of peers.
type star struct {
	network *testnet.Network
	hub     *lnet.Node
	crowd   *crowd
	peers   int
	data    []byte
}

func newStar(b *testing.B, peers int, shared bool) *star {
	b.Helper()
	s := &star{network: testnet.Simulated(b, 1, peers+1), peers: peers, data: make([]byte, 160)}
	s.network.Shared = shared
	s.crowd = newCrowd(b, s.network, peers)
	s.hub = s.network.Start(b, 0, testnet.Transient)
	_, err := s.hub.Attach(testnet.Portal, lnet.Match{}, lnet.MD{Buffer: make([]byte, len(s.data)), Put: true, RemoteOffset: true}, testnet.Ignore)
	must(b, err)
	began := time.Now()
	drive(b, s.network, s.hub, peers, peers, peers, s.data)
	b.Logf("%d connected at once, in %v", peers, time.Since(began).Round(time.Millisecond))
	s.send(b, 20*peers) // which touches every receive buffer
	return s
}

func (s *star) send(b *testing.B, count int)  { drive(b, s.network, s.hub, s.peers, 64, count, s.data) }
func (s *star) serve(_ *testing.B, count int) { s.crowd.ask(64, count, s.data) }

// BenchmarkGrowth compares a message's cost with 10,000 busy peers and with 100, to a node that makes the requests
// and to one that answers them. The two sizes take short turns, so that a drift in the machine's speed falls on both.
func BenchmarkGrowth(b *testing.B) {
	const turn = 50_000
	for _, shared := range []bool{false, true} {
		b.Run(fmt.Sprint("shared=", shared), func(b *testing.B) {
			few, many := newStar(b, 100, shared), newStar(b, 10_000, shared)
			compare := func(work func(*star, *testing.B, int)) func(*testing.B) {
				return func(b *testing.B) {
					var withFew, withMany time.Duration
					for b.Loop() {
						began := time.Now()
						work(few, b, turn)
						between := time.Now()
						work(many, b, turn)
						withFew += between.Sub(began)
						withMany += time.Since(between)
					}
					b.ReportMetric(float64(withFew)/float64(2*turn*b.N), "ns/msg-of-100")
					b.ReportMetric(float64(withMany)/float64(withFew), "growth")
				}
			}
			b.Run("sending", compare((*star).send))
			b.Run("serving", compare((*star).serve))
		})
	}
}

// BenchmarkPeers has a node send to some or all of its connected peers in turn.
func BenchmarkPeers(b *testing.B) {
	for _, shared := range []bool{false, true} {
		for _, peers := range []int{100, 1000, 10_000} {
			b.Run(fmt.Sprintf("shared=%v/connected=%d", shared, peers), func(b *testing.B) {
				s := newStar(b, peers, shared)
				for _, busy := range slices.Compact([]int{100, peers}) {
					b.Run(fmt.Sprint("busy=", busy), func(b *testing.B) { measure(b, s.network, s.hub, busy, s.data) })
				}
			})
		}
	}
}

// BenchmarkIdleConnections measures the memory of many connections to one NID, so that nothing else grows.
// The simulator's queues are included.
func BenchmarkIdleConnections(b *testing.B) {
	for _, shared := range []bool{false, true} {
		for _, count := range []int{1000, 10_000} {
			b.Run(fmt.Sprintf("shared=%v/%d", shared, count), func(b *testing.B) {
				network := testnet.Simulated(b, 1, 2)
				network.Shared = shared
				many := func(c *lnet.Config) { c.Interfaces[0].ConnsPerPeer = count }
				hub := network.Start(b, 0, testnet.Transient, many)
				network.Start(b, 1, many) // by default a node accepts only 256 connections from one peer
				ping := func() {
					_, err := hub.Ping(b.Context(), network.NID(1), lnet.PingOptions{})
					must(b, err)
				}
				before := ownMemory(b)
				ping()
				testnet.Eventually(b, "all connections are open", func() bool { return network.Sim.Live("queue pair") == 2*count })
				for range 7 * count { // the connections are used in turn, and must keep no buffer afterwards
					ping()
				}
				size := (ownMemory(b) - before) / float64(2*count)
				for b.Loop() {
					ping()
				}
				b.ReportMetric(size/1024, "KiB/connection")
			})
		}
	}
}

// serveGets starts a server in a process of its own, which runs this benchmark again. There it serves until its input ends.
func serveGets(b *testing.B, network *testnet.Network) {
	b.Helper()
	const variable = "LNETD_TEST_GET_PORT"
	if port, err := strconv.ParseUint(os.Getenv(variable), 10, 16); err == nil {
		server := network.Start(b, 1, func(c *lnet.Config) { c.AcceptPort = uint16(port) })
		_, err := server.Attach(1, lnet.Match{}, lnet.MD{Buffer: make([]byte, 160), Get: true, RemoteOffset: true}, func(lnet.Event) {})
		testnet.Must(b, err)
		testnet.Must(b, os.Stdout.Close())
		_, _ = io.ReadAll(os.Stdin)
		b.SkipNow()
	}
	child := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkGet$")
	child.Env = append(os.Environ(), fmt.Sprint(variable, "=", network.Config(0).AcceptPort))
	_, inErr := child.StdinPipe()
	ready, outErr := child.StdoutPipe()
	testnet.Must(b, errors.Join(inErr, outErr, child.Start()))
	b.Cleanup(func() { _ = child.Wait() }) // the context's end kills it
	_, _ = io.ReadAll(ready)
}

// BenchmarkGet has one GET at a time over tcp, between two processes that sleep while they wait.
func BenchmarkGet(b *testing.B) {
	network := testnet.TCP(b)
	serveGets(b, network)
	client := network.Start(b, 0)
	from, into := lnet.Target{NID: network.NID(1), Portal: 1}, make([]byte, 160)

	b.Run("blocking", func(b *testing.B) {
		for b.Loop() {
			_, err := client.Get(b.Context(), from, into, lnet.GetOptions{})
			testnet.Must(b, err)
		}
	})
	b.Run("handler", func(b *testing.B) {
		left, done := b.N, make(chan error)
		var next lnet.Handler
		next = func(e lnet.Event) {
			err := e.Err
			isLast := left == 0
			if err == nil && !isLast {
				left--
				_, err = client.StartGet(from, into, lnet.GetOptions{}, next)
			}
			if err != nil || isLast {
				done <- err
			}
		}
		next(lnet.Event{})
		testnet.Must(b, <-done)
	})
}
