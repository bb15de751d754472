package engine

import (
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/core/netstate"
)

func TestAPlainPingReplacesAStatedRelianceOnlyAfterAWholePeriod(t *testing.T) {
	const began, period = time.Hour, time.Minute
	for name, c := range map[string]struct {
		first, second netstate.Reliance
		gap           time.Duration
		counts        bool
	}{
		"two plain pings":               {netstate.Unstated, netstate.Unstated, time.Second, true},
		"two checks":                    {netstate.OnlyRoute, netstate.OtherRoutes, time.Second, true},
		"a ping within a check's time":  {netstate.OnlyRoute, netstate.Unstated, period - 1, false},
		"a ping a period after a check": {netstate.OnlyRoute, netstate.Unstated, period, true},
	} {
		var s netstate.State
		noteCheck(&s, c.first, began, period)
		noteCheck(&s, c.second, began+c.gap, period)
		want, wantAt := c.first, began
		if c.counts {
			want, wantAt = c.second, began+c.gap
		}
		if got, at := netstate.Reliance(s.Reliance.Load()), s.Pinged.Time(); got != want || at != wantAt {
			t.Errorf("%s: got reliance %d at %v, want %d at %v", name, got, at, want, wantAt)
		}
	}
}
