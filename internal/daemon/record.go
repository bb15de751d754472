package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/diag/recording"
	"github.com/lnetd/lnetd/internal/diag/trace"
	"github.com/lnetd/lnetd/internal/diag/why"
	"github.com/lnetd/lnetd/internal/host/kernel"
)

const (
	recordPeriod   = 2 * time.Second
	countersPeriod = time.Minute
	// restForEach is added between samples for each peer and target, so that their cost for a second does not grow with the site.
	restForEach = 20 * time.Millisecond
	// peersInEntry keeps a line far below the size of a file.
	peersInEntry = 1000
)

// recorder has a goroutine of its own, so a disk or a kernel that hangs holds up nothing else.
type recorder struct {
	*daemon
	writer  *recording.Writer
	watcher why.Watcher
	inbox   *trace.Inbox

	sampleDue, countersDue time.Time
	failing                map[string]bool
}

func (d *daemon) startRecorder(ctx context.Context, feed *trace.Feed) (stop func(), err error) {
	name, _ := os.Hostname() // it is only a label
	if d.Record, err = filepath.Abs(d.Record); err != nil {
		return nil, err
	}
	writer, err := recording.NewWriter(d.Record, name)
	if err != nil {
		return nil, err
	}
	inbox, unsubscribe := feed.Subscribe()
	r := &recorder{daemon: d, writer: writer, watcher: why.Watcher{Kernel: kernel.FromContext(ctx)}, inbox: inbox, failing: map[string]bool{}}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer unsubscribe()
		r.run(ctx)
	}()
	return func() {
		cancel()
		select {
		case <-ended:
		case <-time.After(FlushTimeout):
		}
	}, nil
}

func (r *recorder) run(ctx context.Context) {
	for tick := time.Tick(recordPeriod); ctx.Err() == nil; {
		r.write(append(r.events(), r.sample()...))
		select {
		case <-tick:
		case <-ctx.Done():
		}
	}
	r.write(r.events())
	r.report("cannot close the recording", errors.Join(r.watcher.Close(), r.writer.Close()))
}

func (r *recorder) write(entries []recording.Entry) {
	if len(entries) > 0 {
		r.report("the recording is missing entries", r.writer.Write(entries))
	}
}

// report logs a failure once each time that it begins.
func (r *recorder) report(what string, err error) {
	if err != nil && !r.failing[what] {
		r.log.Warn(what, zap.Error(err))
	}
	r.failing[what] = err != nil
}

func (r *recorder) events() []recording.Entry {
	entries, err := r.watcher.NewLines()
	r.report("the kernel's log is not recorded", err)
	for _, event := range r.inbox.Take().Events {
		entries = append(entries, recording.Entry{Time: event.Time, Connection: &event})
	}
	return entries
}

func (r *recorder) sample() []recording.Entry {
	began := time.Now()
	if began.Before(r.sampleDue) {
		return nil
	}
	sample, entries, err := r.watcher.Changes()
	r.report("the kernel's LNet is not recorded", err)
	if began.After(r.countersDue) {
		r.countersDue = began.Add(countersPeriod)
		if sample != nil {
			entries = append(entries, counterEntries(*sample)...)
		}
		if own := activity.OfNode(r.node); len(own.Interfaces) > 0 {
			entries = append(entries, counterEntries(own)...)
		}
	}
	if sample != nil {
		r.sampleDue = began.Add(restForEach * time.Duration(len(sample.Peers)+len(sample.Targets)))
	}
	return entries
}

// counterEntries puts the peers in entries of their own.
func counterEntries(s activity.Sample) (entries []recording.Entry) {
	for peers := range slices.Chunk(s.Peers, peersInEntry) {
		entries = append(entries, recording.Entry{Time: s.Time, Counters: &activity.Sample{Time: s.Time, Stack: s.Stack, Peers: peers}})
	}
	s.Peers = nil
	return append(entries, recording.Entry{Time: s.Time, Counters: &s})
}
