package paths

import (
	"math"
	"slices"

	"github.com/lnetd/lnetd/internal/base/bit"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/nid"
)

// The criteria of path choice, in order.
const (
	byState = iota // up, then connected: nothing waits for a handshake while a standby is there
	byRouteState
	byGatewayRule
	byRoutePriority
	byHops
	byHealth
	byPeerNetPriority
	byLocalNetPriority
	byLocalPriority
	byPeerPriority
	bySourceRule
	byTransport
	// Paths that are equal so far share the traffic.
	byNamed
	byExpectedWait // only between two links of which one is slow
	byLongQueue
	byLocalCredits
	byLoad // messages that have not left, and answers that are awaited
	byRotation
	criteria
)

// score rates a path. Greater is better, and the first difference decides.
type score [criteria]int64

// longQueue is how many more messages a link must have queued to count as the busier one, whatever answers the other awaits.
// With fewer, a link that takes messages at once and answers late would draw all the traffic.
const longQueue = 8

// soundState is byState of a link with which nothing is wrong.
const soundState = 0b1111111

func priorityScore(priority int64) int64 {
	if priority < 0 {
		return math.MinInt64
	}
	return -priority
}

// scoreLink rates a link for a message to a NID.
func scoreLink(l *netstate.Link, named nid.NID) (s score) {
	status, remote := l.Status(), &l.Remote.State
	for _, good := range [...]bool{
		l.Local.Down() == nil, !l.OffSubnet.Load(), !remote.ReportedDown.Load(), status.Connected(), status.Failure == nil,
		!status.Suspect(), status.Phase != netstate.OnTrial,
	} {
		s[byState] = s[byState]<<1 | bit.Of(good)
	}
	s[byHealth] = int64(l.Local.Health.Value() + remote.Health.Value())
	ours, theirs := l.Local.Settings().Priorities, remote.Priorities()
	s[byPeerNetPriority] = priorityScore(theirs.Net)
	s[byLocalNetPriority] = priorityScore(ours.Net)
	s[byLocalPriority] = priorityScore(ours.NID)
	s[byPeerPriority] = priorityScore(theirs.NID)
	s[bySourceRule] = bit.Of(l.Preferred.Load())
	s[byTransport] = transportScore(l, named.Net().Type)
	s[byNamed] = bit.Of(!status.Connected() && l.Remote.NID == named)
	sending, awaited := l.Load()
	s[byLongQueue] = -int64(sending / longQueue)
	s[byLocalCredits] = -int64(l.Local.Credits.Waiting())
	s[byLoad] = -int64(sending + awaited)
	s[byRotation] = -int64(l.Rotation.Load())
	return s
}

// transportScore makes the other transport only a fallback, unless rules rank the nets: tcp would slow o2ib's traffic down.
func transportScore(l *netstate.Link, wanted nid.Type) int64 {
	ranked := l.Local.Settings().Priorities.Net >= 0 || l.Remote.State.Priorities().Net >= 0
	return bit.Of(ranked || l.Local.NID.Net().Type == wanted)
}

// scoreDestination rates one of a peer's NIDs, which a path through a gateway reaches, for a message to another of them.
func scoreDestination(rail *netstate.Remote, p *Path, named nid.NID) (s score) {
	theirs := rail.State.Priorities()
	s[byState] = bit.Of(!rail.State.ReportedDown.Load())
	s[byRouteState] = bit.Of(p.Link.IsResponsive())
	s[byHealth] = int64(rail.State.Health.Value())
	s[byPeerNetPriority] = priorityScore(theirs.Net)
	s[byPeerPriority] = priorityScore(theirs.NID)
	s[byTransport] = bit.Of(theirs.Net >= 0 || rail.NID.Net().Type == named.Net().Type)
	s[byRotation] = -int64(rail.State.Rotation.Load())
	return s
}

// addRoute converts the score of a link to a gateway into that of a route.
func (s *score) addRoute(r *RouteState) {
	s[byRoutePriority] = -int64(r.Priority)
	s[byHops] = -int64(max(r.Hops, 1))
	s[byTransport] = 0
}

// selector finds the best of the links that it is offered.
type selector struct {
	best         *netstate.Link
	score        score
	lastRotation uint64
}

func (sel *selector) offer(l *netstate.Link, s *score) {
	sel.lastRotation = max(sel.lastRotation, uint64(-s[byRotation]))
	if sel.best != nil {
		s[byExpectedWait], sel.score[byExpectedWait] = waitScores(l, s, sel.best, &sel.score)
	}
	if sel.best == nil || slices.Compare(s[:], sel.score[:]) > 0 {
		sel.best, sel.score = l, *s
	}
}

// waitScores weighs the loads of two links, so that a slow one gets a message only when the other's queue is that much longer.
func waitScores(a *netstate.Link, ofA *score, b *netstate.Link, ofB *score) (forA, forB int64) {
	weightA, weightB := a.Status().Weight, b.Status().Weight
	if weightA == weightB {
		return 0, 0
	}
	weigh := func(s *score, weight int32) int64 {
		return (s[byLoad] - 1) * int64(max(weight, 1))
	}
	return weigh(ofA, weightA), weigh(ofB, weightB)
}

// standing is the part of a link's score that load does not change. Of two transports that no rule ranks, o2ib is first.
func (t *Topology) standing(l *netstate.Link) []int64 {
	s := scoreLink(l, l.Remote.NID)
	s[byTransport] = transportScore(l, nid.O2IB)
	if g := t.Routes.GatewayOf(l.Remote); g != nil {
		s.addRoute(g.Routes[0])
	}
	return s[:byNamed]
}

// IsOutranked reports whether another link is preferred to l, whatever the load.
func (t *Topology) IsOutranked(l *netstate.Link) bool {
	own := t.standing(l)
	for other := range t.Siblings(l) {
		if slices.Compare(t.standing(other), own) > 0 {
			return true
		}
	}
	return false
}
