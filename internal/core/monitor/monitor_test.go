package monitor_test

import (
	"testing"

	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
)

// whileMonitorIsBusy runs f while the monitor's loop handles nothing else: it is applying settings, which then fail.
func whileMonitorIsBusy(t *testing.T, r *testnet.Rig, f func()) {
	t.Helper()
	err := monitor.Of(r.Node).Apply(monitor.Settings{}, func() error {
		f()
		return testnet.ErrBroken
	})
	testnet.WantErr(t, "the settings", err, testnet.ErrBroken)
	r.Settle()
}

func TestAPushThatANewerOneReplacesIsStillAcknowledged(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		whileMonitorIsBusy(t, r, func() {
			r.Push(peer0, testnet.MultiRail(peer0, other1))
			testnet.Want(t, "ACKs of a push that waits", len(r.Sent(peer0)), 0)
			r.Push(peer0, testnet.MultiRail(peer0, peer1))
			testnet.Want(t, "ACKs once it is replaced", len(r.Sent(peer0)), 1)
		})
		testnet.Want(t, "ACKs in all", len(r.Sent(peer0)), 2)
		testnet.WantList(t, "the peer's NIDs", railsOf(r, peer0), peer0, peer1)
	})
}

func TestAMonitorThatHasStoppedDiscoversNobody(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		monitor.Of(r.Node).Stop()
		testnet.WantErr(t, "a PUT", r.Send(peer0, acked).Err())
		testnet.WantList(t, "pings, and lines in the log", []int{len(r.Pings(peer0)), r.Logged("connected")}, 0, 0)
	})
}
