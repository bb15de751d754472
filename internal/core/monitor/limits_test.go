package monitor_test

import (
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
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

func TestTheLogNamesAPeerOnlyForALimitThatHasOne(t *testing.T) {
	core, log := observer.New(zap.WarnLevel)
	node, err := lnet.New(lnet.Config{}, lnet.WithLogger(zap.New(core)))
	testnet.Must(t, err)
	monitor.Of(node).LimitReached(lnd.Limit{Name: "a"}, nid.NID{})
	monitor.Of(node).LimitReached(lnd.Limit{Name: "b"}, peer0)
	node.Routing() // it waits for the monitor
	testnet.WantList(t, "lines, and those with a peer", []int{log.Len(), log.FilterFieldKey("peer").Len()}, 2, 1)
	testnet.Must(t, node.Close(t.Context()))
}

func TestALimitIsLoggedAgainAfterExactlyAMinute(t *testing.T) {
	testnet.OnRig(t, nil, func(t *testing.T, r *testnet.Rig) {
		var lines []int
		for _, wait := range []time.Duration{0, time.Minute - 1, 1} {
			testnet.Sleep(wait)
			monitor.Of(r.Node).LimitReached(lnd.Limit{Name: "some", Effect: "it is full"}, peer0)
			synctest.Wait()
			lines = append(lines, r.Logged("it is full"))
		}
		testnet.WantList(t, "lines at first, within a minute and after it", lines, 1, 1, 2)
	})
}
