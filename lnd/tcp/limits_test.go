package tcp_test

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lnetd/lnetd/internal/driver/dialing"
	"github.com/lnetd/lnetd/internal/driver/settings"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

// host is a scripted node at address 1, with one driver.
type host struct {
	lnd.Driver
	t            *testing.T
	network      *testnet.Network
	descriptors  atomic.Int64
	limits       sync.Map // the names of those reached
	disconnected chan error
	receive      func(wire.Process, *wire.Header) *lnd.Message
}

type owner func(lnd.Result)

func (o owner) Done(r lnd.Result, _ *lnd.Batch) { o(r) }

func startHost(t *testing.T, descriptors int, changes ...func(*host, *tcp.Config)) *host {
	t.Helper()
	h := &host{t: t, network: testnet.TCP(t), disconnected: make(chan error, 4096)}
	h.descriptors.Store(int64(descriptors))
	config := tcp.Config{Common: settings.Common{NID: h.network.NID(1), Port: h.network.Port}, Accept: tcp.AcceptAll}
	for _, change := range changes {
		change(h, &config)
	}
	var err error
	h.Driver, err = tcp.NewLimited(h, config, func() int { return int(h.descriptors.Load()) })
	must(t, err)
	t.Cleanup(func() { must(t, h.Close()) })
	return h
}

func (h *host) Receive(a *lnd.Arrival) (*lnd.Message, error) {
	return h.receive(a.From, a.Header), nil
}
func (h *host) Place(wire.Process, int) (int, lnd.Receiver) { return 0, h }
func (*host) Connected(wire.Process, uint64)                {}
func (h *host) Disconnected(_ wire.Process, cause error)    { h.disconnected <- cause }
func (*host) LinkChanged(error)                             {}
func (*host) Allow(nid.NID, netip.Addr) bool                { return true }
func (h *host) LimitReached(limit lnd.Limit, _ nid.NID)     { h.limits.Store(limit.Name, true) }

func (h *host) awaitLimit(name string) {
	h.t.Helper()
	testnet.Eventually(h.t, name+" is recorded", func() bool {
		_, reached := h.limits.Load(name)
		return reached
	})
}

func (h *host) put(to wire.Process, data []byte) (*lnd.Message, <-chan error) {
	h.t.Helper()
	result := make(chan error, 1)
	m := &lnd.Message{Hop: to, Data: data, Owner: owner(func(r lnd.Result) { result <- r.Err })}
	m.Header = wire.Header{Type: wire.Put, Src: process(h.network.NID(1)), Dst: to, Length: uint32(len(data))}
	must(h.t, h.Send(m, nil))
	return m, result
}

func (h *host) accepts(from int) (*peer, bool) {
	p := dial(h.t, h.network, from, false)
	return p, p.greet(wire.ConnControl, 1) != wire.ConnNone
}

// frozen returns a peer whose kernel accepts connections that nobody answers.
func (h *host) frozen(i int) (wire.Process, net.Listener) {
	addr := netip.AddrFrom4([4]byte{127, 0, 8, byte(i + 1)})
	listener, err := net.Listen("tcp", netip.AddrPortFrom(addr, h.network.Port).String())
	must(h.t, err)
	h.t.Cleanup(func() { _ = listener.Close() })
	return process(nid.FromAddr(addr, h.network.Net)), listener
}

func TestFrozenPeersHoldUpNoHealthyDial(t *testing.T) {
	h := startHost(t, 1024) // 16 fresh slots and 32 slow ones
	h.network.Start(t, 0, transient)
	var (
		frozen    []wire.Process
		listeners []net.Listener
		results   []<-chan error
	)
	for i := range 100 {
		to, listener := h.frozen(i)
		_, result := h.put(to, nil)
		frozen, listeners, results = append(frozen, to), append(listeners, listener), append(results, result)
	}
	h.awaitLimit("tcp_dials")
	_, healthy := h.put(process(h.network.NID(0)), nil)
	must(t, <-healthy)
	for _, to := range frozen {
		if h.Pending(to) == nil || len(h.disconnected) > 0 {
			t.Fatalf("nothing is pending for %v, or a dial has ended; want all still under way", to)
		}
	}
	testnet.Eventually(t, "each has had its first try", func() bool {
		for _, to := range frozen {
			if errors.Is(h.Pending(to), dialing.ErrWaiting) {
				return false
			}
		}
		return true
	})
	for _, listener := range listeners {
		must(t, listener.Close())
	}
	for _, result := range results {
		if err, cause := <-result, <-h.disconnected; err == nil || cause == nil {
			t.Fatalf("a PUT gave %v and the host heard %v, want both to fail", err, cause)
		}
	}
}

func TestTheHostHearsOfAFailedDialWhoseMessagesItRecalled(t *testing.T) {
	h := startHost(t, 1024)
	accept := listen(t, h.network, 0)
	m, _ := h.put(process(h.network.NID(0)), nil)
	p, _ := accept()
	if !h.Recall(m) {
		t.Fatal("the message is not recalled, want it waiting")
	}
	must(t, p.Close())
	testnet.Eventually(t, "the host has heard", func() bool { return len(h.disconnected) == 1 })
}

