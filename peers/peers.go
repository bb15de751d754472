// Package peers is LNet's peer table: which NIDs belong to which remote node.
// It does no I/O and takes no locks; callers serialise access.
package peers

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/lnetd/lnetd/nid"
)

// The table's limits.
const (
	MaxNIDs        = 1 << 18
	MaxNIDsPerPeer = 200
)

var (
	// ErrUnknown says that no peer has a NID.
	ErrUnknown = errors.New("no such peer")
	// ErrFull says that the table holds [MaxNIDs].
	ErrFull = fmt.Errorf("the peer table is full (%d NIDs)", MaxNIDs)
)

// NI is one NID of a peer, with the user's state S. It keeps its identity when it moves to another peer.
type NI[S any] struct {
	NID   nid.NID
	State S
	peer  *Peer[S]

	// Room for a peer that has only this NID, which then costs a message no further cache miss.
	home    Peer[S]
	homeNIs [1]*NI[S]
}

// Peer returns the node that the NID belongs to, or nil once it has been removed.
func (ni *NI[S]) Peer() *Peer[S] { return ni.peer }

// Peer is a remote node. Callers only read it.
type Peer[S any] struct {
	NIs        []*NI[S] // the primary first
	MultiRail  bool
	Configured bool // by hand: discovery leaves it alone
}

// Primary returns the NID that names the peer.
func (p *Peer[S]) Primary() nid.NID { return p.NIs[0].NID }

// settle moves a peer with one NID into that.
func (p *Peer[S]) settle() {
	if len(p.NIs) == 1 && len(p.NIs[0].home.NIs) == 0 {
		ni := p.NIs[0]
		ni.home, ni.homeNIs[0] = *p, ni
		ni.peer, ni.home.NIs = &ni.home, ni.homeNIs[:]
	}
}

// Table finds peers by any of their NIDs.
type Table[S any] struct {
	nis   index[S]
	setUp func(*NI[S])
}

// NewTable returns an empty table. setUp gives each new NID its state.
func NewTable[S any](setUp func(*NI[S])) *Table[S] {
	return &Table[S]{newIndex[S](), setUp}
}

// Find returns the entry of a NID, or nil.
func (t *Table[S]) Find(n nid.NID) *NI[S] { return t.nis.find(n) }

// Get returns the entry of a NID. An unknown one becomes a peer of its own.
func (t *Table[S]) Get(n nid.NID) (*NI[S], error) {
	ni := t.nis.find(n)
	if ni == nil {
		if t.nis.count >= MaxNIDs {
			return nil, ErrFull
		}
		ni = t.attach(&Peer[S]{}, n)
		ni.peer.settle()
	}
	return ni, nil
}

// Same reports whether two NIDs are known to be of one node.
func (t *Table[S]) Same(a, b nid.NID) bool {
	if a == b {
		return true
	}
	x, y := t.nis.find(a), t.nis.find(b)
	return x != nil && y != nil && x.peer == y.peer
}

// All yields each peer once, in no order. No NID may be removed meanwhile.
func (t *Table[S]) All() iter.Seq[*Peer[S]] {
	return func(yield func(*Peer[S]) bool) {
		for ni := range t.nis.all() {
			if ni.peer.NIs[0] == ni && !yield(ni.peer) {
				return
			}
		}
	}
}

func (ni *NI[S]) detach() {
	if p := ni.peer; p != nil {
		p.NIs = slices.DeleteFunc(p.NIs, func(other *NI[S]) bool { return other == ni })
		ni.peer = nil
	}
}

// attach makes n the last NID of p, taking it from any other peer.
func (t *Table[S]) attach(p *Peer[S], n nid.NID) *NI[S] {
	ni := t.nis.find(n)
	if ni == nil {
		ni = &NI[S]{NID: n}
		t.setUp(ni)
		t.nis.add(ni)
	}
	if ni.peer != p {
		ni.detach()
		ni.peer, p.NIs = p, append(p.NIs, ni)
	}
	return ni
}

func (t *Table[S]) remove(ni *NI[S]) {
	ni.detach()
	t.nis.remove(ni)
}

// Add configures a peer by hand, or adds NIDs to one. After an error nothing has changed.
func (t *Table[S]) Add(primary nid.NID, others []nid.NID, multiRail bool) error {
	p := &Peer[S]{}
	if ni := t.nis.find(primary); ni != nil && ni.peer.Primary() == primary {
		p = ni.peer
	}
	nids := append([]nid.NID{primary}, others...)
	added := map[nid.NID]bool{}
	for _, n := range nids {
		switch ni := t.nis.find(n); {
		case !n.IsValid() || n.Net().Type == nid.Lo:
			return fmt.Errorf("%v cannot be a peer's NID", n)
		case ni != nil && ni.peer == p:
		case ni != nil && ni.peer.Configured:
			return fmt.Errorf("%v belongs to the peer %v: delete it there first", n, ni.peer.Primary())
		default:
			added[n] = true
		}
	}
	switch total := len(p.NIs) + len(added); {
	case total > MaxNIDsPerPeer:
		return fmt.Errorf("a peer has at most %d NIDs, and %v would have %d", MaxNIDsPerPeer, primary, total)
	case total > 1 && !multiRail:
		return errOneNID
	case t.nis.count+len(added) > MaxNIDs:
		return ErrFull
	}
	for _, n := range nids {
		t.attach(p, n)
	}
	p.Configured, p.MultiRail = true, multiRail
	return nil
}

// Delete removes NIDs from a peer, or with none named the whole peer. After an error nothing has changed.
func (t *Table[S]) Delete(primary nid.NID, nids []nid.NID) error {
	first := t.nis.find(primary)
	if first == nil {
		return fmt.Errorf("%w: %v", ErrUnknown, primary)
	}
	p := first.peer
	if p.Primary() != primary {
		return fmt.Errorf("%v is not a primary NID: its peer is %v", primary, p.Primary())
	}
	for _, n := range nids {
		switch ni := t.nis.find(n); {
		case ni == nil || ni.peer != p:
			return fmt.Errorf("%v is not a NID of the peer %v", n, primary)
		case n == primary && len(p.NIs) > 1:
			return fmt.Errorf("%v is the primary NID: delete the whole peer instead", n)
		}
	}
	for _, ni := range slices.Clone(p.NIs) {
		if len(nids) == 0 || slices.Contains(nids, ni.NID) {
			t.remove(ni)
		}
	}
	return nil
}

// Learn records what the node at via says of itself: its NIDs, the primary
// first, and whether it is Multi-Rail. If it is not, each NID is its own peer.
func (t *Table[S]) Learn(via nid.NID, nids []nid.NID, multiRail bool) {
	ni, err := t.Get(via)
	if err != nil || ni.peer.Configured {
		return
	}
	if !multiRail || !slices.Contains(nids, via) || len(nids) > MaxNIDsPerPeer || t.nis.count+len(nids) > MaxNIDs {
		nids, multiRail = []nid.NID{via}, false
	}
	old, p := ni.peer, &Peer[S]{MultiRail: multiRail}
	for _, n := range nids {
		if other := t.nis.find(n); other == nil || !other.peer.Configured {
			t.attach(p, n)
		}
	}
	for len(old.NIs) > 0 { // NIDs that the node no longer has
		t.remove(old.NIs[0])
	}
	p.settle()
}
