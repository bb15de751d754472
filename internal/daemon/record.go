package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/diag/recording"
	"github.com/lnetd/lnetd/internal/diag/trace"
	"github.com/lnetd/lnetd/internal/diag/why"
	"github.com/lnetd/lnetd/internal/host/kernel"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

const (
	recordPeriod   = 2 * time.Second
	countersPeriod = time.Minute
	// peersInEntry keeps a line far below the size of a file.
	peersInEntry = 1000
)

// recorder has a goroutine of its own, so a disk or a kernel that hangs holds up nothing else.
type recorder struct {
	*daemon
	writer  *recording.Writer
	watcher why.Watcher
	inboxes []*trace.Inbox

	sampleDue, countersDue time.Time
	failing                map[string]bool
}

func (d *daemon) startRecorder(ctx context.Context, events *diagnosis) (stop func(), err error) {
	name, _ := os.Hostname() // it is only a label
	if d.Record, err = filepath.Abs(d.Record); err != nil {
		return nil, err
	}
	writer, err := recording.NewWriter(d.Record, name)
	if err != nil {
		return nil, err
	}
	own, _ := events.feed.Subscribe() // the feeds end with the daemon
	kernels, _ := events.kernelFailures.Subscribe()
	r := &recorder{daemon: d, writer: writer, watcher: why.Watcher{Kernel: kernel.FromContext(ctx)}, inboxes: []*trace.Inbox{own, kernels}, failing: map[string]bool{}}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { r.run(ctx) })
	return func() {
		cancel()
		flush(running.Wait)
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
	for _, inbox := range r.inboxes {
		batch := inbox.Take()
		if batch.Lost > 0 {
			batch.Events = append(batch.Events, lnd.Event{Time: time.Now(), Name: trace.Lost, Reason: fmt.Sprintf("%d events came faster than they were written", batch.Lost)})
		}
		for _, event := range batch.Events {
			entries = append(entries, recording.Entry{Time: event.Time, Connection: &event})
		}
	}
	return entries
}

// kernelFailure sums up a connection on LNet's ports that has failed, unless it was the daemon's.
func kernelFailure(t trace.Timeline) (e lnd.Event, ok bool) {
	failure := slices.IndexFunc(t.Events, func(l trace.Line) bool { return l.Failure })
	if !t.Failed || failure < 0 || t.SeenByDaemon() {
		return e, false
	}
	net, err := nid.ParseNet(t.Transport)
	return lnd.Event{Time: t.Events[failure].Time, Transport: net.Type, Name: recording.KernelFailure, Local: t.Src, Remote: t.Dst, Reason: t.Outcome, Failure: true}, err == nil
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
		r.sampleDue = began.Add(sample.Rest())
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
