package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// ringSize is more than the messages that one flow has in a driver at once.
const ringSize = 256

// address returns the NID of a host, numbered from 1, on the net o2ib<net>.
func address(net, host int) nid.NID {
	addr := netip.AddrFrom4([4]byte{10, byte(net), byte(host >> 8), byte(host)})
	return nid.FromAddr(addr, nid.Net{Type: nid.O2IB, Num: uint16(net)})
}

func hostNumber(id nid.NID) int { return int(uint16(id.Short())) }

func process(id nid.NID) lnet.Process { return lnet.Process{NID: id, PID: wire.DefaultPID} }

// inert is the part of a driver that the benchmark has no use for.
type inert struct{}

func (inert) Recall(*lnd.Message) bool            { return false }
func (inert) Pending(wire.Process) *lnd.ConnError { return nil }
func (inert) Reset(wire.Process, error)           {}
func (inert) Resume(wire.Process)                 {}
func (inert) Tune(int, time.Duration)             {}
func (inert) Connections() []lnd.Connection       { return nil }

// freeDriver is a driver that costs next to nothing, and has no lock and no goroutine. Send
// puts a message in its connection's ring, and the goroutine of the flow takes it from there.
type freeDriver struct {
	inert
	host   lnd.Host
	self   lnet.Process
	peers  [1 << 15][]*connection // by host number; complete before traffic begins
	closed atomic.Bool
}

// connection is one end of a connection. Any goroutine may send on it, and one takes what was sent.
type connection struct {
	_          cpu.CacheLinePad
	self, peer lnet.Process
	inbox      lnd.Receiver
	partition  int
	header     wire.Header // of the message that is arriving
	arrival    lnd.Arrival

	// isShared lets several goroutines take. They then use mu, which stands for a real driver's lock, and is not recorded.
	isShared bool
	mu       sync.Mutex

	ring [ringSize]atomic.Pointer[lnd.Message]
	tail atomic.Uint32
	head uint32
	_    cpu.CacheLinePad
}

func (d *freeDriver) Send(m *lnd.Message, _ *lnd.Batch) error {
	if d.closed.Load() {
		return lnd.ErrClosed
	}
	conns := d.peers[hostNumber(m.Hop.NID)]
	// Only a node's first peer has several connections here, so its nth lies in partition n.
	c := conns[0]
	if m.Partition < len(conns) {
		c = conns[m.Partition]
	}
	if c.isShared {
		c.mu.Lock()
		defer c.mu.Unlock()
	}
	if !c.ring[c.tail.Add(1)%ringSize].CompareAndSwap(nil, m) {
		panic("a connection's ring is full")
	}
	return nil
}

func (d *freeDriver) Close() error {
	d.closed.Store(true)
	for _, conns := range d.peers {
		for _, c := range conns {
			for m := c.take(); m != nil; m = c.take() {
				m.Owner.Done(lnd.Result{Err: lnd.ErrClosed, Unsent: true}, nil)
			}
		}
	}
	return nil
}

// take returns the next message that the node has sent, or nil.
func (c *connection) take() *lnd.Message {
	slot := &c.ring[(c.head+1)%ringSize]
	m := slot.Load()
	if m != nil {
		slot.Store(nil)
		c.head++
	}
	return m
}

func (c *connection) takeShared() *lnd.Message {
	if !c.isShared {
		return c.take()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.take()
}

// deliver has the node receive c.header and a payload.
func (c *connection) deliver(payload []byte) {
	c.arrival.Payload = payload
	m, err := c.inbox.Receive(&c.arrival)
	check(err)
	if m == nil {
		return
	}
	if m.Parked.Load() {
		check(errors.New("the router has run out of buffers"))
	}
	copy(m.Data, payload)
	m.Owner.Done(lnd.Result{}, nil)
}

// discard completes all that the node has sent, and returns the number of messages.
func (c *connection) discard() (messages int) {
	for m := c.takeShared(); m != nil; m = c.takeShared() {
		m.Owner.Done(lnd.Result{}, nil)
		messages++
	}
	return messages
}

// carry delivers all that the node has sent to the connection's other end, and returns the number of messages.
func (c *connection) carry(to *connection) (messages int) {
	for m := c.take(); m != nil; m = c.take() {
		to.header = m.Header
		to.deliver(m.Data[:m.Header.Length])
		m.Owner.Done(lnd.Result{}, nil)
		messages++
	}
	return messages
}

// freeNode is a node whose interfaces have a [freeDriver] each.
type freeNode struct {
	*lnet.Node
	drivers map[nid.Net]*freeDriver
}

func newFreeNode(config lnet.Config, partitions int) *freeNode {
	n := &freeNode{drivers: map[nid.Net]*freeDriver{}}
	n.Node = newNodeOn(config, partitions, func(id nid.NID, host lnd.Host) lnd.Driver {
		n.drivers[id.Net()] = &freeDriver{host: host, self: process(id)}
		return n.drivers[id.Net()]
	})
	return n
}

// connect opens one more connection to a peer.
func (n *freeNode) connect(peer nid.NID) *connection {
	d := n.drivers[peer.Net()]
	conns := &d.peers[hostNumber(peer)]
	c := &connection{self: d.self, peer: process(peer)}
	c.arrival = lnd.Arrival{From: c.peer, Header: &c.header, Whole: true}
	c.partition, c.inbox = d.host.Place(c.peer, len(*conns))
	*conns = append(*conns, c)
	d.host.Connected(c.peer, 1)
	return c
}

// newNodeOn starts a node on drivers of the benchmark's own. Their peers answer no ping, so it does not discover them.
func newNodeOn(config lnet.Config, partitions int, open func(nid.NID, lnd.Host) lnd.Driver) *lnet.Node {
	config.Tunables = lnet.DefaultTunables()
	config.Tunables.Discovery = false
	drivers := func(e *netif.Env) {
		e.NewDriver = func(id nid.NID, host lnd.Host) (lnd.Driver, error) { return open(id, host), nil }
	}
	return must(lnet.New(config, lnet.WithPartitions(partitions), drivers))
}

// closeNow closes a node without waiting for the messages that are on their way.
func closeNow(node *lnet.Node) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	if drops := node.Stats().Drops; drops[lnet.DropNoMatch]+drops[lnet.DropInTransit]+drops[lnet.DropNoRoom] > 0 {
		check(fmt.Errorf("the node has dropped messages: %v", drops))
	}
	check(node.Close(ctx))
}
