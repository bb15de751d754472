package activity

import (
	"net/netip"
	"time"

	"github.com/lnetd/lnetd/internal/host"
)

// Stall is a full TCP segment that has timed out again and again.
type Stall struct {
	Bytes    int `json:"bytes"`
	Timeouts int `json:"timeouts"`
	// Earlier and Latest are its last two tries. OtherAcked is when another socket between the same addresses last sent something that has arrived.
	Earlier    time.Time `json:"earlier"`
	Latest     time.Time `json:"latest"`
	OtherAcked time.Time `json:"other_acked,omitzero"`
}

// socketSum is all sockets of one address, whether local or remote.
type socketSum struct {
	segments, retransmits uint64
	rtt                   time.Duration // the longest
	stall                 *Stall
}

func sumSockets(sockets []host.Socket, now time.Time) map[netip.Addr]socketSum {
	type ends struct{ local, remote netip.Addr } // a socket on another rail says nothing of this one
	acked := map[ends]time.Time{}
	for _, s := range sockets {
		if path, sent := (ends{s.Local, s.Remote}), now.Add(-s.SinceSent); s.Queued == 0 && s.Segments > 0 && sent.After(acked[path]) {
			acked[path] = sent
		}
	}
	sums := map[netip.Addr]socketSum{}
	for _, s := range sockets {
		for _, addr := range []netip.Addr{s.Local, s.Remote} {
			sum := sums[addr]
			sum.segments += s.Segments
			sum.retransmits += s.Retransmits
			sum.rtt = max(sum.rtt, s.MinRTT)
			if sent := now.Add(-s.SinceSent); isStalled(s) && (sum.stall == nil || s.Timeouts > sum.stall.Timeouts) {
				sum.stall = &Stall{Bytes: s.MSS, Timeouts: s.Timeouts, Earlier: sent.Add(-s.RTO / 2), Latest: sent, OtherAcked: acked[ends{s.Local, s.Remote}]}
			}
			sums[addr] = sum
		}
	}
	return sums
}

// isStalled allows for chance, which loses a segment once or twice, and for a try that may yet arrive.
func isStalled(s host.Socket) bool {
	const leastTimeouts, answerTime = 4, 100 * time.Millisecond
	return s.Queued >= s.MSS && s.Timeouts >= leastTimeouts && s.SinceSent > max(answerTime, 2*s.MinRTT)
}
