package bench

// How a pair is held against the others of its run.

import (
	"math"
	"strings"

	"github.com/lnetd/lnetd/nid"
)

// symptom is how far a pair falls short. A node or a group has many pairs, so less in each is evidence against it.
type symptom int

const (
	sound  symptom = iota
	mild           // counts against a node or a group
	severe         // counts against the pair's own link too
	failed
)

// limit is where a figure begins to be a symptom.
type limit struct{ mild, severe float64 }

func (l limit) judge(figure float64) symptom {
	switch {
	case figure > l.severe:
		return severe
	case figure > l.mild:
		return mild
	}
	return sound
}

// norm is what the run makes of a sound pair.
type norm struct {
	typical   float64 // rate
	usualLoss float64
	shortfall limit // of the rate, as a share of the typical one
	loss      limit // as a share of the packets
}

const (
	// nearShortfall bounds the pairs from which the run's spread is taken, so that slow ones do not widen it.
	nearShortfall = 0.25
	// fewestLosses keeps a lone retransmit from counting.
	fewestLosses = 4
	// mostUsualLoss is more than TCP costs itself on a full link.
	mostUsualLoss = 0.012
)

func (m *Matrix) norm() norm {
	n := norm{typical: m.Typical()}
	var deviations, losses []float64
	for _, results := range m.pairs {
		r := &results[0]
		if deviation := math.Abs(1 - r.testedRate()/n.typical); deviation < nearShortfall {
			deviations = append(deviations, deviation)
		}
		if r.Packets > 0 {
			losses = append(losses, r.LossShare())
		}
	}
	// A link that is full drops some packets too, which is how TCP finds its speed.
	n.usualLoss = quantile(losses, 0.25)
	n.loss = limit{0.004 + 3*n.usualLoss, 0.006 + 3*n.usualLoss}
	spread := quantile(deviations, 0.4)
	n.shortfall = limit{min(max(3*spread, 0.15), 0.35), min(max(5*spread, 0.25), 0.5)}
	switch never := math.Inf(1); {
	case m.MixedSpeeds: // a fast node also overruns a slow one's link
		n.shortfall, n.loss = limit{never, never}, limit{never, never}
	case m.SlowShare > 0:
		n.shortfall = limit{1 - m.SlowShare, 1 - m.SlowShare}
	}
	return n
}

func (n *norm) slowness(r *Result) symptom { return n.shortfall.judge(1 - r.OpsPerS/n.typical) }

func (n *norm) lossiness(r *Result) symptom {
	if r.Losses < fewestLosses {
		return sound
	}
	return n.loss.judge(r.LossShare())
}

// edge is a pair that has been tested, with the least symptom of its measurements.
type edge struct {
	pair
	result      *Result // which has that symptom
	symptom     symptom
	rechecks    int
	isCleared   bool // it had a symptom once, and none another time
	isExplained bool // by a finding
}

func (e *edge) isBad() bool { return e.symptom > sound }

func (e *edge) other(n nid.NID) nid.NID {
	if e.from == n {
		return e.to
	}
	return e.from
}

// newEdge returns nil for a pair that was not tested.
func (n *norm) newEdge(p pair, results []Result) *edge {
	e, worst := &edge{pair: p}, sound
	for i := range results {
		r := &results[i]
		if r.failedItsTest() {
			return &edge{pair: p, result: r, symptom: failed}
		}
		if r.Untested != "" {
			continue
		}
		if r.Is(KindRecheck) {
			e.rechecks++
		}
		s := max(n.slowness(r), n.lossiness(r))
		worst = max(worst, s)
		if e.result == nil || s < e.symptom {
			e.result, e.symptom = r, s
		}
	}
	if e.result == nil {
		return nil
	}
	e.isCleared = worst > sound && !e.isBad()
	return e
}

// lostNode returns the node, if any, whose loss made a pair fail.
func (e *edge) lostNode() nid.NID {
	for _, n := range []nid.NID{e.from, e.to} {
		if e.symptom == failed && strings.HasPrefix(e.result.FirstError, lossPrefix(n)) {
			return n
		}
	}
	return nid.NID{}
}
