package doctor

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestOnlyARecentLimitIsAWarning(t *testing.T) {
	now := time.Now()
	got := Limits([]lnet.LimitInfo{
		{Limit: lnd.Limit{Name: "log_queue", Effect: "lines are lost"}, Count: 1, Last: now.Add(-time.Hour)},
		{Limit: lnd.Limit{Name: "unheard_of", Effect: "it is full"}, Count: 7, Last: now.Add(-time.Minute), Peer: nid.MustParse("192.0.2.1@tcp")},
	}, now)
	want := []Finding{
		{"limits", OK, "the daemon reached log_queue once, last 1h0m0s ago, and not since", ""},
		{
			"limits", Warning, "the daemon reached unheard_of 7 times, last 1m0s ago with 192.0.2.1@tcp: it is full",
			"see whether 192.0.2.1@tcp is sound with 'lnetd check' and 'lnetd conn show'; --allow keeps strangers out",
		},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
