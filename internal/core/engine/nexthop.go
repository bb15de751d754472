package engine

import (
	"errors"
	"time"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/peers"
)

// wantedGap is the least time between two notices that messages come for a next hop that is down.
const wantedGap = time.Second

// admitDestination makes a neighbour known for whom a message has come.
func (a *arrival) admitDestination() DropCause {
	e, to := a.lane.partition.engine, a.header.Dst.NID
	if !e.Topology().HasNet(to.Net()) {
		return ""
	}
	_, err := e.Peers.GetUnverified(to, a.lane.link.Remote)
	switch {
	case err == nil:
		return ""
	case errors.Is(err, peers.ErrFull):
		e.limitReached(PeerTableLimit, a.hop.NID)
	default:
		e.limitReached(strangersLimit, a.hop.NID)
	}
	return DropOverloaded
}

// nextHop chooses the way on for a message in transit. The first sender has chosen among the destination's NIDs,
// so only the last router takes another, and only if the named one is down.
func (e *Engine) nextHop(h *lnd.Header, avoid *netstate.Link) (paths.Path, bool) {
	request := paths.Request{To: h.Dst.NID, Exact: true, AnySource: true, Avoid: avoid}
	named, err := e.Choose(request)
	found := err == nil && named.Link != nil
	if h.Dst.IsUser() {
		return named, found
	}
	if found && isUp(named.Link) {
		return named, true
	}
	if found && named.Link.Status().Phase == netstate.Unreachable {
		e.noteWanted(named.Link)
	}
	if e.Topology().HasNet(h.Dst.NID.Net()) {
		request.Exact = false
		other, err := e.Choose(request)
		isDirect := err == nil && other.Link != nil && other.Link.Remote.NID == other.To
		if isDirect && isUp(other.Link) {
			return other, true
		}
	}
	return named, found
}

func isUp(l *netstate.Link) bool {
	status, remote := l.Status(), &l.Remote.State
	return status.Phase != netstate.Unreachable && !status.Suspect() && !remote.ReportedDown.Load() && remote.Health.Value() > 0
}

// noteWanted has a next hop that is down pinged while messages come for it. The messages themselves never dial it.
func (e *Engine) noteWanted(link *netstate.Link) {
	now := e.Clock.Read()
	if last := link.Wanted.Time(); last == 0 || now-last >= wantedGap {
		link.Wanted.Advance(now)
		e.notifyOf(Wanted, link)
	}
}

// isHopDown reports whether the last attempt to connect to the next hop has failed. A user process is never dialed.
func isHopDown(onward *paths.Path, h *lnd.Header) bool {
	return onward.Link.Status().Phase == netstate.Unreachable && !onward.Hop(h.Dst.PID).IsUser()
}
