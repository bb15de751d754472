package tcp_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
)

func TestLargePayloadsAndCookiesOnVersion4(t *testing.T) {
	network := testnet.TCP(t)
	node, got := network.Start(t, 1), make([]byte, lnet.MTU)
	done := make(chan lnet.Event, 1)
	_, err := node.Attach(1, lnet.Match{}, lnet.MD{Buffer: got, Put: true, Threshold: 1}, func(e lnet.Event) { done <- e })
	must(t, err)
	p := dial(t, network, 0, false)
	p.send((&wire.Hello{Version: wire.HelloLarge, Src: p.self, Dst: p.to, SrcIncarnation: 1, Type: wire.ConnBulkOut}).Append(wire.AppendRequest(nil, p.to.NID)))
	if answer, err := wire.ReadHello(p); err != nil || answer.Version != wire.HelloLarge {
		t.Fatalf("the answer is %+v, %v; want a version 4 HELLO", answer, err)
	}
	headers, payload := make([]byte, wire.FrameSize+wire.Large.HeaderSize()), testnet.Pattern(lnet.MTU, 1)
	wire.Frame{Message: true, A: 77}.Put(headers)
	wire.Large.PutHeader(headers[wire.FrameSize:], &wire.Header{Src: p.self, Dst: p.to, Type: wire.Put, Portal: 1, Handle: wire.NoAck(), Length: lnet.MTU})
	p.send(append(headers, payload...))
	if frame, _ := p.next(); frame != (wire.Frame{B: 77}) || (<-done).Err != nil || !bytes.Equal(got, payload) {
		t.Errorf("the answer is %+v, want the ack of cookie 77 and the payload stored", frame)
	}
}

func TestTrafficLeavesFromTheChosenInterface(t *testing.T) {
	network := testnet.TCP(t)
	node := network.Start(t, 1, transient, func(c *lnet.Config) {
		c.Interfaces = append(c.Interfaces, lnet.Interface{Net: network.Net, Addr: network.Addr(2)})
	})
	accept := listen(t, network, 0)
	for _, i := range []int{2, 1} {
		_, err := node.StartPut(lnet.Target{NID: network.NID(0), Source: network.NID(i), Portal: 1}, nil, lnet.PutOptions{}, func(lnet.Event) {})
		must(t, err)
		p, hello := accept()
		if from, _ := p.RemoteAddr().(*net.TCPAddr); from.AddrPort().Addr().Unmap() != network.Addr(i) || hello.Src.NID != network.NID(i) {
			t.Errorf("%v dialed from %v, want the chosen interface's NID and address", hello.Src, from)
		}
	}
}

func TestAStrayPutToPortalZeroBlocksNothing(t *testing.T) {
	network := testnet.TCP(t)
	node, p := network.Start(t, 1), dial(t, network, 0, false)
	p.greet(wire.ConnControl, 1)
	p.send(p.frame(wire.Header{Type: wire.Put, MatchBits: 5, Length: 70_000}, 0, make([]byte, 70_000)))
	if len(p.ping(272)) != 48 || node.Stats().Drops[lnet.DropNoMatch] != 1 {
		t.Errorf("the counters are %+v, want one drop without a match, and the ping answered", node.Stats())
	}
	if err := node.Put(t.Context(), lnet.Target{NID: network.NID(0)}, nil, lnet.PutOptions{}); err == nil {
		t.Error("the node sent a PUT to portal 0, want an error")
	}
}

func TestAcksWaitForNoCreditAndNoOtherConnection(t *testing.T) {
	network := testnet.TCP(t)
	node := network.Start(t, 1, transient)
	stuck, in := dial(t, network, 0, true), dial(t, network, 0, true)
	stuck.greet(wire.ConnBulkIn, 1)
	in.greet(wire.ConnBulkOut, 1)
	results, data := make(chan error, 64), make([]byte, lnet.MTU)
	for range cap(results) { // nobody reads these, so they use up the credits
		_, err := node.StartPut(lnet.Target{NID: network.NID(0), Portal: 1}, data, lnet.PutOptions{Timeout: time.Minute}, func(e lnet.Event) { results <- e.Err })
		must(t, err)
	}
	in.send(in.frame(wire.Header{Type: wire.Put, Portal: 9, Length: 70_000}, 5, make([]byte, 70_000)))
	if frame, _ := in.next(); frame != (wire.Frame{B: 5}) || node.Peers()[0].NIs[0].Credits.Available >= 0 {
		t.Errorf("got %+v, with %+v; want the ack of cookie 5 while the credits are used up", frame, node.Peers())
	}
	must(t, errors.Join(stuck.Close(), in.Close()))
}

func TestAnswersLeaveWhileTheRestOfABurstIsHandled(t *testing.T) {
	const early = 16
	network := testnet.TCP(t)
	node := network.Start(t, 1)
	answered := make(chan struct{})
	defer close(answered)
	_, err := node.Attach(1, lnet.Match{}, lnet.MD{Buffer: make([]byte, 1), Put: true}, func(e lnet.Event) {
		if e.HeaderData == early {
			<-answered // stands for a reader that is still busy
		}
	})
	must(t, err)
	p := dial(t, network, 0, false)
	p.greet(wire.ConnControl, 1)
	var burst []byte
	for i := range uint64(early + 1) {
		burst = append(burst, p.frame(wire.Header{Type: wire.Put, Portal: 1, Handle: wire.Handle{Object: i}, HeaderData: i}, 0, nil)...)
	}
	p.send(burst)
	if _, err := io.ReadFull(p, make([]byte, early*(wire.FrameSize+wire.Short.HeaderSize()))); err != nil {
		t.Errorf("%v, want %d ACKs before the last PUT has been handled", err, early)
	}
}

// A kernel's LNet binds with SO_REUSEPORT, and without SO_REUSEADDR.
func TestAKernelCanBindThePortAsSoonAsTheNodeHasClosed(t *testing.T) {
	network := testnet.TCP(t)
	node := network.Start(t, 1)
	p := dial(t, network, 0, false)
	p.greet(wire.ConnControl, 1)
	must(t, node.Close(t.Context()))
	asKernel := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			must(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 0))
			must(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
		})
	}}
	asKernel.SetMultipathTCP(false)
	listener, err := asKernel.Listen(t.Context(), "tcp", netip.AddrPortFrom(network.Addr(1), network.Port).String())
	must(t, err)
	must(t, listener.Close())
}
