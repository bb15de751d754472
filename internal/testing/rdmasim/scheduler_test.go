package rdmasim_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lnetd/lnetd/internal/base/sched"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
)

// turnOrder returns the order in which eight goroutines get three turns each.
func turnOrder(t *testing.T, seed uint64) (order []int) {
	synctest.Test(t, func(*testing.T) {
		network := rdmasim.New(seed)
		defer network.Serialize()()
		var (
			running sync.WaitGroup
			mu      sync.Mutex
		)
		for i := range 8 {
			turn := sched.NewTurn(network.World("test"))
			running.Go(func() {
				for range 3 {
					turn.Wait()
					mu.Lock()
					order = append(order, i)
					mu.Unlock()
				}
			})
		}
		running.Wait()
	})
	return order
}

func TestTheSeedOrdersGoroutines(t *testing.T) {
	first := turnOrder(t, 1)
	for range 20 {
		if again := turnOrder(t, 1); !slices.Equal(again, first) {
			t.Fatalf("the same seed gave the order %v, want %v", again, first)
		}
	}
	if other := turnOrder(t, 2); slices.Equal(other, first) {
		t.Errorf("two seeds gave the order %v, want different ones", first)
	}
}

func TestTimersFireAtDistinctInstants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := rdmasim.New(1)
		defer network.Serialize()()
		w, began := network.World("test"), time.Now()
		fired := make(chan time.Duration, 4)
		report := func() { fired <- time.Since(began) }
		w.AfterFunc(time.Second, report)
		w.AfterFunc(time.Second, report)
		stopped, moved := w.AfterFunc(time.Second, report), w.AfterFunc(time.Second, report)
		if !stopped.Stop() || stopped.Stop() || !moved.Reset(time.Minute) {
			t.Error("want Stop and Reset to report true exactly when the timer was pending")
		}
		got := []time.Duration{<-fired, <-fired, <-fired}
		if want := []time.Duration{time.Second, time.Second + 1, time.Minute}; !slices.Equal(got, want) {
			t.Errorf("the timers fired after %v, want %v", got, want)
		}
	})
}

func TestStreamsAreIndependent(t *testing.T) {
	busy, quiet := rdmasim.New(1), rdmasim.New(1)
	other := busy.World("other").Uint64()
	got, want := busy.World("test").Uint64(), quiet.World("test").Uint64()
	if got != want || got == other {
		t.Errorf("a stream began with %d after another had given %d, want %d", got, other, want)
	}
}
