package bench

// A suspect is measured again before it is blamed.

import (
	"cmp"
	"slices"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/nid"
)

// isConfirmed reports whether a suspect has been bad in enough rechecks. A failure needs none.
func (s *suspect) isConfirmed() bool {
	failures := len(where(s.bad, hasFailed))
	if s.part == oneLink || s.part == lostNodes {
		return failures > 0 || s.rechecks() >= 2
	}
	return failures > 1 || s.rechecks() >= 4
}

// rechecks returns the pairs to measure next. It takes no more suspects than there are nodes, so that a pass has a few rounds.
func (m *Matrix) rechecks() (pairs []pair) {
	q, isOut := m.inquire(), map[nid.NID]bool{}
	for _, s := range q.suspects {
		if s.part == oneNode || s.part == lostNodes {
			for _, n := range slices.Concat(s.from, s.to) {
				isOut[n] = true
			}
		}
	}
	for _, s := range q.suspects[:min(len(q.suspects), len(m.Nodes))] {
		pairs = append(pairs, q.rechecksOf(s, isOut)...)
	}
	return container.Distinct(pairs)
}

// withNeighbours pairs a suspect's nodes with those that most likely share their switch, which tells a node from its uplink and its partner.
func (q *inquest) withNeighbours(s *suspect, isOut map[nid.NID]bool) (pairs []pair) {
	const wanted, candidates = 2, 8
	for i, n := range slices.Concat(s.from, s.to) {
		near := slices.DeleteFunc(q.neighbours(n, candidates), func(other nid.NID) bool { return isOut[other] })
		for _, other := range near[:min(wanted, len(near))] {
			if i < len(s.from) {
				pairs = append(pairs, pair{n, other})
			} else {
				pairs = append(pairs, pair{other, n})
			}
		}
	}
	return pairs
}

func (q *inquest) rechecksOf(s *suspect, isOut map[nid.NID]bool) (pairs []pair) {
	if s.part == oneNode || s.part == oneLink { // a sample may have left these out
		pairs = slices.DeleteFunc(q.withNeighbours(s, isOut), func(p pair) bool { return q.pairs[p] != nil })
	}
	if s.isConfirmed() {
		return pairs
	}
	bad := slices.SortedStableFunc(slices.Values(where(s.bad, hasFigures)), func(a, b *edge) int { return cmp.Compare(a.rechecks, b.rechecks) })
	if s.part == twoGroups {
		return atOnce(bad, s.from)
	}
	for _, e := range bad[:min(len(bad), 4)] {
		pairs = append(pairs, e.pair)
	}
	return pairs
}

// atOnce picks pairs that fit in one round and run the same way, since an uplink may be slow only when several share it.
func atOnce(edges []*edge, clients []nid.NID) (pairs []pair) {
	isBusy := map[nid.NID]bool{}
	for _, e := range edges {
		if _, isClient := slices.BinarySearchFunc(clients, e.from, nid.NID.Compare); isClient && !isBusy[e.from] && !isBusy[e.to] {
			pairs, isBusy[e.from], isBusy[e.to] = append(pairs, e.pair), true, true
		}
	}
	return pairs
}
