package bench

// Blame needs a difference: a part is named if pairs with it are bad, and like pairs without it are sound.
// The parts are tried from the plainest explanation to the least plain, and each takes the pairs that it explains:
//
//	lost nodes, nodes that are bad with every peer, two groups, nodes that are bad with most peers, single links

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lnetd/lnetd/internal/base/container"
	"github.com/lnetd/lnetd/nid"
)

// part is what a suspect is.
type part int

const (
	lostNodes part = iota
	oneNode
	twoGroups
	oneLink
	everything
)

// suspect is a part with the pairs that speak of it.
type suspect struct {
	part part
	// The data of its bad pairs had clients among from, and servers among to. For one node, a role in which it is sound is empty.
	from, to  []nid.NID
	isTwoWay  bool // of two groups
	bad, good []*edge
}

// inquest finds the suspects of a matrix.
type inquest struct {
	*Matrix
	norm
	edges    []*edge
	of       map[nid.NID][]*edge
	suspects []*suspect
	// soundAsClient and soundAsServer count each node's sound pairs.
	soundAsClient, soundAsServer map[nid.NID]int
}

func (m *Matrix) inquire() *inquest {
	q := &inquest{Matrix: m, norm: m.norm(), of: map[nid.NID][]*edge{}, soundAsClient: map[nid.NID]int{}, soundAsServer: map[nid.NID]int{}}
	for _, p := range slices.SortedFunc(maps.Keys(m.pairs), pair.compare) {
		e := q.newEdge(p, m.pairs[p])
		if e == nil {
			continue
		}
		q.edges, q.of[p.from], q.of[p.to] = append(q.edges, e), append(q.of[p.from], e), append(q.of[p.to], e)
		if !e.isBad() {
			q.soundAsClient[p.from]++
			q.soundAsServer[p.to]++
		}
	}
	q.blameLostNodes()
	if bad := where(q.edges, isOpen); len(q.soundAsClient) == 0 && len(bad) > 1 && !slices.ContainsFunc(bad, hasFigures) {
		q.accuse(&suspect{part: everything, bad: bad})
	}
	q.blameNodes(everyPeer)
	for q.blameGroups() {
	}
	q.blameNodes(mostPeers)
	q.blameLinks()
	return q
}

func where(edges []*edge, keep func(*edge) bool) (kept []*edge) {
	for _, e := range edges {
		if keep(e) {
			kept = append(kept, e)
		}
	}
	return kept
}

// isOpen reports whether a pair is bad, and nothing explains that yet.
func isOpen(e *edge) bool { return e.isBad() && !e.isExplained }

func hasFailed(e *edge) bool  { return e.symptom == failed }
func hasFigures(e *edge) bool { return e.symptom < failed }

// accuse marks a suspect's bad pairs as explained. It keeps the suspect, unless most of its rechecks were sound.
func (q *inquest) accuse(s *suspect) {
	for _, e := range s.bad {
		e.isExplained = true
	}
	cleared := where(s.good, func(e *edge) bool { return e.isCleared })
	if s.hasFailures() || len(cleared) <= s.rechecks() {
		q.suspects = append(q.suspects, s)
	}
}

func (s *suspect) hasFailures() bool { return slices.ContainsFunc(s.bad, hasFailed) }

func (s *suspect) rechecks() (count int) {
	for _, e := range s.bad {
		count += e.rechecks
	}
	return count
}

func (q *inquest) blameLostNodes() {
	s := &suspect{part: lostNodes}
	for _, e := range q.edges {
		if n := e.lostNode(); n.IsValid() {
			s.from, s.bad = append(s.from, n), append(s.bad, e)
		}
	}
	if len(s.bad) == 0 {
		return
	}
	s.from = slices.SortedFunc(slices.Values(container.Distinct(s.from)), nid.NID.Compare)
	for _, n := range s.from { // it may have been ailing before
		for _, e := range q.of[n] {
			e.isExplained = e.isBad()
		}
	}
	q.accuse(s)
}

// pairsOn returns the pairs that count as evidence on a node. If its best slow pair still has half the typical rate,
// the node cannot explain a pair that has failed or is ten times slower. Such a pair is left to its link or its partner.
func (q *inquest) pairsOn(n nid.NID) []*edge {
	const farSlower = 10
	var best float64
	for _, e := range where(q.of[n], isOpen) {
		if hasFigures(e) && q.lossiness(e.result) == sound {
			best = max(best, e.result.OpsPerS)
		}
	}
	if best < q.typical/2 {
		return q.of[n]
	}
	return where(q.of[n], func(e *edge) bool { return hasFigures(e) && e.result.OpsPerS >= best/farSlower })
}

// countInRole counts those of a node's pairs in which it has one role: the sound ones, and the bad ones whose partner is sound with another node.
// It adds the partners of the bad ones to a set.
func (q *inquest) countInRole(n nid.NID, pairs []*edge, asClient bool, partners map[nid.NID]bool) (bad, all int) {
	partnersSound := q.soundAsClient
	if asClient {
		partnersSound = q.soundAsServer
	}
	for _, e := range pairs {
		switch {
		case (e.from == n) != asClient:
		case !e.isBad():
			all++
		case isOpen(e) && partnersSound[e.other(n)] > 0:
			bad, all, partners[e.other(n)] = bad+1, all+1, true
		}
	}
	return bad, all
}

func everyPeer(bad, all int) bool { return bad >= 2 && bad == all }
func mostPeers(bad, all int) bool { return bad >= 4 && 4*bad >= 3*all }

// blameNodes names those that have enough bad pairs as a client, as a server or in all. One partner is never enough.
func (q *inquest) blameNodes(isEnough func(bad, all int) bool) {
	for _, n := range q.Nodes {
		pairs, partners := q.pairsOn(n), map[nid.NID]bool{}
		badAsClient, asClient := q.countInRole(n, pairs, true, partners)
		badAsServer, asServer := q.countInRole(n, pairs, false, partners)
		standsOut := isEnough(badAsClient, asClient) || isEnough(badAsServer, asServer) || isEnough(badAsClient+badAsServer, asClient+asServer)
		if !standsOut || len(partners) < 2 {
			continue
		}
		s := &suspect{part: oneNode, bad: where(pairs, isOpen)}
		if badAsClient > 0 && 2*badAsClient >= asClient {
			s.from = []nid.NID{n}
		}
		if badAsServer > 0 && 2*badAsServer >= asServer {
			s.to = []nid.NID{n}
		}
		s.good = where(q.of[n], func(e *edge) bool {
			return !e.isBad() && (slices.Contains(s.from, e.from) || slices.Contains(s.to, e.to))
		})
		q.accuse(s)
	}
}

// blameLinks names the worst first.
func (q *inquest) blameLinks() {
	links := where(q.edges, func(e *edge) bool { return isOpen(e) && e.symptom >= severe })
	slices.SortStableFunc(links, func(a, b *edge) int { return cmp.Compare(a.result.OpsPerS, b.result.OpsPerS) })
	for _, e := range links {
		q.accuse(&suspect{part: oneLink, from: []nid.NID{e.from}, to: []nid.NID{e.to}, bad: []*edge{e}})
	}
}
