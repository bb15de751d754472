package lnet

import (
	"cmp"
	"slices"
	"time"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func lastFailureOf(r *netstate.Remote) (cause string, at time.Time) {
	if last := r.State.LastFailure.Load(); last != nil {
		return last.Cause.Error(), last.Time
	}
	return "", at
}

// Priority is a rank that a [Rule] gives: the lowest is best. It is -1 where no rule applies, which is worst.
type Priority int64

// Priorities are what the rules give to a NID, and to its net.
type Priorities struct {
	Net Priority `json:"net"`
	NID Priority `json:"nid"`
}

func prioritiesOf(p netstate.Priorities) Priorities {
	return Priorities{Priority(p.Net), Priority(p.NID)}
}

// InterfaceInfo is a snapshot of a local interface. [Node.Config] has the rest of its settings.
type InterfaceInfo struct {
	NID         nid.NID `json:"nid"`
	Name        string  `json:"name,omitempty"`
	Up          bool    `json:"up"`
	DownBecause string  `json:"down_because,omitempty"`
	// ReportedDown says why peers are told that the interface is down, although it can send.
	ReportedDown string        `json:"reported_down,omitempty"`
	Health       Health        `json:"health"`
	Priorities   Priorities    `json:"priorities"`
	Credits      credits.Level `json:"credits"`
	PeerCredits  int           `json:"peer_credits"`
	ConnsPerPeer int           `json:"conns_per_peer"`
	Traffic      Traffic       `json:"traffic"`
}

// Interfaces describes the local interfaces, 0@lo first.
func (n *Node) Interfaces() []InterfaceInfo {
	list := []InterfaceInfo{n.describeInterface(n.engine.Loopback, Interface{})}
	for _, ni := range n.nis.Running() {
		list = append(list, n.describeInterface(ni.LocalNI, ni.Spec))
	}
	return list
}

func (n *Node) describeInterface(ni *engine.LocalNI, config Interface) InterfaceInfo {
	var healing []*netstate.Link
	if ni.Health.Value() < MaxHealth {
		healing = n.monitor.WatchedLinks(&ni.Local)
	}
	down := ni.Down()
	return InterfaceInfo{
		NID: ni.NID, Name: config.Name, Up: down == nil, DownBecause: errorText(down), ReportedDown: errorText(ni.ReportedDown()),
		Health: healthOf(&ni.Health, healing), Priorities: prioritiesOf(ni.Settings().Priorities),
		Credits: ni.Credits.Level(), PeerCredits: config.PeerCredits, ConnsPerPeer: config.ConnsPerPeer, Traffic: ni.Traffic(),
	}
}

// RouteInfo is a snapshot of a route.
type RouteInfo struct {
	Route
	Up          bool   `json:"up"`
	DownBecause string `json:"down_because,omitempty"`
	// SingleHop says that the gateway has an interface on the remote net.
	SingleHop bool `json:"single_hop"`
}

// Routes describes the routes, in the order of the configuration.
func (n *Node) Routes() (list []RouteInfo) {
	for _, r := range n.engine.Topology().Routes.All {
		down := r.Down.Load()
		listed, _ := r.Via.Report().Side(r.Net)
		list = append(list, RouteInfo{r.Route, down == nil, errorText(down), listed})
	}
	return list
}

// PoolInfo is a snapshot of one of a router's buffer pools.
type PoolInfo struct {
	Size    int           `json:"size"` // of each buffer
	Credits credits.Level `json:"credits"`
	Bytes   int           `json:"bytes"` // that it has grown to
}

// RouterBuffers describes the tiny, the small and the large pool.
func (n *Node) RouterBuffers() (pools [3]PoolInfo) {
	for i := range pools {
		pools[i].Size, pools[i].Credits, pools[i].Bytes = n.engine.Pools.Describe(i)
	}
	return pools
}

// PathState is a connection's part in carrying the traffic to its peer.
type PathState string

// The states.
const (
	PathActive     PathState = "active"     // it is among the best
	PathStandby    PathState = "standby"    // it is ready to take over
	PathRecovering PathState = "recovering" // it answers again, and has yet to pass its trial or to regain its health
	PathSlow       PathState = "slow"       // its messages take much longer than another's, so it gets fewer
	PathSilent     PathState = "silent"     // nothing comes over it, so others have its traffic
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

func pathState(t *paths.Topology, l *netstate.Link) PathState {
	switch status := l.Status(); {
	case status.Failure != nil:
		return PathFailed
	case !status.Connected():
		return ""
	case status.Suspect():
		return PathSilent
	case status.Phase == netstate.Slow:
		return PathSlow
	case !t.IsOutranked(l):
		return PathActive
	case l.Degraded():
		return PathRecovering
	}
	return PathStandby
}

// Connections describes all connections, ordered by peer. A pair of NIDs that has
// lost its last, or could not be connected, is listed in the state "closed".
func (n *Node) Connections() (list []ConnectionInfo) {
	t, listed := n.engine.Topology(), map[*netstate.Link]bool{}
	for _, ni := range n.nis.Running() {
		for _, c := range ni.Driver.Connections() {
			info := ConnectionInfo{Local: ni.NID, Connection: c}
			if r := n.engine.Peers.Entry(c.Peer.NID); r != nil {
				info.LastFailure, _ = lastFailureOf(r)
				if l := r.State.LinkFrom(&ni.Local); l != nil && !c.Peer.IsUser() {
					info.Path = pathState(t, l)
					listed[l] = true
				}
			}
			list = append(list, info)
		}
	}
	for r := range n.engine.Peers.Entries() {
		for _, l := range r.State.Links() {
			if failure := l.Status().Failure; failure != nil && !listed[l] && r.Peer() != nil {
				closed := lnd.Connection{Peer: Process{NID: r.NID, PID: wire.DefaultPID}, State: "closed"}
				list = append(list, ConnectionInfo{Local: l.Local.NID, Connection: closed, Path: PathFailed, LastFailure: failure.Error()})
			}
		}
	}
	slices.SortStableFunc(list, func(a, b ConnectionInfo) int {
		return cmp.Or(a.Peer.NID.Compare(b.Peer.NID), cmp.Compare(a.Peer.PID, b.Peer.PID), a.Local.Compare(b.Local))
	})
	return list
}
