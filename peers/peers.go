// Package peers is LNet's peer table.
//
// A [Table] knows which NIDs belong to which remote node. It learns that from the configuration and from
// discovery, and forgets peers that are idle. Looking something up takes no lock.
package peers

import (
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/nid"
)

// The table's limits.
const (
	maxNIDs        = 1 << 18
	MaxNIDsPerPeer = 200
)

var (
	// ErrFull says that the table holds its most NIDs.
	ErrFull = fmt.Errorf("the peer table is full (%d NIDs)", maxNIDs)
)

// NI is one NID of a peer, with the user's state S. It keeps its identity when it moves to another peer.
type NI[S any] struct {
	NID  nid.NID
	peer atomic.Pointer[Peer[S]]
	// former is the peer from which the NID was deleted by hand. Its node does not know of that, and goes on using all its NIDs.
	// It lasts until the NID is described anew, or [Table.Age] has seen it twice.
	former atomic.Pointer[Peer[S]]
	usage  usage
	State  S
}

// Peer returns the node that the NID belongs to now, or nil once it has been removed.
func (ni *NI[S]) Peer() *Peer[S] { return ni.peer.Load() }

// node returns the NIDs that are known to be of one node with this one, or nil.
func (ni *NI[S]) node() *Peer[S] {
	if former := ni.former.Load(); former != nil {
		return former
	}
	return ni.Peer()
}

// Primary returns the NID that names the NID's node.
func (ni *NI[S]) Primary() nid.NID {
	if p := ni.node(); p != nil {
		return p.Primary()
	}
	return ni.NID
}

// Peer is a remote node at one moment. It never changes: the table replaces it. Callers only read it.
type Peer[S any] struct {
	NIs        []*NI[S] // the primary first
	MultiRail  bool
	Configured bool // by hand: discovery leaves it alone

	deleted []*NI[S] // by hand, lately: see NI.former
}

// Primary returns the NID that names the peer.
func (p *Peer[S]) Primary() nid.NID { return p.NIs[0].NID }

func (p *Peer[S]) has(n nid.NID) bool {
	return slices.ContainsFunc(p.NIs, func(ni *NI[S]) bool { return ni.NID == n })
}

// NIDs returns a new list of the peer's NIDs, the primary first.
func (p *Peer[S]) NIDs() []nid.NID {
	nids := make([]nid.NID, len(p.NIs))
	for i, ni := range p.NIs {
		nids[i] = ni.NID
	}
	return nids
}

func (p *Peer[S]) publish() {
	for _, ni := range p.NIs {
		ni.peer.Store(p)
	}
}

// Table finds peers by any of their NIDs. It is safe for concurrent use.
//
// A NID that is removed is at first only retired: it has no peer, but keeps its state. So its connections and
// messages are not disturbed, and its next message brings it back. [Table.Age] drops it once it is idle.
type Table[S any] struct {
	index     sync.Map // from nid.NID to *NI[S]
	shortcuts shortcuts[S]
	hooks     Hooks[S]

	mu    lock.Mutex // held to change one peer
	count int        // of the NIDs that have a peer
	// retired are the entries removed since the last call of Age. A map grows in small steps, where a slice would be copied under the lock.
	retired map[*NI[S]]bool

	ageMu sync.Mutex
	old   map[*NI[S]]bool // retired before that call
}

// Hooks let a table's user keep the state S of each NID. The first three are called under the table's lock.
type Hooks[S any] struct {
	Added, Retired, Dropped func(*NI[S])
	// IsBusy reports whether the NID has a connection or a message. IsDiscovered reports whether it has been pinged for its other NIDs.
	IsBusy, IsDiscovered func(*NI[S]) bool
}

// NewTable returns an empty table.
func NewTable[S any](hooks Hooks[S]) *Table[S] {
	t := &Table[S]{hooks: hooks, retired: map[*NI[S]]bool{}}
	t.shortcuts.fit(0)
	return t
}

// WithLock calls f while no NID is added or removed. f must not change the table.
func (t *Table[S]) WithLock(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f()
}

// Entry is [Table.Find] that also returns a retired entry.
func (t *Table[S]) Entry(n nid.NID) *NI[S] {
	value, _ := t.index.Load(n)
	ni, _ := value.(*NI[S])
	return ni
}

func (t *Table[S]) peerOf(n nid.NID) *Peer[S] {
	if ni := t.Entry(n); ni != nil {
		return ni.Peer()
	}
	return nil
}

// Find returns the entry of a NID, or nil.
func (t *Table[S]) Find(n nid.NID) *NI[S] {
	slot := t.shortcuts.slot(n)
	held := slot.Load()
	isFree := held == nil || held.Peer() == nil
	if !isFree && held.NID == n {
		return held
	}

	ni := t.Entry(n)
	if ni == nil || ni.Peer() == nil {
		return nil
	}
	if isFree {
		slot.Store(ni)
	}
	return ni
}

