package credits_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/lnetd/lnetd/credits"
)

// The items of the model say what a message is, since a Request's fate decides its answer.
const (
	immediate = iota + 1
	get
	acceptedPut
	putAck
	last // an answer or a finish that nothing follows
)

// side is one end of a modelled connection.
type side struct {
	*credits.Scheduler[int]
	peer       *side
	latest     *credits.Place[int] // of the last message that it has started
	wire       []credits.Send[int] // on their way to this side
	unreposted []credits.Kind
	posted     []credits.Kind // its sends that have arrived and not completed
	held       int            // credits kept for a PUT_DONE
	started    int
	delivered  int // of the peer's
}

func (s *side) flush() {
	for send, ok := s.Next(); ok; send, ok = s.Next() {
		s.peer.wire = append(s.peer.wire, send)
	}
}

func (s *side) receive(t *rapid.T) {
	m := s.wire[0]
	s.wire, s.peer.posted = s.wire[1:], append(s.peer.posted, m.Kind)
	if err := s.Received(m.Kind, m.Credits); err != nil {
		t.Fatalf("an honest peer's message gave %v, want no error", err)
	}
	kind := m.Kind
	switch m.Item {
	case get:
		s.Enqueue(new(credits.Place[int]), credits.Answer, last)
	case acceptedPut:
		s.Hold()
		s.Enqueue(new(credits.Place[int]), credits.Answer, putAck)
		s.held, kind = s.held+1, credits.Noop
	case putAck:
		s.Enqueue(new(credits.Place[int]), credits.Finish, last)
	}
	if m.Kind == credits.Finish {
		s.held--
	}
	if m.Kind == credits.Immediate || m.Kind == credits.Request {
		s.delivered++
	}
	s.unreposted = append(s.unreposted, kind)
}

// step does one thing that is due, chosen by which, and reports whether there was any.
func (s *side) step(t *rapid.T, which int) bool {
	switch {
	case which == 0 && len(s.wire) > 0:
		s.receive(t)
	case which == 1 && len(s.unreposted) > 0:
		s.Reposted(s.unreposted[0])
		s.unreposted = s.unreposted[1:]
	case which == 2 && len(s.posted) > 0:
		s.Completed(s.posted[0] == credits.Noop)
		s.posted = s.posted[1:]
	default:
		return false
	}
	s.flush()
	return true
}

func (s *side) checkInvariants(t *rapid.T) {
	w, peer := s.Window(), s.peer
	if slices.Min([]int{w.Credits, w.Owed, w.Reserve}) < 0 || max(w.Credits, w.Owed, w.Reserve) > w.Depth {
		t.Fatalf("the window is %+v, want every counter from 0 to the depth", w)
	}
	accounted, buffers := w.Credits+peer.Window().Owed+peer.held, 0
	for _, m := range s.wire {
		accounted += m.Credits
	}
	for _, m := range peer.wire {
		if m.Kind == credits.Immediate || m.Kind == credits.Request {
			accounted++
		}
		if m.Kind != credits.Noop {
			buffers++
		}
	}
	for _, kind := range peer.unreposted {
		if kind != credits.Noop {
			buffers++
		}
		if kind != credits.Noop && kind != credits.Answer {
			accounted++
		}
	}
	if accounted != w.Depth || buffers > 2*w.Depth {
		t.Fatalf("%d credits of %d are accounted for, and %d buffers are needed; want all, and at most twice the depth", accounted, w.Depth, buffers)
	}
}

