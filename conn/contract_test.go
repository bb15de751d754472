package conn_test

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/rdma"
)

// These tests run on each simulated family of devices and, in the lab, on Soft-RoCE and Soft-iWARP. That keeps the simulator honest.

var aborts = flag.Int("aborts", 50, "how many connects TestContractAbortedConnects aborts")

// end is one side of an open connection, with registered memory.
type end struct {
	*user
	t      *testing.T
	device rdma.Device
	memory []byte
	mr     rdma.MR
}

func (b *bed) connect() (active, passive *end) {
	b.acceptor.prepareWith(func(u *user) { u.hold = true })
	u := newUser()
	u.hold = true
	b.dial(u)
	open := func(u *user) *end {
		<-u.established
		region, err := pinned.NewRegion(8192)
		must(b.t, err)
		e := &end{user: u, t: b.t, device: u.link.Device().Device, memory: region.Bytes()}
		access := rdma.LocalWrite | rdma.WindowBind
		if b.Profile.NoWindows {
			access = rdma.LocalWrite
		}
		e.mr, err = region.Register(e.device, access)
		must(b.t, err)
		b.t.Cleanup(func() {
			u.link.Fail(errAbort)
			<-u.closed
			must(b.t, region.Free())
			u.link.Unref()
		})
		return e
	}
	return open(u), open(<-b.acceptor.accepted)
}

func (e *end) next() rdma.Completion {
	var wcs [1]rdma.Completion
	must(e.t, e.cq.Watch(func() bool {
		n, err := e.cq.Poll(wcs[:])
		return n == 0 && err == nil
	}))
	return wcs[0]
}

func (e *end) do(wr rdma.SendWR) rdma.Status {
	wr.Signal = true
	if wr.Op == rdma.OpSend || wr.Op == rdma.OpWrite {
		wr.Addr, wr.LKey = rdma.Addr(e.memory), e.mr.LKey
	}
	must(e.t, e.qp.PostSend([]rdma.SendWR{wr}))
	return e.next().Status
}

// doAndConfirm follows wr with a message to the peer, whose arrival proves that wr has landed.
func (e *end) doAndConfirm(wr rdma.SendWR, peer *end) rdma.Status {
	must(e.t, peer.qp.PostRecv([]rdma.RecvWR{{Addr: rdma.Addr(peer.memory), Length: 1, LKey: peer.mr.LKey}}))
	if status := cmp.Or(e.do(wr), e.do(rdma.SendWR{Op: rdma.OpSend, Length: 1})); status != 0 {
		return status
	}
	return peer.next().Status
}

func TestContractHandshake(t *testing.T) { testnet.EachFamily(t, testHandshake) }

func testHandshake(t *testing.T, network *testnet.Network) {
	b, u := newBed(t, network), newUser()
	u.data = []byte("hello")
	c := b.dial(u)
	passive := <-b.acceptor.accepted
	requestSize, answerSize := 56, 196
	if network.Profile.OverTCP { // which pads nothing
		requestSize, answerSize = len(u.data), len(u.data)
	}
	if answer := <-u.established; len(passive.data) != requestSize || len(answer) != answerSize || string(bytes.TrimRight(answer, "\x00")) != "hello" {
		t.Errorf("the request has %d bytes, and the answer is %q; want %d, and hello in %d", len(passive.data), answer, requestSize, answerSize)
	}
	<-passive.established
	if passive.link.Remote().Addr() != b.Addr(0) {
		t.Errorf("the request came from %v, want the dialer's address", passive.link.Remote())
	}
	c.Fail(errAbort)
	<-passive.destroyed
	if event, ok := errors.AsType[rdma.CMEvent](passive.failure); !ok || event.Type != rdma.Disconnected {
		t.Errorf("the peer saw %v, want DISCONNECTED", passive.failure)
	}
	if err := b.client.Listen(netip.AddrPortFrom(b.Addr(1), port), rdma.DefaultPath(), b.acceptor); !errors.Is(err, syscall.EADDRINUSE) && !errors.Is(err, syscall.EADDRNOTAVAIL) {
		t.Errorf("a second listener gave %v, want EADDRINUSE or EADDRNOTAVAIL", err)
	}
}

func TestContractRejects(t *testing.T) { testnet.EachFamily(t, testRejects) }

func testRejects(t *testing.T, network *testnet.Network) {
	b := newBed(t, network)
	wants := map[uint16]string{port: "28 true 148 because", port + 1: "8 false 148 "}
	if network.Profile.OverTCP {
		wants = map[uint16]string{port: "-104 true 7 because", port + 1: "-111 false 0 "}
	}
	for to, want := range wants {
		u := newUser()
		u.data = []byte("no")
		b.dialTo(netip.AddrPortFrom(b.Addr(1), to), u)
		<-u.destroyed
		rejected, ok := errors.AsType[*rdma.RejectError](u.failure)
		if !ok || fmt.Sprint(rejected.Reason, rejected.ByApplication(), len(rejected.PrivateData), " ", string(bytes.TrimRight(rejected.PrivateData, "\x00"))) != want {
			t.Errorf("port %d gave %v, want a reject like %q", to, u.failure, want)
		}
	}
}

func TestContractSendsAndFlushes(t *testing.T) { testnet.EachFamily(t, testSendsAndFlushes) }

