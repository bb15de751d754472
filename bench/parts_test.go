package bench_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/bench"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// spoil has the node that was added last treat the messages of all but the console by a rule.
func (c *cluster) spoil(fault lnet.Fault) nid.NID {
	must(c.t, fault.Source.UnmarshalText([]byte("10.0.0.[2-99]@o2ib")))
	fault.Rate = 1
	must(c.t, c.last.AddFault(fault))
	return c.last.NIDs()[0]
}

func TestASampleNamesASlowNodeAndNotItsPartners(t *testing.T) {
	for _, pairs := range []bench.Pairs{bench.Ring, 1, 2} {
		simulateCluster(t, func(t *testing.T, c *cluster) {
			for range 8 {
				c.add(1)
			}
			slow := c.spoil(lnet.Fault{Delay: 15 * time.Millisecond})
			c.plan.Pairs = pairs
			results, err := run(t.Context(), c.console, c.plan)
			must(t, err)
			wantOneSuspect(t, results, fmt.Sprintf("the node %v is slow with every peer", slow))
			if len(results) >= 56 {
				t.Errorf("pairs %d: got %d results, want fewer than all", pairs, len(results))
			}
			c.mostSessions()
		})
	}
}

func TestANodeThatMovesNothingIsLeftOut(t *testing.T) {
	simulateCluster(t, func(t *testing.T, c *cluster) {
		for range 8 {
			c.add(1)
		}
		broken := c.spoil(lnet.Fault{Types: []wire.Type{wire.Put}})
		results, err := run(t.Context(), c.console, c.plan)
		leftOut := slices.DeleteFunc(slices.Clone(results), func(r bench.Result) bool { return !strings.Contains(r.Untested, "left out") })
		suspects := bench.Matrices(results)[0].Suspects()
		if err == nil || len(leftOut) < 9 || len(suspects) != 1 || !strings.HasPrefix(suspects[0], fmt.Sprintf("the node %v fails with every peer", broken)) {
			t.Errorf("got %v and %q with %d of 14 pairs left out, want an error, that node as failed, and 9", err, suspects, len(leftOut))
		}
	})
}

func TestPartsAddUpToTheTotal(t *testing.T) {
	for _, remote := range []bool{false, true} {
		simulateCluster(t, func(t *testing.T, c *cluster) {
			for range 4 {
				c.add(1)
			}
			must(t, c.last.AddFault(lnet.Fault{Rate: 1, Delay: 30 * time.Millisecond}))
			c.plan.Matrix, c.plan.PerNode, c.plan.Interval, c.plan.Duration = false, true, time.Second, 4*time.Second
			if remote {
				c.plan.From, c.plan.To = c.plan.To[:2], c.plan.To[2:]
			}
			results, err := run(t.Context(), c.console, c.plan)
			must(t, err)
			ops, count := map[bench.Kind]float64{}, map[bench.Kind]int{}
			for _, r := range results {
				ops[r.Kind] += float64(r.Ops)
				count[r.Kind]++
				if !r.From.IsValid() || !r.To.IsValid() || r.Time.IsZero() {
					t.Errorf("%+v lacks an end or its time", r)
				}
			}
			for kind, sum := range ops {
				if share := sum / ops[bench.KindTotal]; share < 0.95 || share > 1.05 {
					t.Errorf("remote %v: the parts of kind %s add up to %v of the total", remote, kind, share)
				}
			}
			slow, other := results[len(results)-1], results[len(results)-2]
			if count[bench.KindInterval] != 4 || count[bench.KindServer] != len(c.plan.To) || count[bench.KindClient] != len(c.plan.From) || slow.Ops*2 > other.Ops {
				t.Errorf("remote %v: got %v results, and %d RPCs for the slow server beside %d", remote, count, slow.Ops, other.Ops)
			}
		})
	}
}

func TestAZeroCaseTakesTheCommandsDefaults(t *testing.T) {
	simulateCluster(t, func(t *testing.T, c *cluster) {
		c.add(1)
		results, err := run(t.Context(), c.console, bench.Plan{To: c.plan.To, Cases: []bench.Case{{}}, Duration: time.Millisecond})
		must(t, err)
		if want := (bench.Case{Op: bench.Write, Size: 1 << 20, Concurrency: 8, Check: bench.CheckSimple}); results[0].Case != want {
			t.Errorf("it ran as %+v, want %+v", results[0].Case, want)
		}
	})
}
