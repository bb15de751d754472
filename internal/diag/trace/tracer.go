package trace

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// Period is how often events are collected.
	Period = 50 * time.Millisecond
	// holdTime is how long an event waits for earlier ones, which are on their way from the daemon.
	holdTime = 250 * time.Millisecond
)

// Tracer merges the two views in the order of time.
type Tracer struct {
	probes *Probes
	daemon *Inbox

	mu      sync.Mutex
	joiner  *joiner
	waiting []sighting
	err     error
}

// NewTracer returns a tracer, which may be without probes. It calls onEvent for each event, and onTimeline
// for each connection, a second after its end or when the trace ends. The calls do not overlap.
func NewTracer(probes *Probes, daemon *Inbox, onEvent func(Line), onTimeline func(Timeline)) *Tracer {
	return &Tracer{probes: probes, daemon: daemon, joiner: newJoiner(onEvent, onTimeline)}
}

// Run traces until ctx ends, or the probes cannot be read.
func (t *Tracer) Run(ctx context.Context) error {
	ticker := time.NewTicker(Period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
		t.mu.Lock()
		if ctx.Err() != nil || t.err != nil {
			defer t.mu.Unlock()
			t.collectLocked(0)
			t.joiner.flush()
			t.probes = nil // the caller may close them now
			return t.err
		}
		t.collectLocked(holdTime)
		t.mu.Unlock()
	}
}

// Peek catches up, and shows the connections that have ended but are not handed over yet.
func (t *Tracer) Peek(show func(Timeline)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.collectLocked(0)
	for _, c := range inOrder(t.joiner.ended) {
		show(c.timeline())
	}
}

func (t *Tracer) collectLocked(hold time.Duration) {
	now, batch := time.Now(), t.daemon.Take()
	for _, e := range batch.Events {
		t.waiting = append(t.waiting, fromDaemon(e))
	}
	t.markLoss(Daemon, batch.Lost, now)
	if t.probes != nil && t.err == nil {
		var lost int
		t.waiting, lost, t.err = t.probes.drain(t.waiting)
		t.markLoss(Kernel, lost, now)
	}
	slices.SortStableFunc(t.waiting, func(a, b sighting) int { return a.Time.Compare(b.Time) })
	done := 0
	// An event far in the future follows a step of the clock, and would wait for as long.
	for ; done < len(t.waiting) && t.waiting[done].Time.Sub(now).Abs() >= hold; done++ {
		switch s := &t.waiting[done]; {
		case s.Name == Lost:
			t.joiner.onEvent(s.Line)
			t.joiner.flush()
		case s.is(alone):
			t.joiner.onEvent(s.Line)
		default:
			t.joiner.add(s)
		}
	}
	t.waiting = slices.Delete(t.waiting, 0, done)
	t.joiner.expire(now.Add(-hold))
}

// markLoss dates a loss to just before the read: a full buffer takes nothing until then.
func (t *Tracer) markLoss(view View, count int, at time.Time) {
	if count == 0 {
		return
	}
	e := Line{Time: at, Name: Lost, View: view, Count: count, Reason: fmt.Sprintf("%d events came faster than they were read", count)}
	t.waiting = append(t.waiting, sighting{Line: e})
}
