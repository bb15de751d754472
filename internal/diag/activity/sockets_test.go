package activity

import (
	"net/netip"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/host"
)

func TestOnlyASocketOnTheSameRailShowsThatItWorks(t *testing.T) {
	rail, otherRail, peer := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.11"), netip.MustParseAddr("192.0.2.2")
	now := time.Unix(100, 0)
	sockets := []host.Socket{
		{Local: rail, Remote: peer, Segments: 9, Queued: 9000, MSS: 8948, Timeouts: 5, RTO: 8 * time.Second, SinceSent: time.Second},
		{Local: rail, Remote: peer, Segments: 9, SinceSent: 20 * time.Second},
		{Local: rail, Remote: peer, Segments: 9, Queued: 80, MSS: 8948, Timeouts: 9, SinceSent: 3 * time.Second},
		{Local: otherRail, Remote: peer, Segments: 9, SinceSent: 2 * time.Second},
	}
	want := Stall{Bytes: 8948, Timeouts: 5, Earlier: time.Unix(95, 0), Latest: time.Unix(99, 0), OtherAcked: time.Unix(80, 0)}
	if got := sumSockets(sockets, now)[peer].stall; got == nil || *got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
