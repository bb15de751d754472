package bench

// An uplink divides the nodes into two groups, each of which is sound within itself.

import (
	"maps"
	"slices"

	"github.com/lnetd/lnetd/nid"
)

// sides gives each node that has bad pairs the side 1 or -1.
type sides map[nid.NID]int

// blameGroups reports whether it has found an uplink, after which there may be another.
func (q *inquest) blameGroups() (found bool) {
	seen := sides{}
	for _, n := range q.Nodes {
		if seen[n] != 0 {
			continue
		}
		side := q.divide(n)
		maps.Copy(seen, side)
		if s := q.across(side); s != nil {
			q.accuse(s)
			found = true
		}
	}
	return found
}

// divide puts the two ends of each bad pair on opposite sides, as far as such pairs lead from a node.
func (q *inquest) divide(start nid.NID) sides {
	side, members := sides{start: 1}, []nid.NID{start}
	for i := 0; i < len(members); i++ {
		for _, e := range where(q.of[members[i]], isOpen) {
			if other := e.other(members[i]); side[other] == 0 {
				side[other], members = -side[members[i]], append(members, other)
			}
		}
	}
	// A stray bad pair may have led a node astray, so each goes where most of its pairs put it.
	for _, n := range slices.Concat(members, members) {
		const badWeight = 3 // an uplink that is slow one way has a sound pair for each bad one
		vote := 0
		for _, e := range q.of[n] {
			if isOpen(e) {
				vote -= badWeight * side[e.other(n)]
			} else if !e.isBad() {
				vote += side[e.other(n)]
			}
		}
		if vote*side[n] < 0 {
			side[n] = -side[n]
		}
	}
	return side
}

// across returns nil unless half of the pairs from one side to the other are bad. A node that is sound with none on its side is in no group.
func (q *inquest) across(side sides) *suspect {
	s, member := &suspect{part: twoGroups}, sides{}
	for n := range side {
		if slices.ContainsFunc(q.of[n], func(e *edge) bool { return !e.isBad() && side[e.other(n)] == side[n] }) {
			member[n] = side[n]
		}
	}
	bad, all := map[int]int{}, map[int]int{} // by the side of the client
	for _, n := range slices.SortedFunc(maps.Keys(member), nid.NID.Compare) {
		for _, e := range where(q.of[n], func(e *edge) bool { return e.from == n && member[e.to] == -member[n] && !e.isExplained }) {
			all[member[n]]++
			if e.isBad() {
				bad[member[n]]++
				s.bad = append(s.bad, e)
			} else {
				s.good = append(s.good, e)
			}
		}
		if member[n] == 1 {
			s.from = append(s.from, n)
		} else {
			s.to = append(s.to, n)
		}
	}
	isBadFrom := func(side int) bool { return bad[side] > 2 && 2*bad[side] >= all[side] }
	if !isBadFrom(1) {
		s.from, s.to = s.to, s.from
	}
	s.isTwoWay = isBadFrom(1) && isBadFrom(-1)
	if !isBadFrom(1) && !isBadFrom(-1) {
		return nil
	}
	if !s.isTwoWay {
		s.good = where(s.good, func(e *edge) bool { return member[e.from] == member[s.from[0]] })
	}
	return s
}