func TestCreditsAreConservedAndEveryMessageIsSent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		depth := rapid.SampledFrom([]int{2, 4, 5, 8, 32}).Draw(t, "depth")
		sends := rapid.IntRange(1, 2*depth).Draw(t, "sends")
		highWater := rapid.IntRange(0, 2*depth).Draw(t, "highWater")
		sides := [2]*side{{Scheduler: credits.NewScheduler[int](depth, sends, highWater)}, {Scheduler: credits.NewScheduler[int](depth, sends, highWater)}}
		sides[0].peer, sides[1].peer = sides[1], sides[0]
		for _, action := range rapid.SliceOfN(rapid.IntRange(0, 15), 100, 1000).Draw(t, "actions") {
			switch s, what := sides[action%2], action/2; what {
			case 0, 1, 2:
				s.step(t, what)
			case 3, 4, 5:
				item := []int{immediate, get, acceptedPut}[what-3]
				s.latest = new(credits.Place[int])
				s.Enqueue(s.latest, min(credits.Kind(item), credits.Request), item)
				s.started++
				s.flush()
			case 6:
				s.KeepAlive()
				s.flush()
			case 7:
				if s.latest != nil && s.Withdraw(s.latest) {
					s.started--
				}
				s.flush()
			}
			sides[0].checkInvariants(t)
			sides[1].checkInvariants(t)
		}
		for rounds, busy := 0, true; busy; rounds++ {
			busy = false
			if rounds > 100_000 {
				t.Fatal("NOOPs beget NOOPs, want the exchange to end")
			}
			for action := range 6 {
				busy = sides[action%2].step(t, action/2) || busy
			}
		}
		for _, s := range sides {
			if w := s.Window(); s.Queued() > 0 || s.peer.delivered != s.started || w.Reserve != depth || w.Owed >= max(min(highWater, depth-1), (depth+1)/2) {
				t.Fatalf("stalled with %d of %d delivered: %+v; want all delivered and the window at rest", s.peer.delivered, s.started, w)
			}
		}
	})
}

func TestViolationsAreCaught(t *testing.T) {
	const depth = 4
	for name, c := range map[string]struct {
		kind           credits.Kind
		credits, legal int
	}{
		"surplus credits":     {credits.Noop, 1, 0},
		"no credit":           {credits.Immediate, 0, depth},
		"too many requests":   {credits.Request, 0, depth},
		"an unasked answer":   {credits.Answer, 0, 0},
		"a finish of nothing": {credits.Finish, 0, 0},
	} {
		s := credits.NewScheduler[int](depth, depth, 0)
		for i := range c.legal + 1 {
			if err := s.Received(c.kind, c.credits); (err != nil) != (i == c.legal) {
				t.Errorf("%s: message %d gave %v, want an error only for the first illegal one", name, i, err)
			}
		}
	}
}

func TestASchedulerKeepsToItsMostSendsAndNOOPs(t *testing.T) {
	s := credits.NewScheduler[int](8, 4, 4)
	posted := func() (count int) {
		for _, ok := s.Next(); ok; _, ok = s.Next() {
			count++
			s.KeepAlive()
		}
		return count
	}
	s.KeepAlive()
	if got := posted(); got != 2 {
		t.Errorf("%d NOOPs are in flight, want 2", got)
	}
	var places [4]credits.Place[int]
	for i := range places {
		s.Enqueue(&places[i], credits.Immediate, i)
	}
	if got := posted(); got != 2 || !s.Withdraw(&places[3]) || !s.Withdraw(&places[2]) || s.Withdraw(&places[1]) || s.Queued() != 0 {
		t.Errorf("%d further messages are in flight, want 2, and the rest still queued", got)
	}
	s.Completed(credits.Immediate == credits.Noop)
	if got := posted(); got != 0 {
		t.Errorf("%d more NOOPs follow the end of another message, want none", got)
	}
}

func TestAPeerMayHaveOnlyADepthOfRequestsUnanswered(t *testing.T) {
	s := credits.NewScheduler[int](2, 8, 1)
	for i, wantErr := range []bool{false, false, true} {
		if err := s.Received(credits.Request, 0); (err != nil) != wantErr {
			t.Fatalf("request %d: got %v", i, err)
		}
		s.Reposted(credits.Request)
		s.Enqueue(new(credits.Place[int]), credits.Finish, i)
		s.Next()
	}
	s.Enqueue(new(credits.Place[int]), credits.Immediate, 0)
	s.Next()
	if s.Received(credits.Answer, 0) == nil {
		t.Error("an answer to no request is taken, want an error")
	}
}

func TestAWithdrawnRequestPassesItsReserveOn(t *testing.T) {
	s := credits.NewScheduler[int](2, 8, 0)
	var places [4]credits.Place[int]
	for i := range places {
		s.Enqueue(&places[i], credits.Request, i)
	}
	s.Withdraw(&places[0]) // it has a reserve
	s.Withdraw(&places[3]) // it has none
	first, _ := s.Next()
	second, _ := s.Next()
	if first.Item != 1 || second.Item != 2 || s.Window().Reserve != 0 || s.Queued() != 0 {
		t.Errorf("sent %d and %d, leaving %+v and %d queued; want 1 and 2, and nothing left", first.Item, second.Item, s.Window(), s.Queued())
	}
}
