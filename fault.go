package lnet

import "github.com/lnetd/lnetd/internal/core/engine"

// Fault is a rule that spoils messages on purpose.
type Fault = engine.Fault

// FaultInfo is a snapshot of a fault rule.
type FaultInfo = engine.FaultInfo

// AddFault adds a fault rule after the others.
func (n *Node) AddFault(f Fault) error { return n.engine.Faults.Add(f) }

// DeleteFaults removes the rules that match accepts, and returns how many. match must not call the node.
func (n *Node) DeleteFaults(match func(Fault) bool) int { return n.engine.Faults.Delete(match) }

// ResetFaults zeroes the counters of the rules that match accepts. match must not call the node.
func (n *Node) ResetFaults(match func(Fault) bool) { n.engine.Faults.Reset(match) }

// Faults describes the fault rules.
func (n *Node) Faults() []FaultInfo { return n.engine.Faults.Describe() }
