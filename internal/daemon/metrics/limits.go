package metrics

import (
	"maps"
	"sync"
	"time"

	lnet "github.com/lnetd/lnetd"
)

var (
	limitsReached    = counter("lnetd_limits_reached_total", "Times that a limit was reached.", "limit")
	limitLastReached = gauge("lnetd_limit_last_reached_timestamp_seconds", "When a limit was last reached; 0 after 'stats reset'.", "limit")
)

// limitSeries remembers the limits that scrapes have seen. After a reset their counters go to 0 as all others do, and do not vanish.
type limitSeries struct {
	mu   sync.Mutex
	seen map[string]lnet.LimitInfo // only the keys matter
}

func (s *limitSeries) collect(out samples, reached []lnet.LimitInfo) {
	for name, limit := range s.merge(reached) {
		last := 0.0
		if limit.Count > 0 {
			last = float64(limit.Last.UnixNano()) / float64(time.Second)
		}
		emit(out, limitsReached, limit.Count, name)
		emit(out, limitLastReached, last, name)
	}
}

func (s *limitSeries) merge(reached []lnet.LimitInfo) map[string]lnet.LimitInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := maps.Clone(s.seen)
	for _, limit := range reached {
		all[limit.Name], s.seen[limit.Name] = limit, lnet.LimitInfo{}
	}
	return all
}
