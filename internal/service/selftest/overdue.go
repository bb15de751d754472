package selftest

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// A server beyond routers chooses its own way back. It may go on using a router that this node knows to be
// dead, and no error tells this node what was lost there. So an RPC that is overdue is made again.
const (
	watchPeriod = 100 * time.Millisecond
	// lossMemory is how long after the loss of a path a server may still be using it.
	lossMemory = 30 * time.Second
	// An RPC is overdue once it has taken overdueFactor times the usual latency, and also overdueAfterLoss or overdueWhenOvertaken.
	overdueFactor = 4
	// overdueAfterLoss holds within lossMemory. It doubles for an RPC's first maxBackoff repeats.
	overdueAfterLoss = 500 * time.Millisecond
	maxBackoff       = 2
	// overdueWhenOvertaken holds when RPCs that were sent later have succeeded. It outlasts TCP's first retransmissions.
	overdueWhenOvertaken = 3 * time.Second
	// overdueControl is the time for a control request's first try. It doubles with each.
	overdueControl = time.Second
)

var errOverdue = fmt.Errorf("no answer came through the routers: %w", lnet.ErrPathLost)

// hasSeveralRoutes reports whether a server and this node may choose different routers.
func hasSeveralRoutes(routes []lnet.Route, server nid.NID) bool {
	leadsThere := func(r lnet.Route) bool { return r.Net == server.Net() }
	first := slices.IndexFunc(routes, leadsThere)
	return first >= 0 && slices.ContainsFunc(routes[first+1:], leadsThere)
}

// history is what the watch knows of a stream's successes. Times are since the load's epoch.
type history struct {
	lastSent atomic.Int64 // when the last one was sent
	latency  atomic.Int64 // their moving average
}

func (h *history) add(sent, now time.Duration) {
	const weight = 8
	latency := int64(now - sent)
	if average := h.latency.Load(); average != 0 {
		latency = average + (latency-average)/weight
	}
	h.latency.Store(latency)
	h.lastSent.Store(int64(sent))
}

// watch repeats overdue RPCs until the run has ended.
func (l *Load) watch(ended <-chan struct{}) {
	ticker := time.NewTicker(watchPeriod)
	defer ticker.Stop()
	losses, lossForgotten := l.countLosses(), time.Duration(0)
	for {
		select {
		case <-ended:
			return
		case <-ticker.C:
		}
		now := time.Since(l.epoch)
		if count := l.countLosses(); count != losses {
			losses, lossForgotten = count, now+lossMemory
		}
		for streams := range slices.Chunk(l.streams, l.work.Concurrency) {
			if streams[0].watched {
				repeatOverdue(streams, now, now < lossForgotten)
			}
		}
	}
}

// countLosses returns a number that changes when the node loses or leaves a path.
func (l *Load) countLosses() uint64 { return l.pathLosses.Load() + l.node.Stats().Failovers }

// repeatOverdue looks at the streams to one server.
func repeatOverdue(streams []*stream, now time.Duration, afterLoss bool) {
	var usual, newestSuccess time.Duration
	for _, s := range streams {
		usual = max(usual, time.Duration(s.history.latency.Load()))
		newestSuccess = max(newestSuccess, time.Duration(s.history.lastSent.Load()))
	}
	for _, s := range streams {
		s.rpc.failIf(errOverdue, func() bool {
			waited := now - s.sent
			lost := afterLoss && waited > overdueAfterLoss<<min(s.retries, maxBackoff)
			overtaken := newestSuccess > s.sent && waited > overdueWhenOvertaken
			return waited > overdueFactor*usual && (lost || overtaken)
		})
	}
}
