package peers

import (
	"errors"
	"net/netip"
	"slices"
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

func TestUnverifiedNIDsFillExactlyTheirPartOfTheTable(t *testing.T) {
	d := withRoomFor(maxNIDs - maxUnverified + 1)
	if !d.FitsAdvertised(nthNIDs(1, 2)) || d.FitsAdvertised(nthNIDs(2, 3)) {
		t.Error("want room for one new advertised NID, and not for two")
	}
	if _, err := d.GetUnverified(nthNID(2), nil); err != nil {
		t.Errorf("the last that fits: %v", err)
	}
	if _, err := d.GetUnverified(nthNID(3), nil); !errors.Is(err, ErrFull) {
		t.Errorf("the next: got %v, want ErrFull", err)
	}
}

func TestAnIdlePeerHasTheShortAgeOnlyIfUnprovenOrInACrowdedTable(t *testing.T) {
	for name, c := range map[string]struct {
		count                 int
		connected, discovered bool
		age                   time.Duration
	}{
		"only named":           {1, false, false, shortAge},
		"named and discovered": {1, false, true, longAge},
		"nearly crowded":       {crowded - 1, true, false, longAge},
		"crowded":              {crowded, true, true, shortAge},
	} {
		d := idleTable()
		d.hooks.IsDiscovered = func(*NI[int]) bool { return c.discovered }
		ni, _ := d.GetUnverified(nthNID(1), nil)
		if c.connected {
			ni.MarkConnected()
		}
		d.count = c.count
		for _, idle := range []time.Duration{0, c.age - 1, c.age} {
			d.Expire(time.Second+idle, never)
			if isGone := d.Find(ni.NID) == nil; isGone != (idle == c.age) {
				t.Errorf("%s: gone after %v is %v, want the age %v", name, idle, isGone, c.age)
			}
		}
	}
}

func TestAPeerThatChangesOrIsUsedAsItExpiresStays(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*Table[int])
		left      int
	}{
		"nothing happens": {func(*Table[int]) {}, 0},
		"it is used":      {func(d *Table[int]) { d.Find(nthNID(1)).Touch() }, 1},
		"it is described": {func(d *Table[int]) { d.Learn(nthNID(1), nthNIDs(1), true) }, 1},
	} {
		d := idleTable()
		d.Learn(nthNID(1), nil, false)
		d.Expire(time.Second, never)
		d.Expire(time.Second+longAge, func(*NI[int]) bool { // asked just before the removal
			c.meanwhile(d)
			return false
		})
		if got := len(d.Sorted()); got != c.left {
			t.Errorf("%s: %d peers are left, want %d", name, got, c.left)
		}
	}
}

// deleteSecondNID gives the first NID's peer a second one, and deletes that by hand.
func deleteSecondNID(t *testing.T, d *Table[int]) {
	t.Helper()
	if err := errors.Join(d.Add(nthNID(1), nthNIDs(2), true), d.Delete(nthNID(1), nthNIDs(2))); err != nil {
		t.Fatal(err)
	}
}

func TestANIDThatIsDeletedAgainAsItAgesKeepsItsNodeForLonger(t *testing.T) {
	always := func(*NI[int]) bool { return true }
	d := idleTable()
	deleteSecondNID(t, d)
	d.Age(always)
	d.Age(func(*NI[int]) bool {
		deleteSecondNID(t, d)
		return true
	})
	if !d.Same(nthNID(1), nthNID(2)) {
		t.Error("its node is forgotten at once, want it known")
	}
	d.Age(always)
	d.Age(always)
	if d.Same(nthNID(1), nthNID(2)) {
		t.Error("its node is still known, want it forgotten")
	}
}

func TestANIDThatIsRetiredTwiceIsDroppedOnce(t *testing.T) {
	d, drops := idleTable(), 0
	d.hooks.Dropped = func(*NI[int]) { drops++ }
	for range 2 {
		deleteSecondNID(t, d)
		d.Age(never)
	}
	if left := d.Age(never); left || drops != 1 {
		t.Errorf("%d drops, and some are left is %v; want one drop, and none left", drops, left)
	}
}

func TestANIDThatIsDeletedAgainBetweenTwoLooksAgesAnew(t *testing.T) {
	d := idleTable()
	for range 2 {
		deleteSecondNID(t, d)
		d.Age(never)
	}
	if d.Entry(nthNID(2)) == nil || !d.Same(nthNID(1), nthNID(2)) {
		t.Error("the NID is forgotten at the first look after its deletion, want it kept until the second")
	}
}

func TestADeletedNIDIsListedWithItsNodeUntilItHasAged(t *testing.T) {
	d := idleTable()
	deleteSecondNID(t, d)
	for look, want := range [][]nid.NID{nthNIDs(1, 2), nthNIDs(1, 2), nthNIDs(1)} {
		if got := d.NIDsOf(nthNID(1)); !slices.Equal(got, want) {
			t.Errorf("after %d looks the node has %v, want %v", look, got, want)
		}
		d.Age(never)
	}
}
