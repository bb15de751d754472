package netstate_test

import (
	"sync"
	"testing"

	"github.com/lnetd/lnetd/internal/base/lock"

	"github.com/lnetd/lnetd/credits"
	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

// connected returns a directory, and in it the connected link to a peer.
func connected(t *testing.T) (*netstate.Directory, *netstate.Link) {
	d := netstate.NewDirectory(2, wiring(newLocal("10.0.0.100@o2ib")), func(*netstate.Remote) {})
	link := remote(t, d, 1).State.Links()[0]
	link.Observe(netstate.Observation{Kind: netstate.Connect}, 0)
	return d, link
}

func TestWhatDegradesALink(t *testing.T) {
	for name, spoil := range map[string]func(*netstate.Link){
		"nothing":           func(*netstate.Link) {},
		"a suspicion":       func(l *netstate.Link) { l.Observe(netstate.Observation{Kind: netstate.Silence}, 0) },
		"the peer's report": func(l *netstate.Link) { l.Remote.State.ReportedDown.Store(true) },
	} {
		_, link := connected(t)
		spoil(link)
		testnet.Want(t, "degraded by "+name, link.Degraded(), name != "nothing")
	}
}

func TestOnlyAFailureToConnectBeyondThisHostMakesALinkUnreachable(t *testing.T) {
	for stage, want := range map[lnd.Stage]bool{lnd.StageLocal: false, lnd.StageConnect: true, lnd.StageEstablished: false} {
		_, link := connected(t)
		link.Observe(netstate.LossBy(&lnd.ConnError{Stage: stage}), 0)
		testnet.Want(t, "unreachable after "+string(stage), link.Status().Phase == netstate.Unreachable, want)
	}
}

func TestATimestampNeverGoesBack(t *testing.T) {
	var stamp netstate.Timestamp
	stamp.Advance(2)
	stamp.Advance(1)
	testnet.Want(t, "the time", stamp.Time(), 2)
}

type busyLane struct{}

func (busyLane) Load() (sending, awaited int) { return 0, 1 }

func TestADeletedPeerIsKeptForAUserProcessOrAMessage(t *testing.T) {
	for name, use := range map[string]func(*netstate.Link){
		"nothing":        func(*netstate.Link) {},
		"a user process": func(l *netstate.Link) { l.Remote.State.Users.Add(wire.UserPID) },
		"a message":      func(l *netstate.Link) { l.Lanes.Store(&[]netstate.Lane{busyLane{}}) },
	} {
		d, link := connected(t)
		link.Observe(netstate.LossBy(lnd.ErrClosed), 0)
		use(link)
		d.Home(remote(t, d, 2))
		d.Home(link.Remote)
		testnet.Must(t, d.Delete(link.Remote.NID, nil))
		for range 2 {
			d.Age(func(*netstate.Remote) bool { return false })
		}
		isKept := name != "nothing"
		testnet.Want(t, "kept for "+name, d.Entry(link.Remote.NID) != nil, isKept)
		testnet.Want(t, "its home is taken, with "+name, d.Home(remote(t, d, 3)) == 0, isKept)
	}
}

func TestRouterCreditsFollowTheInterfacesSettings(t *testing.T) {
	d, link := connected(t)
	state := &link.Remote.State
	from := &state.Transit().From
	link.Local.Configure(netstate.LocalSettings{PeerCredits: 8, PeerBufferCredits: 3})
	d.Rewire(wiring(link.Local))
	testnet.Want(t, "the sender's credits", from.Level().Max, 3)
	credit, _ := from.Take(newCache(), nil, nil)
	from.Return(newCache(), credit)
	state.ResetStats()
	testnet.Want(t, "the fewest, after a reset", from.Level().Min, 3)
	link.Local.Removed.Store(true)
	d.Rewire(wiring())
	testnet.Want(t, "the credits without an interface", from.Level().Max, 1)
	d.Link(link.Remote, link.Local)
	testnet.Want(t, "links, after a late message on that interface", len(state.Links()), 0)
}

func TestADiscoveredPeerIsMultiRailOnceItKnowsUs(t *testing.T) {
	d, link := connected(t)
	r := link.Remote
	d.Learn(r.NID, testnet.NIDs("10.0.0.1@o2ib", "10.0.0.11@o2ib"), true)
	testnet.Want(t, "its usable NIDs before", len(netstate.Rails(r)), 1)
	r.State.KnowsUs.Store(true)
	testnet.Want(t, "and after", len(netstate.Rails(r)), 2)
}

func newCache() *credits.Cache[credits.Credit] {
	c := new(credits.Cache[credits.Credit])
	c.Init(new(lock.Mutex))
	return c
}

func TestALinkWhoseInterfaceIsDownIsNotResponsive(t *testing.T) {
	_, link := connected(t)
	testnet.Want(t, "responsive while it is up", link.IsResponsive(), true)
	link.Local.CarrierDown.Store(testnet.ErrBroken)
	testnet.Want(t, "and while it is down", link.IsResponsive(), false)
}

func TestWhatWasSeenBeforeALossDoesNotApplyAfterIt(t *testing.T) {
	_, link := connected(t)
	before := link.Status()
	link.Observe(netstate.LossBy(lnd.ErrClosed), 0)
	testnet.Want(t, "an older observation applies", link.ObserveUnlessLost(before, netstate.Connect, 0), false)
	testnet.Want(t, "the phase after it", link.Status().Phase, netstate.Lost)
	testnet.Want(t, "a newer one applies", link.ObserveUnlessLost(link.Status(), netstate.Connect, 0), true)
	testnet.Want(t, "the phase after that", link.Status().Phase, netstate.OnTrial)
}

func TestNoObservationIsLostToAnotherAtTheSameTime(t *testing.T) {
	_, link := connected(t)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 10000 {
				link.Observe(netstate.LossBy(lnd.ErrClosed), 0)
			}
		})
	}
	all.Wait()
	testnet.Want(t, "losses", link.Status().Losses, 40000)
}
