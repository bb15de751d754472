package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/core/portals"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const maxFaults = 1024

// Fault is a rule that spoils messages on purpose. It drops those that this node
// receives, unless it has a Delay or Failures. Unset patterns and lists match all.
type Fault struct {
	// Source and Destination match the header, and Local the interface.
	Source      nid.Pattern `json:"source,omitzero"`
	Destination nid.Pattern `json:"destination,omitzero"`
	Local       nid.Pattern `json:"local,omitzero"`
	Types       []wire.Type `json:"types,omitempty"`
	// Portals, if set, limits the rule to PUTs and GETs.
	Portals []uint32 `json:"portals,omitempty"`
	// Rate hits one message at random in every so many, and Interval one at a random time in each. Set one of them.
	Rate     int           `json:"rate,omitempty"`
	Interval time.Duration `json:"interval_ns,omitempty"`
	// Delay holds a message for so long, whether it is received or sent.
	Delay time.Duration `json:"delay_ns,omitempty"`
	// Failures has a message that is sent fail, with one of these classes.
	Failures []Failure `json:"failures,omitempty"`
}

// clone keeps a caller from changing a rule that messages read.
func (f Fault) clone() Fault {
	f.Types, f.Portals, f.Failures = slices.Clone(f.Types), slices.Clone(f.Portals), slices.Clone(f.Failures)
	return f
}

// FaultInfo is a snapshot of a fault rule.
type FaultInfo struct {
	Fault
	Matched uint64 `json:"matched"`
	Hits    Counts `json:"hits"`
}

// Faults holds the rules that spoil messages on purpose. While there is none, a message takes no lock for them.
type Faults struct {
	world sched.World
	mu    sync.Mutex // held to replace rules
	rules atomic.Pointer[[]*faultRule]
}

type faultRule struct {
	Fault
	mu lock.Mutex
	faultProgress
}

type faultProgress struct {
	matched   uint64
	hits      Counts
	nextMatch uint64    // to hit, with a rate
	nextTime  time.Time // to hit, with an interval
	periodEnd time.Time // of the interval that nextTime lies in
}

// injectedError is the failure that a fault rule gave a message.
type injectedError struct{ class Failure }

func (e injectedError) Error() string {
	return "a fault rule failed the message with " + string(e.class)
}

func (f *Fault) check() error {
	switch {
	case f.Rate < 0, f.Interval < 0, (f.Rate == 0) == (f.Interval == 0):
		return errors.New("a fault rule needs a rate or an interval above 0, and not both")
	case f.Delay < 0, f.Delay > 0 && len(f.Failures) > 0:
		return errors.New("a fault rule's delay must be above 0, and does not go with failures")
	case slices.ContainsFunc(f.Portals, func(p uint32) bool { return p >= portals.Count }):
		return fmt.Errorf("portals %v: they go from 0 to %d", f.Portals, portals.Count-1)
	case slices.ContainsFunc(f.Types, func(t wire.Type) bool { return t > wire.Reply }):
		return fmt.Errorf("unknown message type in %v", f.Types)
	case slices.ContainsFunc(f.Failures, func(class Failure) bool { return !slices.Contains(failures[:], class) }):
		return fmt.Errorf("unknown failure in %v: choose among %v", f.Failures, failures)
	}
	return nil
}

func (fs *Faults) list() []*faultRule {
	if rules := fs.rules.Load(); rules != nil {
		return *rules
	}
	return nil
}

func (fs *Faults) isEmpty() bool { return len(fs.list()) == 0 }

