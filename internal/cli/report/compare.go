package report

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/base/verdict"
	"github.com/lnetd/lnetd/nid"
)

// mostNoise bounds what is allowed for spread, so that a run that is all noise cannot pass anything.
const mostNoise = 0.25

// Comparison holds one figure against the baseline's. If its verdict is unknown, one side lacks the figure, and has 0.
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

func (c *Comparison) finding() string {
	switch {
	case verdictOf(c.Verdict) != verdict.Unknown:
		return fmt.Sprintf("%s: %s is %s, and %s in the baseline", c.Name, c.Measure, formatFigure(c.Now), formatFigure(c.Baseline))
	case c.Baseline > 0:
		return c.Name + " is only in the baseline"
	}
	return c.Name + " has no baseline"
}

// subject is what two runs must share to be compared. It names no NID, so that new nodes can be held against old ones.
type subject struct {
	transport string
	bench.Case
	kind bench.Kind
	// The first release saved no counts, and has 0.
	clients, servers int
	// stack is set for a total, except by earlier releases. The pairs of one matrix can have both.
	stack bench.Stack
}

func (s subject) name(node string) string {
	name := CaseName(s.Case)
	if s.clients > 1 || s.servers > 1 {
		name += fmt.Sprintf(" from %d clients to %d servers", s.clients, s.servers)
	}
	if s.kind == bench.KindTotal {
		return name
	}
	return fmt.Sprintf("%s, %s %s", name, map[bench.Kind]string{bench.KindPair: "node", bench.KindClient: "client", bench.KindServer: "server"}[s.kind], node)
}

// figures has the results of each node of a subject. A total's are under no NID.
type figures map[nid.NID][]Record

// bySubject leaves out what was not tested.
func bySubject(records []Record) (order []subject, all map[subject]figures) {
	all = map[subject]figures{}
	var total Record // which its parts follow
	for _, r := range records {
		s, nodes := subject{r.Transport, r.Case, r.Kind, total.Clients, total.Servers, ""}, []nid.NID{r.To}
		switch {
		case r.Is(bench.KindTotal):
			total, s.stack = r, r.Stack
			s.kind, s.clients, s.servers, nodes = bench.KindTotal, r.Clients, r.Servers, []nid.NID{{}}
		case r.Is(bench.KindPair):
			s.kind, s.clients, s.servers, nodes = bench.KindPair, 1, 1, []nid.NID{r.From, r.To}
		case r.Is(bench.KindClient):
			nodes = []nid.NID{r.From}
		case !r.Is(bench.KindServer):
			continue
		}
		if r.Untested != "" {
			continue
		}
		if all[s] == nil {
			order, all[s] = append(order, s), figures{}
		}
		for _, n := range nodes {
			all[s][n] = append(all[s][n], r)
		}
	}
	for _, s := range order {
		for n, pairs := range all[s] {
			if s.kind == bench.KindPair {
				all[s][n] = []Record{nodesOwnPair(n, pairs)}
			}
		}
	}
	return order, all
}

func byRate(a, b Record) int { return cmp.Compare(a.OpsPerS, b.OpsPerS) }

// nodesOwnPair stands for a node of a matrix. It is the upper quartile in the slower of its roles, so that slow partners do not count.
func nodesOwnPair(n nid.NID, pairs []Record) Record {
	slices.SortFunc(pairs, byRate)
	var roles []Record
	for _, asClient := range []bool{true, false} {
		if own := slices.DeleteFunc(slices.Clone(pairs), func(r Record) bool { return (r.From == n) != asClient }); len(own) > 0 {
			roles = append(roles, own[len(own)*3/4])
		}
	}
	return slices.MinFunc(roles, byRate)
}

// typical returns the results of the median node, if there are any.
func (f figures) typical() []Record {
	if f == nil {
		return nil
	}
	nodes := slices.SortedFunc(maps.Values(f), func(a, b []Record) int { return byRate(a[0], b[0]) })
	return nodes[len(nodes)/2]
}

// estimate returns the mean of repeated results, and its standard error as a share of it. One result has that of its own samples.
func estimate(repeats []Record, figure func(*Record) float64) (mean, spread float64) {
	count, squares := float64(len(repeats)), 0.0
	for i := range repeats {
		mean += figure(&repeats[i]) / count
		spread = repeats[i].Spread
	}
	if count <= 1 || mean == 0 {
		return mean, spread
	}
	for i := range repeats {
		deviation := figure(&repeats[i]) - mean
		squares += deviation * deviation
	}
	return mean, math.Sqrt(squares/(count-1)/count) / mean
}

