package monitor_test

import (
	"fmt"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/engine"
	"github.com/lnetd/lnetd/internal/core/monitor"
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

// selfDialer is a driver that, like tcp's, carries a node's pings of itself.
type selfDialer struct{ lnd.Driver }

func (selfDialer) ReachesItself() bool { return true }

func dialSelfAt(r *testnet.Rig, own nid.NID) {
	ni := r.Driver(own).Host.(*engine.LocalNI)
	ni.Driver = selfDialer{ni.Driver}
}

// exhaustHealth takes all of an interface's health, as failed messages would.
func exhaustHealth(r *testnet.Rig, ni lnd.Host) {
	local := &ni.(*engine.LocalNI).Local
	local.Health.Set(0)
	monitor.Of(r.Node).Notify(engine.Notice{Subject: engine.Subject{Kind: engine.HealthChanged, Local: local}})
	r.Settle()
}

func TestFailedPingsOfItselfGrowRarerAndTakeTurnsAmongTheNetsWorkingInterfaces(t *testing.T) {
	second, down := nid.MustParse("10.0.0.11@o2ib"), nid.MustParse("10.0.0.21@o2ib")
	testnet.OnRig(t, []nid.NID{own0, own1, down, second}, func(t *testing.T, r *testnet.Rig) {
		dialSelfAt(r, own0)
		monitor.Of(r.Node).SetCarrier(2, testnet.ErrBroken)
		r.Set(testnet.Refuses, own0)
		testnet.Must(t, r.SetHealth(own0, 500))
		testnet.Sleep(16 * time.Second)
		var sources []nid.NID
		for _, ping := range r.Pings(own0) {
			sources = append(sources, ping.Src.NID)
		}
		testnet.WantList(t, "the sources", sources, own0, second, own0, second)
		testnet.WantList(t, "the gaps", gaps(r.Pings(own0)), 2, 4, 8)
		testnet.Want(t, "the health", r.Interfaces()[1].Health.Value, 500)
	})
}

func TestAnInterfaceHasOnePingOfItselfAtATimeAndGainsOnlyByItsMessages(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		dialSelfAt(r, own0)
		r.Set(testnet.Queues, own0)
		for range 2 {
			testnet.Must(t, r.SetHealth(own0, 500))
			testnet.Sleep(1500 * time.Millisecond)
		}
		testnet.WantList(t, "pings, and the health meanwhile", []int{len(r.Pings(own0)), r.Interfaces()[1].Health.Value}, 1, 500)
		r.Set(testnet.Answers, own0)
		testnet.Want(t, "the health after the GET and its REPLY", r.Interfaces()[1].Health.Value, 700)
	})
}

func TestAConnectionToItselfDoesNotVouchForAnInterface(t *testing.T) {
	for connected, isDown := range map[nid.NID]bool{peer0: false, own0: true} {
		testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
			r.Connect(connected)
			exhaustHealth(r, r.Driver(own0).Host)
			testnet.Want(t, fmt.Sprint("reported down while connected to ", connected), r.Interfaces()[1].ReportedDown != "", isDown)
		})
	}
}

func TestAnInterfaceStaysReportedDownUntilItHasSomeHealth(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		exhaustHealth(r, r.Driver(own0).Host)
		r.Connect(peer0)
		exhaustHealth(r, r.Driver(own0).Host)
		testnet.Want(t, "reported down although a peer has connected", r.Interfaces()[1].ReportedDown != "", true)
		testnet.Sleep(time.Second)
		testnet.Want(t, "and after a ping of itself", r.Interfaces()[1].ReportedDown, "")
	})
}

func TestTheHealthOfARemovedInterfaceIsNoNews(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		removed := r.Driver(own1).Host
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Interfaces = c.Interfaces[:1] })
		exhaustHealth(r, removed)
		testnet.Want(t, "lines in the log", r.Logged("health has changed"), 0)
	})
}

func TestAnInterfacePingsItselfOnlyOnceThePingsOfItsPeerAreGivenUp(t *testing.T) {
	for limit, want := range map[time.Duration]int{0: 900, 5 * time.Second: lnet.MaxHealth} {
		testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
			r.Set(testnet.Refuses, peer1)
			r.Break(peer1)
			testnet.Sleep(45 * time.Second) // any next ping is now far off
			testnet.Must(t, r.SetHealth(own1, 900))
			testnet.Sleep(2 * time.Second)
			testnet.Want(t, fmt.Sprint("the health with a recovery limit of ", limit), r.Interfaces()[2].Health.Value, want)
		}, func(c *lnet.Config) { c.Tunables.RecoveryLimit = limit })
	}
}

func TestAPingOfItselfThatCannotStartIsTriedAgain(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		dialSelfAt(r, own0)
		r.Connect(own0)
		unwireLink(r, probedLink(r, own0))
		testnet.Must(t, r.SetHealth(own0, 500))
		testnet.Sleep(4 * time.Second)
		testnet.Want(t, "tries", r.Interfaces()[1].Health.Pings, 2)
		testnet.Want(t, "the health", r.Interfaces()[1].Health.Value, 500)
	})
}
