package lnd_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/driver/settings"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

var must = testnet.Must

// host is a scripted node with one driver. It has no partitions.
type host struct {
	lnd.Driver
	self     wire.Process
	arrivals chan int
	onReport func(connected bool) // runs inside Connected and Disconnected

	reporting, overlapped atomic.Bool
	mu                    sync.Mutex
	reports               []bool // true for Connected
}

// receiver takes what arrives on the connection with a number.
type receiver struct {
	*host
	number int
}

// home is the partition of a peer's first connection. The others lie in the partitions after it.
const home = 5

func (h *host) Place(_ wire.Process, n int) (int, lnd.Receiver) { return home + n, receiver{h, n} }

type owner func(lnd.Result)

func (o owner) Done(r lnd.Result, _ *lnd.Batch) { o(r) }

func (r receiver) Receive(a *lnd.Arrival) (*lnd.Message, error) {
	return &lnd.Message{Data: make([]byte, a.Header.Length), Owner: owner(func(lnd.Result) { r.arrivals <- r.number })}, nil
}

func (h *host) LimitReached(lnd.Limit, nid.NID)  {}
func (h *host) LinkChanged(error)                {}
func (h *host) Allow(nid.NID, netip.Addr) bool   { return true }
func (h *host) Disconnected(wire.Process, error) { h.report(false) }

func (h *host) Connected(wire.Process, uint64) { h.report(true) }

func (h *host) report(connected bool) {
	if h.reporting.Swap(true) {
		h.overlapped.Store(true)
	}
	if h.onReport != nil {
		h.onReport(connected)
	}
	h.mu.Lock()
	h.reports = append(h.reports, connected)
	h.mu.Unlock()
	h.reporting.Store(false)
}

// history returns the reports so far, with repeats merged: there is a Connected for each connection.
func (h *host) history() []bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Compact(slices.Clone(h.reports))
}

type options struct {
	connsPerPeer int
	onReport     func(connected bool)
}

func start(t *testing.T, network *testnet.Network, i int, o options) *host {
	t.Helper()
	h := &host{self: wire.Process{NID: network.NID(i), PID: wire.DefaultPID}, arrivals: make(chan int, 1<<16), onReport: o.onReport}
	var err error
	if network.Net.Type == nid.TCP {
		h.Driver, err = tcp.New(h, tcp.Config{Common: settings.Common{NID: h.self.NID, Port: network.Port, ConnsPerPeer: o.connsPerPeer}})
	} else {
		fabric, openErr := network.Open()
		must(t, openErr)
		h.Driver, err = o2ib.New(fabric, h, o2ib.Config{Common: settings.Common{NID: h.self.NID, ConnsPerPeer: o.connsPerPeer}})
	}
	must(t, err)
	t.Cleanup(func() { must(t, h.Close()) })
	return h
}

func onEachDriver(t *testing.T, test func(*testing.T, *testnet.Network)) {
	t.Run("o2ib", func(t *testing.T) { test(t, testnet.RDMA(t)) })
	t.Run("tcp", func(t *testing.T) {
		socket, err := net.ListenPacket("udp", "127.0.7.1:512")
		if errors.Is(err, os.ErrPermission) && os.Getenv("CI") == "" {
			t.Skip("needs a port below 1024")
		}
		if err == nil {
			must(t, socket.Close())
		}
		test(t, testnet.TCP(t))
	})
}

// fill makes m a PUT, assigning only its exported fields, as a node that reuses messages does.
func (h *host) fill(m *lnd.Message, to *host, size int, done owner) *lnd.Message {
	m.Header = wire.Header{Type: wire.Put, Src: h.self, Dst: to.self, Length: uint32(size), Handle: wire.NoAck()}
	m.Hop, m.Data, m.Owner = to.self, make([]byte, size), done
	return m
}

// put sends m as a PUT, and returns the number of the connection on which it arrived.
func (h *host) put(t *testing.T, m *lnd.Message, to *host, size int) int {
	t.Helper()
	done := make(chan error, 1)
	must(t, h.Send(h.fill(m, to, size, func(r lnd.Result) { done <- r.Err }), nil))
	must(t, <-done)
	return <-to.arrivals
}

// awaitConnections waits until both hosts have all that conns_per_peer asks for.
func awaitConnections(t *testing.T, a, b *host, connsPerPeer int) {
	t.Helper()
	want := connsPerPeer
	if a.self.NID.Net().Type == nid.TCP {
		want = 1 + 2*connsPerPeer
	}
	for _, h := range []*host{a, b} {
		testnet.Eventually(t, fmt.Sprintf("%v has reported %d connections", h.self, want), func() bool {
			h.mu.Lock()
			reports := len(h.reports)
			h.mu.Unlock()
			return reports == want && len(h.Connections()) == want
		})
	}
	time.Sleep(20 * time.Millisecond) // a connection is reported just before it takes messages
}

func TestEachPartitionHasAConnectionOfItsOwn(t *testing.T) {
	const lanes = 4
	onEachDriver(t, func(t *testing.T, network *testnet.Network) {
		o := options{connsPerPeer: lanes}
		a, b := start(t, network, 0, o), start(t, network, 1, o)
		a.put(t, new(lnd.Message), b, 0)
		awaitConnections(t, a, b, lanes)
		var seen []int
		for n := range lanes {
			there, back := &lnd.Message{Partition: home + n, Outlet: new(atomic.Value)}, new(lnd.Message)
			far := a.put(t, there, b, 0)
			back.Partition = home + far
			for _, size := range []int{100, 100_000, 100} {
				if got := a.put(t, there, b, size); got != far {
					t.Errorf("%d bytes of lane %d arrived on connection %v, want %v as before", size, n, got, far)
				}
				if got := b.put(t, back, a, size); got != n {
					t.Errorf("%d bytes in answer to lane %d arrived on connection %v, want the same lane", size, n, got)
				}
			}
			seen = append(seen, far)
		}
		slices.Sort(seen)
		if want := []int{0, 1, 2, 3}; !slices.Equal(seen, want) {
			t.Errorf("the lanes arrived on the connections %v, want %v", seen, want)
		}
		a.put(t, &lnd.Message{Partition: 99}, b, 0) // a partition without a connection takes any
	})
}

