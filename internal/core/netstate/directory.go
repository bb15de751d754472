// Package netstate is what a running node knows of its network: its own interfaces ([Local]),
// its peers' NIDs ([Remote]), and the [Link] between each pair of them. A message reads all this without a lock.
package netstate

import (
	"slices"

	"github.com/lnetd/lnetd/nid"
	"github.com/lnetd/lnetd/peers"
)

// Directory is the peer table of a running node. It gives each NID its links, credits and home partition.
type Directory struct {
	*peers.Table[State]

	// The table's lock guards these.
	wiring Wiring
	homed  []int // for each partition, the number of NIDs whose home it is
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
	d := &Directory{homed: make([]int, partitions), wiring: wiring}
	d.Table = peers.NewTable(peers.Hooks[State]{
		Added: func(r *Remote) { d.wireLocked(r) },
		Retired: func(r *Remote) {
			r.State.forget()
			retired(r)
		},
		Dropped:      d.unhomeLocked,
		IsBusy:       func(r *Remote) bool { return !r.State.isIdle() },
		IsDiscovered: func(r *Remote) bool { return r.State.Discovered.Load() },
	})
	return d
}

// Home returns a NID's home partition: the one that had the fewest NIDs when this was first asked.
func (d *Directory) Home(r *Remote) int {
	if r.State.home.Load() == 0 {
		d.WithLock(func() { d.homeLocked(r) })
	}
	return int(r.State.home.Load() - 1)
}

func (d *Directory) homeLocked(r *Remote) {
	if r.State.home.Load() == 0 {
		least := slices.Index(d.homed, slices.Min(d.homed))
		d.homed[least]++
		r.State.home.Store(int32(least + 1))
	}
}

func (d *Directory) unhomeLocked(r *Remote) {
	if home := r.State.home.Load(); home > 0 {
		d.homed[home-1]--
	}
}

// Rewire makes all peers' links and credits anew, one NID at a time. It returns the links of the interfaces that are gone.
func (d *Directory) Rewire(wiring Wiring) (orphans []*Link) {
	d.WithLock(func() { d.wiring = wiring })
	for r := range d.Entries() {
		d.WithLock(func() { orphans = append(orphans, d.wireLocked(r)...) })
	}
	return orphans
}

func (d *Directory) wireLocked(r *Remote) (orphans []*Link) {
	w := &derived{priorities: d.wiring.Policy.PeerPriorities(r.NID), hopCredits: d.wiring.HopCredits}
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
	l := r.State.LinkFrom(local)
	if l == nil { // the interface is being removed, or the peer is of the other address family
		d.WithLock(func() { l = addLinkLocked(r, local) })
	}
	return l
}

func addLinkLocked(r *Remote, local *Local) *Link {
	w := *r.State.derived.Load()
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
