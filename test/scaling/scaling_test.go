package main

import (
	"os/exec"
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/base/lock"
)

// Only the build with the tag lockstat can see locks, so any other runs that one.
func TestFlowsShareOnlyWhatTheyMust(t *testing.T) {
	if !lock.Records {
		child := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-timeout=100s", "-tags=lockstat", ".", "../../internal/base/lock")
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("with the tag lockstat: %v, want a pass\n%s", err, output)
		}
		return
	}
	const messages = 32
	for _, w := range append(driverWorkloads(), freeWorkloads...) {
		if s := w.sharing(messages); !w.sharesNoMoreThanItMay(s) {
			t.Errorf("%s: a message takes the shared locks %q %.2f times, want %v", w.name, s.Shared, s.Takes, w.maxSharedTakes)
		}
	}
	for _, w := range freeWorkloads[:3] {
		if shared := measureSharing(w.build(2, 1), messages).Shared; len(shared) == 0 {
			t.Errorf("%s: two flows in one partition share no lock, want that partition's", w.name)
		}
	}
}

func TestOnlyAHoldThatRepeatsCountsAsTheLongest(t *testing.T) {
	const ms = time.Millisecond
	got := longestHold("scenario", []round{
		{cpu: map[string]time.Duration{"walk": 3 * ms, "get": 9 * ms}, wall: 9 * ms},
		{cpu: map[string]time.Duration{"walk": 2 * ms, "put": 8 * ms}, wall: 20 * ms},
	})
	want := hold{Scenario: "scenario", RepeatedUs: 2000, Place: "walk", MaxUs: 9000, MaxWallUs: 20000}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// BenchmarkWorkloads is for profiles. An operation is a message.
func BenchmarkWorkloads(b *testing.B) {
	for _, w := range freeWorkloads {
		b.Run(w.name, func(b *testing.B) {
			r := w.spread(1)
			defer r.close()
			b.ResetTimer()
			for done := 0; done < b.N; {
				done += r.flows[0].run(batchSize)
			}
		})
	}
}
