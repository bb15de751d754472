package metrics

import (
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
	seen map[string]lnet.LimitInfo
}

func (s *limitSeries) collect(out samples, reached []lnet.LimitInfo) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, limit := range reached {
		s.seen[limit.Name] = limit
	}
	for name, limit := range s.seen {
		last := 0.0
		if limit.Count > 0 {
			last = float64(limit.Last.UnixNano()) / float64(time.Second)
		}
		emit(out, limitsReached, limit.Count, name)
		emit(out, limitLastReached, last, name)
		s.seen[name] = lnet.LimitInfo{} // in case a reset comes before the next scrape
	}
}
