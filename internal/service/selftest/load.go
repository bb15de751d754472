package selftest

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/cpu"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// errorPause keeps a stream from spinning while its target is unreachable.
const errorPause = 100 * time.Millisecond

// Destination is a test server.
type Destination struct {
	lnet.Process
	Positional bool // it knows lnetd's stronger pattern
}

// Work describes what a test client does.
type Work struct {
	To []Destination
	// Source, if set, holds the work to the rail from that NID to each destination's.
	Source      nid.NID
	Service     wire.Service
	BRW         wire.BRW
	Features    uint32
	Concurrency int // streams to each destination
	Loop        int // RPCs for each stream; 0 is endless
	StopOnError bool
	// Ready, if set, holds a stream back until it returns true: at the start of a run, and after a failure.
	Ready func(destination int) bool
	// Observe is told of each RPC that was not aborted. It must not block, and is called from many goroutines.
	Observe func(Outcome)
}

// Outcome is how an RPC has ended.
type Outcome struct {
	Destination int            // its index in [Work.To]
	Partition   lnet.Partition // of its stream; 0 while that is not known
	Latency     time.Duration
	Err         error
}

// memory returns how many bytes of buffers the work can need.
func (w *Work) memory() int64 {
	return int64(len(w.To)) * int64(w.Concurrency) * int64(w.BRW.Length+streamSize)
}

// streamSize is roughly the heap that a stream takes.
const streamSize = 2048

// Load is a set of streams, each with one RPC in flight. It can be run many times.
type Load struct {
	node    *lnet.Node
	work    Work
	epoch   time.Time
	streams []*stream
	regions []*lnet.Region // the buffers that belong to one stream each
	// common holds, by [lnet.Partition], one buffer for all streams there that send the stock pattern or do not check what they read.
	common     []atomic.Pointer[lnet.Region]
	stopping   atomic.Bool
	aborting   atomic.Bool
	retries    atomic.Uint64
	pathLosses atomic.Uint64 // the retries that the node has asked for
	watcher    sync.WaitGroup
	active     atomic.Int32

	mu   lock.Mutex
	idle chan struct{} // closed when the run has ended
}

type stream struct {
	load        *Load
	destination int
	number      int // among the streams to its destination
	rpc         *call
	sharesBulk  bool          // its bulk buffer is one of the load's common ones
	settled     bool          // it has been pinned since the server last began to answer
	left        int           // RPCs in this run
	retries     int           // of the RPC in flight
	began, sent time.Duration // its first try, and its last
	watched     bool          // its RPCs are repeated when they are overdue
	history     history

	_ cpu.CacheLinePad
}

// NewLoad prepares the streams and their buffers.
func (c *Caller) NewLoad(work Work) (*Load, error) {
	l := &Load{
		node: c.node, work: work, epoch: time.Now(), idle: make(chan struct{}),
		common: make([]atomic.Pointer[lnet.Region], c.node.Partitions()+1),
	}
	close(l.idle)
	routes := c.node.Settings().Routes
	for destination, to := range work.To {
		watched := hasSeveralRoutes(routes, to.NID)
		partitions := c.node.PartitionsOf(to.NID)
		for number := range work.Concurrency {
			s := &stream{load: l, destination: destination, number: number, watched: watched}
			s.rpc = c.newCall(to.Process, s.finished)
			s.rpc.retried, s.rpc.source = true, cmp.Or(work.Source, c.source)
			s.rpc.request = wire.Selftest{Service: work.Service, Features: work.Features, BRW: work.BRW, Magic: wire.PingMagic, Seed: rand.Uint64()}
			l.streams = append(l.streams, s)
			if err := errors.Join(s.prepareBulk(), s.pin(partitions)); err != nil {
				return nil, errors.Join(err, l.Close())
			}
		}
	}
	return l, nil
}

// prepareBulk gives the stream a bulk buffer of its own, if it needs one.
func (s *stream) prepareBulk() error {
	l, rpc := s.load, s.rpc
	if l.work.Service != wire.ServiceBRW {
		return nil
	}
	brw := l.work.BRW
	rpc.request.Positional = l.work.To[s.destination].Positional && brw.Check == wire.CheckFull
	rpc.bulkIsSink = brw.Direction == wire.Read
	sendsStockPattern := !rpc.bulkIsSink && !rpc.request.Positional
	s.sharesBulk = sendsStockPattern || brw.Check == wire.CheckNone
	if s.sharesBulk {
		return nil
	}
	if isWorthSettingAside(&brw, rpc.to.NID) {
		rpc.done = func(err error) { rpc.caller.setAside(func() { s.finished(err) }) }
	}
	region, err := l.node.Alloc(int(brw.Length))
	if err != nil {
		return err
	}
	l.regions = append(l.regions, region)
	rpc.bulk = region.Bytes()
	return nil
}

// pin keeps the stream to one of the partitions that its server has connections in. The streams to a server spread over them evenly.
func (s *stream) pin(partitions []lnet.Partition) error {
	var partition lnet.Partition
	if len(partitions) > 0 {
		partition = partitions[s.number%len(partitions)]
	}
	if s.sharesBulk {
		region, err := s.load.commonBuffer(partition)
		if err != nil {
			return err
		}
		s.rpc.bulk = region.Bytes()
	}
	s.rpc.partition = partition
	return nil
}

// commonBuffer returns a partition's common buffer, which it maps at first use.
func (l *Load) commonBuffer(partition lnet.Partition) (*lnet.Region, error) {
	slot := &l.common[partition]
	if region := slot.Load(); region != nil {
		return region, nil
	}
	region, err := l.node.Alloc(int(l.work.BRW.Length))
	if err != nil {
		return nil, err
	}
	fillStock(region.Bytes())
	if !slot.CompareAndSwap(nil, region) {
		return slot.Load(), region.Free() // another stream was quicker
	}
	return region, nil
}

