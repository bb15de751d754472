package why

import (
	"errors"
	"slices"
	"time"

	"github.com/lnetd/lnetd/internal/diag/activity"
	"github.com/lnetd/lnetd/internal/diag/recording"
	"github.com/lnetd/lnetd/internal/host/kernel"
)

// changeKinds are the names that recordings have for the signs in samples.
var changeKinds = map[sign]string{
	linkDown: "link_down", linkUp: "link_up", packetLoss: "loss", largeStalled: "large_stalled", routeDown: "route_down", routeUp: "route_up",
	undelivered: "undelivered", lost: "disconnected", evicted: "evicted", restored: "connected",
}

func entryOf(c clue) recording.Entry {
	return recording.Entry{Time: c.at, Change: &recording.Change{
		Kind: changeKinds[c.sign], Found: c.continues, Peer: c.peer, Interface: c.local, Net: c.net, Target: c.target, Text: c.text,
	}}
}

func clueOf(at time.Time, c *recording.Change) (_ clue, ok bool) {
	for s, kind := range changeKinds {
		if kind == c.Kind {
			return clue{sign: s, at: at, continues: c.Found, peer: c.Peer, local: c.Interface, net: c.Net, target: c.Target, text: c.Text}, true
		}
	}
	return clue{}, false
}

// Watcher finds what is worth recording of the kernel.
type Watcher struct {
	Kernel kernel.Host

	log  kernel.Log
	last *activity.Sample
}

// NewLines returns the lines of the kernel's log that could be clues, also to a later release.
func (w *Watcher) NewLines() (entries []recording.Entry, err error) {
	if w.log == nil {
		if w.log, err = w.Kernel.OpenLog(); err != nil {
			return nil, err
		}
	}
	lines, err := w.log.Read()
	for _, line := range lines {
		if mayMatter([]byte(line.Text)) {
			entries = append(entries, recording.Entry{Time: line.Time, Log: &line})
		}
	}
	return entries, err
}

// Changes takes a sample, and returns it with what it shows. There is none while the kernel has no LNet.
func (w *Watcher) Changes() (now *activity.Sample, entries []recording.Entry, err error) {
	sample, err := activity.OfKernel(w.Kernel)
	if errors.Is(err, kernel.ErrNotRunning) {
		w.last = nil
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	clues := changes(w.last, &sample)
	for _, t := range sample.Targets {
		clues = append(clues, slices.DeleteFunc(history(t, sample.Time), func(c clue) bool {
			return c.continues || c.at.After(sample.Time) || (w.last != nil && !c.at.After(w.last.Time))
		})...)
	}
	for _, c := range clues {
		entries = append(entries, entryOf(c))
	}
	w.last = &sample
	return w.last, entries, nil
}

// Close stops following the log.
func (w *Watcher) Close() error {
	if w.log == nil {
		return nil
	}
	return w.log.Close()
}
