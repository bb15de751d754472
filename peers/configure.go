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
	table := NewTable(Hooks[struct{}]{Added: func(*NI[struct{}]) {}})
	for _, s := range specs {
		if p := table.peerOf(s.Primary); p != nil && p.Primary() == s.Primary {
			return fmt.Errorf("the peer %v is there twice", s.Primary)
		}
		if err := table.Add(s.Primary, s.Others, !s.NonMultiRail); err != nil {
			return err
		}
	}
	return nil
}

// Add configures a peer by hand, or adds NIDs to one. After an error nothing has changed.
func (t *Table[S]) Add(primary nid.NID, others []nid.NID, multiRail bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.peerOf(primary)
	if old == nil || old.Primary() != primary {
		old = new(Peer[S])
	}
	nids := slices.Concat(old.NIDs(), []nid.NID{primary}, others)
	added := map[nid.NID]bool{}
	for _, n := range nids {
		if !n.IsValid() || n.Net().Type == nid.Lo {
			return fmt.Errorf("%v cannot be a peer's NID", n)
		}
		owner := t.peerOf(n)
		if owner == old {
			continue
		}
		if owner != nil && owner.Configured {
			return fmt.Errorf("%v belongs to the peer %v: delete it there first", n, owner.Primary())
		}
		added[n] = true
	}
	switch total := len(old.NIs) + len(added); {
	case total > MaxNIDsPerPeer:
		return fmt.Errorf("a peer has at most %d NIDs, and %v would have %d", MaxNIDsPerPeer, primary, total)
	case total > 1 && !multiRail:
		return errOneNID
	case t.count+len(added) > maxNIDs:
		return ErrFull
	}
	t.describeLocked(&Peer[S]{Configured: true, MultiRail: multiRail}, nids)
	return nil
}

// Delete removes NIDs from a peer, or with none named the whole peer. After an error nothing has changed.
func (t *Table[S]) Delete(primary nid.NID, nids []nid.NID) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.peerOf(primary)
	if p == nil {
		return fmt.Errorf("no such peer: %v", primary)
	}
	if p.Primary() != primary {
		return fmt.Errorf("%v is not a primary NID: its peer is %v", primary, p.Primary())
	}
	for _, n := range nids {
		switch {
		case !p.has(n):
			return fmt.Errorf("%v is not a NID of the peer %v", n, primary)
		case n == primary && len(p.NIs) > 1:
			return fmt.Errorf("%v is the primary NID: delete the whole peer instead", n)
		}
	}
	for _, ni := range p.NIs {
		if len(nids) == 0 || slices.Contains(nids, ni.NID) {
			t.deleteLocked(ni, p)
		}
	}
	return nil
}

// deleteLocked removes a NID from the peer that it had before the command.
func (t *Table[S]) deleteLocked(ni *NI[S], from *Peer[S]) {
	if len(from.NIs) > 1 {
		ni.former.Store(from)
	}
	t.removeLocked(ni)
}

// Specs returns the configured peers, ordered by primary NID.
func (t *Table[S]) Specs() (specs []Spec) {
	for p := range t.All() {
		if p.Configured {
			specs = append(specs, Spec{Primary: p.Primary(), Others: append([]nid.NID(nil), p.NIDs()[1:]...), NonMultiRail: !p.MultiRail})
		}
	}
	slices.SortFunc(specs, func(a, b Spec) int { return a.Primary.Compare(b.Primary) })
	return specs
}

// Configure makes specs, which [CheckSpecs] has passed, the only configured peers. It changes one peer at a time,
// so that others can use the table meanwhile. NIDs that stay keep their state. After an error nothing has changed.
func (t *Table[S]) Configure(specs []Spec) error {
	wanted, added := make(map[nid.NID]bool, len(specs)), 0
	for _, s := range specs {
		for _, n := range s.NIDs() {
			wanted[n] = true
			if t.Find(n) == nil {
				added++
			}
		}
	}
	if !t.hasRoom(added) {
		return ErrFull
	}
	for ni := range t.Entries() {
		if p := ni.Peer(); p != nil && p.Configured && !wanted[ni.NID] {
			t.deleteUnwanted(p, wanted)
		}
	}
	for _, s := range specs {
		if !t.isConfigured(s) {
			t.mu.Lock()
			t.describeLocked(&Peer[S]{Configured: true, MultiRail: !s.NonMultiRail}, s.NIDs())
			t.mu.Unlock()
		}
	}
	return nil
}

func (t *Table[S]) deleteUnwanted(p *Peer[S], wanted map[nid.NID]bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, ni := range p.NIs {
		if !wanted[ni.NID] {
			t.deleteLocked(ni, p)
		}
	}
}

func (t *Table[S]) hasRoom(nids int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return nids == 0 || t.count+nids <= maxNIDs
}

func (t *Table[S]) isConfigured(s Spec) bool {
	p := t.peerOf(s.Primary)
	return p != nil && p.Configured && p.MultiRail != s.NonMultiRail && slices.Equal(p.NIDs(), s.NIDs())
}
