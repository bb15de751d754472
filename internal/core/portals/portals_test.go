package portals_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/lnetd/lnetd/internal/core/portals"
	"github.com/lnetd/lnetd/nid"
)

func TestMatchingAgreesWithAPlainList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			portal portals.Portal[int]
			model  []*portals.Entry[int]
		)
		bits := rapid.Uint64Range(0, 40)
		for step := range 200 {
			if len(model) > 0 && rapid.IntRange(0, 3).Draw(t, "remove") == 0 {
				i := rapid.IntRange(0, len(model)-1).Draw(t, "which")
				portal.Remove(model[i])
				model = slices.Delete(model, i, i+1)
			} else {
				e := &portals.Entry[int]{Bits: bits.Draw(t, "bits"), Ignore: rapid.SampledFrom([]uint64{0, 0, 0, 0, 1, 6}).Draw(t, "ignore"), Value: step}
				portal.Insert(e)
				model = append(model, e)
			}
			asked, want := bits.Draw(t, "asked"), -1
			accept := func(v int) bool { return v%3 != 0 }
			for _, masked := range []bool{true, false} {
				for _, e := range model {
					if want < 0 && (e.Ignore != 0) == masked && e.Bits|e.Ignore == asked|e.Ignore && accept(e.Value) {
						want = e.Value
					}
				}
			}
			if got, ok := portal.Find(asked, accept); ok != (want >= 0) || ok && got != want {
				t.Fatalf("found %d, %v; want %d", got, ok, want)
			}
		}
	})
}

func TestOperationsStayInsideTheBuffer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		length := rapid.IntRange(0, 100).Draw(t, "length")
		s := portals.Space{
			Length: length, MaxSize: rapid.IntRange(0, length).Draw(t, "max"), Threshold: rapid.IntRange(0, 3).Draw(t, "threshold"),
			RemoteOffset: rapid.Bool().Draw(t, "remote"), Truncate: rapid.Bool().Draw(t, "truncate"),
		}
		number := rapid.OneOf(rapid.Uint32Range(0, 120), rapid.Uint32())
		threshold, taken, end := s.Threshold, 0, 0
		for i := 0; i < 10 && !s.Exhausted(); i++ {
			remote, wanted := number.Draw(t, "offset"), number.Draw(t, "wanted")
			offset, n, ok := s.Take(remote, wanted)
			if !ok {
				continue
			}
			if s.RemoteOffset {
				end = int(remote)
			}
			if taken++; offset != end || offset+n > length || n > int(wanted) || n < int(wanted) && !s.Truncate ||
				s.MaxSize > 0 && n > s.MaxSize || threshold > 0 && taken > threshold {
				t.Fatalf("operation %d took %d bytes at %d", taken, n, offset)
			}
			end += n
		}
	})
}

func TestTheBacklogAgreesWithAPlainListAndLooksOnlyAtWhatIsWanted(t *testing.T) {
	senders := []nid.NID{nid.MustParse("192.0.2.1@tcp"), nid.MustParse("192.0.2.2@tcp"), nid.MustParse("192.0.2.3@tcp")}
	rapid.Check(t, func(t *rapid.T) {
		var (
			backlog portals.Backlog[int]
			model   []*portals.Held[int]
		)
		bits := rapid.Uint64Range(0, 15)
		for step := 1; step <= 200; step++ {
			if rapid.IntRange(0, 2).Draw(t, "hold") > 0 {
				h := &portals.Held[int]{Bits: bits.Draw(t, "bits"), Sender: rapid.SampledFrom(senders).Draw(t, "sender"), Value: step}
				backlog.Hold(h)
				model = append(model, h)
				continue
			}
			w := portals.Wanted{Bits: bits.Draw(t, "asked"), Ignore: bits.Draw(t, "ignore"), Senders: rapid.SampledFrom([][]nid.NID{nil, senders[:1], senders[1:]}).Draw(t, "from")}
			want := 0
			if i := slices.IndexFunc(model, func(h *portals.Held[int]) bool {
				return h.Bits|w.Ignore == w.Bits|w.Ignore && (w.Senders == nil || slices.Contains(w.Senders, h.Sender))
			}); i >= 0 {
				want = model[i].Value
				model = slices.Delete(model, i, i+1)
			}
			looks := 0
			if got := backlog.Take(w, func(int) bool { looks++; return true }); got != want || looks > max(len(w.Senders), 1) {
				t.Fatalf("took %d after %d looks, want %d after one for each sender", got, looks, want)
			}
		}
	})
}

func TestASpaceWithRemoteOffsetsAndNoThresholdNeverRunsOut(t *testing.T) {
	s := portals.Space{Length: 8, MaxSize: 8, RemoteOffset: true}
	for range 3 {
		if _, length, ok := s.Take(0, 8); !ok || length != 8 || s.Exhausted() {
			t.Fatalf("took %d bytes, %v, and left %+v; want all 8, and room for more", length, ok, s)
		}
	}
}

func TestASenderMayHoldHalfOfTheBacklog(t *testing.T) {
	var b portals.Backlog[*int]
	fill := func(sender string) (count int) {
		for id := nid.MustParse(sender); count < 1<<17 && b.Reserve(id, 0); {
			count++
		}
		return count
	}
	if got, want := [...]int{fill("1@gni"), fill("2@gni"), fill("1@gni")}, [...]int{1 << 16, 1 << 15, 0}; got != want {
		t.Errorf("the senders got room for %v PUTs, want %v", got, want)
	}
}

func TestTheBacklogGivesTheOldestPutThatIsAccepted(t *testing.T) {
	var b portals.Backlog[int]
	held := []portals.Held[int]{{Value: 1}, {Value: 2}, {Value: 3}}
	for i := range held {
		b.Hold(&held[i])
	}
	if got := b.Take(portals.Wanted{}, func(put int) bool { return put > 1 }); got != 2 || b.Remove(&held[1]) || !b.Remove(&held[0]) {
		t.Errorf("took PUT %d, want the second, and each to leave only once", got)
	}
}

func TestAPortalFindsNothingBeforeItsFirstEntryAndAfterItsLast(t *testing.T) {
	for _, count := range []int{0, 1, 1000} {
		var portal portals.Portal[int]
		entries := make([]portals.Entry[int], count)
		for i := range entries {
			portal.Insert(&entries[i])
		}
		for i := range entries {
			portal.Remove(&entries[i])
		}
		if _, ok := portal.Find(0, func(int) bool { return true }); ok {
			t.Errorf("found an entry after all %d were removed", count)
		}
	}
}

func TestRemovingAnEntryTwiceLeavesTheOthers(t *testing.T) {
	var portal portals.Portal[int]
	first, second := &portals.Entry[int]{Value: 1}, &portals.Entry[int]{Value: 2}
	portal.Insert(first)
	portal.Insert(second)
	portal.Remove(first)
	portal.Remove(first)
	if got, ok := portal.Find(0, func(int) bool { return true }); !ok || got != 2 {
		t.Errorf("found %d, %v; want the second entry", got, ok)
	}
}
