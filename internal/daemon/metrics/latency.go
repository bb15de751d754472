package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	lnet "github.com/lnetd/lnetd"
)

var latencies = prometheus.NewDesc("lnetd_operation_duration_seconds", "Time from the start of this node's PUTs and GETs to their success.", []string{"op"}, nil)

func collectLatencies(out samples, op string, l lnet.Latencies) {
	var total uint64
	buckets := make(map[float64]uint64, len(l.Counts))
	for i, count := range l.Counts {
		total += count
		if i < len(l.Counts)-1 { // the last has no bound
			buckets[float64(time.Microsecond<<i)/float64(time.Second)] = total
		}
	}
	out <- prometheus.MustNewConstHistogram(latencies, total, l.Sum.Seconds(), buckets, op)
}
