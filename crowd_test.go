package lnet_test

import (
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/lnetd/lnetd/conn"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/rdma"
)

// crowdBuffers is how many receive buffers a crowd has, and how many send buffers follow them.
// A work request's id is the index of its buffer.
const crowdBuffers = 256

// crowd stands for any number of peers, which make and acknowledge small PUTs. It has one goroutine, and little
// state for each peer, so that any cost that grows with the number of peers belongs to the node under test.
type crowd struct {
	tb     testing.TB
	memory []byte
	mr     rdma.MR
	cq     rdma.CQ
	srq    rdma.SRQ

	mu          sync.Mutex
	members     []member
	byPair      []int32 // the index of each queue pair's member
	completions [64]rdma.Completion
	idle        []uint64 // send buffers
	sendWR      [1]rdma.SendWR
	reposts     []rdma.RecvWR

	// The PUTs that the crowd is making.
	put                 wire.IBMessage
	asked, acked, count int
	done                chan struct{}
}

// member is one connection of a crowd.
type member struct {
	qp   rdma.QP // nil once it has closed
	nid  nid.NID
	owed uint8 // credits to return
}

// newCrowd answers for all addresses of the network but the first.
func newCrowd(tb testing.TB, network *testnet.Network, peers int) *crowd {
	tb.Helper()
	for i := 2; i <= peers; i++ {
		network.Sim.MoveAddress(network.Addr(i), network.Addr(1))
	}
	fabric, err := network.Open()
	must(tb, err)
	manager := conn.NewManager(fabric, conn.Config{})
	c := &crowd{tb: tb}
	must(tb, manager.Listen(netip.AddrPortFrom(netip.IPv4Unspecified(), o2ib.DefaultPort), rdma.DefaultPath(), c))
	tb.Cleanup(func() { must(tb, manager.Close()) })
	return c
}

func (c *crowd) buffer(i uint64) []byte { return c.memory[i*wire.IBMessageSize:][:wire.IBMessageSize] }

func (c *crowd) receive(i uint64) rdma.RecvWR {
	return rdma.RecvWR{ID: i, Addr: rdma.Addr(c.buffer(i)), Length: wire.IBMessageSize, LKey: c.mr.LKey}
}

func (c *crowd) start(device *conn.Device) (err error) {
	var errs [3]error
	c.memory = make([]byte, 2*crowdBuffers*wire.IBMessageSize)
	c.mr, errs[0] = device.Register(c.memory, rdma.LocalWrite)
	c.cq, errs[1] = device.NewCQ(device.Info().MaxCQEntries, 0)
	c.srq, errs[2] = device.NewSRQ(crowdBuffers)
	err = errors.Join(errs[:]...)
	for i := uint64(0); i < crowdBuffers && err == nil; i++ {
		c.idle = append(c.idle, crowdBuffers+i)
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
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		n, err := c.cq.Poll(c.completions[:])
		c.reposts = c.reposts[:0]
		for _, wc := range c.completions[:n] {
			if wc.ID >= crowdBuffers {
				c.idle = append(c.idle, wc.ID)
				continue
			}
			if from := &c.members[c.byPair[wc.QP]]; wc.Status == 0 && from.qp != nil {
				err = errors.Join(err, c.received(from, c.buffer(wc.ID)[:wc.Length]))
			}
			c.reposts = append(c.reposts, c.receive(wc.ID))
		}
		if len(c.reposts) > 0 {
			err = errors.Join(err, c.srq.PostRecv(c.reposts))
		}
		if err != nil {
			c.tb.Error(err)
		}
		if n == 0 || err != nil {
			return err == nil
		}
	}
}

