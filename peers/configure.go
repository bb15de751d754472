package peers

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lnetd/lnetd/nid"
)

// Spec describes a peer by hand. Discovery then leaves its NIDs alone.
type Spec struct {
	Primary      nid.NID   `json:"primary"`
	Others       []nid.NID `json:"others"`
	NonMultiRail bool      `json:"non_multi_rail"`
}

// NIDs returns the primary NID and the others.
func (s Spec) NIDs() []nid.NID { return append([]nid.NID{s.Primary}, s.Others...) }

var errOneNID = errors.New("a peer that is not Multi-Rail has only one NID")

// CheckSpecs reports whether a table can have exactly these configured peers.
func CheckSpecs(specs []Spec) error {
	table := NewTable(func(*NI[struct{}]) {})
	for _, s := range specs {
		if table.Find(s.Primary) != nil && table.Find(s.Primary).peer.Primary() == s.Primary {
			return fmt.Errorf("the peer %v is there twice", s.Primary)
		}
		if err := table.Add(s.Primary, s.Others, !s.NonMultiRail); err != nil {
			return err
		}
	}
	return nil
}

// Specs returns the configured peers, ordered by primary NID.
func (t *Table[S]) Specs() (specs []Spec) {
	for p := range t.All() {
		if p.Configured {
			s := Spec{Primary: p.Primary(), NonMultiRail: !p.MultiRail}
			for _, ni := range p.NIs[1:] {
				s.Others = append(s.Others, ni.NID)
			}
			specs = append(specs, s)
		}
	}
	slices.SortFunc(specs, func(a, b Spec) int { return a.Primary.Compare(b.Primary) })
	return specs
}

// Configure makes specs, which [CheckSpecs] has passed, the only configured peers.
// NIDs that stay keep their state. After an error nothing has changed.
func (t *Table[S]) Configure(specs []Spec) error {
	total := t.nis.count
	for _, s := range specs {
		for _, n := range s.NIDs() {
			if t.nis.find(n) == nil {
				total++
			}
		}
	}
	if total > MaxNIDs {
		return ErrFull
	}
	var earlier []*Peer[S]
	for p := range t.All() {
		if p.Configured {
			earlier = append(earlier, p)
		}
	}
	for _, s := range specs {
		p := &Peer[S]{Configured: true, MultiRail: !s.NonMultiRail}
		for _, n := range s.NIDs() {
			t.attach(p, n)
		}
	}
	for _, p := range earlier {
		for len(p.NIs) > 0 {
			t.remove(p.NIs[0])
		}
	}
	return nil
}
