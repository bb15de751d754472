// Package engine is a node's data plane: it sends, receives, matches and forwards messages, and ends what is overdue.
// Start with send.go and receive.go.
//
// Its state lies in partitions and stripes, each with a lock of its own, so flows in different
// partitions share none. What is global is read from a [paths.Topology] without a lock.
// Locks are taken in this order, and never two of one kind:
//
//	a partition's operations, or a router's claim → a stripe → a pool of credits → a partition
//
// Handlers are called, and credits returned, under none of these. Drivers are never called under a
// stripe's or a partition's. The engine logs nothing and pings nobody: it tells its [Monitor].
package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/forward"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/driver/pinned"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// The errors that package lnet exports, and documents.
var (
	ErrTimeout    = errors.New("timed out")
	ErrCanceled   = errors.New("canceled")
	ErrOverloaded = errors.New("too much is queued")
	ErrUncertain  = errors.New("the message may have been delivered")
	ErrPathLost   = errors.New("a path was lost")
)

// Config is what an engine cannot change while it runs.
type Config struct {
	PID        uint32
	Partitions int
	Latencies  bool // time the operations
	World      sched.World
	Regions    *pinned.Regions
	Monitor    Monitor
}

// Engine is a data plane. It is safe for concurrent use.
type Engine struct {
	Peers    *netstate.Directory
	Pools    *forward.Pools
	Clock    *sched.Clock
	Faults   Faults
	Loopback *LocalNI

	config     Config
	instance   uint64 // tells our wire handles from those of an earlier life
	partitions []*partition
	buffers    bufferTable
	later      *sched.Worker // runs the handlers of events that no driver brings
	drained    chan struct{} // signalled when a partition's last message ends, once the engine is closed

	topology   atomic.Pointer[paths.Topology]
	pingBuffer atomic.Pointer[[]byte]
	closed     atomic.Bool
	handles    atomic.Int64 // reserved by the quotas
	// excessAnswers counts those that were made for peers whose queues were long already.
	excessAnswers atomic.Int32

	lanesMu lock.Mutex // held to give a link another lane; taken before a partition's

	former sync.Map // from a *netstate.Remote to the *Traffic of its links whose interfaces are gone
}

// New returns an engine with only the loopback interface.
func New(config Config) *Engine {
	e := &Engine{
		config: config, instance: config.World.Uint64() >> 1,
		Pools: forward.NewPools(config.Regions), Clock: sched.NewClock(config.World), Faults: Faults{world: config.World},
		later: sched.NewWorker(config.World), drained: make(chan struct{}, 1),
	}
	e.Peers = netstate.NewDirectory(config.Partitions, netstate.Wiring{Policy: paths.Rules(nil)}, e.resetPeerTraffic)
	for i := range config.Partitions {
		e.partitions = append(e.partitions, newPartition(e, i))
	}
	e.buffers.init(e)
	e.Loopback = e.NewInterface(nid.Loopback())
	e.Loopback.Driver = newLoopback(e.Loopback.linkless, config.World)
	e.Publish(&paths.Topology{Routes: new(paths.Routes)})
	e.SetPingBuffer(nil)
	return e
}

// Partitions returns the number of partitions.
func (e *Engine) Partitions() int { return len(e.partitions) }

// Topology returns the current topology.
func (e *Engine) Topology() *paths.Topology { return e.topology.Load() }

// Publish replaces the topology.
func (e *Engine) Publish(t *paths.Topology) { e.topology.Store(t) }

// PingBuffer returns the node's answer to a ping. Callers only read it.
func (e *Engine) PingBuffer() []byte { return *e.pingBuffer.Load() }

// SetPingBuffer replaces that answer. Replies may go on reading the old one.
func (e *Engine) SetPingBuffer(b []byte) { e.pingBuffer.Store(&b) }

func (e *Engine) timeout() time.Duration { return e.Topology().Timeout }

// Abort refuses all new work, and ends all operations and attached buffers with [lnd.ErrClosed].
func (e *Engine) Abort() {
	e.closed.Store(true)
	abort := func(h Handle) { h.abort(lnd.ErrClosed) }
	for _, p := range e.partitions {
		container.Walk(&p.operations.all, &p.operations.mu, func(op *operation) (Handle, bool) { return op.handle(), true }, abort)
	}
	for s := range e.buffers.stripes() {
		container.Walk(&s.buffers, &s.mu, func(b *buffer) (Handle, bool) { return b.handle(), true }, abort)
	}
}

// Drain follows Abort, and waits until no message is left or ctx ends.
func (e *Engine) Drain(ctx context.Context) {
	for e.Stats().Messages > 0 && ctx.Err() == nil {
		sched.Block(e.config.World, func() {
			select {
			case <-e.drained:
			case <-ctx.Done():
			}
		})
	}
}

// Close follows Abort and the closing of the drivers. It returns when the last handler has run.
func (e *Engine) Close() error {
	err := e.Loopback.Driver.Close()
	e.Drain(context.Background())
	e.Clock.Stop()
	e.later.Close()
	return errors.Join(err, e.Pools.Trim())
}
