package tcp_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/tcp"
	"github.com/lnetd/lnetd/nid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must = testnet.Must

// peer is a scripted kernel at address 0 or 2, talking to a node at address 1.
type peer struct {
	net.Conn
	t        *testing.T
	self, to wire.Process
}

func process(n nid.NID) wire.Process { return wire.Process{NID: n, PID: wire.DefaultPID} }

func newPeer(t *testing.T, c net.Conn, self, to nid.NID) *peer {
	t.Helper()
	must(t, c.SetDeadline(time.Now().Add(30*time.Second)))
	t.Cleanup(func() { _ = c.Close() })
	return &peer{c, t, process(self), process(to)}
}

// dial connects from a privileged port, or else from any.
func dial(t *testing.T, network *testnet.Network, from int, privileged bool) *peer {
	t.Helper()
	for port := uint16(1023); ; port-- {
		local := netip.AddrPortFrom(network.Addr(from), map[bool]uint16{true: port}[privileged])
		c, err := new(net.Dialer).DialTCP(t.Context(), "tcp", local, netip.AddrPortFrom(network.Addr(1), network.Port))
		switch {
		case errors.Is(err, os.ErrPermission) && os.Getenv("CI") == "":
			t.Skip("needs a port below 1024")
		case err == nil:
			must(t, c.SetLinger(0)) // so that the port is free for the next test
			return newPeer(t, c, network.NID(from), network.NID(1))
		case port == 512:
			t.Fatal(err)
		}
	}
}

func (p *peer) send(b []byte) {
	_, err := p.Write(b)
	must(p.t, err)
}

func (p *peer) hello(kind wire.ConnType, incarnation uint64) []byte {
	return (&wire.Hello{Version: wire.HelloShort, Src: p.self, Dst: p.to, SrcIncarnation: incarnation, Type: kind}).Append(nil)
}

func (p *peer) greet(kind wire.ConnType, incarnation uint64) wire.ConnType {
	p.send(append(wire.AppendRequest(nil, p.to.NID), p.hello(kind, incarnation)...))
	answer, err := wire.ReadHello(p)
	must(p.t, err)
	return answer.Type
}

func (p *peer) frame(h wire.Header, cookie uint64, payload []byte) []byte {
	b := make([]byte, wire.FrameSize+wire.Short.HeaderSize())
	wire.Frame{Message: true, A: cookie}.Put(b)
	h.Src = p.self
	if !h.Dst.NID.IsValid() {
		h.Dst = p.to
	}
	wire.Short.PutHeader(b[wire.FrameSize:], &h)
	return append(b, payload...)
}

func (p *peer) read(size int) []byte {
	b := make([]byte, size)
	_, err := io.ReadFull(p, b)
	must(p.t, err)
	return b
}

func (p *peer) next() (wire.Frame, []byte) {
	var h wire.Header
	frame, err := wire.LittleEndian.ParseFrame(p.read(wire.FrameSize))
	must(p.t, err)
	if frame.Message {
		must(p.t, wire.Short.ParseHeader(p.read(wire.Short.HeaderSize()), &h))
	}
	return frame, p.read(int(h.Length))
}

func (p *peer) ping(size uint32) []byte {
	p.send(p.frame(wire.Header{Type: wire.Get, MatchBits: wire.PingMatchBits, Count: size}, 0, nil))
	_, payload := p.next()
	return payload
}

