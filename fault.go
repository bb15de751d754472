package lnet

import (
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/engine"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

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

func faultOf(f engine.Fault) Fault {
	failures := convert(f.Failures, func(class engine.Failure) Failure { return Failure(class) })
	return Fault{f.Source, f.Destination, f.Local, slices.Clone(f.Types), slices.Clone(f.Portals), f.Rate, f.Interval, f.Delay, failures}
}

// AddFault adds a fault rule after the others.
func (n *Node) AddFault(f Fault) error {
	return n.engine.Faults.Add(engine.Fault{
		Source: f.Source, Destination: f.Destination, Local: f.Local, Types: slices.Clone(f.Types), Portals: slices.Clone(f.Portals),
		Rate: f.Rate, Interval: f.Interval, Delay: f.Delay,
		Failures: convert(f.Failures, func(class Failure) engine.Failure { return engine.Failure(class) }),
	})
}

// DeleteFaults removes the rules that match accepts, and returns how many. match must not call the node.
func (n *Node) DeleteFaults(match func(Fault) bool) int {
	return n.engine.Faults.Delete(func(f engine.Fault) bool { return match(faultOf(f)) })
}

// ResetFaults zeroes the counters of the rules that match accepts. match must not call the node.
func (n *Node) ResetFaults(match func(Fault) bool) {
	n.engine.Faults.Reset(func(f engine.Fault) bool { return match(faultOf(f)) })
}

// Faults describes the fault rules.
func (n *Node) Faults() (list []FaultInfo) {
	n.engine.Faults.Each(func(f engine.Fault, matched uint64, hits engine.Counts) {
		list = append(list, FaultInfo{faultOf(f), matched, Counts(hits)})
	})
	return list
}
