package peers

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/nid"
)

const (
	// maxHearsay is how far NIDs that others only name may fill the table. The rest is kept for those who connect.
	maxHearsay = MaxNIDs / 8 * 7
	// maxSponsored is how many destinations that have never connected one sender may have in a router's table.
	maxSponsored = 1 << 13
	// crowded is the number of NIDs from which all idle peers have the short age.
	crowded = MaxNIDs / 2

	shortAge = 10 * time.Second
	longAge  = time.Hour
)

var errSponsored = fmt.Errorf("the sender has named %d NIDs that never connected", maxSponsored)

// usage is the part of a [State] that decides how long an idle NID stays in the table.
type usage struct {
	used     atomic.Bool // since the last call of Expire
	stranger atomic.Bool // it is here only because a message named it
	// sponsor is the sender of that message, and sponsored counts the strangers that this NID has named.
	sponsor   atomic.Pointer[usage]
	sponsored atomic.Int32
	idleSince time.Duration // belongs to Expire; 0 before its first look
}

// Touch says that the NID is in use. It seldom writes, so each message may call it.
func (s *State) Touch() {
	if !s.usage.used.Load() {
		s.usage.used.Store(true)
	}
}

// Vouch says that the NID has connected, and so is no stranger.
func (s *State) Vouch() {
	s.Touch()
	s.usage.dropSponsor()
}

func (u *usage) dropSponsor() {
	u.stranger.Store(false)
	if sponsor := u.sponsor.Swap(nil); sponsor != nil {
		sponsor.sponsored.Add(-1)
	}
}

// GetStranger is [Table.Get] for a NID that a message only names. It counts against sponsor, unless that is nil.
func (d *Directory) GetStranger(n nid.NID, sponsor *Remote) (*Remote, error) {
	if r := d.Find(n); r != nil {
		return r, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.Find(n); r != nil {
		return r, nil
	}
	if d.count >= maxHearsay {
		return nil, ErrFull
	}
	if sponsor != nil && sponsor.State.usage.sponsored.Load() >= maxSponsored {
		return nil, errSponsored
	}
	r, err := d.getLocked(n)
	if err != nil {
		return nil, err
	}
	r.State.Touch()
	r.State.usage.stranger.Store(true)
	if sponsor != nil {
		sponsor.State.usage.sponsored.Add(1)
		r.State.usage.sponsor.Store(&sponsor.State.usage)
	}
	return r, nil
}

// FitsAdvertised reports whether the table has room for the NIDs that a peer says it has.
func (d *Directory) FitsAdvertised(nids []nid.NID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	added := 0
	for _, n := range nids {
		if d.Find(n) == nil {
			added++
		}
	}
	return added == 0 || d.count+added <= maxHearsay
}

// Expire removes the peers that have had no connection and no message for their age, unless they are configured or needed.
// Calls must not overlap.
func (d *Directory) Expire(now time.Duration, needed func(*Remote) bool) {
	d.mu.Lock()
	isCrowded := d.count >= crowded
	d.mu.Unlock()
	for p := range d.All() {
		idle := idleTime(p, now)
		first := &p.NIs[0].State
		isStranger := first.usage.stranger.Load() && !first.Discovered.Load()
		age := longAge
		if isCrowded || isStranger {
			age = shortAge
		}
		if idle >= age && !p.Configured && !slices.ContainsFunc(p.NIs, needed) {
			d.removePeer(p)
		}
	}
}

// idleTime returns for how long none of a peer's NIDs has been in use.
func idleTime(p *Peer[State], now time.Duration) time.Duration {
	var latest time.Duration
	for _, r := range p.NIs {
		u := &r.State.usage
		wasUsed := u.used.Swap(false)
		if wasUsed || u.idleSince == 0 || !r.State.isIdle() {
			u.idleSince = now
		}
		latest = max(latest, u.idleSince)
	}
	return now - latest
}

// removePeer removes all of a peer's NIDs, unless the peer has changed or is in use again.
func (d *Directory) removePeer(p *Peer[State]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.ContainsFunc(p.NIs, func(r *Remote) bool { return r.Peer() != p || r.State.usage.used.Load() }) {
		return
	}
	for _, r := range p.NIs {
		r.peer.Store(nil)
		d.count--
		d.retire(r)
	}
}
