package bench

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sys/cpu"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/base/lock"
	"github.com/lnetd/lnetd/internal/service/selftest"
)

const longestLatency = 2 * time.Minute

// tally collects the outcomes of RPCs. One that succeeds takes only the lock of its partition's histogram.
type tally struct {
	latencies []atomic.Pointer[histogram] // by [lnet.Partition]; nil until an RPC ends there
	servers   []serverState
	// perServer has each server's RPCs counted, at the price of a word that its streams share.
	perServer  bool
	firstError atomic.Pointer[error]
}

// histogram holds latencies in nanoseconds.
type histogram struct {
	mu     lock.Mutex
	counts hdrhistogram.Histogram
	_      cpu.CacheLinePad
}

func newHistogram() *histogram {
	return &histogram{counts: *hdrhistogram.New(1, int64(longestLatency), 3)}
}

// serverState is what the client knows of a server. Its streams write a field only to change it.
type serverState struct {
	answered atomic.Bool // since the last call of silence
	// suspect holds the server's streams back until it is known to have its test. A stock
	// server without one leaves a request unread, which on tcp blocks the add-test behind it.
	suspect     atomic.Bool
	lastError   atomic.Pointer[error] // nil if the last RPC succeeded
	silent      time.Duration         // only silence uses it
	ops, errors atomic.Uint64
}

func newTally(servers, partitions int) *tally {
	return &tally{latencies: make([]atomic.Pointer[histogram], partitions+1), servers: make([]serverState, servers)}
}

func (t *tally) observe(o selftest.Outcome) {
	if o.Err != nil {
		t.observeFailure(o.Destination, o.Err)
		return
	}
	s := &t.servers[o.Destination]
	if !s.answered.Load() {
		s.answered.Store(true)
	}
	if s.lastError.Load() != nil {
		s.lastError.Store(nil)
	}
	if t.perServer {
		s.ops.Add(1)
	}
	slot := &t.latencies[o.Partition]
	if slot.Load() == nil {
		slot.CompareAndSwap(nil, newHistogram())
	}
	h := slot.Load()
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.counts.RecordValue(int64(min(o.Latency, longestLatency))) // the value is in range
}

func (t *tally) observeFailure(server int, err error) {
	t.setLastError(server, err)
	t.firstError.CompareAndSwap(nil, &err) // before the count, so that fill finds it
	t.servers[server].errors.Add(1)
	if errors.Is(err, selftest.ErrCorrupt) {
		t.servers[server].answered.Store(true)
	} else { // ErrCanceled counts too: cancelling one stuck request resets the connection, which fails the others with that error
		t.servers[server].suspect.Store(true)
	}
}

// setLastError records the newest reason for a server's silence.
func (t *tally) setLastError(server int, err error) { t.servers[server].lastError.Store(&err) }

func (t *tally) isTrusted(server int) bool { return !t.servers[server].suspect.Load() }

func (t *tally) trust(server int) { t.servers[server].suspect.Store(false) }

// silence returns for how long the server has not answered, given the time since the last call. Its calls must not overlap.
func (s *serverState) silence(elapsed time.Duration) time.Duration {
	s.silent += elapsed
	if s.answered.Swap(false) {
		s.silent = 0
	}
	return s.silent
}

func (s *serverState) whySilent() error {
	if err := s.lastError.Load(); err != nil {
		return *err
	}
	return fmt.Errorf("%w: check the peer and the link, or raise --timeout", lnet.ErrTimeout)
}

// resetLatencies forgets the RPCs that have succeeded. No stream may be running.
func (t *tally) resetLatencies() {
	for i := range t.servers {
		t.servers[i].ops.Store(0)
	}
	for i := range t.latencies {
		if h := t.latencies[i].Load(); h != nil {
			h.counts.Reset()
		}
	}
}

// sumLatencies returns a histogram of all partitions. Each is locked only while it is copied.
// A single one is not copied: on a host with one core, that would take time from the RPCs.
func (t *tally) sumLatencies() *histogram {
	var used []*histogram
	for i := range t.latencies {
		if h := t.latencies[i].Load(); h != nil {
			used = append(used, h)
		}
	}
	switch len(used) {
	case 0:
		return newHistogram()
	case 1:
		return used[0]
	}
	sum := used[0].export()
	for _, h := range used[1:] {
		for bucket, count := range h.export().Counts {
			sum.Counts[bucket] += count
		}
	}
	return &histogram{counts: *hdrhistogram.Import(sum)}
}

func (h *histogram) export() *hdrhistogram.Snapshot {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.counts.Export()
}

func (t *tally) fill(r *Result, elapsed time.Duration) {
	r.Errors = 0
	for i := range t.servers {
		r.Errors += t.servers[i].errors.Load()
	}
	if r.Errors > 0 {
		r.FirstError = (*t.firstError.Load()).Error()
	}
	h := t.sumLatencies()
	h.mu.Lock()
	defer h.mu.Unlock()
	nanos := h.counts.ValueAtPercentilesSlice([]float64{50, 99, 99.9, 100}) // one pass for all four; Max is far slower
	micros := func(i int) float64 { return float64(nanos[i]) / 1e3 }
	r.Latency = &Latency{micros(0), micros(1), micros(2), micros(3)}
	r.setTotals(uint64(h.counts.TotalCount()), elapsed)
}