// Get returns the entry of a NID. An unknown one becomes a peer of its own.
func (t *Table[S]) Get(n nid.NID) (*NI[S], error) {
	if ni := t.Find(n); ni != nil {
		return ni, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.getLocked(n)
}

func (t *Table[S]) getLocked(n nid.NID) (*NI[S], error) {
	if ni := t.Find(n); ni != nil {
		return ni, nil
	}
	if t.count >= maxNIDs {
		return nil, ErrFull
	}
	p := new(Peer[S])
	t.groupLocked(p, []nid.NID{n})
	return p.NIs[0], nil
}

// Same reports whether two NIDs are known to be of one node. That stays known for a while after a deletion.
func (t *Table[S]) Same(a, b nid.NID) bool { return a == b || t.shares(a, b) || t.shares(b, a) }

func (t *Table[S]) shares(a, b nid.NID) bool {
	p := t.nodeOf(a)
	return p != nil && p.has(b)
}

func (t *Table[S]) nodeOf(n nid.NID) *Peer[S] {
	if ni := t.Entry(n); ni != nil {
		return ni.node()
	}
	return nil
}

// NIDsOf returns the NIDs that are known to be of one node with n, and n itself.
func (t *Table[S]) NIDsOf(n nid.NID) []nid.NID {
	p := t.nodeOf(n)
	if p == nil {
		return []nid.NID{n}
	}
	nids := p.NIDs()
	for _, ni := range p.deleted {
		if t.shares(ni.NID, n) {
			nids = append(nids, ni.NID)
		}
	}
	return nids
}

// Entries yields all entries, the retired ones too, in no order.
func (t *Table[S]) Entries() iter.Seq[*NI[S]] {
	return func(yield func(*NI[S]) bool) {
		for _, value := range t.index.Range {
			if ni, _ := value.(*NI[S]); !yield(ni) {
				return
			}
		}
	}
}

// All yields each peer once, in no order. One that changes meanwhile may be missed.
func (t *Table[S]) All() iter.Seq[*Peer[S]] {
	return func(yield func(*Peer[S]) bool) {
		for ni := range t.Entries() {
			p := ni.Peer()
			isPrimary := p != nil && p.NIs[0] == ni
			if isPrimary && !yield(p) {
				return
			}
		}
	}
}

// Sorted returns the peers, ordered by primary NID.
func (t *Table[S]) Sorted() []*Peer[S] {
	return slices.SortedFunc(t.All(), func(a, b *Peer[S]) int { return a.Primary().Compare(b.Primary()) })
}

// groupLocked gives a new peer its NIDs, and takes them from any other peers.
func (t *Table[S]) groupLocked(p *Peer[S], nids []nid.NID) {
	var losers []*Peer[S]
	for _, n := range nids {
		if p.has(n) {
			continue
		}
		ni := t.Entry(n)
		if ni == nil {
			ni = &NI[S]{NID: n}
			t.hooks.Added(ni)
			t.index.Store(n, ni)
		}
		if old := ni.Peer(); old == nil {
			t.count++
		} else if !slices.Contains(losers, old) {
			losers = append(losers, old)
		}
		p.NIs = append(p.NIs, ni)
	}
	t.shortcuts.fit(t.count)
	p.publish()
	for _, old := range losers {
		old.shrink()
	}
}

// describeLocked is groupLocked on the word of the peer itself, or of the configuration.
func (t *Table[S]) describeLocked(p *Peer[S], nids []nid.NID) {
	t.groupLocked(p, nids)
	for _, ni := range p.NIs {
		ni.former.Store(nil)
	}
}

// shrink replaces a peer that has lost NIDs with one that has the rest.
func (p *Peer[S]) shrink() {
	rest := *p
	rest.NIs = slices.DeleteFunc(slices.Clone(p.NIs), func(ni *NI[S]) bool { return ni.Peer() != p })
	rest.deleted = slices.DeleteFunc(slices.Concat(p.deleted, p.NIs), func(ni *NI[S]) bool { return ni.former.Load() == nil })
	rest.publish()
}

func (t *Table[S]) removeLocked(ni *NI[S]) {
	p := ni.peer.Swap(nil)
	if p == nil {
		return
	}
	p.shrink()
	t.retireLocked(ni)
}

func (t *Table[S]) retireLocked(ni *NI[S]) {
	t.count--
	t.retired[ni] = true
	ni.Touch() // so that its age starts anew if it returns
	ni.usage.verify()
	t.hooks.Retired(ni)
}

// Learn records what the node at via says of itself: its NIDs, the primary
// first, and whether it is Multi-Rail. If it is not, each NID is its own peer.
func (t *Table[S]) Learn(via nid.NID, nids []nid.NID, multiRail bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	ni, err := t.getLocked(via)
	if err != nil || ni.Peer().Configured {
		return
	}
	fits := len(nids) <= MaxNIDsPerPeer && t.count+len(nids) <= maxNIDs
	if !multiRail || !fits || !slices.Contains(nids, via) {
		nids, multiRail = []nid.NID{via}, false
	}
	nids = slices.DeleteFunc(slices.Clone(nids), func(n nid.NID) bool {
		other := t.peerOf(n)
		return other != nil && other.Configured
	})
	old, p := ni.Peer(), &Peer[S]{MultiRail: multiRail}
	t.describeLocked(p, nids)
	for _, former := range old.NIs {
		if former.Peer() != p {
			t.removeLocked(former)
		}
	}
}