func (p *peer) isDropped() bool {
	_, err := io.ReadAll(p)
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

func TestEveryZeroCopyRequestIsAcknowledgedOnce(t *testing.T) {
	network := testnet.TCP(t)
	node := network.Start(t, 1)
	_, err := node.Attach(1, lnet.Match{}, lnet.MD{Buffer: make([]byte, 80_000), Put: true, Truncate: true}, func(lnet.Event) {})
	must(t, err)
	p := dial(t, network, 0, false)
	p.greet(wire.ConnBulkOut, 1)
	for cookie, portal := range []uint32{1, 1, 9} { // stored, truncated and unmatched
		p.send(p.frame(wire.Header{Type: wire.Put, Portal: portal, Handle: wire.NoAck(), Length: 70_000}, uint64(cookie+2), make([]byte, 70_000)))
		if frame, _ := p.next(); frame != (wire.Frame{B: uint64(cookie + 2)}) {
			t.Fatalf("cookie %d was answered with %+v, want its ack", cookie+2, frame)
		}
	}
	keepalive := make([]byte, wire.FrameSize)
	wire.Frame{B: 1}.Put(keepalive)
	p.send(keepalive)
	if len(p.ping(16)) != 16 {
		t.Error("the next frame has another size, want the ping buffer cut to 16 bytes")
	}
}

func TestBadInputCostsOnlyItsConnection(t *testing.T) {
	network := testnet.TCP(t)
	node := network.Start(t, 1)
	dial(t, network, 0, false) // silent, and delaying nobody
	good := dial(t, network, 0, false)
	for piece := range slices.Chunk(append(wire.AppendRequest(nil, good.to.NID), good.hello(wire.ConnControl, 1)...), 3) {
		good.send(piece)
	}
	good.read(56)
	openings := [][]byte{
		[]byte("GET / HTTP/1.1\r\n\r\n"), wire.AppendRequest(nil, nid.MustParse("127.0.7.2@tcp5")),
		append(wire.AppendRequest(nil, good.to.NID), good.hello(9, 1)...),
	}
	frames := [][]byte{
		make([]byte, wire.FrameSize), good.frame(wire.Header{Type: 4}, 0, nil), good.frame(wire.Header{Type: wire.Put, Length: wire.MTU + 1}, 0, nil),
		good.frame(wire.Header{Type: wire.Get, Length: 1}, 0, []byte{0}), good.frame(wire.Header{Type: wire.Put, Dst: process(network.NID(2))}, 0, nil),
	}
	for i, bad := range append(openings, frames...) {
		p := dial(t, network, 0, false)
		if i >= len(openings) {
			p.greet(wire.ConnControl, 1)
		}
		p.send(bad)
		if !p.isDropped() || len(good.ping(272)) != 48 {
			t.Errorf("input %d: %x; want its connection dropped and the other one served", i, bad)
		}
	}
	testnet.Eventually(t, "the violations are counted", func() bool {
		return maps.Equal(node.Stats().Violations, map[lnd.Violation]uint64{lnd.Malformed: 4, lnd.Misaddressed: 1})
	})
}

func TestUnknownVersionsAreToldOurs(t *testing.T) {
	network := testnet.TCP(t)
	network.Start(t, 1)
	p := dial(t, network, 0, false)
	hello := p.hello(wire.ConnControl, 1)
	hello[4] = 9
	p.send(append(wire.AppendRequest(nil, p.to.NID), hello[:8]...))
	if answer, err := wire.ReadHello(p); err != nil || answer.Version != wire.HelloShort || answer.Type != wire.ConnNone {
		t.Errorf("the answer is %+v, %v; want version 3 and type NONE", answer, err)
	}
}

func TestSecureAcceptRefusesUnprivilegedPorts(t *testing.T) {
	network := testnet.TCP(t)
	network.Start(t, 1, func(c *lnet.Config) { c.Accept = tcp.AcceptSecure })
	if !dial(t, network, 0, false).isDropped() || dial(t, network, 0, true).greet(wire.ConnBulkIn, 1) != wire.ConnBulkOut {
		t.Error("the source port did not decide, want only the privileged one accepted")
	}
}

func TestConnectionsFailTogetherAndARestartReplacesThem(t *testing.T) {
	network := testnet.TCP(t)
	node := network.Start(t, 1)
	open := func(kind wire.ConnType, incarnation uint64) *peer {
		p := dial(t, network, 0, true)
		if p.greet(kind, incarnation) != kind.Inverse() {
			t.Fatalf("a %v connection was refused, want it accepted", kind)
		}
		return p
	}
	old := open(wire.ConnControl, 1)
	control := open(wire.ConnControl, 2)
	if !old.isDropped() {
		t.Error("the earlier incarnation's connection stays, want it dropped")
	}
	var bulk []*peer
	for range 10 { // a listener is generous, whatever its own conns_per_peer
		bulk = append(bulk, open(wire.ConnBulkOut, 2))
	}
	must(t, bulk[0].Close()) // as a kernel drops a duplicate after a race
	testnet.Eventually(t, "only that one has gone", func() bool { return len(node.Connections()) == 10 })
	control.ping(272)
	must(t, control.Close())
	if !bulk[1].isDropped() {
		t.Error("the others outlive the control connection, want them dropped with it")
	}
}

func TestAStalledPayloadIsCutOff(t *testing.T) {
	network := testnet.TCP(t)
	node, events := network.Start(t, 1), make(chan lnet.Event, 1)
	h, err := node.Attach(1, lnet.Match{}, lnet.MD{Buffer: make([]byte, 70_000), Put: true, Threshold: 1}, func(e lnet.Event) { events <- e })
	must(t, err)
	p := dial(t, network, 0, false)
	p.greet(wire.ConnControl, 1)
	p.send(p.frame(wire.Header{Type: wire.Put, Portal: 1, Length: 70_000}, 0, make([]byte, 100)))
	testnet.Eventually(t, "the payload is being read", func() bool { return node.Stats().Messages == 1 })
	node.Cancel(h)
	if e := <-events; !e.Last || !errors.Is(e.Err, lnet.ErrCanceled) || !p.isDropped() {
		t.Errorf("the event is %+v, want the last one, cancelled, and the connection dropped", e)
	}
}

// listen returns a function that accepts the node's next connection at address at, and reads its greeting.
func listen(t *testing.T, network *testnet.Network, at int) func() (*peer, wire.Hello) {
	t.Helper()
	listener, err := net.Listen("tcp", netip.AddrPortFrom(network.Addr(at), network.Port).String())
	must(t, err)
	t.Cleanup(func() { must(t, listener.Close()) })
	return func() (*peer, wire.Hello) {
		c, err := listener.Accept()
		must(t, err)
		p := newPeer(t, c, network.NID(at), network.NID(1))
		_, err = wire.ReadRequest(p)
		must(t, err)
		hello, err := wire.ReadHello(p)
		must(t, err)
		return p, hello
	}
}

func startPut(t *testing.T, node *lnet.Node, to nid.NID) {
	t.Helper()
	_, err := node.StartPut(lnet.Target{NID: to, Portal: 1}, []byte("hi"), lnet.PutOptions{}, func(lnet.Event) {})
	must(t, err)
}

func transient(c *lnet.Config) { c.Transient = true }

func TestDialRetriesAfterNoneAndSettlesForFewerConnections(t *testing.T) {
	network := testnet.TCP(t)
	node := network.Start(t, 1, transient, func(c *lnet.Config) { c.Interfaces[0].ConnsPerPeer = 4 })
	dial(t, network, 2, true) // or skip
	accept := listen(t, network, 0)
	startPut(t, node, network.NID(0))
	var kinds []string
	var control *peer
	for i := range 5 {
		p, hello := accept()
		kinds = append(kinds, hello.Type.String())
		if i == 0 || i == 4 {
			p.send(p.hello(wire.ConnNone, 1))
			continue
		}
		p.send(p.hello(hello.Type.Inverse(), 1))
		if i == 1 {
			control = p
		}
	}
	if _, payload := control.next(); !bytes.Equal(payload, []byte("hi")) || strings.Join(kinds, " ") != "control control bulk-in bulk-out bulk-in" {
		t.Errorf("%q after %q, want hi after control control bulk-in bulk-out bulk-in", payload, kinds)
	}
}

func TestTheHigherNIDWinsARace(t *testing.T) {
	for at, want := range map[int]wire.ConnType{0: wire.ConnNone, 2: wire.ConnControl} {
		network := testnet.TCP(t)
		node, accept := network.Start(t, 1, transient), listen(t, network, at)
		startPut(t, node, network.NID(at))
		ours, _ := accept()
		theirs := dial(t, network, at, true)
		if got := theirs.greet(wire.ConnControl, 1); got != want {
			t.Fatalf("the peer at %d got %v, want %v", at, got, want)
		}
		ours.send(ours.hello(wire.ConnNone, 1))
		if want != wire.ConnNone {
			if _, payload := theirs.next(); string(payload) != "hi" {
				t.Errorf("the winner's connection carried %q, want hi", payload)
			}
		}
		must(t, node.Close(t.Context()))
	}
}

func TestALoserIsNotRefusedWhileItHasNoConnection(t *testing.T) {
	network := testnet.TCP(t)
	node, accept := network.Start(t, 1, transient), listen(t, network, 0)
	startPut(t, node, network.NID(0))
	ours, _ := accept()
	theirs := dial(t, network, 0, true)
	time.AfterFunc(50*time.Millisecond, func() { _ = ours.Close() }) // our dial comes to nothing
	if got := theirs.greet(wire.ConnControl, 1); got != wire.ConnControl {
		t.Errorf("the peer got %v, want its control connection accepted", got)
	}
}

func TestASilentListenerIsNamedAsTheCause(t *testing.T) {
	network := testnet.TCP(t)
	node, accept := network.Start(t, 1, transient), listen(t, network, 0)
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := node.Ping(ctx, network.NID(0), lnet.PingOptions{})
		failed <- err
	}()
	accept()
	cancel()
	if stalled, ok := errors.AsType[*lnet.ConnError](<-failed); !ok || stalled.Stage != lnd.StageHandshake {
		t.Errorf("the cause is %v, want a stalled handshake", stalled)
	}
}
