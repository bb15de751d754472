package monitor_test

import (
	"testing"
	"time"

	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
)

func TestALimitIsLoggedOnceAMinuteAndCountedEachTime(t *testing.T) {
	testnet.OnRig(t, nil, func(t *testing.T, r *testnet.Rig) {
		for range 90 {
			monitor.Of(r.Node).LimitReached(lnd.Limit{Name: "some", Effect: "it is full"}, peer0)
			testnet.Sleep(time.Second)
		}
		testnet.Want(t, "lines in the log", r.Logged("it is full"), 2)
		testnet.Want(t, "the count", r.Limits()[0].Count, 90)
		r.ResetStats()
		testnet.Want(t, "limits after a reset", len(r.Limits()), 0)
	})
}
