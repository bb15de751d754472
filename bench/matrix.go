package bench

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/nid"
)

// Matrix is one case's results for ordered pairs of nodes.
type Matrix struct {
	// Case is what each pair ran.
	Case Case
	// Run is that of its results.
	Run string
	// Nodes is sorted.
	Nodes []nid.NID
	// SlowShare, if set, is the part of the typical rate below which a pair is slow. Otherwise that follows from the run's spread.
	SlowShare float64
	// MixedSpeeds says that the nodes are meant to differ, so that none is held against the others.
	MixedSpeeds bool
	pairs       map[pair][]Result // in the order of their measurement
}

// Matrices groups the results of a [Plan.Matrix] run by case. It keeps several runs apart.
func Matrices(results []Result) (matrices []*Matrix) {
	type key struct {
		Case
		run string
	}
	found := map[key]*Matrix{}
	for _, r := range results {
		if !r.IsOfPair() {
			continue
		}
		k := key{r.Case, cmp.Or(r.Run, r.Transport)} // earlier releases did not name their runs
		m := found[k]
		if m == nil {
			m = &Matrix{Case: r.Case, Run: r.Run}
			found[k], matrices = m, append(matrices, m)
		}
		m.Nodes = append(m.Nodes, r.From, r.To)
		m.add(r)
	}
	for _, m := range matrices {
		m.Nodes = slices.SortedFunc(slices.Values(container.Distinct(m.Nodes)), nid.NID.Compare)
	}
	return matrices
}

func (m *Matrix) add(r Result) {
	if m.pairs == nil {
		m.pairs = map[pair][]Result{}
	}
	p := pair{r.From, r.To}
	m.pairs[p] = append(m.pairs[p], r)
}

// Pair returns the result with from as the client and to as the server, if the run came to that pair.
// Of several, it is one that has failed, or else the fastest that was tested.
func (m *Matrix) Pair(from, to nid.NID) (Result, bool) {
	results := m.pairs[pair{from, to}]
	if len(results) == 0 {
		return Result{}, false
	}
	if i := slices.IndexFunc(results, func(r Result) bool { return r.failedItsTest() }); i >= 0 {
		return results[i], true
	}
	return slices.MaxFunc(results, func(a, b Result) int { return cmp.Compare(a.testedRate(), b.testedRate()) }), true
}

// All returns [Matrix.Pair] for each that the run came to, ordered by client and server.
func (m *Matrix) All() iter.Seq[Result] {
	return func(yield func(Result) bool) {
		for _, p := range slices.SortedFunc(maps.Keys(m.pairs), pair.compare) {
			if r, _ := m.Pair(p.from, p.to); !yield(r) {
				return
			}
		}
	}
}

// Typical returns the RPC rate of a healthy pair, or 0 if none moved anything. It is the upper quartile of the nodes'
// upper quartiles, since a few slow nodes are in most of the pairs. Rechecks do not count: they have the fabric to themselves.
func (m *Matrix) Typical() float64 {
	byNode := map[nid.NID][]float64{}
	for p, results := range m.pairs {
		if r := &results[0]; r.testedRate() > 0 && r.Is(KindPair) {
			byNode[p.from], byNode[p.to] = append(byNode[p.from], r.OpsPerS), append(byNode[p.to], r.OpsPerS)
		}
	}
	var rates []float64
	for _, own := range byNode {
		rates = append(rates, quantile(own, 0.75))
	}
	return quantile(rates, 0.75)
}

// quantile sorts the values, and returns 0 for none.
func quantile(values []float64, share float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[int(share*float64(len(values)))]
}

// neighbours returns the nodes nearest to one in the order of NIDs, the nearest first.
func (m *Matrix) neighbours(n nid.NID, count int) (near []nid.NID) {
	at, _ := slices.BinarySearchFunc(m.Nodes, n, nid.NID.Compare)
	for distance := 1; distance < len(m.Nodes) && len(near) < count; distance++ {
		for _, i := range []int{at - distance, at + distance} {
			if i >= 0 && i < len(m.Nodes) {
				near = append(near, m.Nodes[i])
			}
		}
	}
	return near[:min(count, len(near))]
}
