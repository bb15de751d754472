package peers

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/lnetd/lnetd/nid"
)

func never(*NI[int]) bool { return false }

func idleTable() *Table[int] {
	nothing := func(*NI[int]) {}
	return NewTable(Hooks[int]{Added: nothing, Retired: nothing, Dropped: nothing, IsBusy: never, IsDiscovered: never})
}

func nthNID(i int) nid.NID {
	return nid.FromAddr(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), nid.Net{Type: nid.TCP})
}

func expireAll(d *Table[int]) {
	for _, now := range []time.Duration{time.Second, time.Second + shortAge} {
		d.Expire(now, never)
	}
}

func TestASenderNamesOnlyItsShareOfUnverifiedNIDs(t *testing.T) {
	d := idleTable()
	sender, _ := d.Get(nthNID(1 << 20))
	other, _ := d.Get(nthNID(1<<20 + 1))
	for i := range maxNamedByOne {
		if _, err := d.GetUnverified(nthNID(i), sender); err != nil {
			t.Fatal(i, err)
		}
	}
	if _, err := d.GetUnverified(nthNID(maxNamedByOne), sender); !errors.Is(err, errNamedTooMany) {
		t.Errorf("beyond its share: %v", err)
	}
	if _, err := d.GetUnverified(nthNID(maxNamedByOne), other); err != nil {
		t.Errorf("another sender: %v", err)
	}
	d.Find(nthNID(0)).MarkConnected()
	expireAll(d)
	if got := len(d.Sorted()); got != 3 || sender.usage.named.Load() != 0 {
		t.Errorf("%d peers are left, want the senders and the one that has connected", got)
	}
}

func TestUnverifiedNIDsLeaveRoomAndACrowdedTableEmptiesSoon(t *testing.T) {
	d := idleTable()
	for i := range maxUnverified {
		if _, err := d.Get(nthNID(i)); err != nil {
			t.Fatal(err)
		}
	}
	next := nthNID(maxUnverified)
	if _, err := d.GetUnverified(next, nil); !errors.Is(err, ErrFull) || d.FitsAdvertised([]nid.NID{next}) || !d.FitsAdvertised([]nid.NID{nthNID(0)}) {
		t.Errorf("want room only for the NIDs that are known: %v", err)
	}
	if _, err := d.Get(next); err != nil {
		t.Errorf("a peer that connects: %v", err)
	}
	expireAll(d)
	if got := len(d.Sorted()); got != 0 {
		t.Errorf("%d idle peers are left", got)
	}
}
