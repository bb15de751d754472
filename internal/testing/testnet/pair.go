package testnet

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/nid"
)

// Sink takes every PUT, and remembers how each came.
type Sink struct {
	mu     sync.Mutex
	Events []lnet.Event
}

// NewSink attaches a sink to a node.
func NewSink(tb testing.TB, node *lnet.Node) *Sink {
	tb.Helper()
	s := new(Sink)
	_, err := node.Attach(Portal, lnet.Match{}, lnet.MD{Buffer: make([]byte, 16<<20), Put: true}, func(e lnet.Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if e.Kind == lnet.EventPut && e.Err == nil {
			s.Events = append(s.Events, e)
		}
	})
	Must(tb, err)
	return s
}

// Take returns the PUTs since the last call, counted by source and by destination NID.
func (s *Sink) Take() (counts map[nid.NID]int, total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts, total = map[nid.NID]int{}, len(s.Events)
	for _, e := range s.Events {
		counts[e.Source]++
		counts[e.To.NID]++
	}
	s.Events = nil
	return counts, total
}

// Pair is two nodes, of which A sends to B.
type Pair struct {
	T    *testing.T
	Site *Site
	A, B *lnet.Node
	To   nid.NID
	Sink *Sink // at B
}

// TwoRails runs test in virtual time on nodes that have found each other's rails.
func TwoRails(t *testing.T, test func(*testing.T, *Pair), changes ...func(*lnet.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		p := NewPair(t, RailsA, RailsB, changes...)
		p.Settle()
		test(t, p)
	})
}

// NewPair starts two nodes. The changes are for A.
func NewPair(t *testing.T, a, b []nid.NID, changes ...func(*lnet.Config)) *Pair {
	t.Helper()
	p := &Pair{T: t, Site: NewSite(t, 1), To: b[0]}
	p.Site.Sim.SetFaults(rdmasim.Faults{Delay: Latency})
	p.A, p.B = p.Site.Start(t, a, changes...), p.Site.Start(t, b)
	p.Sink = NewSink(t, p.B)
	return p
}

// Put makes a PUT with an ACK.
func (p *Pair) Put(o lnet.PutOptions) error {
	o.Ack = true
	return p.A.Put(p.T.Context(), Target(p.To, 0), make([]byte, 100), o)
}

// Settle sends until discovery is over and the standbys are connected.
func (p *Pair) Settle() {
	p.T.Helper()
	for range 3 {
		Must(p.T, p.Put(lnet.PutOptions{}))
		time.Sleep(time.Second)
	}
}

// Spread makes 100 PUTs, and returns where they went.
func (p *Pair) Spread() map[nid.NID]int {
	p.T.Helper()
	p.Sink.Take()
	for range 100 {
		Must(p.T, p.Put(lnet.PutOptions{}))
	}
	synctest.Wait()
	counts, _ := p.Sink.Take()
	return counts
}

// WantSpread makes 100 PUTs, of which so many must use each NID.
func (p *Pair) WantSpread(when string, want map[nid.NID]int) {
	p.T.Helper()
	got := p.Spread()
	for id, count := range want {
		if got[id] < count-1 || got[id] > count+1 {
			p.T.Errorf("%s: want %v, got %v", when, want, got)
			return
		}
	}
}

// WantPaths checks the states of A's paths.
func (p *Pair) WantPaths(want ...lnet.PathState) {
	p.T.Helper()
	var got []lnet.PathState
	for _, c := range p.A.Connections() {
		got = append(got, c.Path)
	}
	if !slices.Equal(slices.Compact(got), want) {
		p.T.Errorf("the paths are %v, want %v", got, want)
	}
}

// Burst starts count PUTs, calls during while they are under way, and returns their errors and how long the last took.
func (p *Pair) Burst(count int, o lnet.PutOptions, during func()) (failed []error, took time.Duration) {
	p.T.Helper()
	o.Ack = true
	results, began := make(chan error, count), time.Now()
	for i := range count {
		o.HeaderData = uint64(i)
		_, err := p.A.StartPut(Target(p.To, 0), make([]byte, 100+i%2*9000), o, func(e lnet.Event) { results <- e.Err })
		Must(p.T, err)
	}
	time.Sleep(3 * Latency)
	during()
	for range count {
		if err := <-results; err != nil {
			failed = append(failed, err)
		}
	}
	return failed, time.Since(began)
}

// WantServedWithin makes a PUT, which must succeed in time.
func (p *Pair) WantServedWithin(limit time.Duration, when string) {
	p.T.Helper()
	began := time.Now()
	if err := p.Put(lnet.PutOptions{}); err != nil || time.Since(began) > limit {
		p.T.Errorf("%s: a healthy node answered after %v: %v", when, time.Since(began), err)
	}
}
