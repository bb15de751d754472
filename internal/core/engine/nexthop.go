package engine

import (
	"errors"
	"time"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/peers"
)

// wantedGap is the least time between two notices that messages come for a next hop that is down.
const wantedGap = time.Second

// admitDestination makes a neighbour known for whom a message has come, and returns it.
func (a *arrival) admitDestination() (*netstate.Remote, DropCause) {
	e, to := a.lane.partition.engine, a.Header.Dst.NID
	if !e.Topology().HasNet(to.Net()) {
		return nil, ""
	}
	known, err := e.Peers.GetUnverified(to, a.lane.link.Remote)
	switch {
	case err == nil:
		return known, ""
	case errors.Is(err, peers.ErrFull):
		e.limitReached(PeerTableLimit, a.From.NID)
	default:
		e.limitReached(strangersLimit, a.From.NID)
	}
	return nil, DropOverloaded
}

// chooseOnward sets the way on for a message in transit, and reports whether there is one. The first sender has chosen among the
// destination's NIDs, so only the last router takes another, and only if the named one is down.
// known is the destination's entry in the peer table, if the caller has it.
func (e *Engine) chooseOnward(onward *paths.Path, h *wire.Header, known *netstate.Remote, avoid *netstate.Link) (found bool) {
	request := paths.Request{To: h.Dst.NID, Exact: true, AnySource: true, Avoid: avoid}
	found = e.choose(onward, &request, known) == nil && onward.Link != nil
	if h.Dst.IsUser() || (found && isUp(onward.Link)) {
		return found
	}
	if found && onward.Link.Status().Phase == netstate.Unreachable {
		e.noteWanted(onward.Link)
	}
	if e.Topology().HasNet(h.Dst.NID.Net()) {
		request.Exact = false
		other, err := e.Choose(request)
		isDirect := err == nil && other.Link != nil && other.Link.Remote.NID == other.To
		if isDirect && isUp(other.Link) {
			*onward = other
			return true
		}
	}
	return found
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
func isHopDown(onward *paths.Path, h *wire.Header) bool {
	return onward.Link.Status().Phase == netstate.Unreachable && !onward.Hop(h.Dst.PID).IsUser()
}