func TestConnectionsLeaveDescriptorsToOthers(t *testing.T) {
	h := startHost(t, 512)
	// fill connects until it is refused. Each connection takes two of this process's descriptors.
	fill := func(from int) (accepted []*peer) {
		for {
			p, ok := h.accepts(from)
			if !ok {
				return accepted
			}
			accepted = append(accepted, p)
		}
	}
	greedy := fill(0)
	h.awaitLimit("tcp_address_connections")
	others := fill(2)
	h.awaitLimit("tcp_descriptors")
	if len(greedy) != 112 || len(others) < 90 || len(others) > 112 {
		t.Errorf("the addresses got %d and %d connections, want a quarter of 448, and the rest of the descriptors", len(greedy), len(others))
	}
	h.network.Start(t, 0, transient)
	_, dialed := h.put(process(h.network.NID(0)), nil)
	must(t, <-dialed)
	h.descriptors.Store(64)
	to, _ := h.frozen(0)
	if _, result := h.put(to, nil); !errors.Is(<-result, syscall.EMFILE) {
		t.Error("a dial took one of the last descriptors, want EMFILE")
	}
	h.descriptors.Store(512)
	for _, p := range greedy {
		must(t, p.Close())
	}
	testnet.Eventually(t, "there is room again", func() bool {
		_, ok := h.accepts(0)
		return ok
	})
}

func TestTheAcceptorOutlastsALackOfDescriptors(t *testing.T) {
	h := startHost(t, 1024)
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	defer func() { must(t, unix.Close(socket)) }()
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	restore := func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }
	defer restore()
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	must(t, unix.Connect(socket, &unix.SockaddrInet4{Port: int(h.network.Port), Addr: h.network.Addr(1).As4()}))
	h.awaitLimit("tcp_descriptors")
	restore()
	if _, ok := h.accepts(0); !ok {
		t.Error("a connection is refused, want it accepted now that there are descriptors")
	}
}

func TestSilentConnectionsCrowdOutOnlyTheirOwnAddress(t *testing.T) {
	h := startHost(t, 1024) // 256 handshakes
	slow, oldest := dial(t, h.network, 2, false), dial(t, h.network, 0, false)
	for range 300 {
		dial(t, h.network, 0, false)
	}
	h.awaitLimit("tcp_handshakes")
	if !oldest.isDropped() || slow.greet(wire.ConnControl, 1) != wire.ConnControl {
		t.Error("the wrong handshake was closed, want the oldest of the address that has most")
	}
}

func userAt(p *peer) wire.Process {
	local, _ := p.LocalAddr().(*net.TCPAddr)
	return wire.Process{NID: p.self.NID, PID: wire.UserPID | uint32(local.Port)}
}

func TestAPeerThatDoesNotReadIsClosed(t *testing.T) {
	h := startHost(t, 1024, func(_ *host, c *tcp.Config) { c.Timeout = 300 * time.Millisecond })
	p, _ := h.accepts(0)
	testnet.Eventually(t, "it is connected", func() bool { return len(h.Connections()) == 1 })
	var last <-chan error
	for data, i := make([]byte, wire.MTU), 0; i < 64; i++ {
		_, last = h.put(userAt(p), data)
	}
	if err, cause := <-last, <-h.disconnected; err == nil || cause == nil {
		t.Errorf("the last PUT gave %v and the host heard %v, want both to fail", err, cause)
	}
}

func TestBuffersShrinkAndLoseNoByte(t *testing.T) {
	const probe = 9
	sizes, arrived := make(chan int, 1), make(chan []byte, 1)
	h := startHost(t, 1024, func(h *host, _ *tcp.Config) {
		h.receive = func(from wire.Process, header *wire.Header) *lnd.Message {
			if header.Portal == probe {
				sizes <- tcp.Buffers(h.Driver, from)
				return nil
			}
			data := make([]byte, header.Length)
			return &lnd.Message{Data: data, Owner: owner(func(lnd.Result) { arrived <- data })}
		}
	})
	p, _ := h.accepts(0)
	for i, size := range []int{8000, 100_000, 5000, 3000} {
		data := testnet.Pattern(size, i)
		frame := p.frame(wire.Header{Type: wire.Put, Length: uint32(size)}, 0, data)
		p.send(frame[:size*3/4])
		time.Sleep(5 * time.Millisecond) // so that a trim comes in the middle of the message
		p.send(frame[size*3/4:])
		h.put(userAt(p), <-arrived)
		if _, echo := p.next(); !bytes.Equal(echo, data) {
			t.Errorf("the echo of %d bytes differs, want the same bytes", size)
		}
	}
	testnet.Eventually(t, "the buffers are small again", func() bool {
		p.send(p.frame(wire.Header{Type: wire.Put, Portal: probe}, 0, nil))
		return <-sizes == 2<<10
	})
}
