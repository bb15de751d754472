package lnet_test

import (
	"crypto/sha256"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
)

// TestSchedulesRepeat checks that one seed gives one trace. The trace has every operation's
// outcome, every CM event, work request and completion, and the virtual time of each.
func TestSchedulesRepeat(t *testing.T) {
	const runs = 4
	forEachSeed(t, *repeatedSchedules, runtime.GOMAXPROCS(0), func(t *testing.T, seed uint64) {
		first := traceOfSchedule(t, seed)
		t.Logf("%d lines, with the SHA-256 %x", strings.Count(first, "\n"), sha256.Sum256([]byte(first)))
		for run := 2; run <= runs; run++ {
			if again := traceOfSchedule(t, seed); again != first {
				common, got, want := firstDifference(again, first)
				t.Fatalf("after the same lines\n%srun %d has\n%swant, as in the first run,\n%s", common, run, got, want)
			}
		}
	})
}

func traceOfSchedule(t *testing.T, seed uint64) string {
	var trace strings.Builder
	s := &schedule{seed: seed, trace: &trace, total: new(outcomeCounts)}
	synctest.Test(t, s.run)
	return trace.String()
}

// firstDifference returns the last few lines that two texts have in common, and the next few of each.
func firstDifference(a, b string) (common, restOfA, restOfB string) {
	const context = 4
	linesA, linesB := strings.SplitAfter(a, "\n"), strings.SplitAfter(b, "\n")
	same := 0
	for same < min(len(linesA), len(linesB)) && linesA[same] == linesB[same] {
		same++
	}
	excerpt := func(lines []string, from int) string {
		return strings.Join(lines[max(from, 0):min(from+context, len(lines))], "")
	}
	return excerpt(linesA, same-context), excerpt(linesA, same), excerpt(linesB, same)
}
