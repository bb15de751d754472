package lnet_test

import (
	"context"
	"fmt"
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

// simTransfer is a PUT or GET with the buffer that its target attaches for it, and what became of both.
type simTransfer struct {
	number     int
	from, to   *simHost
	size       int
	isPut      bool
	confirmed  bool // a PUT asks for an ACK, or a GET is exact
	repeatable bool
	portal     uint32
	match      lnet.Match
	threshold  int // of the target's buffer: without one, the buffer also takes duplicates
	partition  lnet.Partition
	answer     *simTransfer // a PUT that the target makes when this one arrives

	initiator, responder *lnet.Node
	local, remote        lentBuffer

	mu       sync.Mutex // also guards local and remote, once they are lent
	err      error      // of the operation
	events   int        // of the operation at the target, failed or not
	arrivals int        // those events that had no error
}

// lentBuffer is a buffer that a node has until the last event.
type lentBuffer struct {
	bytes   []byte
	lent    bool
	returns int
	written bool // it was not all zeros when it came back
}

func (x *simTransfer) String() string {
	kind := "GET"
	if x.isPut {
		kind = "PUT"
	}
	return fmt.Sprintf("%s %d (%d bytes, %v to %v, portal %d, confirmed %v, repeatable %v)",
		kind, x.number, x.size, x.from, x.to, x.portal, x.confirmed, x.repeatable)
}

// payloads holds the data of every transfer, each at its own offset.
var payloads = sync.OnceValue(func() []byte { return testnet.Pattern(lnet.MTU+1024, 1) })

func (x *simTransfer) payload() []byte { return payloads()[x.number:][:x.size] }

// newTransfer picks the details of a transfer, and makes its buffers.
func (s *schedule) newTransfer(a *actor, from, to *simHost, isPut bool) *simTransfer {
	x := &simTransfer{
		from: from, to: to, isPut: isPut, portal: testnet.Portal,
		size:       pickOne(a, 0, 200, 4096, 9000),
		confirmed:  !a.oneIn(3),
		repeatable: a.oneIn(2),
		threshold:  pickOne(a, 0, 0, 1),
	}
	if s.bulk && a.oneIn(12) {
		x.size = lnet.MTU
	}
	s.mu.Lock()
	x.number = len(s.transfers)
	s.transfers = append(s.transfers, x)
	s.mu.Unlock()

	x.initiator, x.local.bytes = from.buffer(x.size, !a.oneIn(4))
	x.responder, x.remote.bytes = to.buffer(x.size, !a.oneIn(4))
	if isPut {
		copy(x.local.bytes, x.payload())
	} else {
		copy(x.remote.bytes, x.payload())
	}
	x.partition = lnet.Partition(a.random.IntN(x.initiator.Partitions() + 1))
	x.match = lnet.Match{Bits: uint64(x.number) << 1, Ignore: pickOne[uint64](a, 0, 0, 0, 1)}
	if a.oneIn(3) {
		x.match.Partition = lnet.Partition(1 + a.random.IntN(x.responder.Partitions()))
	}
	// Until discovery has ended, the target may not know that a second rail is the initiator's.
	if a.oneIn(4) && len(from.nids) == 1 {
		x.match.From = from.nids[0]
	}
	return x
}

// pickEnds has most transfers go to the first end, so that it has many senders, and a few go over loopback.
func (s *schedule) pickEnds(a *actor) (from, to *simHost) {
	hub, other := s.ends[0], pickOne(a, s.ends[1:]...)
	switch {
	case a.oneIn(8):
		return pickOne(a, s.ends...), other
	case a.oneIn(3):
		return hub, other
	}
	return other, hub
}

// makeTransfer attaches a buffer at a target, and starts an operation on it or waits for one.
func (s *schedule) makeTransfer(a *actor) {
	from, to := s.pickEnds(a)
	x := s.newTransfer(a, from, to, !a.oneIn(3))
	var answers []lnet.Handle
	if x.isPut && a.oneIn(4) {
		x.answer = s.newTransfer(a, to, from, true)
		answers = append(answers, s.attachTarget(x.answer))
	}
	if x.isPut && a.oneIn(5) {
		x.portal = lazyPortal
		s.world.AfterFunc(a.upTo(6*time.Millisecond), func() { s.attachTarget(x) })
	} else {
		s.attachTarget(x)
	}
	destination := lnet.Target{NID: pickOne(a, to.nids...), Portal: x.portal, MatchBits: x.match.Bits, Partition: x.partition}
	if a.oneIn(5) {
		s.callBlocking(a, x, destination, answers)
	} else {
		s.startOperation(x, destination, answers)
	}
}

func (s *schedule) attachTarget(x *simTransfer) lnet.Handle {
	md := lnet.MD{Buffer: x.remote.bytes, Put: x.isPut, Get: !x.isPut, Threshold: x.threshold, RemoteOffset: true}
	handle, err := x.responder.Attach(x.portal, x.match, md, func(e lnet.Event) {
		firstArrival := s.targetEvent(x, &e)
		if firstArrival && x.answer != nil {
			s.startOperation(x.answer, e.ReplyTo(x.answer.portal, x.answer.match.Bits), nil)
		}
	})
	if err != nil {
		s.attachFailed(x, err)
		return handle
	}
	x.mu.Lock()
	x.remote.lent = true
	x.mu.Unlock()
	s.keepHandle(x.responder, handle)
	return handle
}

func (x *simTransfer) putOptions(answers []lnet.Handle) lnet.PutOptions {
	return lnet.PutOptions{Ack: x.confirmed, Repeatable: x.repeatable, Answers: answers}
}

func (x *simTransfer) getOptions() lnet.GetOptions {
	return lnet.GetOptions{Exact: x.confirmed, Repeatable: x.repeatable}
}

func (s *schedule) begin(x *simTransfer) {
	s.note(func() string { return fmt.Sprint(x, " starts") })
	x.mu.Lock()
	defer x.mu.Unlock()
	x.local.lent = true
}

func (s *schedule) startOperation(x *simTransfer, destination lnet.Target, answers []lnet.Handle) {
	s.begin(x)
	handler := func(e lnet.Event) {
		if !e.Last {
			s.t.Errorf("%v: its event is not marked Last, want an operation's only event to be", x)
		}
		s.operationEnded(x, len(e.Data), e.Err)
	}
	var (
		handle lnet.Handle
		err    error
	)
	if x.isPut {
		handle, err = x.initiator.StartPut(destination, x.local.bytes, x.putOptions(answers), handler)
	} else {
		handle, err = x.initiator.StartGet(destination, x.local.bytes, x.getOptions(), handler)
	}
	if err != nil {
		s.operationEnded(x, 0, err)
		return
	}
	s.keepHandle(x.initiator, handle)
}

// callBlocking makes a Put or Get, whose context may end at any stage.
func (s *schedule) callBlocking(a *actor, x *simTransfer, destination lnet.Target, answers []lnet.Handle) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if !s.calm && a.oneIn(2) {
		timer := s.world.AfterFunc(a.upTo(pickOne(a, 2*testnet.Latency, 10*testnet.Latency)), cancel)
		defer timer.Stop()
	}
	s.begin(x)
	length := x.size
	var err error
	if x.isPut {
		err = x.initiator.Put(ctx, destination, x.local.bytes, x.putOptions(answers))
	} else {
		length, err = x.initiator.Get(ctx, destination, x.local.bytes, x.getOptions())
	}
	a.turn.Wait()
	s.operationEnded(x, length, err)
}

func (s *schedule) keepHandle(node *lnet.Node, handle lnet.Handle) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancels = append(s.cancels, func() { node.Cancel(handle) })
}