// Compare holds each case against the baseline's, and each node against itself there, or else against the baseline's typical node.
// A figure may be worse by tolerance, which is in percent, and by two standard errors more. The nodes of a case come worst first.
func Compare(records, baseline []Record, tolerance float64) (comparisons []Comparison, err error) {
	order, now := bySubject(records)
	oldOrder, old := bySubject(baseline)
	isMatched := map[subject]bool{}
	for _, s := range order {
		match := s
		if old[match] == nil {
			match.stack = ""
		}
		if old[match] == nil {
			match.clients, match.servers = 0, 0
		}
		isMatched[match] = old[match] != nil
		comparisons = append(comparisons, compareNodes(s, now[s], old[match], tolerance)...)
	}
	for _, s := range oldOrder {
		if !isMatched[s] {
			comparisons = append(comparisons, compareNodes(s, nil, old[s], tolerance)...)
		}
	}
	if len(order) > 0 && !slices.Contains(slices.Collect(maps.Values(isMatched)), true) {
		return nil, errors.New("the baseline has none of these cases: run both with the same stack, transport, --op, --size, --concurrency and --check, and as many clients and servers")
	}
	return comparisons, nil
}

func compareNodes(s subject, now, old figures, tolerance float64) (list []Comparison) {
	switch {
	case now != nil && old != nil:
	case s.kind == bench.KindPair:
		s.kind = bench.KindTotal
		return compareFigures(s.name("")+" in a matrix", now.typical(), old.typical(), tolerance)
	case s.kind != bench.KindTotal: // only one run had --per-node
		return nil
	}
	nodes := slices.Collect(maps.Keys(now))
	if hasNewNodes := slices.ContainsFunc(nodes, func(n nid.NID) bool { return old[n] == nil }); !hasNewNodes {
		nodes = slices.Collect(maps.Keys(old))
	}
	typical := old.typical()
	slices.SortFunc(nodes, nid.NID.Compare)
	for _, n := range nodes {
		own := old[n]
		if own == nil {
			own = typical
		}
		list = append(list, compareFigures(s.name(nodeName(n, now[n])), now[n], own, tolerance)...)
	}
	if s.kind != bench.KindTotal {
		slices.SortStableFunc(list, func(a, b Comparison) int { return cmp.Compare(a.Change, b.Change) })
	}
	return list
}

func nodeName(n nid.NID, own []Record) string {
	switch {
	case len(own) == 0:
		return n.String()
	case own[0].From == n:
		return endName(n, own[0].FromHost, 1)
	}
	return endName(n, own[0].Host, 1)
}

// compareFigures takes the results of one case or node, of which one side may have none.
func compareFigures(name string, now, baseline []Record, tolerance float64) []Comparison {
	const higherIsWorse, lowerIsWorse = 1, -1
	compare := func(measure string, sign float64, figure func(*Record) float64) Comparison {
		is, spread := estimate(now, figure)
		was, oldSpread := estimate(baseline, figure)
		c := Comparison{Name: name, Measure: measure, Baseline: was, Now: is, Verdict: wordOf(verdict.Unknown)}
		if was > 0 && now != nil {
			c.Change, c.Allowed = 100*(is-was)/was, tolerance+100*min(2*math.Hypot(spread, oldSpread), mostNoise)
			c.Verdict = wordOf(passIf(sign*c.Change <= c.Allowed))
		}
		return c
	}
	measure, _, rate := rateOf(slices.Concat(now, baseline)[0].Op)
	list := []Comparison{compare(measure, lowerIsWorse, rate)}
	if c := compare("p50_us", higherIsWorse, func(r *Record) float64 { return latencyOf(r).P50 }); c.Baseline > 0 && c.Now > 0 {
		list = append(list, c)
	}
	if c := compare("errors", higherIsWorse, func(r *Record) float64 { return float64(r.Errors) }); c.Now > 0 && baseline != nil {
		c.Allowed, c.Verdict = 0, wordOf(passIf(c.Now <= c.Baseline))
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
