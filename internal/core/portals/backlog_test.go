package portals_test

import (
	"testing"

	"github.com/lnetd/lnetd/internal/core/portals"
	"github.com/lnetd/lnetd/nid"
)

func TestAPortalsBacklogIsEmptyUnlessAPutWaitsThere(t *testing.T) {
	var b portals.Backlog[int]
	put := &portals.Held[int]{Portal: 1, Value: 1}
	b.Hold(put)
	if b.IsEmpty(1) || !b.IsEmpty(2) {
		t.Error("want only the PUT's portal not to be empty")
	}
	b.Remove(put)
	if !b.IsEmpty(1) {
		t.Error("want the portal empty once the PUT has left")
	}
}

func TestASenderWithHalfOfTheBacklogsBytesHasRoomOnlyForEmptyPuts(t *testing.T) {
	var b portals.Backlog[int]
	sender := nid.MustParse("1@gni")
	for i := range 64 {
		if !b.Reserve(sender, 1<<20) {
			t.Fatalf("no room after %d MiB, want 64", i)
		}
	}
	if b.Reserve(sender, 1) {
		t.Error("there is room for another byte")
	}
	if !b.Reserve(sender, 0) {
		t.Error("there is no room for an empty PUT")
	}
}

func TestAPutThatWouldTakeItsSenderBeyond64MiBIsRefused(t *testing.T) {
	var b portals.Backlog[int]
	sender := nid.MustParse("1@gni")
	if !b.Reserve(sender, 64<<20-100) || b.Reserve(sender, 101) || !b.Reserve(sender, 100) {
		t.Error("want room for exactly 64 MiB")
	}
}