func TestARestartedPeerGetsItsHomePartitionAgain(t *testing.T) {
	onEachDriver(t, func(t *testing.T, network *testnet.Network) {
		b := start(t, network, 1, options{})
		for life := range 3 {
			a := start(t, network, 0, options{})
			if got := a.put(t, new(lnd.Message), b, 0); got != 0 {
				t.Errorf("life %d arrived on connection %v, want 0", life, got)
			}
			must(t, a.Close())
		}
	})
}

func TestAConnectionIsNotReportedBeforeTheLossThatPrecededIt(t *testing.T) {
	onEachDriver(t, func(t *testing.T, network *testnet.Network) {
		const rounds = 5
		inDisconnected := make(chan struct{}, 100)
		slow := func(connected bool) {
			if !connected {
				inDisconnected <- struct{}{}
				time.Sleep(30 * time.Millisecond) // long enough for the peer to connect again
			}
		}
		a, b := start(t, network, 0, options{connsPerPeer: 2}), start(t, network, 1, options{onReport: slow})
		want := []bool{true}
		a.put(t, new(lnd.Message), b, 0)
		awaitConnections(t, a, b, 2)
		a.Tune(1, time.Minute)
		for range rounds {
			a.Reset(b.self, errors.New("the test resets it"))
			<-inDisconnected
			testnet.Eventually(t, "the dialer has heard of the loss", func() bool { return len(a.history()) > len(want) })
			a.put(t, new(lnd.Message), b, 0)
			want = append(want, false, true)
		}
		for _, h := range []*host{a, b} {
			if got := h.history(); !slices.Equal(got, want) || h.overlapped.Load() {
				t.Errorf("%v heard %v (true is Connected), overlapping: %v; want %v, one at a time", h.self, got, h.overlapped.Load(), want)
			}
		}
	})
}

func TestALossIsNotReportedBeforeTheConnectionThatPrecededIt(t *testing.T) {
	onEachDriver(t, func(t *testing.T, network *testnet.Network) {
		slow := func(connected bool) {
			if connected {
				time.Sleep(30 * time.Millisecond) // long enough for the peer to go
			}
		}
		a, b := start(t, network, 0, options{connsPerPeer: 3}), start(t, network, 1, options{onReport: slow})
		must(t, a.Send(a.fill(new(lnd.Message), b, 0, func(lnd.Result) {}), nil))
		testnet.Eventually(t, "the first connection is being reported", func() bool { return len(b.history()) > 0 })
		must(t, a.Close())
		testnet.Eventually(t, "the last report is of the loss", func() bool {
			history := b.history()
			return len(b.Connections()) == 0 && !history[len(history)-1]
		})
		if b.overlapped.Load() {
			t.Errorf("the reports %v overlapped, want one at a time", b.history())
		}
	})
}

func TestAMessageIsRecalledOrDoneAndNeverBoth(t *testing.T) {
	onEachDriver(t, func(t *testing.T, network *testnet.Network) {
		a, b := start(t, network, 0, options{}), start(t, network, 1, options{})
		messages := make([]lnd.Message, 500)
		var (
			ended, delivered atomic.Int64
			stop             atomic.Bool
			recaller         sync.WaitGroup
		)
		recaller.Go(func() {
			for !stop.Load() {
				for i := len(messages) - 1; i >= 0; i -= 2 {
					if b.Recall(&messages[i]) {
						t.Error("a driver recalled another's message, want false")
					}
					if a.Recall(&messages[i]) {
						ended.Add(1)
					}
				}
			}
		})
		defer recaller.Wait()
		defer stop.Store(true)
		done := func(r lnd.Result) {
			if r.Err != nil {
				t.Errorf("a message failed with %v, want it sent or recalled", r.Err)
			}
			delivered.Add(1)
			ended.Add(1)
		}
		for round := 1; round <= 6; round++ {
			for i := range messages {
				must(t, a.Send(a.fill(&messages[i], b, []int{10, 10, 20_000}[i%3], done), nil))
			}
			testnet.Eventually(t, "each message has ended once", func() bool { return ended.Load() == int64(round*len(messages)) })
		}
		testnet.Eventually(t, "exactly those that were not recalled have arrived", func() bool { return int64(len(b.arrivals)) == delivered.Load() })
	})
}

func TestManyMessagesThatWaitForAConnectionAreAllRecalled(t *testing.T) {
	onEachDriver(t, func(t *testing.T, network *testnet.Network) {
		release := make(chan struct{})
		a, b := start(t, network, 0, options{onReport: func(bool) { <-release }}), start(t, network, 1, options{})
		defer close(release)
		messages := make([]lnd.Message, 60_000)
		for i := range messages {
			must(t, a.Send(a.fill(&messages[i], b, 0, func(lnd.Result) {}), nil))
		}
		for i := len(messages) - 1; i >= 0; i-- {
			if !a.Recall(&messages[i]) {
				t.Fatalf("message %d was not recalled, want it taken back", i)
			}
		}
	})
}
