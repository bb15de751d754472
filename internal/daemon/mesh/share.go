// Package mesh has each node of a site ping a small share of one list of targets, with no coordinator.
//
// The targets of each net stand on a ring, in the order of their hashes. An interface pings the ones
// that follow its own place. So each target is pinged by those before it, which are seldom its neighbours in the rack.
package mesh

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/lnetd/lnetd/nid"
)

// ShareSize is how many targets an interface pings on a net.
const ShareSize = 8

// Pair is a path that is probed.
type Pair struct{ Source, Target nid.NID }

type seat struct {
	hash uint64
	id   nid.NID
}

func seatOf(id nid.NID) seat {
	sum := sha256.Sum256([]byte(id.String())) // every node and release must agree on it
	return seat{binary.BigEndian.Uint64(sum[:]), id}
}

func (s seat) compare(other seat) int {
	return cmp.Or(cmp.Compare(s.hash, other.hash), s.id.Compare(other.id))
}

// Rings holds the list, ready for [Rings.Share].
type Rings map[nid.Net][]seat

// NewRings ignores the order of the targets, and repeats.
func NewRings(targets []nid.NID) Rings {
	rings := Rings{}
	for _, id := range targets {
		rings[id.Net()] = append(rings[id.Net()], seatOf(id))
	}
	for net, ring := range rings {
		slices.SortFunc(ring, seat.compare)
		rings[net] = slices.Compact(ring)
	}
	return rings
}

// Share returns the pairs of a node that has these NIDs. gateways maps each routed net to the local net that leads to it.
func (r Rings) Share(own []nid.NID, gateways map[nid.Net]nid.Net) (pairs []Pair) {
	for net, ring := range r {
		for _, source := range own {
			if source.Net() != cmp.Or(gateways[net], net) {
				continue
			}
			place, _ := slices.BinarySearchFunc(ring, seatOf(source), seat.compare)
			for step, taken := 0, 0; step < len(ring) && taken < ShareSize; step++ {
				target := ring[(place+step)%len(ring)].id
				if !slices.Contains(own, target) && target.IsLarge() == source.IsLarge() {
					pairs = append(pairs, Pair{source, target})
					taken++
				}
			}
		}
	}
	return pairs
}
