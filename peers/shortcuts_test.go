package peers

import (
	"testing"

	"github.com/lnetd/lnetd/nid"
)

func TestShortcutsGrowOnceThereAreFewerThanTwoForEachNID(t *testing.T) {
	var s shortcuts[int]
	for _, c := range []struct{ nids, slots int }{{0, 16}, {8, 16}, {9, 36}, {18, 36}, {1, 36}} {
		s.fit(c.nids)
		if got := len(*s.slots.Load()); got != c.slots {
			t.Errorf("%d slots for %d NIDs, want %d", got, c.nids, c.slots)
		}
	}
}

func TestAShortcutStaysWithTheFirstNIDUntilThatIsRemoved(t *testing.T) {
	d := idleTable()
	first, _ := d.Get(nid.MustParse("2001:db8::1@tcp"))
	second, _ := d.Get(nid.MustParse("2001:db8::2@tcp"))
	slot := d.shortcuts.slot(second.NID) // the addresses of one site share it
	if d.Find(first.NID) != first || d.Find(second.NID) != second || slot.Load() != first {
		t.Error("want both found, and the slot with the first")
	}
	if err := d.Delete(first.NID, nil); err != nil {
		t.Fatal(err)
	}
	if d.Find(first.NID) != nil || d.Find(second.NID) != second || slot.Load() != second {
		t.Error("want only the second found, and the slot with it")
	}
}
