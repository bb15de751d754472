package lnet

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/portals"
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
	Types       []lnd.Type  `json:"types,omitempty"`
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

// FaultInfo is a snapshot of a fault rule.
type FaultInfo struct {
	Fault
	Matched uint64 `json:"matched"`
	Hits    Counts `json:"hits"`
}

type fault struct {
	FaultInfo
	next     uint64    // the match to hit, with a rate
	nextTime time.Time // or the time
	period   time.Time // in which that lies ends then
}

// injectedError is the failure that a fault rule gave a message.
type injectedError struct{ class Failure }

func (e injectedError) Error() string {
	return "a fault rule failed the message with " + string(e.class)
}

func (f *Fault) check() error {
	switch {
	case f.Rate < 0 || f.Interval < 0 || (f.Rate == 0) == (f.Interval == 0):
		return errors.New("a fault rule needs a rate or an interval above 0, and not both")
	case f.Delay < 0 || f.Delay > 0 && len(f.Failures) > 0:
		return errors.New("a fault rule's delay must be above 0, and does not go with failures")
	case slices.ContainsFunc(f.Portals, func(p uint32) bool { return p >= portals.Count }):
		return fmt.Errorf("portals %v: they go from 0 to %d", f.Portals, portals.Count-1)
	case slices.ContainsFunc(f.Types, func(t lnd.Type) bool { return t > lnd.Reply }):
		return fmt.Errorf("unknown message type in %v", f.Types)
	case slices.ContainsFunc(f.Failures, func(class Failure) bool { return !slices.Contains(allFailures, class) }):
		return fmt.Errorf("unknown failure in %v: choose among %v", f.Failures, allFailures)
	}
	return nil
}

func (f Fault) clone() Fault {
	f.Types, f.Portals, f.Failures = slices.Clone(f.Types), slices.Clone(f.Portals), slices.Clone(f.Failures)
	return f
}

// AddFault adds a fault rule after the others.
func (n *Node) AddFault(f Fault) error {
	if err := f.check(); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.faults) >= maxFaults {
		return fmt.Errorf("the node has %d fault rules, which is the most", maxFaults)
	}
	n.faults = append(n.faults, &fault{FaultInfo: FaultInfo{Fault: f.clone()}})
	return nil
}

// DeleteFaults removes the rules that match accepts, and returns how many. match must not call the node.
func (n *Node) DeleteFaults(match func(Fault) bool) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	before := len(n.faults)
	n.faults = slices.DeleteFunc(n.faults, func(f *fault) bool { return match(f.Fault) })
	return before - len(n.faults)
}

// ResetFaults zeroes the counters of the rules that match accepts. match must not call the node.
func (n *Node) ResetFaults(match func(Fault) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, f := range n.faults {
		if match(f.Fault) {
			*f = fault{FaultInfo: FaultInfo{Fault: f.Fault}}
		}
	}
}

// Faults describes the fault rules.
func (n *Node) Faults() (list []FaultInfo) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, f := range n.faults {
		list = append(list, FaultInfo{f.clone(), f.Matched, f.Hits})
	}
	return list
}

func (f *fault) matches(m *message) bool {
	h := &m.Header
	fits := func(p nid.Pattern, id nid.NID) bool { return p.IsZero() || p.Contains(id) }
	return (f.Delay > 0 || (len(f.Failures) > 0) == (m.role == sending)) &&
		fits(f.Source, h.Src.NID) && fits(f.Destination, h.Dst.NID) && fits(f.Local, m.ni.nid) &&
		(len(f.Types) == 0 || slices.Contains(f.Types, h.Type)) &&
		(len(f.Portals) == 0 || (h.Type == lnd.Put || h.Type == lnd.Get) && slices.Contains(f.Portals, h.Portal))
}

// strikes counts a match, and says whether it is the one to hit.
func (f *fault) strikes() bool {
	defer func() { f.Matched++ }()
	if rate := uint64(f.Rate); rate > 0 {
		if f.Matched%rate == 0 {
			f.next = f.Matched + rand.Uint64N(rate)
		}
		return f.Matched == f.next
	}
	now := time.Now()
	if f.period.IsZero() {
		f.period, f.nextTime = now.Add(f.Interval), now.Add(rand.N(f.Interval))
	}
	if now.Before(f.nextTime) {
		return false
	}
	for !f.period.After(now) {
		f.period = f.period.Add(max(now.Sub(f.period).Truncate(f.Interval), f.Interval))
	}
	f.period, f.nextTime = f.period.Add(f.Interval), f.period.Add(rand.N(f.Interval))
	return true
}

// faultLocked returns the rule that hits a message, or nil.
func (n *Node) faultLocked(m *message) *fault {
	if m.link == nil {
		return nil
	}
	for _, f := range n.faults {
		if f.matches(m) && f.strikes() {
			f.Hits.add(m.Header.Type)
			return f
		}
	}
	return nil
}

// spoilLocked applies the rules to a message that is about to be sent, and reports whether one has taken it.
func (n *Node) spoilLocked(m *message) bool {
	f := n.faultLocked(m)
	if f == nil {
		return false
	}
	if m.progress = delayed; f.Delay > 0 {
		m.notBefore = n.clock.after(f.Delay)
		return true
	}
	class := f.Failures[rand.IntN(len(f.Failures))]
	m.withdrawn = true
	m.finishLater(lnd.Result{Err: injectedError{class}, Unsent: slices.Contains(undelivered, class)})
	return true
}

// endDelayLocked lets a message that a rule has held go on.
func (n *Node) endDelayLocked(m *message) {
	if m.notBefore = 0; m.role != sending {
		m.unparkLocked()
	} else if !m.withdrawn {
		n.later.Post(m.queueLocked().submit)
	}
}
