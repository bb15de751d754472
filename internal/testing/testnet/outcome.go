package testnet

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/nid"
)

// Outcome collects the events of an operation or an attached buffer.
type Outcome struct {
	Handle lnet.Handle

	mu     sync.Mutex
	events []lnet.Event
}

// ErrPending is the [Outcome.Err] of what has not ended.
var ErrPending = errors.New("it has not ended")

func (o *Outcome) take(e lnet.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.events = append(o.events, e)
}

// Events returns those so far.
func (o *Outcome) Events() []lnet.Event {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.events)
}

// Err returns the error of the last event.
func (o *Outcome) Err() error {
	events := o.Events()
	if len(events) == 0 || !events[len(events)-1].Last {
		return ErrPending
	}
	return events[len(events)-1].Err
}

func (r *Rig) begin(start func(lnet.Handler) (lnet.Handle, error)) *Outcome {
	r.t.Helper()
	o := new(Outcome)
	handle, err := start(o.take)
	Must(r.t, err)
	o.Handle = handle
	r.Settle()
	return o
}

// Send starts a small PUT.
func (r *Rig) Send(to nid.NID, o lnet.PutOptions) *Outcome {
	r.t.Helper()
	return r.SendTo(Target(to, 0), 100, o)
}

// SendTo starts a PUT.
func (r *Rig) SendTo(to lnet.Target, size int, o lnet.PutOptions) *Outcome {
	r.t.Helper()
	return r.begin(func(h lnet.Handler) (lnet.Handle, error) { return r.StartPut(to, make([]byte, size), o, h) })
}

// Fetch starts a GET of 100 bytes.
func (r *Rig) Fetch(from nid.NID, o lnet.GetOptions) *Outcome {
	r.t.Helper()
	return r.begin(func(h lnet.Handler) (lnet.Handle, error) { return r.StartGet(Target(from, 0), make([]byte, 100), o, h) })
}

// Offer attaches a buffer to [Portal].
func (r *Rig) Offer(match lnet.Match, md lnet.MD) *Outcome {
	r.t.Helper()
	return r.begin(func(h lnet.Handler) (lnet.Handle, error) { return r.Attach(Portal, match, md, h) })
}

// Want fails the test unless a value is the wanted one.
func Want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// WantList is [Want] for lists.
func WantList[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// WantCounts is [Want] for counters by name.
func WantCounts[K comparable](t *testing.T, what string, got, want map[K]uint64) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// WantErr fails the test unless err matches all that is wanted, or with nothing wanted is nil.
// It must match the marks [lnet.ErrUncertain] and [lnet.ErrPathLost] only if they are wanted.
func WantErr(t *testing.T, what string, err error, wanted ...error) {
	t.Helper()
	ok := (err == nil) == (len(wanted) == 0)
	for _, target := range append([]error{lnet.ErrUncertain, lnet.ErrPathLost}, wanted...) {
		ok = ok && errors.Is(err, target) == slices.Contains(wanted, target)
	}
	if !ok {
		t.Errorf("%s: got the error %v, want %q", what, err, wanted)
	}
}
