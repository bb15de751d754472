package netstate

// A link's state machine. The engine and the monitor report what they observe, and step alone decides what follows.
//
//	        connect            lag
//	New ─────────────► Up ◄──────────► Slow
//	 │ silence      ▲  ▲ │  wait over   │
//	 ▼      connect │  │ │ silence      │ silence
//	Unanswered ─────┘  │ ▼              │
//	          verified │ Silent ◄───────┘
//	                   │  ▲ │
//	           silence │  │ │ arrival, connect
//	                   │  │ ▼
//	                  OnTrial ◄──────── Lost, Unreachable ◄──────── any phase
//	                            connect                   loss, failed dial
//
// A path that has failed gets its traffic back only through OnTrial, and each relapse doubles the wait for that.
// In every phase, the link's queue has a flow of its own:
//
//	Flowing ── stall ──► Stalled ── freeze ──► Frozen, and back to Flowing with any progress

import "time"

// Phase says how far a link can be trusted with traffic.
type Phase uint8

// The phases.
const (
	New         Phase = iota // it has never connected or failed
	Unanswered               // its first dial hangs, while another link answers
	Up                       // nothing is known against it
	Slow                     // its messages take much longer than another link's, so it gets fewer
	Silent                   // it is connected and does not answer, while another link does
	OnTrial                  // it answers again, and has yet to carry a packet of full size
	Lost                     // its connections are gone
	Unreachable              // a dial has failed, for a reason outside this host
	phaseCount
)

// Flow says whether a link's queued messages leave.
type Flow uint8

// The flows.
const (
	Flowing Flow = iota
	Stalled      // none has left for two ticks, so they give back the credits that other peers need
	Frozen       // a router's next hop that has stalled for long: messages beyond its share of buffers are dropped
)

// ObservationKind says what an [Observation] has seen.
type ObservationKind uint8

// The kinds of observation.
const (
	Connect    ObservationKind = iota
	Arrival                    // something has come from the peer
	Silence                    // a ping has no answer, while those over another link have
	Verified                   // a ping of full size is answered, or no other link could take the traffic
	Lag                        // with a Weight
	WaitOver                   // see [Status.Due]
	Loss                       // with a Cause
	FailedDial                 // with a Cause
	Stall
	Freeze
	Progress // a message has left
	Failover // traffic has moved to another link
	Failback // traffic has returned
	Repair   // the fault is known to be gone, as when a carrier returns
	kindCount
)

// Observation is something that has been seen of a link.
type Observation struct {
	Kind   ObservationKind
	Cause  error
	Weight int32
}

// nextPhase has the arrows of the drawing. None leads to New, so an empty cell changes nothing.
var nextPhase = [phaseCount][kindCount]Phase{
	New:         {Loss: Lost, FailedDial: Unreachable, Connect: Up, Silence: Unanswered},
	Unanswered:  {Loss: Lost, FailedDial: Unreachable, Connect: Up},
	Up:          {Loss: Lost, FailedDial: Unreachable, Silence: Silent, Lag: Slow},
	Slow:        {Loss: Lost, FailedDial: Unreachable, Silence: Silent, WaitOver: Up},
	Silent:      {Loss: Lost, FailedDial: Unreachable, Connect: OnTrial, Arrival: OnTrial},
	OnTrial:     {Loss: Lost, FailedDial: Unreachable, Silence: Silent, Verified: Up},
	Lost:        {Loss: Lost, FailedDial: Unreachable, Connect: OnTrial},
	Unreachable: {Loss: Lost, FailedDial: Unreachable, Connect: OnTrial},
}

const (
	// stableAfter is how long a link must stay up before its setbacks are forgotten.
	stableAfter = time.Minute
	// slowWait is how long a link stays slow after its first setback. It is long, because each retry at a full share can cost half a second of throughput.
	slowWait = 15 * time.Second
	// maxSetbacks bounds the doubling of the waits.
	maxSetbacks = 10
)

// Status is a link's state. It is immutable, and the data path reads it through one pointer.
type Status struct {
	Phase Phase
	Flow  Flow
	// Displaced says that a failover has moved traffic off the link, and no failback has followed.
	Displaced bool
	setbacks  uint8 // losses, silences and lags since the link was last stable or repaired
	// Losses lets a message tell whether the link was lost after the message was made.
	Losses uint32
	// Weight, in the phase Slow, is how many times as long as another link's its messages take.
	Weight int32
	// Since is when the link last came up or had a setback, on the node's clock.
	Since time.Duration
	// Failure is the cause of Lost and Unreachable, and nil in the other phases.
	Failure error
}

// step returns the status that follows an observation.
func step(s Status, o Observation, now time.Duration) Status {
	if next := nextPhase[s.Phase][o.Kind]; next != New {
		s = s.enter(next, o, now)
	}
	switch o.Kind { //nolint:exhaustive // the other kinds change only the phase
	case Stall:
		s.Flow = max(s.Flow, Stalled)
	case Freeze:
		s.Flow = Frozen
	case Progress, Connect:
		s.Flow = Flowing
	case Failover, Failback:
		s.Displaced = o.Kind == Failover
	case Repair:
		s.setbacks = 0
	}
	return s
}

func (s Status) enter(next Phase, o Observation, now time.Duration) Status {
	if s.Phase == Up && now-s.Since >= stableAfter {
		s.setbacks = 0
	}
	if s.Answers() && next != Up {
		s.setbacks = min(s.setbacks+1, maxSetbacks)
	}
	isRecovering := next == OnTrial || s.Failure != nil
	if !isRecovering {
		s.Since = now
	}
	if o.Cause != nil {
		s.Losses++
	}
	s.Phase, s.Failure, s.Weight = next, o.Cause, o.Weight
	return s
}

// InService reports whether the link gets traffic although others work.
func (s *Status) InService() bool { return s.Phase == Up || s.Phase == Slow }

// Answers reports whether the link is connected and not silent.
func (s *Status) Answers() bool { return s.InService() || s.Phase == OnTrial }

// Connected reports whether the link has a connection.
func (s *Status) Connected() bool { return s.Answers() || s.Phase == Silent }

// Suspect reports whether the link has given no answer since another was seen to answer in its place.
func (s *Status) Suspect() bool { return s.Phase == Silent || s.Phase == Unanswered }

// Due returns when a link that has had a setback may be tried again. After a first setback there is no wait, unless the link is slow.
func (s *Status) Due() time.Duration {
	switch {
	case s.setbacks == 0:
		return s.Since
	case s.Phase == Slow:
		return s.Since + slowWait<<(s.setbacks-1)
	case s.setbacks == 1:
		return s.Since
	}
	return s.Since + time.Second<<(s.setbacks-1)
}