// Add adds a rule after the others.
func (fs *Faults) Add(f Fault) error {
	if err := f.check(); err != nil {
		return err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if len(fs.list()) >= maxFaults {
		return fmt.Errorf("the node has %d fault rules, which is the most", maxFaults)
	}
	rules := append(slices.Clip(fs.list()), &faultRule{Fault: f.clone()})
	fs.rules.Store(&rules)
	return nil
}

// Delete removes the rules that match accepts, and returns how many.
func (fs *Faults) Delete(match func(Fault) bool) int {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	before := fs.list()
	rules := slices.DeleteFunc(slices.Clone(before), func(r *faultRule) bool { return match(r.clone()) })
	fs.rules.Store(&rules)
	return len(before) - len(rules)
}

// Reset zeroes the counters of the rules that match accepts.
func (fs *Faults) Reset(match func(Fault) bool) {
	for _, r := range fs.list() {
		if match(r.clone()) {
			r.mu.Lock()
			r.faultProgress = faultProgress{}
			r.mu.Unlock()
		}
	}
}

// Describe returns the rules, with their counters.
func (fs *Faults) Describe() (list []FaultInfo) {
	for _, r := range fs.list() {
		r.mu.Lock()
		list = append(list, FaultInfo{r.clone(), r.matched, r.hits})
		r.mu.Unlock()
	}
	return list
}

// hit returns the rule that hits a message, or nil.
func (fs *Faults) hit(l *lane, h *wire.Header, sending bool) *Fault {
	if l.link == nil {
		return nil
	}
	for _, r := range fs.list() {
		if r.matches(l.ni.NID, h, sending) && r.strikes(fs.world, h.Type) {
			return &r.Fault
		}
	}
	return nil
}

func (f *Fault) matches(local nid.NID, h *wire.Header, sending bool) bool {
	fits := func(p nid.Pattern, id nid.NID) bool { return p.IsZero() || p.Contains(id) }
	direction := f.Delay > 0 || (len(f.Failures) > 0) == sending
	nids := fits(f.Source, h.Src.NID) && fits(f.Destination, h.Dst.NID) && fits(f.Local, local)
	kind := len(f.Types) == 0 || slices.Contains(f.Types, h.Type)
	hasPortal := h.Type == wire.Put || h.Type == wire.Get
	portal := len(f.Portals) == 0 || (hasPortal && slices.Contains(f.Portals, h.Portal))
	return direction && nids && kind && portal
}

// strikes counts a match, and says whether it is one to hit.
func (r *faultRule) strikes(w sched.World, kind wire.Type) (hit bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Rate > 0 {
		hit = r.strikesByRateLocked(w)
	} else {
		hit = r.strikesByTimeLocked(w)
	}
	r.matched++
	if hit {
		r.hits.add(kind)
	}
	return hit
}

func (r *faultRule) strikesByRateLocked(w sched.World) bool {
	if rate := uint64(r.Rate); r.matched%rate == 0 {
		r.nextMatch = r.matched + w.Uint64()%rate
	}
	if r.matched == 0 && r.Rate == 2 { // the kernel's does so too, so that a script can fail one message and not its resend
		r.nextMatch = 0
	}
	return r.matched == r.nextMatch
}

func (r *faultRule) strikesByTimeLocked(w sched.World) bool {
	now := w.Now()
	if r.periodEnd.IsZero() {
		r.beginPeriodLocked(w, now)
	}
	if now.Before(r.nextTime) {
		return false
	}
	start := r.periodEnd
	if !start.After(now) { // skip the periods that had no message
		start = start.Add(now.Sub(start).Truncate(r.Interval) + r.Interval)
	}
	r.beginPeriodLocked(w, start)
	return true
}

func (r *faultRule) beginPeriodLocked(w sched.World, start time.Time) {
	r.nextTime = start.Add(sched.Jitter(w, r.Interval-1))
	r.periodEnd = start.Add(r.Interval)
}

// injectFault applies the rules to an arrival.
func (a *arrival) injectFault() DropCause {
	f := a.lane.partition.engine.Faults.hit(a.lane, a.Header, false)
	if f == nil {
		return ""
	}
	if f.Delay == 0 {
		return DropFault
	}
	a.delay = f.Delay
	return ""
}

// injectFault applies the rules to a message that is about to be sent, and reports whether one has taken it.
func (m *outbound) injectFault() bool {
	e := m.lane.partition.engine
	f := e.Faults.hit(m.lane, &m.Header, true)
	switch {
	case f == nil:
		return false
	case f.Delay > 0:
		m.delay(f.Delay)
	default:
		class := f.Failures[e.config.World.Uint64()%uint64(len(f.Failures))]
		m.finishLater(lnd.Result{Err: injectedError{class}, Unsent: class.isUndelivered()})
	}
	return true
}

// delay holds a message back, until Expire lets it go.
func (m *outbound) delay(d time.Duration) {
	p := m.lane.partition
	p.mu.Lock()
	defer p.mu.Unlock()
	m.notBefore = p.engine.Clock.Read() + d
	m.clearOutstandingLocked()
	m.expireAfterLocked(0)
}
