package monitor

// A link that loses some packets still delivers everything, but late. With an equal share of the messages in flight
// it would hold the sound links back, so it gets a share that fits its pace.

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/core/paths"
)

const (
	// A race has a result once the link's waits add up to minRaceTicks, and its rivals have ended minRaceWaits.
	minRaceTicks, minRaceWaits = 12, 100
	// longestRace ends one that has no result.
	longestRace = 10 * time.Second
	// A link lags if its waits are minWeight times as long as its rivals' in racesToLose races in a row. One outage spoils only one.
	minWeight, racesToLose = 3, 2
	maxWeight              = 1024
)

// race compares a link with its rivals, the siblings that were up when it began.
type race struct {
	began       time.Duration
	rivals      []*netstate.Link
	own, theirs engine.Pace // when it began
	lost        int         // races in a row
}

func (m *Monitor) startRace(l *netstate.Link, r *race) {
	r.rivals = r.rivals[:0]
	t := m.Engine.Topology()
	for other := range t.Siblings(l) {
		isInUse := other.Status().Phase == netstate.Up && other.Rotation.Load() != 0
		if isInUse && hasAllNets(t.Routes.GatewayOf(other.Remote), t.Routes.GatewayOf(l.Remote)) {
			r.rivals = append(r.rivals, other)
		}
		if len(r.rivals) == maxWitnesses {
			break
		}
	}
	r.began, r.own, r.theirs = m.Engine.Clock.Read(), engine.PaceOf(l), engine.PaceOf(r.rivals...)
}

// hasAllNets reports whether a rival leads wherever g does. Otherwise the distance of g's other nets would count against it.
func hasAllNets(rival, g *paths.Gateway) bool {
	return g == nil || !slices.ContainsFunc(g.Routes, func(r *paths.RouteState) bool { return !rival.Reaches(r.Net) })
}

// checkLag marks a link as slow if it lags, and gives it a new race when its wait is over. Only traffic can show that it has recovered.
func (m *Monitor) checkLag(l *netstate.Link, r *race) {
	now, status := m.Engine.Clock.Read(), l.Status()
	if status.Phase == netstate.Slow && now >= min(status.Due(), status.Since+m.Engine.Topology().Tunables.MaxRecoveryInterval) {
		m.Engine.Observe(l, netstate.WaitOver)
		m.startRace(l, r)
		r.lost = racesToLose - 1 // one race shows that it is still slow
		return
	}
	own, theirs := engine.PaceOf(l).Since(r.own), engine.PaceOf(r.rivals...).Since(r.theirs)
	hasResult := own.Ticks >= minRaceTicks && theirs.Waits >= minRaceWaits
	switch {
	case status.Phase != netstate.Up, len(r.rivals) == 0, now-r.began >= longestRace:
		r.lost = 0
	case hasResult:
		m.endRace(l, r, weightOf(own, theirs))
	case own.Waits < minRaceWaits || weightOf(own, theirs) >= minWeight:
		return // the race goes on
	default:
		r.lost = 0
	}
	m.startRace(l, r)
}

func (m *Monitor) endRace(l *netstate.Link, r *race, weight int32) {
	if weight < minWeight {
		r.lost = 0
		return
	}
	r.lost++
	if r.lost < racesToLose {
		return
	}
	l.Observe(netstate.Observation{Sign: netstate.Lag, Weight: weight}, m.Engine.Clock.Read())
	m.log.Warn("a path is slow, so it gets less traffic: look for lost packets or a lower speed",
		zap.Stringer("ni", l.Local.NID), zap.Stringer("peer", l.Remote.NID), zap.Int32("times_as_slow", weight))
}

// weightOf returns how many times as long as its rivals' a link's waits are.
// It is 0 if the rivals stall now and then too, since chance then decides who seems to be the slower.
func weightOf(own, theirs engine.Pace) int32 {
	if own.Waits == 0 || theirs.Waits == 0 {
		return 0
	}
	// Waits of 0 or 1 tick give equal sums of ticks and of squares. The rest allows longer ones to vary by about their mean.
	ticks, waits := float64(theirs.Ticks), float64(theirs.Waits)
	if isSteady := float64(theirs.Squares) <= ticks+2*ticks*ticks/waits; !isSteady {
		return 0
	}
	ownMean, theirMean := float64(own.Ticks)/float64(own.Waits), (ticks+1)/waits
	return int32(min(ownMean/theirMean, maxWeight))
}
