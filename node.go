// Package lnet is a Lustre LNet node in userspace, over RDMA (o2ib) and TCP.
//
// A [Node] moves data with two operations, PUT and GET, between a local buffer
// and one that the target has attached to a portal. [Node.Put] and [Node.Get]
// block; [Node.StartPut] and [Node.StartGet] report to a [Handler]. Any slice
// works as a buffer, and one from [Node.Alloc] is the fastest.
package lnet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/portals"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/internal/worker"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
	"github.com/lnetd/lnetd/rdma"
)

// MTU is the largest payload of a PUT or GET.
const MTU = lnd.MTU

// Process is a NID with a process id.
type Process = lnd.Process

// ConnError says at which stage a connection failed, why, and what to try.
type ConnError = lnd.ConnError

var (
	// ErrClosed is the cause of everything that ends because the node was closed.
	ErrClosed = lnd.ErrClosed
	// ErrAddressInUse says that another node on this host has a NID. [Probe] still works from it.
	ErrAddressInUse = lnd.ErrAddressInUse
	// ErrNoMatch says that the target has no buffer for an exact GET. Other unmatched operations time out.
	ErrNoMatch = lnd.ErrNoMatch
	// ErrNoInterface says that the host lacks an interface or address, for now.
	ErrNoInterface = host.ErrMissing
	// ErrTimeout says that an operation or an attached buffer outlived its timeout.
	ErrTimeout = errors.New("timed out")
	// ErrCanceled is the error of an operation or buffer ended by [Node.Cancel].
	ErrCanceled = errors.New("canceled")
	// ErrOverloaded says that a limit on queued messages or attached buffers was reached.
	ErrOverloaded = errors.New("too much is queued")
)

// flushTime is how long Close waits for messages that are on their way.
const flushTime = time.Second

// Node is an LNet node. It is safe for concurrent use.
type Node struct {
	config     Config
	pid        uint32
	instance   uint64 // tells our wire handles from those of an earlier life
	log        *zap.Logger
	openFabric func() (rdma.Fabric, error)
	observe    lnd.Observer
	regions    rdma.Regions
	loopback   *netIf
	nis        []*netIf      // without loopback
	later      *worker.Queue // runs the handlers of events that no driver brings
	stopWatch  func() error
	background sync.WaitGroup
	closeOnce  sync.Once
	closeErr   error

	// mu is taken before any driver's locks. Nothing under it calls a handler, or sends.
	mu          sync.Mutex
	closed      bool
	quiet       sync.Cond // a message has ended, and the node is closed
	peers       *peers.Table[peerState]
	portals     [portals.Count]portal
	backlog     backlogSize
	messages    pool[message]
	descriptors pool[descriptor]
	clock       clock
	stats       Stats
	pingBuffer  []byte // replaced, never changed: replies may be reading it
}

// New starts a node. It refuses, with [ErrAddressInUse], a NID that the kernel's
// LNet or another program has: peers would drop that node's connections.
func New(config Config, options ...Option) (*Node, error) {
	return newNode(config, lnd.DefaultPID, options)
}

func newNode(config Config, pid uint32, options []Option) (*Node, error) {
	if config.Timeout < 0 {
		return nil, fmt.Errorf("the timeout %v is negative", config.Timeout)
	}
	if err := cmp.Or(config.Tunables, DefaultTunables()).check(); err != nil {
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, 50*time.Second)
	n := &Node{config: config, pid: pid, instance: rand.Uint64() >> 1, log: zap.NewNop(), later: worker.Start()}
	for _, option := range options {
		option(n)
	}
	n.log = n.log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, time.Second, 10, 0)
	}))
	n.quiet.L, n.peers = &n.mu, peers.NewTable(n.newPeerState)
	n.clock.init(n.sweep)
	n.loopback = &netIf{node: n, nid: nid.Loopback()}
	n.loopback.driver = newLoopback(n.loopback)
	// Peers that are quick to connect wait here until all interfaces are known.
	n.mu.Lock()
	err := n.startInterfacesLocked()
	n.closed = err != nil
	n.describeSelfLocked()
	n.mu.Unlock()
	if err != nil {
		return nil, errors.Join(err, n.Close(context.Background()))
	}
	n.watchLinks()
	return n, nil
}

// NIDs returns the node's NIDs, the primary first, without 0@lo.
func (n *Node) NIDs() []nid.NID {
	nids := make([]nid.NID, len(n.nis))
	for i, ni := range n.nis {
		nids[i] = ni.nid
	}
	return nids
}

// Region is zero-copy memory. Any slice of its Bytes may be used as a buffer.
type Region = rdma.Region

// Alloc returns zeroed memory that is registered once, not for each transfer.
// It stays valid until its Free, also after the node has closed.
func (n *Node) Alloc(size int) (*Region, error) { return n.regions.Alloc(size) }

// Close ends all operations and buffers with [ErrClosed], and returns when their
// handlers have run. Responses that are on their way get up to a second, or until
// ctx ends. Handlers must not call it.
func (n *Node) Close(ctx context.Context) error {
	n.closeOnce.Do(func() {
		n.mu.Lock()
		n.closed = true
		for _, d := range n.descriptors.all {
			n.abortLocked(d, ErrClosed)
		}
		n.mu.Unlock()
		ctx, cancel := context.WithTimeout(ctx, flushTime)
		defer cancel()
		n.awaitMessages(ctx)
		if n.stopWatch != nil {
			n.closeErr = n.stopWatch()
		}
		for _, ni := range append([]*netIf{n.loopback}, n.nis...) {
			n.closeErr = errors.Join(n.closeErr, ni.driver.Close())
		}
		n.awaitMessages(context.WithoutCancel(ctx))
		n.background.Wait()
		n.clock.timer.Stop()
		n.later.Close()
	})
	return n.closeErr
}

func (n *Node) awaitMessages(ctx context.Context) {
	defer context.AfterFunc(ctx, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.quiet.Broadcast()
	})()
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.messages.inUse() > 0 && ctx.Err() == nil {
		n.quiet.Wait()
	}
}

func (n *Node) describeSelfLocked() {
	self := wire.Ping{Features: wire.FeatureNIStatus | wire.FeatureNoRouting, PID: n.pid, Sequence: 1}
	if !n.config.Transient {
		self.Features |= wire.FeatureMultiRail | wire.FeatureDiscovery
	}
	for _, ni := range n.nis {
		self.NIs = append(self.NIs, wire.PingNI{NID: ni.nid, Up: ni.downLocked() == nil})
	}
	n.pingBuffer = self.Bytes()
}

// pool recycles objects, and lists them all for the sweep.
type pool[T message | descriptor] struct{ all, free []*T }

func (p *pool[T]) inUse() int { return len(p.all) - len(p.free) }

// get returns a recycled object, or a zero one at the end of all.
func (p *pool[T]) get() (object *T, fresh bool) {
	if n := len(p.free); n > 0 {
		object, p.free = p.free[n-1], p.free[:n-1]
		return object, false
	}
	object = new(T)
	p.all = append(p.all, object)
	return object, true
}

func (p *pool[T]) put(object *T) { p.free = append(p.free, object) }
