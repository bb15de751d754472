package monitor

// A link that loses some packets still delivers everything, but late. With an equal share of the messages in flight
// it would hold the sound links back, so its share shrinks as its waits grow.

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
)

const (
	// A comparison has a result once the link's waits add up to minComparedTicks, and its rivals have ended minComparedWaits.
	minComparedTicks, minComparedWaits = 12, 100
	// longestComparison ends one that has no result.
	longestComparison = 10 * time.Second
	// A link lags if its waits are minWeight times as long as its rivals' in slowResultsNeeded comparisons in a row. One outage spoils only one.
	minWeight, slowResultsNeeded = 3, 2
	maxWeight                    = 1024
)

// comparison measures a link's waits against those of its rivals, the siblings that were up when it began.
type comparison struct {
	began       time.Duration
	rivals      []*netstate.Link
	own, theirs engine.WaitStats // when it began
	slowResults int              // in a row
}

func (m *Monitor) startComparison(l *netstate.Link, c *comparison) {
	c.rivals = c.rivals[:0]
	t := m.Engine.Topology()
	for other := range t.Siblings(l) {
		isInUse := other.Status().Phase == netstate.Up && other.Rotation.Load() != 0
		if isInUse && !slices.Contains(c.rivals, other) && hasAllNets(t.Routes.GatewayOf(other.Remote), t.Routes.GatewayOf(l.Remote)) {
			c.rivals = append(c.rivals, other)
		}
		if len(c.rivals) == maxLinksAtOnce {
			break
		}
	}
	c.began, c.own, c.theirs = m.Engine.Clock.Read(), engine.WaitStatsOf(l), engine.WaitStatsOf(c.rivals...)
}

// hasAllNets reports whether a rival leads wherever g does. Otherwise the distance of g's other nets would count against it.
func hasAllNets(rival, g *paths.Gateway) bool {
	return g == nil || !slices.ContainsFunc(g.Routes, func(r *paths.RouteState) bool { return !rival.Reaches(r.Net) })
}

// checkLag marks a link as slow if it lags, and gives it a new comparison when its wait is over. Only traffic can show that it has recovered.
func (m *Monitor) checkLag(l *netstate.Link, c *comparison) {
	now, status := m.Engine.Clock.Read(), l.Status()
	if status.Phase == netstate.Slow && now >= min(status.Due(), status.Since+m.Engine.Topology().Tunables.MaxRecoveryInterval) {
		m.Engine.Observe(l, netstate.WaitOver)
		m.startComparison(l, c)
		c.slowResults = slowResultsNeeded - 1 // one comparison shows that it is still slow
		return
	}
	own, theirs := engine.WaitStatsOf(l).Since(c.own), engine.WaitStatsOf(c.rivals...).Since(c.theirs)
	hasResult := own.Ticks >= minComparedTicks && theirs.Waits >= minComparedWaits
	switch {
	case status.Phase != netstate.Up, len(c.rivals) == 0, now-c.began >= longestComparison:
		c.slowResults = 0
	case hasResult:
		m.endComparison(l, c, weightOf(own, theirs))
	case own.Waits < minComparedWaits || weightOf(own, theirs) >= minWeight:
		return // the comparison goes on
	default:
		c.slowResults = 0
	}
	m.startComparison(l, c)
}

func (m *Monitor) endComparison(l *netstate.Link, c *comparison, weight int32) {
	if weight < minWeight {
		c.slowResults = 0
		return
	}
	c.slowResults++
	if c.slowResults < slowResultsNeeded {
		return
	}
	l.Observe(netstate.Observation{Kind: netstate.Lag, Weight: weight}, m.Engine.Clock.Read())
	m.log.Warn("a path is slow, so it gets less traffic: look for lost packets or a lower speed",
		zap.Stringer("ni", l.Local.NID), zap.Stringer("peer", l.Remote.NID), zap.Int32("times_as_slow", weight))
}

// weightOf returns how many times as long as its rivals' a link's waits are.
// It is 0 if the rivals stall now and then too, since chance then decides who seems to be the slower.
func weightOf(own, theirs engine.WaitStats) int32 {
	if own.Waits == 0 || theirs.Waits == 0 {
		return 0
	}
	// The rivals are steady if their waits deviate by no more than about their mean. The first term allows for rounding to whole ticks.
	ticks, waits := float64(theirs.Ticks), float64(theirs.Waits)
	if isSteady := float64(theirs.Squares) <= ticks+2*ticks*ticks/waits; !isSteady {
		return 0
	}
	ownMean, theirMean := float64(own.Ticks)/float64(own.Waits), (ticks+1)/waits
	return int32(min(ownMean/theirMean, maxWeight))
}
