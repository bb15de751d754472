package lnet_test

import (
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/rdma"
)

const crowdBuffers = 256

// crowd stands for any number of peers, which acknowledge every small PUT. It has one goroutine and next to
// nothing for each peer, so that what grows with their number is the node's. Whole nodes would cost more than it.
type crowd struct {
	tb     testing.TB
	memory []byte
	mr     rdma.MR
	cq     rdma.CQ
	srq    rdma.SRQ

	mu          sync.Mutex
	pairs       []rdma.QP // by number
	completions [64]rdma.Completion
	send        [1]rdma.SendWR
	repost      [1]rdma.RecvWR
}

// newCrowd answers for all addresses of the network but the first.
func newCrowd(tb testing.TB, network *testnet.Network, peers int) {
	tb.Helper()
	for i := 2; i <= peers; i++ {
		network.Sim.MoveAddress(network.Addr(i), network.Addr(1))
	}
	fabric, err := network.Open()
	must(tb, err)
	manager := conn.NewManager(fabric, conn.Config{})
	must(tb, manager.Listen(netip.AddrPortFrom(netip.IPv4Unspecified(), o2ib.DefaultPort), &crowd{tb: tb}))
	tb.Cleanup(func() { must(tb, manager.Close()) })
}

func (c *crowd) buffer(i uint64) []byte { return c.memory[i*wire.IBMessageSize:][:wire.IBMessageSize] }

func (c *crowd) receive(i uint64) rdma.RecvWR {
	return rdma.RecvWR{ID: i, Addr: rdma.Addr(c.buffer(i)), Length: wire.IBMessageSize, LKey: c.mr.LKey}
}

func (c *crowd) start(device *conn.Device) (err error) {
	var errs [3]error
	c.memory = make([]byte, crowdBuffers*wire.IBMessageSize)
	c.mr, errs[0] = device.Register(c.memory, rdma.LocalWrite)
	c.cq, errs[1] = device.NewCQ(device.Info().MaxCQEntries)
	c.srq, errs[2] = device.NewSRQ(crowdBuffers)
	err = errors.Join(errs[:]...)
	for i := uint64(0); i < crowdBuffers && err == nil; i++ {
		err = c.srq.PostRecv([]rdma.RecvWR{c.receive(i)})
	}
	var stopping atomic.Bool
	ended := make(chan error)
	go func() { ended <- c.cq.Watch(func() bool { return c.answer() && !stopping.Load() }) }()
	device.OnClose(func() error {
		stopping.Store(true)
		c.cq.Wake()
		return errors.Join(<-ended, c.srq.Destroy(), c.cq.Destroy(), device.Deregister(c.mr))
	})
	return err
}

func (c *crowd) answer() bool {
	var m wire.IBMessage
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		n, err := c.cq.Poll(c.completions[:])
		for _, wc := range c.completions[:n] {
			buffer, qp := c.buffer(wc.ID%crowdBuffers), c.pairs[wc.QP]
			if wc.ID >= crowdBuffers || wc.Status != 0 || qp == nil || m.Parse(buffer[:wc.Length]) != nil || m.Type != wire.Immediate {
				c.repost[0] = c.receive(wc.ID % crowdBuffers)
				err = errors.Join(err, c.srq.PostRecv(c.repost[:]))
				continue
			}
			// The ACK keeps the PUT's buffer until it has gone, since it may have to wait for a shared receive.
			h := &m.Header
			m.Src, m.Dst, m.Credits, m.Payload = m.Dst, m.Src, 1, nil
			h.Src, h.Dst, h.Type, h.Count, h.Length = h.Dst, h.Src, lnd.Ack, h.Length, 0
			c.send[0] = rdma.SendWR{ID: crowdBuffers + wc.ID, Op: rdma.OpSend, Signal: true, Addr: rdma.Addr(buffer), Length: uint32(m.Put(buffer)), LKey: c.mr.LKey}
			err = errors.Join(err, qp.PostSend(c.send[:]))
		}
		if err != nil {
			c.tb.Error(err)
		}
		if n == 0 || err != nil {
			return err == nil
		}
	}
}

func (c *crowd) Accept(_ *conn.Conn, privateData []byte) (conn.Handler, []byte) {
	var hello wire.IBMessage
	if hello.Parse(privateData) != nil {
		return nil, nil
	}
	hello.Type, hello.Src, hello.Dst = wire.ConnAck, wire.IBEnd{NID: hello.Dst.NID, Stamp: 1}, hello.Src
	return &member{crowd: c, hello: hello.Bytes()}, nil
}

func (*crowd) Refusal(error) []byte { return nil }
func (*crowd) Stopped(error)        {}

// member is one connection of a crowd.
type member struct {
	*crowd
	hello []byte
	qp    rdma.QP
}

func (m *member) Prepare(c *conn.Conn) (_ []byte, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cq == nil {
		if err := m.start(c.Device()); err != nil {
			return nil, err
		}
	}
	if m.qp, err = c.NewQP(rdma.QPConfig{CQ: m.cq, SRQ: m.srq, Sends: crowdBuffers}); err == nil {
		m.pairs = append(m.pairs, make([]rdma.QP, max(int(m.qp.Number())+1-len(m.pairs), 0))...)
		m.pairs[m.qp.Number()] = m.qp
	}
	return m.hello, err
}

func (m *member) Closed(*conn.Conn, *conn.Failure) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.qp != nil {
		m.pairs[m.qp.Number()] = nil
	}
}

func (*member) Established(*conn.Conn, []byte) {}
func (*member) Destroyed(*conn.Conn)           {}
