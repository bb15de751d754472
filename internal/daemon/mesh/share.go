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

const (
	// ShareSize is how many targets an interface pings on a net. Across routers it is also how many interfaces of a net ping one target.
	ShareSize = 8
	// maxGateways is through how many routers one pair is probed.
	maxGateways = 4
)

// Pair is a path that is probed.
type Pair struct {
	Source, Target nid.NID
	Via
}

// Via is the router that a pair's pings take. It is zero on a local net.
type Via struct {
	Gateway nid.NID
	Router  nid.NID // the gateway's primary NID, by which both of its sides know it
}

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

// Share returns the pairs of a node that has these NIDs, and these routers to each of the other nets.
func (r Rings) Share(own []nid.NID, routes map[nid.Net][]Via) (pairs []Pair) {
	for net, ring := range r {
		for _, source := range own {
			if source.Net() == net {
				for _, target := range following(ring, source, own) {
					pairs = append(pairs, Pair{Source: source, Target: target})
				}
			}
			vias := slices.DeleteFunc(slices.Clone(routes[net]), func(v Via) bool { return v.Gateway.Net() != source.Net() })
			targets, gateways := r.across(net, source, own)
			for _, target := range targets {
				first := (seatOf(source).hash ^ seatOf(target).hash) >> 1
				for i := range uint64(min(len(vias), gateways)) {
					pairs = append(pairs, Pair{source, target, vias[(first+i)%uint64(len(vias))]})
				}
			}
		}
	}
	return pairs
}

func canPing(source, target nid.NID, own []nid.NID) bool {
	return !slices.Contains(own, target) && target.IsLarge() == source.IsLarge()
}

// following returns the targets that follow the source's place on a ring.
func following(ring []seat, source nid.NID, own []nid.NID) (targets []nid.NID) {
	place, _ := slices.BinarySearchFunc(ring, seatOf(source), seat.compare)
	for step := 0; step < len(ring) && len(targets) < ShareSize; step++ {
		if target := ring[(place+step)%len(ring)].id; canPing(source, target, own) {
			targets = append(targets, target)
		}
	}
	return targets
}

// across returns a source's targets on another net, and through how many gateways each is pinged.
// The smaller of the two nets sets the number of pairs, which are dealt out evenly on both,
// so that few servers are not pinged by all of many clients. A source that the list lacks has no part in that.
func (r Rings) across(net nid.Net, source nid.NID, own []nid.NID) (targets []nid.NID, gateways int) {
	sources, ring := r[source.Net()], r[net]
	place, isListed := slices.BinarySearchFunc(sources, seatOf(source), seat.compare)
	if !isListed {
		return following(ring, source, own), 1
	}
	count := ShareSize * min(len(sources), len(ring))
	for pair := place * count / len(sources); pair < (place+1)*count/len(sources); pair++ {
		if target := ring[pair%len(ring)].id; canPing(source, target, own) && !slices.Contains(targets, target) {
			targets = append(targets, target)
		}
	}
	return targets, maxGateways
}
