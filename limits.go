package lnet

import (
	"time"

	"github.com/lnetd/lnetd/internal/monitor"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// LimitInfo says how often a limit has been reached.
type LimitInfo struct {
	lnd.Limit
	Count uint64    `json:"count"`
	Last  time.Time `json:"last"`
	// Peer is who was refused or held back the last time, if that was a peer.
	Peer nid.NID `json:"peer,omitzero"`
}

// Limits lists, by name, the limits that have been reached since the start or [Node.ResetStats].
func (n *Node) Limits() []LimitInfo {
	return convert(n.monitor.Limits(), func(r monitor.LimitRecord) LimitInfo { return LimitInfo(r) })
}

// LimitReached implements [lnd.LimitRecorder], so that a service on the node can have its own limits logged and listed.
func (n *Node) LimitReached(limit lnd.Limit, peer nid.NID) { n.monitor.LimitReached(limit, peer) }