func (c *crowd) received(from *member, b []byte) error {
	var m wire.IBMessage
	if err := m.Parse(b); err != nil || m.Type != wire.Immediate {
		return err
	}
	from.owed++
	if h := &m.Header; h.Type == wire.Put {
		m.Src, m.Dst, m.Payload = m.Dst, m.Src, nil
		h.Src, h.Dst, h.Type, h.Count, h.Length = h.Dst, h.Src, wire.Ack, h.Length, 0
		return c.send(from, &m)
	}
	c.acked++
	if c.acked == c.count {
		close(c.done)
	}
	return c.askNext()
}

func (c *crowd) send(from *member, m *wire.IBMessage) error {
	id := c.idle[len(c.idle)-1]
	c.idle = c.idle[:len(c.idle)-1]
	m.Credits = from.owed
	from.owed = 0
	buffer := c.buffer(id)
	c.sendWR[0] = rdma.SendWR{ID: id, Op: rdma.OpSend, Signal: true, Addr: rdma.Addr(buffer), Length: uint32(m.Put(buffer)), LKey: c.mr.LKey}
	return from.qp.PostSend(c.sendWR[:])
}

// ask makes count acknowledged PUTs to the node that has connected, inFlight at a time, from the members in turn.
func (c *crowd) ask(inFlight, count int, data []byte) {
	c.tb.Helper()
	done := make(chan struct{})
	c.mu.Lock()
	c.asked, c.acked, c.count, c.done = 0, 0, count, done
	c.put.Payload, c.put.Header.Length = data, uint32(len(data))
	var err error
	for range inFlight {
		err = errors.Join(err, c.askNext())
	}
	c.mu.Unlock()
	must(c.tb, err)
	<-done
}

func (c *crowd) askNext() error {
	if c.asked == c.count {
		return nil
	}
	from := &c.members[c.asked%len(c.members)]
	c.asked++
	c.put.Src.NID, c.put.Header.Src.NID = from.nid, from.nid
	return c.send(from, &c.put)
}

func (c *crowd) Accept(_ *conn.Conn, privateData []byte) (conn.Handler, []byte) {
	var hello wire.IBMessage
	if hello.Parse(privateData) != nil {
		return nil, nil
	}
	hello.Type, hello.Src, hello.Dst = wire.ConnAck, wire.IBEnd{NID: hello.Dst.NID, Incarnation: 1}, hello.Src
	return &joiner{crowd: c, hello: hello, index: -1}, nil
}

func (*crowd) Refusal(error) []byte { return nil }
func (*crowd) Stopped(error)        {}

// joiner makes a connection a member.
type joiner struct {
	*crowd
	hello wire.IBMessage
	index int
}

func (j *joiner) Prepare(c *conn.Conn) ([]byte, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.cq == nil {
		if err := j.start(c.Device()); err != nil {
			return nil, err
		}
		j.put = wire.IBMessage{Version: wire.IBVersion, Type: wire.Immediate, Src: j.hello.Src, Dst: j.hello.Dst, Header: wire.Header{
			Type: wire.Put, Portal: testnet.Portal, Src: wire.Process{PID: wire.DefaultPID}, Dst: wire.Process{NID: j.hello.Dst.NID, PID: wire.DefaultPID},
		}}
	}
	return j.hello.Bytes(), nil
}

func (j *joiner) Build(c *conn.Conn) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	qp, err := c.NewQP(rdma.QPConfig{CQ: j.cq, SRQ: j.srq, Sends: crowdBuffers})
	if err != nil {
		return err
	}
	j.index = len(j.members)
	j.members = append(j.members, member{qp: qp, nid: j.hello.Src.NID})
	j.byPair = append(j.byPair, make([]int32, max(int(qp.Number())+1-len(j.byPair), 0))...)
	j.byPair[qp.Number()] = int32(j.index)
	return nil
}

func (j *joiner) Closed(*conn.Conn, *conn.Failure) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.index >= 0 {
		j.members[j.index].qp = nil
	}
}

func (*joiner) Established(*conn.Conn, []byte) {}
func (*joiner) Destroyed(*conn.Conn)           {}
