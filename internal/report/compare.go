package report

import (
	"fmt"
	"math"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/nid"
)

// mostNoise bounds what is allowed for spread, so that a run that is all noise cannot pass anything.
const mostNoise = 0.25

// Comparison holds one figure against the baseline's.
type Comparison struct {
	Name     string  `json:"name"`
	Measure  string  `json:"measure"` // mib_per_s, ops_per_s, p50_us or errors
	Baseline float64 `json:"baseline"`
	Now      float64 `json:"now"`
	// Change and Allowed are in percent of the baseline.
	Change  float64 `json:"change_percent"`
	Allowed float64 `json:"allowed_percent"`
	Verdict string  `json:"verdict"`
}

// subject is what two runs must share to be compared.
type subject struct {
	transport string
	bench.Case
	kind     bench.Kind
	from, to nid.NID
}

// subjectOf leaves out the ends of a total, so that new nodes can be held against old ones.
func subjectOf(r *Record) subject {
	s := subject{transport: r.Transport, Case: r.Case}
	switch {
	case r.Is(bench.KindPair):
		s.kind, s.from, s.to = bench.KindPair, r.From, r.To
	case r.Is(bench.KindClient):
		s.kind, s.from = r.Kind, r.From
	case r.Is(bench.KindServer):
		s.kind, s.to = r.Kind, r.To
	}
	return s
}

func bySubject(records []Record) (order []subject, groups map[subject][]Record) {
	groups = map[subject][]Record{}
	for _, r := range ofKind(records, bench.KindTotal, bench.KindPair, bench.KindClient, bench.KindServer) {
		s := subjectOf(&r)
		if groups[s] == nil {
			order = append(order, s)
		}
		groups[s] = append(groups[s], r)
	}
	return order, groups
}

// estimate returns the mean of repeated results, and its standard error as a share of it. One result has that of its own samples.
func estimate(repeats []Record, figure func(*Record) float64) (mean, spread float64) {
	count, squares := float64(len(repeats)), 0.0
	for i := range repeats {
		mean += figure(&repeats[i]) / count
	}
	if count == 1 || mean == 0 {
		return mean, repeats[0].Spread
	}
	for i := range repeats {
		deviation := figure(&repeats[i]) - mean
		squares += deviation * deviation
	}
	return mean, math.Sqrt(squares/(count-1)/count) / mean
}

// Compare holds each result against the baseline's of the same case. A figure may be worse by tolerance, which is
// in percent, and by two standard errors more. It also returns the names of what only one side has.
func Compare(records, baseline []Record, tolerance float64) (comparisons []Comparison, unmatched []string) {
	order, groups := bySubject(records)
	oldOrder, oldGroups := bySubject(baseline)
	for _, s := range order {
		if oldGroups[s] == nil {
			unmatched = append(unmatched, fmt.Sprintf("%s on %s has no baseline", groups[s][0].Name(), s.transport))
		} else {
			comparisons = append(comparisons, compareGroups(groups[s], oldGroups[s], tolerance)...)
		}
	}
	for _, s := range oldOrder {
		if groups[s] == nil {
			unmatched = append(unmatched, fmt.Sprintf("%s on %s is only in the baseline", oldGroups[s][0].Name(), s.transport))
		}
	}
	return comparisons, unmatched
}

func compareGroups(now, baseline []Record, tolerance float64) (list []Comparison) {
	const higherIsWorse, lowerIsWorse = 1, -1
	compare := func(measure string, sign float64, figure func(*Record) float64) Comparison {
		is, spread := estimate(now, figure)
		was, oldSpread := estimate(baseline, figure)
		c := Comparison{Name: now[0].Name(), Measure: measure, Baseline: was, Now: is}
		c.Allowed = tolerance + 100*min(2*math.Hypot(spread, oldSpread), mostNoise)
		if was > 0 {
			c.Change = 100 * (is - was) / was
		}
		c.Verdict = VerdictOf(sign*c.Change <= c.Allowed)
		return c
	}
	measure, _, rate := rateOf(now[0].Op)
	list = append(list, compare(measure, lowerIsWorse, rate))
	if c := compare("p50_us", higherIsWorse, func(r *Record) float64 { return latencyOf(r).P50 }); c.Baseline > 0 && c.Now > 0 {
		list = append(list, c)
	}
	if c := compare("errors", higherIsWorse, func(r *Record) float64 { return float64(r.Errors) }); c.Now > 0 {
		c.Allowed, c.Verdict = 0, VerdictOf(c.Now <= c.Baseline)
		list = append(list, c)
	}
	return list
}

// rateOf returns the figure by which an operation is judged: its field, its unit, and how to get it.
func rateOf(op bench.Op) (field, unit string, rate func(*Record) float64) {
	if op == bench.Ping {
		return "ops_per_s", "RPC/s", func(r *Record) float64 { return r.OpsPerS }
	}
	return "mib_per_s", "MiB/s", func(r *Record) float64 { return r.MiBPerS }
}

// ComparisonTable lays comparisons out for a terminal.
func ComparisonTable(comparisons []Comparison) string {
	rows := [][]string{{"CASE", "MEASURE", "BASELINE", "NOW", "CHANGE", "ALLOWED", "VERDICT"}}
	for _, c := range comparisons {
		rows = append(rows, []string{c.Name, c.Measure, Figure(c.Baseline), Figure(c.Now), fmt.Sprintf("%+.1f%%", c.Change), fmt.Sprintf("%.1f%%", c.Allowed), c.Verdict})
	}
	return Table(rows)
}
