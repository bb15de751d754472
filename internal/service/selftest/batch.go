package selftest

import (
	"errors"
	"slices"
	"syscall"

	"go.uber.org/zap"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// MaxConcurrency is the most streams that a test may have to one destination.
const MaxConcurrency = 1024

// The limits of what one session may ask of this node as a test client. Beyond them it gets ENOMEM.
const (
	maxTests        = 4096
	maxClientMemory = 2 << 30
)

// batch is the tests that start and stop together. A server-role test, which needs nothing, is nil.
type batch []*Load

func (b batch) running() (tests int) {
	for _, load := range b {
		if load != nil && load.activeStreams() > 0 {
			tests++
		}
	}
	return tests
}

// loads returns the batch's client tests.
func (b batch) loads() []*Load {
	return slices.DeleteFunc(slices.Clone(b), func(load *Load) bool { return load == nil })
}

func (s *session) close() (err error) {
	for _, b := range s.batches {
		for _, load := range b.loads() {
			err = errors.Join(err, load.Close())
		}
	}
	return err
}

// brwOf returns a test's transfer with its length in bytes.
func brwOf(request *wire.Selftest) wire.BRW {
	brw := request.BRW
	if request.Features&wire.FeatureBulkBytes == 0 {
		brw.Length = min(brw.Length, lnet.MTU/wire.PageSize+1) * wire.PageSize // the cap avoids an overflow, and is still invalid
	}
	if brw.Check == wire.CheckDiscard {
		brw.Check = wire.CheckNone
	}
	return brw
}

func (ss *sessions) testRefusalLocked(request *wire.Selftest) syscall.Errno {
	s, t := ss.current, &request.Test
	badCounts := t.Loop == 0 || t.Concurrency == 0 || t.Concurrency > MaxConcurrency
	badService := t.Service != wire.ServiceBRW && t.Service != wire.ServicePing
	badDestinations := t.Client && (t.Destinations == 0 || t.Destinations > wire.MaxDestinations)
	badTransfer := t.Client && t.Service == wire.ServiceBRW && brwOf(request).Validate() != nil
	switch {
	case badCounts || badService || badDestinations || badTransfer:
		return syscall.EINVAL
	case s == nil || s.id != request.Session:
		return syscall.ENOENT
	case s.batches[request.Batch].running() > 0:
		return syscall.EBUSY
	case s.tests >= maxTests:
		return syscall.ENOMEM
	}
	return 0
}

// fetchDestinations reads a client test's list from the console.
func (x *exchange) fetchDestinations() ([]Destination, syscall.Errno) {
	s, count := x.server, int(x.request.Test.Destinations)
	list := make([]byte, wire.DestinationsSize(count))
	x.peer.MatchBits = x.request.BulkID
	if n, err := s.node.Get(s.ctx, x.peer, list, lnet.GetOptions{}); err != nil || n != len(list) {
		return nil, syscall.EIO
	}
	to := make([]Destination, count)
	for i := range to {
		to[i].NID, to[i].PID = x.request.Order.Destination(list, i)
		if !s.node.Allows(to[i].NID) {
			s.log.Warn("refused a selftest to a NID that is not allowed", zap.Stringer("console", x.peer.NID), zap.Stringer("to", to[i].NID))
			return nil, syscall.EPERM
		}
	}
	return to, 0
}

func (ss *sessions) addTestLocked(request *wire.Selftest, to []Destination) syscall.Errno {
	s, t := ss.current, &request.Test
	var load *Load
	if t.Client {
		failures := &s.pingErrors
		if t.Service == wire.ServiceBRW {
			failures = &s.brwErrors
		}
		work := Work{
			To: to, Service: t.Service, BRW: brwOf(request), Features: s.features,
			Concurrency: int(t.Concurrency), Loop: max(int(int32(t.Loop)), 0), StopOnError: t.StopOnError,
			Observe: func(o Outcome) {
				if o.Err != nil {
					failures.Add(1)
					ss.server.log.Warn("a selftest RPC failed", zap.Stringer("to", to[o.Destination].NID), zap.Error(o.Err))
				}
			},
		}
		if t.IsHeld {
			work.Source = nid.FromShort(t.Source)
		}
		if s.memory+work.memory() > maxClientMemory {
			return syscall.ENOMEM
		}
		var err error
		load, err = ss.server.caller.NewLoad(work)
		if err != nil {
			return syscall.ENOMEM
		}
		s.memory += work.memory()
	}
	s.batches[request.Batch] = append(s.batches[request.Batch], load)
	s.tests++
	return 0
}

// controlBatch runs, stops or queries a batch. An unknown operation gets no answer.
func (s *session) controlBatch(request, reply *wire.Selftest) (status syscall.Errno) {
	switch b := s.batches[request.Batch]; {
	case request.Operation < wire.BatchRun || request.Operation > wire.BatchQuery:
		return noAnswer
	case b == nil:
		return syscall.ENOENT
	case request.Operation == wire.BatchQuery:
		reply.Active, status = b.query(request.Index)
	case request.Operation == wire.BatchStop:
		for _, load := range b.loads() {
			load.Stop(request.Argument != 0)
		}
	case b.running() == 0:
		for _, load := range b.loads() {
			load.Start()
		}
	}
	return status
}

// query counts the active streams of a test, numbered from 1, or for 0 the active tests.
func (b batch) query(index uint32) (active uint32, status syscall.Errno) {
	switch {
	case uint64(index) > uint64(len(b)):
		return 0, syscall.ENOENT
	case index == 0:
		return uint32(b.running()), 0
	case b[index-1] == nil:
		return 0, 0
	}
	return uint32(b[index-1].activeStreams()), 0
}
