package peers

import (
	"iter"
	"slices"
	"sync"

	"github.com/lnetd/lnetd/nid"
)

// Directory is the peer table of a running node.
//
// A NID that is removed is only retired. Its links stay, so that its connections and messages are
// not disturbed, and its next message brings it back. [Directory.Age] drops it once it is idle.
type Directory struct {
	*Table[State]

	// Guarded by the table's mutex.
	wiring Wiring
	homed  []int // how many NIDs each partition is the home of
	// retired are the entries removed since the last call of Age. A map grows in small steps, where a slice would be copied under the lock.
	retired map[*Remote]bool

	ageMu sync.Mutex
	old   map[*Remote]bool // retired before that call
}

// Wiring is what the links and credits of all peers are made from.
type Wiring struct {
	Locals []*Local
	Policy Policy
	// HopCredits is how many router buffers of each pool may wait for one next hop.
	HopCredits [RouterPools]int
}

// Policy is what the selection rules say of a peer's NID.
type Policy interface {
	PeerPriorities(peer nid.NID) Priorities
	PrefersSource(peer, source nid.NID) bool
}

// NewDirectory returns an empty directory. It tells retired of each NID that is removed, under the table's lock.
func NewDirectory(partitions int, wiring Wiring, retired func(*Remote)) *Directory {
	d := &Directory{homed: make([]int, partitions), wiring: wiring, retired: map[*Remote]bool{}}
	d.Table = NewTable(func(r *Remote) { d.wireLocked(r) })
	d.retire = func(r *Remote) {
		r.State.forget()
		d.retired[r] = true
		retired(r)
	}
	return d
}

// Entry returns a NID's entry even if it is retired, or nil.
func (d *Directory) Entry(n nid.NID) *Remote { return d.entry(n) }

// Entries yields all entries, the retired ones too, in no order.
func (d *Directory) Entries() iter.Seq[*Remote] { return d.entries() }

// Sorted returns the peers, ordered by primary NID.
func (d *Directory) Sorted() []*Peer[State] {
	return slices.SortedFunc(d.All(), func(a, b *Peer[State]) int { return a.Primary().Compare(b.Primary()) })
}

// Home returns a NID's home partition: the one that had the fewest when this was first asked.
func (d *Directory) Home(r *Remote) int {
	if home := r.State.home.Load(); home > 0 {
		return int(home - 1)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.State.home.Load() == 0 {
		least := slices.Index(d.homed, slices.Min(d.homed))
		d.homed[least]++
		r.State.home.Store(int32(least + 1))
	}
	return int(r.State.home.Load() - 1)
}

// Rewire makes all peers' links and credits anew, one NID at a time. It returns the links of the interfaces that are gone.
func (d *Directory) Rewire(wiring Wiring) (orphans []*Link) {
	d.mu.Lock()
	d.wiring = wiring
	d.mu.Unlock()
	for r := range d.entries() {
		d.mu.Lock()
		gone := d.wireLocked(r)
		d.mu.Unlock()
		orphans = append(orphans, gone...)
	}
	return orphans
}

func (d *Directory) wireLocked(r *Remote) (orphans []*Link) {
	w := &wired{priorities: d.wiring.Policy.PeerPriorities(r.NID), hopCredits: d.wiring.HopCredits}
	for _, l := range r.State.Links() {
		if l.Local.Removed.Load() {
			orphans = append(orphans, l)
		} else {
			w.links = append(w.links, l)
		}
	}
	for _, local := range d.wiring.Locals {
		reaches := local.NID.Net() == r.NID.Net() && local.NID.IsLarge() == r.NID.IsLarge()
		if reaches && linkFrom(w.links, local) == nil {
			w.links = append(w.links, newLink(local, r))
		}
	}
	onSubnet := func(l *Link) bool { return l.Local.Subnet.Contains(r.NID.Addr()) }
	anyOnSubnet := slices.ContainsFunc(w.links, onSubnet)
	for _, l := range w.links {
		l.OffSubnet.Store(anyOnSubnet && !onSubnet(l))
		l.Preferred.Store(d.wiring.Policy.PrefersSource(r.NID, l.Local.NID))
	}
	r.State.install(w)
	return orphans
}

// Link returns the link over which a local interface has heard from a NID.
func (d *Directory) Link(r *Remote, local *Local) *Link {
	if l := r.State.LinkFrom(local); l != nil {
		return l
	}
	// The interface is on its way out, or the peer is of the other address family.
	d.mu.Lock()
	defer d.mu.Unlock()
	w := *r.State.wired.Load()
	l := linkFrom(w.links, local)
	if l != nil {
		return l
	}
	l = newLink(local, r)
	r.State.Credits.Resize(local.Settings().PeerCredits)
	if !local.Removed.Load() { // nothing would take the link out again
		w.links = append(slices.Clip(w.links), l)
		r.State.install(&w)
	}
	return l
}

// Age drops the entries that were retired before its last call, and are idle and not needed. It reports whether any are left.
func (d *Directory) Age(needed func(*Remote) bool) (left bool) {
	d.ageMu.Lock()
	defer d.ageMu.Unlock()
	d.mu.Lock()
	next := d.retired
	d.retired = map[*Remote]bool{}
	d.mu.Unlock()

	for r := range d.old {
		if !d.drop(r, needed(r)) {
			next[r] = true
		}
	}
	d.old = next

	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.old)+len(d.retired) > 0
}

// drop reports whether a retired entry has been dealt with: it is back in use, or gone.
func (d *Directory) drop(r *Remote, needed bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.retired[r] { // or else it has been removed again since
		r.former.Store(nil)
	}
	if r.Peer() != nil {
		return true
	}
	if needed || !r.State.isIdle() {
		return false
	}
	if home := r.State.home.Load(); d.index.CompareAndDelete(r.NID, r) && home > 0 {
		d.homed[home-1]--
	}
	return true
}
