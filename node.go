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
//
// # Partitions
//
// A node spreads its work over partitions, by default one for each core. Each peer NID has a home
// partition, and with [Interface.ConnsPerPeer] its further connections lie in further ones. Each event
// names a partition. The handlers of one partition run one at a time, and those of different ones at the same time.
package lnet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/core/netif"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/internal/driver/spin"
	"github.com/lnetd/lnetd/internal/host"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// MTU is the largest payload of a PUT or GET.
const MTU = wire.MTU

// Process is a NID with a process id.
type Process = wire.Process

// ConnError says at which stage a connection failed, why, and what to try.
type ConnError = lnd.ConnError

var (
	// ErrClosed is the cause of everything that ends because the node was closed.
	ErrClosed = lnd.ErrClosed
	// ErrAddressInUse says that another node on this host has a NID. A [Prober] and [NewUserProcess] still work from it.
	ErrAddressInUse = lnd.ErrAddressInUse
	// ErrNoMatch says that the target has no buffer for an exact GET. A stock node says so only over
	// o2ib and without a router. Otherwise an unmatched operation times out.
	ErrNoMatch = lnd.ErrNoMatch
	// ErrTruncated says that the target has stored only part of an acknowledged PUT, or had too few bytes for an exact GET.
	ErrTruncated = lnd.ErrTruncated
	// ErrNoInterface says that the host lacks an interface or address, for now.
	ErrNoInterface = host.ErrMissing
	// ErrTimeout says that an operation or an attached buffer outlived its timeout.
	ErrTimeout = engine.ErrTimeout
	// ErrCanceled is the error of an operation or buffer ended by [Node.Cancel].
	ErrCanceled = engine.ErrCanceled
	// ErrOverloaded says that a limit on queued messages or attached buffers was reached.
	ErrOverloaded = engine.ErrOverloaded
	// ErrUncertain is part of the error of a PUT or GET that may have reached its target.
	// One that fails without it surely has not, and has had no effect there.
	ErrUncertain = engine.ErrUncertain
	// ErrPathLost is part of a [*ConnError] while another path to the peer works, so that trying again is worthwhile.
	ErrPathLost = engine.ErrPathLost
)

// flushTime is how long Close waits for messages that are on their way.
const flushTime = time.Second

// MaxPartitions is the most partitions that a node can have.
const MaxPartitions = 1024

// Partition names one of a node's partitions, from 1 to [Node.Partitions]. 0 names none.
type Partition = engine.PartitionID

// monitorAccess keeps the name of Node's embedded field unexported.
type monitorAccess = monitor.Access

// Node is an LNet node. It is safe for concurrent use.
type Node struct {
	monitorAccess
	env      netif.Env // set by options
	engine   *engine.Engine
	monitor  *monitor.Monitor
	nis      *netif.Manager
	settings atomic.Pointer[Config] // in force, without Peers

	// changing is held through a change of the configuration, or Close. No message needs it.
	changing sync.Mutex
	closed   bool
	closeErr error
}

// New starts a node. It refuses, with [ErrAddressInUse], a NID that the kernel's
// LNet or another program has: peers would drop that node's connections.
func New(config Config, options ...Option) (*Node, error) {
	return newNode(config, wire.DefaultPID, options)
}

func newNode(config Config, pid uint32, options []Option) (*Node, error) {
	n := &Node{env: netif.Env{Config: engine.Config{PID: pid, World: sched.Real{}, Regions: new(pinned.Regions)}, Log: zap.NewNop()}}
	for _, option := range options {
		option(&n.env)
	}
	if count := n.env.Partitions; count < 0 || count > MaxPartitions {
		return nil, fmt.Errorf("%d partitions: choose 1 to %d", count, MaxPartitions)
	}
	n.env.Partitions = cmp.Or(n.env.Partitions, min(runtime.GOMAXPROCS(0), MaxPartitions))
	if n.env.Log.Core() != zapcore.NewNopCore() { // a sampler's counters take 448 KiB
		n.env.Log = n.env.Log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
			return zapcore.NewSamplerWithOptions(core, time.Second, 10, 0)
		}))
	}
	n.monitor = monitor.New(n.env.Config, n.env.Log)
	n.engine = n.monitor.Engine
	n.monitorAccess = n.monitor.Access()
	n.nis = netif.NewManager(n.env, n.monitor)
	if err := n.apply(config, true); err != nil {
		return nil, errors.Join(err, n.Close(context.Background()))
	}
	return n, nil
}

// NIDs returns the node's NIDs, the primary first, without 0@lo.
func (n *Node) NIDs() []nid.NID { return n.engine.Topology().NIDs() }

// Allows reports whether [Config.Allow] admits a NID. Services that act for a
// peer use it to limit where they can be made to send.
func (n *Node) Allows(id nid.NID) bool { return n.engine.Topology().Allows(id) }

// Source returns the local NID from which a request to a NID would be sent now.
func (n *Node) Source(to nid.NID) (nid.NID, error) {
	path, err := n.pathTo(to)
	return path.From, err
}

func (n *Node) pathTo(to nid.NID) (paths.Path, error) {
	if path, err := n.engine.Choose(paths.Request{To: to, Exact: true, AnySource: true}); err == nil {
		return path, nil
	}
	return n.engine.Choose(paths.Request{To: to, AnySource: true})
}

// Partitions returns the number of partitions.
func (n *Node) Partitions() int { return n.engine.Partitions() }

// PollsBusily reports whether the node has [WithBusyPoll], and a core to spare for it.
func (n *Node) PollsBusily() bool { return spin.CoresIf(n.env.BusyPoll) != nil }

// PartitionsOf returns the partitions that carry traffic to a NID now: one for
// each connection, up to [Node.Partitions]. It is empty if there is no path.
func (n *Node) PartitionsOf(to nid.NID) []Partition {
	path, err := n.pathTo(to)
	if err != nil {
		return nil
	}
	return n.engine.PartitionsOf(path.Link)
}

// Close ends all operations and buffers with [ErrClosed], and returns when their
// handlers have run. Responses that are on their way get up to a second, or until
// ctx ends. Handlers must not call it.
func (n *Node) Close(ctx context.Context) error {
	n.changing.Lock()
	defer n.changing.Unlock()
	if n.closed {
		return n.closeErr
	}
	n.closed = true
	n.monitor.Stop()
	n.engine.Abort()
	ctx, cancel := context.WithTimeout(ctx, flushTime)
	defer cancel()
	n.engine.Drain(ctx)
	n.closeErr = errors.Join(n.nis.Close(), n.engine.Close())
	n.monitor.Close()
	return n.closeErr
}
