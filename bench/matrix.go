package bench

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/lnetd/lnetd/nid"
)

const (
	defaultSlowShare = 0.5
	// nodeShare is the part of a node's pairs that must be slow for the node to be blamed, and not its links.
	nodeShare = 0.75
)

// Matrix is one case's results for ordered pairs of nodes.
type Matrix struct {
	// Case is what each pair ran.
	Case Case
	// Nodes is sorted.
	Nodes []nid.NID
	// SlowShare is the part of the typical rate below which a pair is slow: 0.5.
	SlowShare float64
	pairs     map[pair]Result
}

// Matrices groups the results of a [Plan.Matrix] run by case.
func Matrices(results []Result) (matrices []*Matrix) {
	for _, r := range results {
		if !r.Is(KindPair) {
			continue
		}
		i := slices.IndexFunc(matrices, func(m *Matrix) bool { return m.Case == r.Case })
		if i < 0 {
			i = len(matrices)
			matrices = append(matrices, &Matrix{Case: r.Case, pairs: map[pair]Result{}})
		}
		m := matrices[i]
		m.Nodes = append(m.Nodes, r.From, r.To)
		m.pairs[pair{r.From, r.To}] = r
	}
	for _, m := range matrices {
		m.Nodes = slices.SortedFunc(slices.Values(distinct(m.Nodes)), nid.NID.Compare)
	}
	return matrices
}

// Pair returns the result with from as the client and to as the server, if the run came to that pair.
func (m *Matrix) Pair(from, to nid.NID) (Result, bool) {
	r, ok := m.pairs[pair{from, to}]
	return r, ok
}

// All returns the results of the pairs that the run came to, in no order.
func (m *Matrix) All() iter.Seq[Result] { return maps.Values(m.pairs) }

// Typical returns the RPC rate of a healthy pair, or 0 if none moved anything. It is
// the upper quartile, since among few nodes one slow node is in most of the pairs.
func (m *Matrix) Typical() float64 {
	var rates []float64
	for _, r := range m.pairs {
		if r.Ops > 0 {
			rates = append(rates, r.OpsPerS)
		}
	}
	if len(rates) == 0 {
		return 0
	}
	slices.Sort(rates)
	return rates[len(rates)*3/4]
}

func (m *Matrix) isSlow(r *Result, typical float64) bool {
	return r.OpsPerS < cmp.Or(m.SlowShare, defaultSlowShare)*typical || r.Ops == 0
}

// Suspects names each node that was lost or failed, then each that is slow in most of its
// pairs as client or as server, and then each other slow link, the slowest first.
func (m *Matrix) Suspects() (suspects []string) {
	typical, record := m.Typical(), newRecord()
	asClient, asServer, lost := map[nid.NID]pairCount{}, map[nid.NID]pairCount{}, map[nid.NID]int{}
	for _, r := range m.pairs {
		if n, ok := lostNode(&r); ok {
			lost[n]++
		} else {
			record.add(&r)
		}
	}
	hasFailed := map[nid.NID]bool{}
	for _, n := range m.Nodes {
		if hasFailed[n] = record.hasFailed(n); lost[n] > 0 {
			suspects = append(suspects, fmt.Sprintf("the node %v was lost, and %d of its pairs with it", n, lost[n]))
		} else if hasFailed[n] {
			suspects = append(suspects, describeFailure(n, m.Case.Op))
		}
	}
	var slow []Result
	for _, r := range m.pairs {
		if _, isLost := lostNode(&r); isLost || hasFailed[r.From] || hasFailed[r.To] {
			continue
		}
		isSlow := m.isSlow(&r, typical)
		asClient[r.From] = asClient[r.From].with(isSlow, r.Ops == 0)
		asServer[r.To] = asServer[r.To].with(isSlow, r.Ops == 0)
		if isSlow {
			slow = append(slow, r)
		}
	}
	for _, n := range m.Nodes {
		if how := howSlow(asClient[n], asServer[n]); how != "" {
			suspects = append(suspects, fmt.Sprintf("the node %v %s", n, how))
		}
	}
	slices.SortFunc(slow, func(a, b Result) int {
		return cmp.Or(cmp.Compare(a.OpsPerS, b.OpsPerS), a.From.Compare(b.From), a.To.Compare(b.To))
	})
	for _, r := range slow {
		if asClient[r.From].blamesNode() || asServer[r.To].blamesNode() {
			continue
		}
		link := fmt.Sprintf("the link from client %v to server %v", r.From, r.To)
		if r.Ops == 0 {
			suspects = append(suspects, link+" moved nothing")
		} else {
			suspects = append(suspects, fmt.Sprintf("%s is slow: %.0f%% of the typical rate", link, 100*r.OpsPerS/typical))
		}
	}
	return suspects
}

// lostNode returns the node whose loss made a pair fail.
func lostNode(r *Result) (nid.NID, bool) {
	for _, n := range []nid.NID{r.From, r.To} {
		if r.Errors > 0 && strings.HasPrefix(r.FirstError, lossPrefix(n)) {
			return n, true
		}
	}
	return nid.NID{}, false
}

// pairCount counts a node's pairs in one role.
type pairCount struct{ all, slow, dead int }

func (c pairCount) with(isSlow, isDead bool) pairCount {
	c.all++
	if isSlow {
		c.slow++
	}
	if isDead {
		c.dead++
	}
	return c
}

func (c pairCount) blamesNode() bool { return c.all > 1 && float64(c.slow) >= nodeShare*float64(c.all) }

func howSlow(asClient, asServer pairCount) string {
	peers := func(counts ...pairCount) string {
		if slices.ContainsFunc(counts, func(c pairCount) bool { return c.slow < c.all }) {
			return "most peers"
		}
		return "every peer"
	}
	switch {
	case asClient.blamesNode() && asClient.dead == asClient.all:
		return "failed as a client of every peer: check its MTU, and its log"
	case asServer.blamesNode() && asServer.dead == asServer.all:
		return "failed as a server to every peer: check its MTU, and its log"
	case asClient.blamesNode() && asServer.blamesNode():
		return "is slow with " + peers(asClient, asServer)
	case asClient.blamesNode():
		return "is slow as a client of " + peers(asClient)
	case asServer.blamesNode():
		return "is slow as a server to " + peers(asServer)
	}
	return ""
}
