package o2ib_test

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/rdma"
)

var must = testnet.Must

// bed is a node at address 1, and scripted kernels at address 0.
type bed struct {
	*testnet.Network
	t       *testing.T
	node    *lnet.Node
	manager *conn.Manager
	fetched chan lnet.Event

	rejects  [][]byte // the answers to the node's first requests
	requests int
	agreed   uint16     // the depth with which to accept, if not the one asked
	accepted chan *peer // the first connection that the node has dialed
}

func run(t *testing.T, name string, test func(*testing.T, *bed), changes ...func(*lnet.Config)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b := &bed{Network: testnet.Simulated(t, 1, 3), t: t, fetched: make(chan lnet.Event, 1), accepted: make(chan *peer, 1)}
			b.node = b.Start(t, 1, append(changes, func(c *lnet.Config) { c.Transient = true })...) // so that it sends no discovery
			fabric, err := b.Open()
			must(t, err)
			b.manager = conn.NewManager(fabric, conn.Config{})
			t.Cleanup(func() { must(t, b.manager.Close()) })
			test(t, b)
		})
	})
}

const peerBuffers = 32

// peer is one connection of a scripted kernel. It never posts a buffer again.
type peer struct {
	bed     *bed
	hello   wire.IBMessage
	cq      rdma.CQ
	qp      rdma.QP
	mr      rdma.MR
	memory  []byte
	sink    []byte
	failure error
}

func (p *peer) Prepare(c *conn.Conn) (_ []byte, err error) {
	p.memory = make([]byte, 2*peerBuffers*wire.IBMessageSize)
	p.sink = p.memory[(peerBuffers+1)*wire.IBMessageSize:][:300*200]
	device := c.Device()
	p.mr, _ = device.Register(p.memory, rdma.LocalWrite|rdma.RemoteWrite)
	p.cq, _ = device.NewCQ(1024, 0)
	device.OnClose(func() error { return errors.Join(p.cq.Destroy(), device.Deregister(p.mr)) })
	return p.hello.Bytes(), nil
}

func (p *peer) Build(c *conn.Conn) (err error) {
	p.qp, err = c.NewQP(rdma.QPConfig{CQ: p.cq, Sends: 256, Receives: peerBuffers})
	for i := 0; i < peerBuffers && err == nil; i++ {
		err = p.qp.PostRecv([]rdma.RecvWR{{ID: uint64(i), Addr: rdma.Addr(p.buffer(i)), Length: wire.IBMessageSize, LKey: p.mr.LKey}})
	}
	return err
}

func (p *peer) buffer(i int) []byte { return p.memory[i*wire.IBMessageSize:][:wire.IBMessageSize] }

func (p *peer) Established(_ *conn.Conn, privateData []byte) {
	var ack wire.IBMessage
	if ack.Parse(privateData) == nil {
		p.hello.Dst = ack.Src
	}
}

func (p *peer) Closed(_ *conn.Conn, f *conn.Failure) { p.failure = f }
func (p *peer) Destroyed(*conn.Conn)                 {}

func (b *bed) dial(changes ...func(*wire.IBMessage)) *peer {
	p := &peer{bed: b, hello: wire.IBMessage{
		Version: wire.IBVersion, Type: wire.ConnReq, Src: wire.IBEnd{NID: b.NID(0), Incarnation: 9}, Dst: wire.IBEnd{NID: b.NID(1)},
		Limits: wire.IBLimits{Depth: 8, Fragments: wire.IBMaxFragments, MessageSize: wire.IBMessageSize},
	}}
	for _, change := range changes {
		change(&p.hello)
	}
	_, err := b.manager.Dial(b.Addr(0), netip.AddrPortFrom(b.Addr(1), o2ib.DefaultPort), rdma.DefaultPath(), p)
	must(b.t, err)
	synctest.Wait()
	return p
}

func (b *bed) Accept(_ *conn.Conn, privateData []byte) (conn.Handler, []byte) {
	b.requests++
	if b.requests <= len(b.rejects) {
		return nil, b.rejects[b.requests-1]
	}
	p := &peer{bed: b}
	if p.hello.Parse(privateData) != nil {
		return nil, nil
	}
	p.hello.Type, p.hello.Dst, p.hello.Src = wire.ConnAck, p.hello.Src, wire.IBEnd{NID: b.NID(0), Incarnation: 9}
	p.hello.Limits.Depth = cmp.Or(b.agreed, p.hello.Limits.Depth)
	select {
	case b.accepted <- p:
	default:
	}
	return p, nil
}

func (b *bed) Refusal(error) []byte { return nil }
func (b *bed) Stopped(error)        {}

func (p *peer) post(wr rdma.SendWR) {
	wr.LKey = p.mr.LKey
	must(p.bed.t, p.qp.PostSend([]rdma.SendWR{wr}))
	synctest.Wait()
}

func (p *peer) send(m wire.IBMessage, damages ...func([]byte)) {
	m.Version, m.Src, m.Dst = wire.IBVersion, p.hello.Src, p.hello.Dst
	m.Header.Src, m.Header.Dst = wire.Process{NID: m.Src.NID, PID: wire.DefaultPID}, wire.Process{NID: m.Dst.NID}
	b := p.buffer(peerBuffers)
	length := m.Put(b)
	for _, damage := range damages {
		damage(b)
	}
	p.post(rdma.SendWR{Op: rdma.OpSend, Addr: rdma.Addr(b), Length: uint32(length)})
}

// write sends the start of the sink to where a request points.
func (p *peer) write(request *wire.IBMessage, length uint32) {
	p.post(rdma.SendWR{Op: rdma.OpWrite, Addr: rdma.Addr(p.sink), Length: length, RemoteAddr: request.Fragments[0].Addr, RKey: request.Key})
}

func (p *peer) next() *wire.IBMessage {
	var wcs [1]rdma.Completion
	const patience = 10 * time.Minute
	defer time.AfterFunc(patience, p.cq.Wake).Stop()
	began, n := time.Now(), 0
	must(p.bed.t, p.cq.Watch(func() bool {
		n, _ = p.cq.Poll(wcs[:])
		return n == 0 && time.Since(began) < patience
	}))
	if n == 0 {
		p.bed.t.Fatalf("nothing has come in %v, want a message", patience)
	}
	m := new(wire.IBMessage)
	must(p.bed.t, m.Parse(slices.Clone(p.buffer(int(wcs[0].ID))[:wcs[0].Length])))
	return m
}

// awaitGet has the node fetch size bytes, and returns its GET_REQ.
func (p *peer) awaitGet(size int) *wire.IBMessage {
	b := p.bed
	_, err := b.node.StartGet(lnet.Target{NID: b.NID(0), Portal: 1}, testnet.Alloc(b.t, b.node, size), lnet.GetOptions{Exact: true}, func(e lnet.Event) { b.fetched <- e })
	must(b.t, err)
	return p.next()
}
