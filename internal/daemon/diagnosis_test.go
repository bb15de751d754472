package daemon

import (
	"context"
	"fmt"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func TestCMEventsAndRejectsAreCounted(t *testing.T) {
	n := testnet.Simulated(t, 1, 3)
	start := func(i int, config lnet.Config) (*lnet.Node, *diagnosis) {
		part := newDiagnosis()
		config.Interfaces = n.Config(i).Interfaces
		node, err := lnet.New(config, append(n.Options(), lnet.WithObserver(part.observe))...)
		testnet.Must(t, err)
		t.Cleanup(func() { testnet.Must(t, node.Close(context.Background())) })
		return node, part
	}
	onlyAnother, err := nid.ParseRanges(n.NID(2).String())
	testnet.Must(t, err)
	client, ours := start(0, lnet.Config{})
	_, theirs := start(1, lnet.Config{Allow: onlyAnother})
	for _, to := range []nid.NID{n.NID(1), n.NID(2)} {
		if _, err := client.Ping(t.Context(), to, lnet.PingOptions{}); err == nil {
			t.Fatalf("%v answers, want a reject", to)
		}
	}
	const refused = "request refused (LNet reason 3)"
	got := fmt.Sprint(
		testutil.ToFloat64(ours.cmEvents.WithLabelValues("REJECTED")), testutil.ToFloat64(theirs.cmEvents.WithLabelValues("CONNECT_REQUEST")),
		testutil.ToFloat64(ours.rejects.WithLabelValues("o2ib", "received", refused)), testutil.ToFloat64(ours.rejects.WithLabelValues("o2ib", "received", "no listener")),
		testutil.ToFloat64(theirs.rejects.WithLabelValues("o2ib", "sent", refused)))
	if got != "2 1 1 1 1" {
		t.Errorf("the counters are %s, want 2 1 1 1 1", got)
	}
}
