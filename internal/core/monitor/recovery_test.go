package monitor_test

import (
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestAnInterfaceWithNoHealthIsReportedDownUntilItRecovers(t *testing.T) {
	n := testnet.TCP(t)
	a, b := n.Start(t, 0), n.Start(t, 1)
	testnet.Must(t, b.AddFault(lnet.Fault{Rate: 1, Failures: []lnet.Failure{lnet.LocalError}}))
	testnet.Must(t, b.SetHealth(n.NID(1), 0))
	if b.Interfaces()[1].ReportedDown == "" {
		t.Error("the interface is not reported down")
	}
	b.DeleteFaults(func(lnet.Fault) bool { return true })
	testnet.Eventually(t, "its own pings bring it back", func() bool { return b.Interfaces()[1].ReportedDown == "" })
	reply, err := a.Ping(t.Context(), n.NID(1), lnet.PingOptions{})
	testnet.Must(t, err)
	if !reply.NIs[0].Up {
		t.Error("peers are still told that it is down")
	}
}

func TestAnIdleInterfaceRegainsItsHealthByPingingItself(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.SetHealth(own0, 700))
		testnet.Sleep(2500 * time.Millisecond)
		testnet.Want(t, "the health after two pings", r.Interfaces()[1].Health.Value, 900)
		testnet.Want(t, "it is reported down", r.Interfaces()[1].ReportedDown, "")
		testnet.Sleep(time.Minute)
		testnet.Want(t, "the pings in all", r.Interfaces()[1].Health.Pings, 3)
		r.Driver(own0).Host.LinkChanged(testnet.ErrBroken)
		testnet.Must(t, r.SetHealth(own0, 700))
		testnet.Sleep(time.Minute)
		testnet.Want(t, "the health while it is down", r.Interfaces()[1].Health.Value, 700)
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Tunables.HealthSensitivity = 0 })
		r.Driver(own0).Host.LinkChanged(nil)
		testnet.Sleep(time.Minute)
		testnet.Want(t, "the pings with health turned off", r.Interfaces()[1].Health.Pings, 3)
	})
}

func TestAnInterfaceIsReportedDownForItsHealthOnlyIfNoPeerAnswersOnIt(t *testing.T) {
	for anotherWorks, isUp := range map[bool]bool{false: false, true: true} {
		testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
			if anotherWorks {
				r.Connect(other0)
			}
			r.Set(testnet.Queues, peer0)
			r.Send(peer0, acked)
			r.Finish(peer0, lnd.Result{Err: lnet.ErrTimeout, Unsent: true})
			testnet.Want(t, "the health", r.Interfaces()[1].Health.Value, 0)
			testnet.Want(t, "it is reported up", r.Interfaces()[1].ReportedDown == "", isUp)
			r.Send(other0, acked)
			testnet.Want(t, "it is reported down after a message has passed", r.Interfaces()[1].ReportedDown, "")
		}, testnet.NoDiscovery, func(c *lnet.Config) { c.Tunables.HealthSensitivity = lnet.MaxHealth })
	}
}

func TestSettingAnInterfacesHealthTo0ReportsItDownThoughItsPeersAnswer(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.SetHealth(own1, 0))
		testnet.Want(t, "it is reported down", r.Interfaces()[2].ReportedDown != "", true)
		testnet.Want(t, "lines in the log", r.Logged("health has changed"), 1)
		r.Settle()
		testnet.Want(t, "the push says that it is up", lastPush(t, r, peer0).NIs[1].Up, false)
		testnet.Sleep(time.Minute)
		testnet.Want(t, "lines once it is back", r.Logged("health has changed"), 2)
	})
}

func TestAnInterfaceLeavesItsTestToThePingsOfItsPeers(t *testing.T) {
	for _, c := range []struct {
		lost nid.NID
		want int
	}{{peer0, lnet.MaxHealth}, {peer1, 900}} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Queues, c.lost)
			r.Break(c.lost)
			testnet.Sleep(500 * time.Millisecond)
			testnet.Must(t, r.SetHealth(own1, 900))
			testnet.Sleep(1500 * time.Millisecond)
			testnet.Want(t, fmt.Sprint("the second interface's health while ", c.lost, " is pinged"), r.Interfaces()[2].Health.Value, c.want)
		})
	}
}

func TestARemovedInterfacePingsItselfNoMore(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.SetHealth(own1, 100))
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces = c.Interfaces[:1] })
		r.Forget()
		testnet.Sleep(10 * time.Second)
		testnet.Want(t, "messages", r.Stats().Sent.Total(), 0)
	})
}

func TestAnInterfacesPingsOfItselfKeepTheirPace(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		testnet.Must(t, r.SetHealth(own0, 100))
		testnet.Sleep(900 * time.Millisecond)
		testnet.Must(t, r.SetHealth(own0, 100))
		testnet.Sleep(900 * time.Millisecond)
		testnet.Want(t, "pings, since a new setting starts the wait anew", r.Interfaces()[1].Health.Pings, 0)
		r.Connect(peer0)
		r.Set(testnet.Stalls, peer0)
		r.Send(peer0, acked)
		r.Finish(peer0, lnd.Result{Err: lnet.ErrTimeout})
		testnet.Sleep(200 * time.Millisecond)
		testnet.Want(t, "pings, since a failure does not", r.Interfaces()[1].Health.Pings, 1)
	}, testnet.NoDiscovery)
}
