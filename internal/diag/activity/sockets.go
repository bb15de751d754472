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
	// Earlier and Latest are its last two tries. OtherAcked is when another socket last sent the peer something that has arrived.
	Earlier    time.Time `json:"earlier"`
	Latest     time.Time `json:"latest"`
	OtherAcked time.Time `json:"other_acked,omitzero"`
}

// socketSum is all sockets of one address, whether local or remote.
type socketSum struct {
	segments, retransmits uint64
	rtt                   time.Duration // the longest
	stall                 *Stall
	acked                 time.Time
}

func sumSockets(sockets []host.Socket, now time.Time) map[netip.Addr]socketSum {
	sums := make(map[netip.Addr]socketSum, len(sockets)/3)
	for _, s := range sockets {
		for _, addr := range []netip.Addr{s.Local, s.Remote} {
			sum := sums[addr]
			sum.add(s, now)
			sums[addr] = sum
		}
	}
	return sums
}

func (sum *socketSum) add(s host.Socket, now time.Time) {
	// Chance loses a segment once or twice. A try that was made just now may yet arrive.
	const leastTimeouts, answerTime = 4, 100 * time.Millisecond
	sum.segments += s.Segments
	sum.retransmits += s.Retransmits
	sum.rtt = max(sum.rtt, s.MinRTT)
	switch sent := now.Add(-s.SinceSent); {
	case s.Queued == 0 && s.Segments > 0 && sent.After(sum.acked):
		sum.acked = sent
	case s.Queued >= s.MSS && s.Timeouts >= leastTimeouts && s.SinceSent > max(answerTime, 2*s.MinRTT) && (sum.stall == nil || s.Timeouts > sum.stall.Timeouts):
		sum.stall = &Stall{Bytes: s.MSS, Timeouts: s.Timeouts, Earlier: sent.Add(-s.RTO / 2), Latest: sent}
	}
	if sum.stall != nil {
		sum.stall.OtherAcked = sum.acked
	}
}
