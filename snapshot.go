package lnet

import (
	"cmp"
	"slices"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// InterfaceInfo is a snapshot of a local interface. [Node.Config] has the rest of its settings.
type InterfaceInfo struct {
	NID          nid.NID       `json:"nid"`
	Name         string        `json:"name,omitempty"`
	Up           bool          `json:"up"`
	DownBecause  string        `json:"down_because,omitempty"`
	Health       Health        `json:"health"`
	Priorities   Priorities    `json:"priorities"`
	Credits      credits.Level `json:"credits"`
	PeerCredits  int           `json:"peer_credits"`
	ConnsPerPeer int           `json:"conns_per_peer"`
	Traffic      Traffic       `json:"traffic"`
}

// Interfaces describes the local interfaces, 0@lo first.
func (n *Node) Interfaces() (list []InterfaceInfo) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, ni := range append([]*netIf{n.loopback}, n.nis...) {
		info := InterfaceInfo{
			NID: ni.nid, Name: ni.config.Name, Up: ni.downLocked() == nil, DownBecause: errorText(ni.downLocked()),
			Health: ni.health.describe(), Priorities: ni.priorities,
			Credits: ni.budget.Level(), PeerCredits: ni.config.PeerCredits, ConnsPerPeer: ni.config.ConnsPerPeer, Traffic: ni.traffic,
		}
		if ni.health.lost > 0 {
			for l := range n.everyLinkLocked() {
				if l.ni == ni {
					info.Health.expect(l)
				}
			}
		}
		list = append(list, info)
	}
	return list
}

// PathState is a connection's part in carrying the traffic to its peer.
type PathState string

// The states.
const (
	PathActive     PathState = "active"     // it is among the best
	PathStandby    PathState = "standby"    // it is ready to take over
	PathRecovering PathState = "recovering" // it works again, and is regaining its health
	PathFailed     PathState = "failed"
)

// ConnectionInfo is a snapshot of a connection or an attempt.
type ConnectionInfo struct {
	Local nid.NID `json:"local"`
	lnd.Connection
	// Path is unset for a first attempt. Of two transports that no rule ranks, o2ib counts as active.
	Path        PathState `json:"path,omitempty"`
	LastFailure string    `json:"last_failure,omitempty"` // of any connection to that NID
}

// standingLocked is the part of a link's merit that load does not change.
func (n *Node) standingLocked(l *link) []int64 {
	m := meritOf(l, l.peer.NID)
	m[byTransport] = score(l.ni.nid.Net().Type == nid.O2IB || l.ni.priorities.Net >= 0 || l.peer.State.priorities.Net >= 0)
	if g := n.gatewayLocked(l.peer); g != nil {
		m[byRoutePriority], m[byHops], m[byTransport] = -int64(g.routes[0].Priority), -int64(max(g.routes[0].Hops, 1)), 0
	}
	return m[:byNamed]
}

func (n *Node) pathStateLocked(l *link) PathState {
	switch {
	case l.failure != nil:
		return PathFailed
	case !l.connected:
		return ""
	}
	own := n.standingLocked(l)
	for other := range n.siblingsLocked(l) {
		switch {
		case slices.Compare(n.standingLocked(other), own) <= 0:
		case l.ails():
			return PathRecovering
		default:
			return PathStandby
		}
	}
	return PathActive
}

// Connections describes all connections, ordered by peer. A pair of NIDs that has
// lost its last, or could not be connected, is listed in the state "closed".
func (n *Node) Connections() (list []ConnectionInfo) {
	n.mu.Lock()
	nis := n.nis
	n.mu.Unlock()
	for _, ni := range nis {
		for _, c := range ni.driver.Connections() {
			list = append(list, ConnectionInfo{Local: ni.nid, Connection: c})
		}
	}
	listed := map[*link]bool{}
	n.mu.Lock()
	for i := range list {
		c := &list[i]
		if peer := n.peers.Find(c.Peer.NID); peer != nil {
			c.LastFailure = errorText(peer.State.lastFailure)
			if l := linkOn(n.linksLocked(peer), withNID(nis, c.Local)); l != nil && !c.Peer.IsUser() {
				c.Path, listed[l] = n.pathStateLocked(l), true
			}
		}
	}
	for l := range n.everyLinkLocked() {
		if l.failure != nil && !listed[l] && !l.ni.removed {
			closed := lnd.Connection{Peer: Process{NID: l.peer.NID, PID: lnd.DefaultPID}, State: "closed"}
			list = append(list, ConnectionInfo{Local: l.ni.nid, Connection: closed, Path: PathFailed, LastFailure: l.failure.Error()})
		}
	}
	n.mu.Unlock()
	slices.SortStableFunc(list, func(a, b ConnectionInfo) int {
		return cmp.Or(a.Peer.NID.Compare(b.Peer.NID), cmp.Compare(a.Peer.PID, b.Peer.PID), a.Local.Compare(b.Local))
	})
	return list
}
