package monitor

import (
	"testing"

	"github.com/lnetd/lnetd/internal/core/engine"
)

func TestALinksWeightIsItsMeanWaitOverThatOfSteadyRivals(t *testing.T) {
	slow := engine.WaitStats{Waits: 16, Ticks: 16, Squares: 16}
	for name, c := range map[string]struct {
		own, theirs engine.WaitStats
		want        int32
	}{
		"rivals with no tick count as having one": {slow, engine.WaitStats{Waits: 128}, 128},
		"rivals that are only just steady":        {slow, engine.WaitStats{Waits: 225, Ticks: 15, Squares: 17}, 14},
		"rivals that stall now and then":          {slow, engine.WaitStats{Waits: 225, Ticks: 15, Squares: 19}, 0},
		"the greatest weight":                     {slow, engine.WaitStats{Waits: 5000}, maxWeight},
		"a link without waits":                    {engine.WaitStats{}, engine.WaitStats{Waits: 128}, 0},
		"rivals without waits":                    {slow, engine.WaitStats{}, 0},
	} {
		if got := weightOf(c.own, c.theirs); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
