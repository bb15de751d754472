package lnet

import (
	"math/bits"
	"time"
)

// Latencies is a histogram of the times that operations took to succeed.
type Latencies struct {
	// Counts[i] holds those under 2^i microseconds that no earlier count holds, and the last all the rest.
	Counts [28]uint64    `json:"counts"`
	Sum    time.Duration `json:"sum_ns"`
}

func (l *Latencies) add(d time.Duration) {
	l.Counts[min(bits.Len64(uint64(d.Microseconds())), len(l.Counts)-1)]++
	l.Sum += d
}

// WithLatencies has the node time its PUTs and GETs, which costs two readings of the clock for each.
func WithLatencies() Option { return func(n *Node) { n.epoch = time.Now() } }

// Latencies returns the times of this node's PUTs and GETs. They are empty without [WithLatencies].
func (n *Node) Latencies() (puts, gets Latencies) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.putLatencies, n.getLatencies
}

// finishedLocked books the end of an operation.
func (n *Node) finishedLocked(d *descriptor) {
	switch {
	case d.resends == 0:
	case d.err == nil:
		n.stats.SuccessfulResends++
	default:
		n.stats.FailedResends++
	}
	switch {
	case n.epoch.IsZero() || d.err != nil:
	case d.kind == EventSent:
		n.putLatencies.add(time.Since(n.epoch) - d.began)
	default:
		n.getLatencies.add(time.Since(n.epoch) - d.began)
	}
}
