package lnet_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/lnd"
)

// poison fills a buffer that has come back, so that a later write shows.
var poison = bytes.Repeat([]byte{0xA5}, lnet.MTU)

func (b *lentBuffer) takeBack() {
	b.returns++
	b.written = bytes.Count(b.bytes, []byte{0}) != len(b.bytes)
	copy(b.bytes, poison)
}

func (s *schedule) checkError(x *simTransfer, where string, err error) {
	switch {
	case errors.Is(err, lnd.ErrProtocol):
		s.t.Errorf("%v at its %s: %v; want no node to break the protocol", x, where, err)
	case err != nil && s.calm:
		s.t.Errorf("%v at its %s: %v; want success in a schedule without faults", x, where, err)
	}
}

func (s *schedule) attachFailed(x *simTransfer, err error) {
	if s.calm || !errors.Is(err, lnet.ErrClosed) {
		s.t.Errorf("%v: Attach: %v; want it to fail only on a closed node", x, err)
	}
}

// operationEnded records the outcome of a PUT or GET, which has moved length bytes.
func (s *schedule) operationEnded(x *simTransfer, length int, err error) {
	s.note(func() string { return fmt.Sprintf("%v ends: %v", x, err) })
	s.checkError(x, "initiator", err)
	x.mu.Lock()
	defer x.mu.Unlock()
	if err == nil && !bytes.Equal(x.local.bytes[:length], x.payload()) {
		s.t.Errorf("%v succeeded with %d bytes that differ from the payload, want the payload", x, length)
	}
	x.err = err
	x.local.takeBack()
}

// targetEvent records an event of the target's buffer, and reports whether it is the operation's first arrival.
func (s *schedule) targetEvent(x *simTransfer, e *lnet.Event) (firstArrival bool) {
	s.note(func() string {
		return fmt.Sprintf("%v at its target: kind %d, last %v, partition %d: %v", x, e.Kind, e.Last, e.Partition, e.Err)
	})
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.remote.returns > 0 {
		s.t.Errorf("%v: its target has an event after the one marked Last, want none", x)
	}
	if e.Kind != lnet.EventDetached {
		s.checkError(x, "target", e.Err)
		x.events++
	}
	if e.Kind != lnet.EventDetached && e.Err == nil {
		x.arrivals++
		firstArrival = x.arrivals == 1
		duplicateMayBeWriting := x.repeatable && !e.Last
		if !duplicateMayBeWriting && !bytes.Equal(e.Data, x.payload()) {
			s.t.Errorf("%v arrived with %d bytes that differ from the payload, want the payload", x, len(e.Data))
		}
	}
	if e.Last {
		if usedUp := x.threshold > 0 && x.events == x.threshold; e.Err == nil && !usedUp {
			s.t.Errorf("%v: its target's buffer ended early without an error, want the cause", x)
		}
		if x.arrivals > 0 && !bytes.Equal(x.remote.bytes, x.payload()) {
			s.t.Errorf("%v has arrived, but its target's buffer came back with other bytes, want the payload", x)
		}
		x.remote.takeBack()
	}
	return firstArrival
}

// checkTransfers runs once all nodes have closed.
func (s *schedule) checkTransfers() {
	s.mu.Lock()
	transfers := s.transfers
	s.mu.Unlock()
	for _, x := range transfers {
		x.mu.Lock()
		s.checkReturned(x, "initiator", &x.local)
		s.checkReturned(x, "target", &x.remote)
		if x.local.lent {
			s.checkDelivery(x)
		}
		x.mu.Unlock()
	}
}

func (s *schedule) checkReturned(x *simTransfer, owner string, b *lentBuffer) {
	switch {
	case !b.lent:
		return
	case b.returns != 1:
		s.t.Errorf("%v: its %s's buffer came back %d times, want once", x, owner, b.returns)
	case !bytes.Equal(b.bytes, poison[:len(b.bytes)]):
		s.t.Errorf("%v: its %s's buffer was written after it came back, want it left alone", x, owner)
	}
}

// checkDelivery compares what the initiator was told with what happened at the target.
func (s *schedule) checkDelivery(x *simTransfer) {
	if !x.repeatable && x.events > 1 {
		s.t.Errorf("%v reached its target %d times, want at most once", x, x.events)
	}
	switch {
	case x.err == nil:
		s.total.succeeded.Add(1)
		s.checkDelivered(x)
	case errors.Is(x.err, lnet.ErrUncertain):
		s.total.uncertain.Add(1)
	default:
		s.total.undelivered.Add(1)
		s.checkUndelivered(x)
	}
}

func (s *schedule) checkDelivered(x *simTransfer) {
	acknowledged := x.isPut && x.confirmed
	if (acknowledged || s.calm) && x.arrivals == 0 {
		s.t.Errorf("%v succeeded and never arrived, want an event without an error at its target", x)
	}
	// The target of a GET may see an error although its reply has got through.
	if !x.isPut && x.events == 0 {
		s.t.Errorf("%v succeeded without an event at its target, want one", x)
	}
}

// checkUndelivered checks the central promise: a failure without [lnet.ErrUncertain] has had no effect.
func (s *schedule) checkUndelivered(x *simTransfer) {
	sink := &x.local
	if x.isPut {
		sink = &x.remote
	}
	if x.events > 0 || sink.written {
		s.t.Errorf("%v failed without ErrUncertain (%v), but its target had %d events, and its sink was written: %v; want no effect",
			x, x.err, x.events, sink.written)
	}
}

// checkRecovery checks that once the faults stop, all messages end, and traffic works again unaided.
func (s *schedule) checkRecovery() {
	s.site.Sim.SetFaults(s.perfectFabric())
	s.endSilence()
	for _, h := range s.hosts {
		h.node().DeleteFaults(func(lnet.Fault) bool { return true })
	}
	s.sleep(20 * time.Second)
	for _, end := range s.ends[1:] {
		s.checkPing(s.ends[0], end)
		s.checkPing(end, s.ends[0])
	}
	// The nodes' own pings come and go, but a leak stays.
	for try := 0; s.held() != ""; try++ {
		if try == 30 {
			s.t.Fatalf("%s; want no messages, and all credits back", s.held())
		}
		s.sleep(time.Second)
	}
}

// checkPing tries many times, since each try may find one more connection whose peer's DREQ was lost.
func (s *schedule) checkPing(from, to *simHost) {
	var err error
	for range 30 {
		_, err = from.node().Ping(context.Background(), to.nids[0], lnet.PingOptions{})
		s.turn.Wait()
		if err == nil {
			return
		}
		s.sleep(2 * time.Second)
	}
	s.t.Fatalf("ping from %v to %v: %v; want it to work once the faults have stopped", from, to, err)
}

// held names a node that has a message, a credit or a router buffer in use, if any has.
func (s *schedule) held() string {
	for _, h := range s.hosts {
		node := h.node()
		var levels []credits.Level
		for _, ni := range node.Interfaces() {
			levels = append(levels, ni.Credits)
		}
		for _, pool := range node.RouterBuffers() {
			levels = append(levels, pool.Credits)
		}
		for _, peer := range node.Peers() {
			for _, ni := range peer.NIs {
				levels = append(levels, ni.Credits, ni.RouterCredits)
			}
		}
		messages := node.Stats().Messages
		creditsOut := slices.ContainsFunc(levels, func(l credits.Level) bool { return l.Available != l.Max })
		if messages > 0 || creditsOut {
			return fmt.Sprintf("%v holds %d messages, and has the credits %+v", h, messages, levels)
		}
	}
	return ""
}
