package peers

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lnetd/lnetd/nid"
)

const (
	// maxUnverified is how far NIDs that have never connected may fill the table. The rest is kept for those that connect.
	maxUnverified = maxNIDs / 8 * 7
	// maxNamedByOne is how many destinations that have never connected one sender may have in a router's table.
	maxNamedByOne = 1 << 13
	// crowded is the number of NIDs from which all idle peers have the short age.
	crowded = maxNIDs / 2

	shortAge = 10 * time.Second
	longAge  = time.Hour
)

var errNamedTooMany = fmt.Errorf("the sender has named %d NIDs that never connected", maxNamedByOne)

// usage is the part of a [NI] that decides how long an idle NID stays in the table.
type usage struct {
	used       atomic.Bool // since the last call of Expire
	unverified atomic.Bool // it is here only because a message named it
	// namedBy is the sender of that message. named counts the unverified NIDs that this NID has named.
	namedBy   atomic.Pointer[usage]
	named     atomic.Int32
	idleSince time.Duration // belongs to Expire; 0 before its first look
}

// Touch says that the NID is in use. It seldom writes, so each message may call it.
func (ni *NI[S]) Touch() {
	if !ni.usage.used.Load() {
		ni.usage.used.Store(true)
	}
}

// MarkConnected says that the NID has connected, which proves that it exists.
func (ni *NI[S]) MarkConnected() {
	ni.Touch()
	ni.usage.verify()
}

func (u *usage) verify() {
	u.unverified.Store(false)
	if namedBy := u.namedBy.Swap(nil); namedBy != nil {
		namedBy.named.Add(-1)
	}
}

// GetUnverified is [Table.Get] for a NID that a message only names. It counts against namedBy, unless that is nil.
func (t *Table[S]) GetUnverified(n nid.NID, namedBy *NI[S]) (*NI[S], error) {
	if r := t.Find(n); r != nil {
		return r, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.Find(n); r != nil {
		return r, nil
	}
	if t.count >= maxUnverified {
		return nil, ErrFull
	}
	if namedBy != nil && namedBy.usage.named.Load() >= maxNamedByOne {
		return nil, errNamedTooMany
	}
	r, _ := t.getLocked(n) // there is room
	r.Touch()
	r.usage.unverified.Store(true)
	if namedBy != nil {
		namedBy.usage.named.Add(1)
		r.usage.namedBy.Store(&namedBy.usage)
	}
	return r, nil
}

// FitsAdvertised reports whether the table has room for the NIDs that a peer says it has.
func (t *Table[S]) FitsAdvertised(nids []nid.NID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	added := 0
	for _, n := range nids {
		if t.Find(n) == nil {
			added++
		}
	}
	return added == 0 || t.count+added <= maxUnverified
}

// Expire removes the peers that have had no connection and no message for their age, unless they are configured or needed.
// Calls must not overlap.
func (t *Table[S]) Expire(now time.Duration, needed func(*NI[S]) bool) {
	t.mu.Lock()
	isCrowded := t.count >= crowded
	t.mu.Unlock()
	for p := range t.All() {
		idle := t.idleTime(p, now)
		first := p.NIs[0]
		isUnverified := first.usage.unverified.Load() && !t.hooks.IsDiscovered(first)
		age := longAge
		if isCrowded || isUnverified {
			age = shortAge
		}
		if idle >= age && !p.Configured && !slices.ContainsFunc(p.NIs, needed) {
			t.removePeer(p)
		}
	}
}

// idleTime returns for how long none of a peer's NIDs has been in use.
func (t *Table[S]) idleTime(p *Peer[S], now time.Duration) time.Duration {
	var latest time.Duration
	for _, r := range p.NIs {
		u := &r.usage
		wasUsed := u.used.Swap(false)
		if wasUsed || u.idleSince == 0 || t.hooks.IsBusy(r) {
			u.idleSince = now
		}
		latest = max(latest, u.idleSince)
	}
	return now - latest
}

// removePeer removes all of a peer's NIDs, unless the peer has changed or is in use again.
func (t *Table[S]) removePeer(p *Peer[S]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.ContainsFunc(p.NIs, func(r *NI[S]) bool { return r.Peer() != p || r.usage.used.Load() }) {
		return
	}
	for _, r := range p.NIs {
		r.peer.Store(nil)
		t.retireLocked(r)
	}
}

// Age drops the entries that were retired before its last call, and are idle and not needed. It reports whether any are left.
func (t *Table[S]) Age(needed func(*NI[S]) bool) (left bool) {
	t.ageMu.Lock()
	defer t.ageMu.Unlock()
	t.mu.Lock()
	next := t.retired
	t.retired = map[*NI[S]]bool{}
	t.mu.Unlock()

	for r := range t.old {
		isRetiredAgain := next[r]
		if !isRetiredAgain && !t.drop(r, needed(r)) {
			next[r] = true
		}
	}
	t.old = next

	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.old)+len(t.retired) > 0
}

// drop reports whether a retired entry has been dealt with: it is back in use, or gone.
func (t *Table[S]) drop(r *NI[S], needed bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.retired[r] { // or else it has been removed again since
		r.former.Store(nil)
	}
	if r.Peer() != nil {
		return true
	}
	if needed || t.hooks.IsBusy(r) {
		return false
	}
	if t.index.CompareAndDelete(r.NID, r) {
		t.shortcuts.slot(r.NID).CompareAndSwap(r, nil)
		t.hooks.Dropped(r)
	}
	return true
}
