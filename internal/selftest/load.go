package selftest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/wire"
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
	To          []Destination
	Service     wire.Service
	BRW         wire.BRW
	Features    uint32
	Concurrency int // streams to each destination
	Loop        int // RPCs for each stream; 0 is endless
	StopOnError bool
	// Ready, if set, holds back a stream that has failed until it returns true.
	Ready func(destination int) bool
	// Observe is told of each RPC that was not aborted. It must not block.
	Observe func(destination int, latency time.Duration, err error)
}

// memory returns how many bytes of buffers the work can need.
func (w *Work) memory() int64 {
	return int64(len(w.To)) * int64(w.Concurrency) * int64(w.BRW.Length+streamSize)
}

// streamSize is roughly the heap that a stream takes.
const streamSize = 2048

// Load is a set of streams, each with one RPC in flight. It can be run many times.
type Load struct {
	work     Work
	epoch    time.Time
	streams  []*stream
	regions  []*lnet.Region
	stopping atomic.Bool
	retries  atomic.Uint64
	active   atomic.Int32

	mu   sync.Mutex
	idle chan struct{} // closed when the run has ended
}

type stream struct {
	load        *Load
	destination int
	rpc         *call
	left        int
	retries     int // of the RPC in flight
	began       time.Duration
}

// NewLoad prepares the streams and their buffers.
func (c *Caller) NewLoad(work Work) (*Load, error) {
	l := &Load{work: work, epoch: time.Now(), idle: make(chan struct{})}
	close(l.idle)
	var constant []byte // one buffer serves all streams that send the stock pattern, or do not check what they read
	for i, to := range work.To {
		for range work.Concurrency {
			s := &stream{load: l, destination: i}
			s.rpc = c.newCall(to.Process, s.finished)
			s.rpc.request = wire.Selftest{Service: work.Service, Features: work.Features, BRW: work.BRW, Magic: wire.PingMagic, Seed: rand.Uint64()}
			l.streams = append(l.streams, s)
			if work.Service != wire.ServiceBRW {
				continue
			}
			s.rpc.request.Positional = to.Positional && work.BRW.Check == wire.CheckFull
			s.rpc.bulkIsSink = work.BRW.Direction == wire.Read
			shares := !s.rpc.bulkIsSink && !s.rpc.request.Positional || work.BRW.Check == wire.CheckNone
			if s.rpc.bulk = constant; shares && constant != nil {
				continue
			}
			region, err := c.node.Alloc(int(work.BRW.Length))
			if err != nil {
				return nil, errors.Join(err, l.Close())
			}
			l.regions, s.rpc.bulk = append(l.regions, region), region.Bytes()
			if shares {
				constant = region.Bytes()
				fillStock(constant)
			}
		}
	}
	return l, nil
}

// Start begins a run. The one before must have ended.
func (l *Load) Start() {
	l.mu.Lock()
	l.idle = make(chan struct{})
	l.mu.Unlock()
	l.stopping.Store(false)
	l.active.Store(int32(len(l.streams)))
	for _, s := range l.streams {
		s.left = l.work.Loop
		s.next(time.Since(l.epoch))
	}
}

// Stop lets each stream finish its RPC, or with force aborts that. It does not wait.
func (l *Load) Stop(force bool) {
	l.stopping.Store(true)
	if force {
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

// Retries returns how many RPCs have been made again because their path was lost.
func (l *Load) Retries() uint64 { return l.retries.Load() }

// Active returns the number of streams that have not ended.
func (l *Load) Active() int { return int(l.active.Load()) }

// Idle returns a channel that is closed when the current run has ended.
func (l *Load) Idle() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.idle
}

// Close aborts the run, waits for it, and frees the buffers.
func (l *Load) Close() (err error) {
	// A stream can be between its check of the flag and its next RPC, so once is not enough.
	for ended := false; !ended; {
		l.Stop(true)
		select {
		case <-l.Idle():
			ended = true
		case <-time.After(10 * time.Millisecond):
		}
	}
	for _, region := range l.regions {
		err = errors.Join(err, region.Free())
	}
	return err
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
	s.send()
}

func (s *stream) send() {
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

func (s *stream) resume() {
	if l := s.load; l.work.Ready != nil && !l.work.Ready(s.destination) && !l.stopping.Load() {
		time.AfterFunc(errorPause, s.resume)
	} else {
		s.next(time.Since(l.epoch))
	}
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
	case errors.Is(err, lnet.ErrPathLost) && s.retries < maxRetries:
		// Its latency runs on, so the longest shows the stall.
		s.retries++
		l.retries.Add(1)
		s.send()
		return
	case errors.Is(err, syscall.EBADMSG):
		err = fmt.Errorf("%w, says the server", ErrCorrupt)
	case errors.Is(err, lnet.ErrCanceled) && l.stopping.Load():
		s.end()
		return
	}
	l.work.Observe(s.destination, now-s.began, err)
	switch s.left--; {
	case s.left == 0, err != nil && (l.work.StopOnError || errors.Is(err, lnet.ErrClosed)):
		s.end()
	case err != nil:
		time.AfterFunc(errorPause, s.resume)
	default:
		s.next(now)
	}
}