// Start begins a run. The one before must have ended.
func (l *Load) Start() {
	idle := make(chan struct{})
	l.mu.Lock()
	l.idle = idle
	l.mu.Unlock()
	if slices.ContainsFunc(l.streams, func(s *stream) bool { return s.watched }) {
		l.watcher.Go(func() { l.watch(idle) })
	}
	l.stopping.Store(false)
	l.aborting.Store(false)
	l.active.Store(int32(len(l.streams)))
	for _, s := range l.streams {
		s.left, s.settled = l.work.Loop, false
		s.resume()
	}
}

// Stop lets each stream finish its RPC, or with force aborts that. It does not wait.
func (l *Load) Stop(force bool) {
	l.stopping.Store(true)
	if force {
		l.aborting.Store(true)
		for _, s := range l.streams {
			s.rpc.abort()
		}
	}
}

// Retry fails the RPCs that are out to a destination, which has lost them, so that their streams go on.
func (l *Load) Retry(destination int) {
	for _, s := range l.streams {
		if s.destination == destination {
			s.rpc.abort()
		}
	}
}

// Retries returns how many RPCs have been made again because their path was lost, or they were overdue beyond routers.
func (l *Load) Retries() uint64 { return l.retries.Load() }

// activeStreams counts those that have not ended.
func (l *Load) activeStreams() int { return int(l.active.Load()) }

// Idle returns a channel that is closed when the current run has ended.
func (l *Load) Idle() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.idle
}

// Close aborts the run, waits for it, and frees the buffers.
func (l *Load) Close() (err error) {
	// A stream can start an RPC just after Stop has passed it, so one Stop is not enough.
	for ended := false; !ended; {
		l.Stop(true)
		select {
		case <-l.Idle():
			ended = true
		case <-time.After(10 * time.Millisecond):
		}
	}
	l.watcher.Wait()
	for i := range l.common {
		err = errors.Join(err, freeRegions(l.common[i].Load()))
	}
	return errors.Join(err, freeRegions(l.regions...))
}

func (s *stream) end() {
	l := s.load
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.active.Add(-1) == 0 {
		close(l.idle)
	}
}

func (s *stream) next(now time.Duration) {
	if s.load.stopping.Load() {
		s.end()
		return
	}
	s.began, s.retries = now, 0
	s.send(now)
}

// repeat makes the RPC again, under new match bits. It keeps its start time, so the maximum latency shows the stall.
func (s *stream) repeat(cause error, now time.Duration) {
	l := s.load
	s.retries++
	l.retries.Add(1)
	if !errors.Is(cause, errOverdue) {
		l.pathLosses.Add(1)
	}
	if s.retries <= maxRetries {
		s.send(now)
		return
	}
	time.AfterFunc(errorPause, func() {
		if l.aborting.Load() {
			s.end()
		} else {
			s.send(time.Since(l.epoch))
		}
	})
}

func (s *stream) send(now time.Duration) {
	s.sent, s.rpc.isRepeat = now, s.retries > 0
	request := &s.rpc.request
	request.Sequence++
	request.Seed++
	switch {
	case s.rpc.bulkIsSink:
		patternOf(request).poison(s.rpc.bulk)
	case request.Positional:
		fillPositional(s.rpc.bulk, request.Seed)
	}
	if err := s.rpc.start(); err != nil {
		s.finished(err)
	}
}

// resume sends the next RPC once the destination is ready.
func (s *stream) resume() {
	l := s.load
	ready := l.work.Ready == nil || l.work.Ready(s.destination)
	if ready || l.stopping.Load() {
		s.next(time.Since(l.epoch))
	} else {
		time.AfterFunc(errorPause, s.resume)
	}
}

// settle pins the stream again after the first answer of a run, or the first since a failure.
// Only then is the server sure to be connected, and so are its partitions known.
func (s *stream) settle(answered bool) {
	if answered && !s.settled {
		// Without memory for the new partition's buffer, the stream works on where it is.
		_ = s.pin(s.load.node.PartitionsOf(s.rpc.to.NID))
	}
	s.settled = answered
}

func (s *stream) verify() error {
	request, reply := &s.rpc.request, &s.rpc.reply
	switch {
	case request.Service == wire.ServicePing && (reply.Magic != wire.PingMagic || reply.Sequence != request.Sequence):
		return fmt.Errorf("%w: the answer to ping %d has the number %d", ErrCorrupt, request.Sequence, reply.Sequence)
	case s.rpc.bulkIsSink:
		return patternOf(request).verify(s.rpc.bulk, reply.Order)
	}
	return nil
}

func (s *stream) finished(err error) {
	l := s.load
	now := time.Since(l.epoch)
	switch {
	case err == nil:
		err = s.verify()
		if s.watched {
			s.history.add(s.sent, now)
		}
	case errors.Is(err, lnet.ErrPathLost) && now-s.began < rpcTimeout:
		s.repeat(err, now)
		return
	case errors.Is(err, syscall.EBADMSG):
		err = fmt.Errorf("%w, says the server", ErrCorrupt)
	case errors.Is(err, lnet.ErrCanceled) && l.stopping.Load():
		s.end()
		return
	}
	s.settle(err == nil)
	l.work.Observe(Outcome{Destination: s.destination, Partition: s.rpc.partition, Latency: now - s.began, Err: err})
	s.left--
	fatal := err != nil && (l.work.StopOnError || errors.Is(err, lnet.ErrClosed))
	switch {
	case s.left == 0 || fatal:
		s.end()
	case err != nil:
		time.AfterFunc(errorPause, s.resume)
	default:
		s.next(now)
	}
}
