package peers

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/lnetd/lnetd/nid"
)

type noRules struct{}

func (noRules) PeerPriorities(nid.NID) Priorities { return Priorities{-1, -1} }
func (noRules) PrefersSource(_, _ nid.NID) bool   { return false }

func nthNID(i int) nid.NID {
	return nid.FromAddr(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), nid.Net{Type: nid.TCP})
}

func expireAll(d *Directory) {
	for _, now := range []time.Duration{time.Second, time.Second + shortAge} {
		d.Expire(now, func(*Remote) bool { return false })
	}
}

func TestASenderNamesOnlyItsShareOfStrangers(t *testing.T) {
	d := NewDirectory(1, Wiring{Policy: noRules{}}, func(*Remote) {})
	sender, _ := d.Get(nthNID(1 << 20))
	other, _ := d.Get(nthNID(1<<20 + 1))
	for i := range maxSponsored {
		if _, err := d.GetStranger(nthNID(i), sender); err != nil {
			t.Fatal(i, err)
		}
	}
	if _, err := d.GetStranger(nthNID(maxSponsored), sender); !errors.Is(err, errSponsored) {
		t.Errorf("beyond its share: %v", err)
	}
	if _, err := d.GetStranger(nthNID(maxSponsored), other); err != nil {
		t.Errorf("another sender: %v", err)
	}
	d.Find(nthNID(0)).State.Vouch()
	expireAll(d)
	if got := len(d.Sorted()); got != 3 || sender.State.usage.sponsored.Load() != 0 {
		t.Errorf("%d peers are left, want the senders and the one that has connected", got)
	}
}

func TestHearsayLeavesRoomAndACrowdedTableEmptiesSoon(t *testing.T) {
	d := NewDirectory(1, Wiring{Policy: noRules{}}, func(*Remote) {})
	for i := range maxHearsay {
		if _, err := d.Get(nthNID(i)); err != nil {
			t.Fatal(err)
		}
	}
	next := nthNID(maxHearsay)
	if _, err := d.GetStranger(next, nil); !errors.Is(err, ErrFull) || d.FitsAdvertised([]nid.NID{next}) || !d.FitsAdvertised([]nid.NID{nthNID(0)}) {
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
