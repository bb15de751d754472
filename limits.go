package lnet

import "github.com/lnetd/lnetd/internal/core/monitor"

// LimitInfo says how often a limit has been reached.
type LimitInfo = monitor.LimitInfo

// Limits lists, by name, the limits that have been reached since the start or [Node.ResetStats].
func (n *Node) Limits() []LimitInfo { return n.monitor.Limits() }
