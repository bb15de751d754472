package bench

import (
	"cmp"
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/lnetd/lnetd/nid"
)

// Pairs says which pairs a matrix measures. A number above 0 gives each node that many partners, the same in every run.
type Pairs int

// The other choices.
const (
	AllPairs Pairs = 0
	// Ring pairs each node with its two neighbours in the list.
	Ring Pairs = -1
)

type pair struct{ from, to nid.NID }

func (p pair) reversed() pair { return pair{p.to, p.from} }

func (p pair) compare(other pair) int {
	return cmp.Or(p.from.Compare(other.from), p.to.Compare(other.to))
}

// of yields the ordered pairs in batches. Except for all pairs, their number does not grow with the nodes.
func (p Pairs) of(nodes []nid.NID) iter.Seq[[]pair] {
	switch {
	case p == Ring && len(nodes) > 3:
		return ring(nodes)
	case p > 0:
		mixed := slices.Clone(nodes) // neighbours in a list often share a switch
		rand.New(rand.NewPCG(1, 1)).Shuffle(len(mixed), func(i, j int) { mixed[i], mixed[j] = mixed[j], mixed[i] })
		return tournament(mixed, int(p))
	}
	return tournament(nodes, len(nodes))
}

func ring(nodes []nid.NID) iter.Seq[[]pair] {
	var there, back []pair
	for i, n := range nodes {
		p := pair{n, nodes[(i+1)%len(nodes)]}
		there, back = append(there, p), append(back, p.reversed())
	}
	return slices.Values([][]pair{there, back})
}

// tournament has each node meet so many others, both ways, in the fewest rounds that have no node twice.
// It is the circle method: the first seat is fixed, the others turn, and opposite seats meet.
func tournament(nodes []nid.NID, partners int) iter.Seq[[]pair] {
	return func(yield func([]pair) bool) {
		seats := slices.Clone(nodes)
		if len(seats)%2 == 1 {
			seats = append(seats, nid.NID{}) // the node that meets this empty seat sits the round out
			partners++
		}
		last := len(seats) - 1
		for range min(last, partners) {
			var there, back []pair
			for i := range len(seats) / 2 {
				if p := (pair{seats[i], seats[last-i]}); p.from.IsValid() && p.to.IsValid() {
					if p.from.Compare(p.to) > 0 { // so that all pairs of a round cross an uplink the same way, and load it alike
						p = p.reversed()
					}
					there, back = append(there, p), append(back, p.reversed())
				}
			}
			if !yield(there) || !yield(back) {
				return
			}
			seats = slices.Concat(seats[:1], seats[last:], seats[1:last])
		}
	}
}
