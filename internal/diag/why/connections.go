package why

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

// farEnd is all that a traced connection tells of its peer: it has no net's number.
type farEnd struct {
	host      string
	transport nid.Type
	addr      netip.Addr
}

// failedConnections has the kernel's failed connections from a recording, by peer and in the order of time.
// They add evidence to an incident, but make none: a node that shuts down also breaks its connections.
type failedConnections map[farEnd][]clue

func (f failedConnections) add(host string, e *lnd.Event) {
	end := farEnd{host, e.Transport, e.Remote.Addr()}
	f[end] = append(f[end], clue{sign: connectionFailed, at: e.Time, text: fmt.Sprintf("a connection with %v on %v failed: %s", end.addr, e.Transport, e.Reason)})
}

func (f failedConnections) addTo(s *story) {
	if len(f) == 0 || s.clock != wallClock {
		return
	}
	peers := slices.SortedFunc(maps.Keys(s.peers), nid.NID.Compare)
	if s.isOfRoute() && !s.peers.has(s.nid) {
		peers = append(peers, s.nid)
	}
	for _, host := range sorted(s.hosts) {
		for _, peer := range peers {
			clues := f[farEnd{host, peer.Net().Type, peer.Addr()}]
			if from, to := firstFrom(clues, s.start.Add(-sameMoment)), firstFrom(clues, s.end.Add(time.Second)); from < to {
				s.note(evidence{clues[from], host, to - from})
			}
		}
	}
}

func firstFrom(clues []clue, at time.Time) int {
	place, _ := slices.BinarySearchFunc(clues, at, func(c clue, at time.Time) int { return c.at.Compare(at) })
	return place
}
