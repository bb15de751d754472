// Package lnet is a Lustre LNet node in userspace, over RDMA (o2ib) and TCP.
//
// A [Node] moves data with two operations, PUT and GET, between a local buffer
// and one that the target has attached to a portal. [Node.Put] and [Node.Get]
// block; [Node.StartPut] and [Node.StartGet] report to a [Handler]. Any slice
// works as a buffer, and one from [Node.Alloc] is the fastest.
//
// # Paths and failures
//
// Traffic to a Multi-Rail peer spreads over all its rails, and goes through
// gateways to other nets. When a path fails, a message that surely was not
// delivered is resent on another. One that may have been is resent only if its
// sender has marked it Repeatable, and otherwise fails with [ErrUncertain]:
// LNet cannot detect duplicates. Messages may overtake each other.
package lnet

import (
	"context"
	"errors"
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
	// ErrAddressInUse says that another node on this host has a NID. A [Prober] and [NewUserProcess] still work from it.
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
	// ErrUncertain is part of the error of a PUT or GET that may have reached its target.
	// One that fails without it surely has not, and has had no effect there.
	ErrUncertain = errors.New("the message may have been delivered")
	// ErrPathLost is part of a [*ConnError] while another path to the peer works, so that trying again is worthwhile.
	ErrPathLost = errors.New("a path was lost")
)

// flushTime is how long Close waits for messages that are on their way.
const flushTime = time.Second

// Node is an LNet node. It is safe for concurrent use.
type Node struct {
	pid        uint32
	partitions int
	instance   uint64    // tells our wire handles from those of an earlier life
	epoch      time.Time // set if operations are timed
	log        *zap.Logger
	openFabric func() (rdma.Fabric, error)
	observe    lnd.Observer
	regions    rdma.Regions
	loopback   *netIf
	later      *worker.Queue   // runs the handlers of events that no driver brings
	life       context.Context // ends when Close begins
	endLife    context.CancelCauseFunc
	background sync.WaitGroup

	// changing is held through a change of the configuration, or Close. It is taken before mu.
	changing  sync.Mutex
	stopWatch func() error
	closeErr  error

	// mu is taken before any driver's locks. Nothing under it calls a handler, or sends.
	mu                         sync.Mutex
	config                     Config
	nis                        []*netIf // without loopback; replaced, never changed
	layout                     uint32   // grows when interfaces or rules may have changed
	closed                     bool
	quiet                      sync.Cond // a message has ended, and the node is closed
	peers                      *peers.Table[peerState]
	gateways                   map[nid.NID]*gateway
	routes                     map[nid.Net][]*route
	routeList                  []*route
	pools                      [poolCount]bufferPool
	faults                     []*fault
	turns                      uint64 // counts choices of a link
	rehoming                   bool
	portals                    [portals.Count]portal
	backlog                    backlogSize
	messages                   pool[message]
	descriptors                pool[descriptor]
	clock                      clock
	stats                      Stats
	putLatencies, getLatencies Latencies
	self                       wire.Ping
	pingBuffer                 []byte // replaced, never changed: replies may be reading it
}

// New starts a node. It refuses, with [ErrAddressInUse], a NID that the kernel's
// LNet or another program has: peers would drop that node's connections.
func New(config Config, options ...Option) (*Node, error) {
	return newNode(config, lnd.DefaultPID, options)
}

func newNode(config Config, pid uint32, options []Option) (*Node, error) {
	n := &Node{pid: pid, instance: rand.Uint64() >> 1, log: zap.NewNop(), later: worker.Start()}
	n.life, n.endLife = context.WithCancelCause(context.Background())
	for _, option := range options {
		option(n)
	}
	n.log = n.log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, time.Second, 10, 0)
	}))
	n.quiet.L, n.peers = &n.mu, peers.NewTable(setUpPeer)
	n.clock.init(n.sweep)
	n.loopback = &netIf{node: n, nid: nid.Loopback(), priorities: Priorities{-1, -1}}
	n.loopback.driver = newLoopback(n.loopback)
	n.changing.Lock()
	err := n.apply(config)
	n.changing.Unlock()
	if err != nil {
		return nil, errors.Join(err, n.Close(context.Background()))
	}
	return n, nil
}

// NIDs returns the node's NIDs, the primary first, without 0@lo.
func (n *Node) NIDs() []nid.NID {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.nidsLocked()
}

func (n *Node) nidsLocked() []nid.NID {
	nids := make([]nid.NID, len(n.nis))
	for i, ni := range n.nis {
		nids[i] = ni.nid
	}
	return nids
}

// reportLater logs an error that nobody waits for, if there is one, clear of the caller's locks.
func (n *Node) reportLater(what string, err error) {
	if err != nil {
		n.later.Post(func() { n.log.Warn(what, zap.Error(err)) })
	}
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
	n.changing.Lock()
	defer n.changing.Unlock()
	if n.life.Err() != nil {
		return n.closeErr
	}
	n.mu.Lock()
	n.closed = true
	n.endLife(ErrClosed)
	for _, d := range n.descriptors.all {
		n.abortLocked(d, ErrClosed)
	}
	for l := range n.everyLinkLocked() {
		l.standby.stop()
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
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closeErr = errors.Join(n.closeErr, n.trimPoolsLocked())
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
