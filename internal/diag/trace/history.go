package trace

import (
	"slices"
	"sync"
)

const (
	historySize    = 256
	historyPerPeer = 4 // so that one peer that keeps failing does not push the others out
)

// History keeps the timelines of the daemon's latest failed connections.
type History struct {
	mu     sync.Mutex
	failed []Timeline
}

// Add keeps t, if it is such a one, in place of an earlier look at the same connection.
func (h *History) Add(t Timeline) {
	if !t.Failed || !t.SeenByDaemon() {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failed = slices.DeleteFunc(h.failed, func(old Timeline) bool { return old.Conn == t.Conn })
	var same []int
	for i, old := range h.failed {
		if old.SamePeer(t) {
			same = append(same, i)
		}
	}
	if len(same) == historyPerPeer {
		h.failed = slices.Delete(h.failed, same[0], same[0]+1)
	} else if len(h.failed) == historySize {
		h.failed = slices.Delete(h.failed, 0, 1)
	}
	h.failed = append(h.failed, t)
}

// List returns the timelines, the oldest first.
func (h *History) List() []Timeline {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.failed)
}

// SamePeer reports whether two connections lead to one address over one transport.
func (t Timeline) SamePeer(other Timeline) bool {
	return t.Transport == other.Transport && t.Dst.Addr() == other.Dst.Addr()
}

// SeenByDaemon reports whether the connection was the daemon's own.
func (t Timeline) SeenByDaemon() bool {
	return slices.ContainsFunc(t.Events, func(e Line) bool { return e.View == Daemon })
}
