package trace

import (
	"slices"
	"sync"

	"github.com/lnetd/lnetd/lnd"
)

const inboxSize = 1 << 14

// Batch is some of the daemon's events.
type Batch struct {
	Events []lnd.Event `json:"events,omitempty"`
	Lost   int         `json:"lost,omitempty"`
}

// Inbox holds the daemon's events for one reader. Those that it has no room for are counted.
type Inbox struct {
	mu      sync.Mutex
	waiting Batch
}

// Put never blocks.
func (in *Inbox) Put(b Batch) {
	in.mu.Lock()
	defer in.mu.Unlock()
	fit := min(len(b.Events), inboxSize-len(in.waiting.Events))
	in.waiting.Events = append(in.waiting.Events, b.Events[:fit]...)
	in.waiting.Lost += b.Lost + len(b.Events) - fit
}

// Take empties the inbox.
func (in *Inbox) Take() (b Batch) {
	in.mu.Lock()
	defer in.mu.Unlock()
	b, in.waiting = in.waiting, Batch{}
	return b
}

// Feed hands a node's events to whoever is tracing.
type Feed struct {
	mu      sync.Mutex
	inboxes []*Inbox
}

// Publish is an [lnd.Observer].
func (f *Feed) Publish(e lnd.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, in := range f.inboxes {
		in.Put(Batch{Events: []lnd.Event{e}})
	}
}

// Subscribe returns an inbox that fills until cancel is called.
func (f *Feed) Subscribe() (in *Inbox, cancel func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	in = new(Inbox)
	f.inboxes = append(f.inboxes, in)
	return in, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.inboxes = slices.DeleteFunc(f.inboxes, func(other *Inbox) bool { return other == in })
	}
}