func testSendsAndFlushes(t *testing.T, network *testnet.Network) {
	a, b := newBed(t, network).connect()
	must(t, b.qp.PostRecv([]rdma.RecvWR{
		{ID: 1, Addr: rdma.Addr(b.memory), Length: 4096, LKey: b.mr.LKey},
		{ID: 2, Addr: rdma.Addr(b.memory[4096:]), Length: 4096, LKey: b.mr.LKey},
	}))
	testnet.Fill(a.memory, 1)
	if status, got := a.do(rdma.SendWR{Op: rdma.OpSend, Length: 1000}), b.next(); status != 0 || got != (rdma.Completion{ID: 1, Length: 1000, QP: b.qp.Number()}) || !bytes.Equal(a.memory[:1000], b.memory[:1000]) {
		t.Errorf("sent with %v, received %+v; want success, and the 1000 bytes in receive 1", status, got)
	}
	b.link.Fail(errAbort)
	if got := b.next(); got.ID != 2 || got.Status != rdma.StatusFlushed {
		t.Errorf("the stop gave %+v, want receive 2 flushed", got)
	}
}

func TestContractAKeyStopsWorkingWhenItsTransferEnds(t *testing.T) {
	testnet.EachFamily(t, testKeyEnds)
}

func testKeyEnds(t *testing.T, network *testnet.Network) {
	for name, expose := range map[string]func(*end, []byte) (key uint32, revoke func()){
		"registration": func(e *end, sink []byte) (uint32, func()) {
			mr, err := e.device.Register(sink, rdma.LocalWrite|rdma.RemoteWrite)
			must(e.t, err)
			return mr.RKey, func() { must(e.t, e.device.Deregister(mr)) }
		},
		"window": func(e *end, sink []byte) (uint32, func()) {
			w, err := e.device.NewWindow()
			must(e.t, err)
			e.t.Cleanup(func() { must(e.t, e.device.FreeWindow(w)) })
			key := w.Next().Key
			bound := e.do(rdma.SendWR{Op: rdma.OpBind, Window: w.Handle, RKey: key, MR: e.mr.Handle, Addr: rdma.Addr(sink), Length: uint32(len(sink))})
			return key, func() {
				if invalidated := e.do(rdma.SendWR{Op: rdma.OpInvalidate, RKey: key}); bound != 0 || invalidated != 0 {
					e.t.Errorf("bind %v, invalidate %v; want both to succeed", bound, invalidated)
				}
			}
		},
	} {
		if name == "window" && network.Profile.NoWindows {
			continue
		}
		t.Run(name, func(t *testing.T) {
			a, b := newBed(t, network).connect()
			sink := b.memory[100:5100]
			key, revoke := expose(b, sink)
			write := rdma.SendWR{Op: rdma.OpWrite, Length: uint32(len(sink)), RemoteAddr: rdma.Addr(sink), RKey: key}
			testnet.Fill(a.memory, 1)
			if status := a.doAndConfirm(write, b); status != 0 || !bytes.Equal(sink, a.memory[:len(sink)]) {
				t.Fatalf("the write gave %v, want it to land", status)
			}
			revoke()
			testnet.Fill(a.memory, 2)
			status := a.do(write)
			if network.Profile.OverTCP { // a WRITE is done once TCP has taken it, so only its target can tell
				<-b.closed
			} else if status != rdmasim.StatusRemoteAccess {
				t.Errorf("the late write gave %v, want a remote access error", status)
			}
			if !bytes.Equal(sink, testnet.Pattern(len(sink), 1)) {
				t.Error("the late write has changed the sink, want it refused")
			}
		})
	}
}

func TestContractAbortedConnects(t *testing.T) { testnet.EachFamily(t, testAbortedConnects) }

func testAbortedConnects(t *testing.T, network *testnet.Network) {
	b := newBed(t, network)
	began, first := time.Now(), newUser()
	// The aborted dials go through all source ports, and on iWARP none can share the bystander's address and port.
	_, err := b.client.Dial(b.Addr(2), netip.AddrPortFrom(b.Addr(1), port), rdma.DefaultPath(), first)
	must(t, err)
	<-first.established
	handshake := min(time.Since(began), 60*time.Millisecond)
	for i := range *aborts {
		u := newUser()
		u.data = fmt.Append(nil, i)
		c := b.dial(u)
		time.Sleep(handshake * time.Duration(i%25) / 20)
		c.Fail(errAbort)
		<-u.destroyed
		if !errors.Is(u.failure, errAbort) {
			t.Fatalf("the cause is %v, want the abort", u.failure)
		}
		if len(u.established) > 0 && string(bytes.TrimRight(<-u.established, "\x00")) != string(u.data) {
			t.Fatal("a dial got another requester's answer, want its own")
		}
	}
	last := newUser()
	last.data = []byte("last")
	b.dial(last)
	<-last.established
	<-b.acceptor.accepted
	for passive := <-b.acceptor.accepted; !bytes.HasPrefix(passive.data, last.data); passive = <-b.acceptor.accepted {
		<-passive.destroyed // unaided
	}
	if isClosed(first.closed) {
		t.Errorf("a bystander failed with %v, want it open", first.failure)
	}
}
