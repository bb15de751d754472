package monitor_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/core/monitor"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// LU-13265: pushes that arrive together each have a buffer. LU-14810: one push at a time goes to a peer.
func TestPushesDoNotMix(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := testnet.NewPair(t, testnet.RailsA, testnet.RailsB)
		var all sync.WaitGroup
		for _, host := range []string{"21", "22", "23", "24"} {
			node := p.Site.Start(t, testnet.NIDs("10.0.0."+host+"@o2ib", "10.0.1."+host+"@o2ib1"))
			all.Go(func() {
				if _, err := node.Discover(t.Context(), p.To, lnet.PingOptions{}); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		for _, peer := range p.B.Peers() {
			if len(peer.NIs) != 2 || peer.NIs[0].NID.Addr().As4()[3] != peer.NIs[1].NID.Addr().As4()[3] {
				t.Errorf("%+v", peer)
			}
		}
		testnet.Must(t, p.B.AddFault(lnet.Fault{Types: []wire.Type{wire.Put}, Rate: 1, Delay: time.Second}))
		for range 3 {
			all.Go(func() {
				if _, err := p.A.Discover(t.Context(), p.To, lnet.PingOptions{}); err != nil {
					t.Error(err)
				}
			})
		}
		if time.Sleep(900 * time.Millisecond); p.B.Faults()[0].Hits.Put != 1 {
			t.Errorf("%d pushes are on their way", p.B.Faults()[0].Hits.Put)
		}
		all.Wait()
	})
}

func TestAPushComesThroughARouter(t *testing.T) {
	testnet.MultiRailBehindRouter(t, func(t *testing.T, r testnet.Routed, rails []nid.NID) {
		other := r.Site.Start(t, testnet.NIDs("10.0.0.9@o2ib"), testnet.Via(testnet.Far, testnet.RouterNIDs[0][0]))
		_, err := r.B.Discover(t.Context(), other.NIDs()[0], lnet.PingOptions{})
		testnet.Must(t, err)
		if peer, _ := other.Peer(rails[1]); !peer.MultiRail || len(peer.NIs) != 2 {
			t.Errorf("%+v", peer)
		}
	})
}

func TestTheDescriptionFollowsTheSettings(t *testing.T) {
	const always = wire.FeatureNIStatus
	for want, change := range map[uint32]func(*lnet.Config){
		always | wire.FeatureMultiRail | wire.FeatureDiscovery: testnet.Routing,
		always | wire.FeatureMultiRail | wire.FeatureNoRouting: testnet.NoDiscovery,
		always | wire.FeatureNoRouting:                         testnet.Transient,
	} {
		testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
			testnet.Want(t, "the features", described(t, r, peer0).Features, want)
		}, change)
	}
}

func TestOnlyAChangeIsAnnouncedAndOnlyToMultiRailPeersThatAreConnected(t *testing.T) {
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		away := nid.MustParse("10.0.0.9@o2ib")
		testnet.Must(t, r.AddPeer(lnet.PeerConfig{Primary: away}))
		r.Send(other0, acked)
		before := described(t, r, peer0).Sequence
		testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Timeout = time.Minute })
		r.Settle()
		testnet.Want(t, "pushes without news", len(r.Pushes(peer0)), 0)
		testnet.Reconfigure(t, r.Node, testnet.Routing)
		r.Settle()
		testnet.WantList(t, "pushes to a Multi-Rail peer, a plain one and one that is away", []int{len(r.Pushes(peer0)), len(r.Pushes(other0)), len(r.Pushes(away))}, 1, 0, 0)
		testnet.Want(t, "the sequence number", lastPush(t, r, peer0).Sequence, before+1)
		testnet.Reconfigure(t, r.Node, testnet.Transient)
		r.Settle()
		testnet.Want(t, "pushes of a transient node", len(r.Pushes(peer0))+len(r.Pushes(peer1)), 1)
	})
}

func TestChangesThatComeDuringAPushShareTheNext(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.MultiRail(peer0))
		r.Send(peer0, acked)
		r.Forget()
		r.Set(testnet.Queues, peer0)
		for range 5 {
			testnet.Reconfigure(t, r.Node, func(c *lnet.Config) { c.Routing = !c.Routing })
		}
		r.Settle()
		testnet.Want(t, "pushes on their way", len(r.Pushes(peer0)), 1)
		r.Set(testnet.Answers, peer0)
		testnet.Want(t, "pushes in all", len(r.Pushes(peer0)), 2)
		testnet.Want(t, "the last says that the node routes", lastPush(t, r, peer0).Features&wire.FeatureNoRouting, 0)
	})
}

func TestAPeerThatHasMissedAPushIsDiscoveredAgain(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.MultiRail(peer0))
		r.Send(peer0, acked)
		r.Set(testnet.Swallows, peer0)
		testnet.Reconfigure(t, r.Node, testnet.Routing)
		testnet.Sleep(time.Minute)
		r.Set(testnet.Answers, peer0)
		r.Forget()
		r.Send(peer0, acked)
		testnet.WantList(t, "pings and pushes", []int{len(r.Pings(peer0)), len(r.Pushes(peer0))}, 1, 1)
	})
}

func TestADiscoveryThatIsGivenUpLeavesNoPushBehind(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Describe(testnet.MultiRail(peer0))
		testnet.Must(t, r.AddFault(lnet.Fault{Types: []wire.Type{wire.Put}, Rate: 1, Delay: 5 * time.Second}))
		var discovering sync.WaitGroup
		for _, patience := range []time.Duration{2 * time.Second, time.Second} { // the second waits behind the first
			discovering.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				_, err := r.Discover(ctx, peer0, lnet.PingOptions{})
				testnet.WantErr(t, "the discovery", err, context.DeadlineExceeded)
			})
			r.Settle()
		}
		discovering.Wait()
		testnet.Sleep(time.Minute)
		testnet.Want(t, "pushes", len(r.Pushes(peer0)), 0)
	})
}

// behindStuckPush runs test while an announcement waits for peer0, and the push of a discovery of peer1 waits behind it.
func behindStuckPush(t *testing.T, test func(t *testing.T, r *testnet.Rig, giveUp func(), result <-chan error)) {
	t.Helper()
	testnet.OnRails(t, func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Queues, peer0)
		testnet.Reconfigure(t, r.Node, testnet.Routing)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		result := make(chan error, 1)
		go func() {
			_, err := r.Discover(ctx, peer1, lnet.PingOptions{})
			result <- err
		}()
		r.Settle()
		test(t, r, cancel, result)
	})
}

func TestPushesToDifferentRailsOfAPeerGoOneAtATime(t *testing.T) {
	behindStuckPush(t, func(t *testing.T, r *testnet.Rig, _ func(), result <-chan error) {
		testnet.WantList(t, "pushes on each rail", []int{len(r.Pushes(peer0)), len(r.Pushes(peer1))}, 1, 0)
		r.Set(testnet.Answers, peer0)
		testnet.WantErr(t, "the discovery", <-result)
		testnet.Want(t, "pushes on the second rail afterwards", len(r.Pushes(peer1)), 1)
	})
}

func TestAChangeIsAnnouncedAlthoughADiscoveryAheadOfItIsGivenUp(t *testing.T) {
	behindStuckPush(t, func(t *testing.T, r *testnet.Rig, giveUp func(), result <-chan error) {
		testnet.Reconfigure(t, r.Node, stopRouting)
		giveUp()
		testnet.WantErr(t, "the discovery", <-result, context.Canceled)
		r.Set(testnet.Answers, peer0)
		testnet.Want(t, "the last push says that routing is off", lastPush(t, r, peer0).Features&wire.FeatureNoRouting != 0, true)
	})
}

func TestAPushThatCannotStartFailsItsDiscoveryAndHoldsUpNoOther(t *testing.T) {
	behindStuckPush(t, func(t *testing.T, r *testnet.Rig, _ func(), result <-chan error) {
		monitor.Of(r.Node).SetCarrier(1, testnet.ErrBroken)
		r.Set(testnet.Answers, peer0)
		testnet.WantErr(t, "the discovery", <-result, testnet.ErrBroken)
		r.Settle()
		testnet.Want(t, "the last push shows the interface as up", lastPush(t, r, peer0).NIs[1].Up, false)
	})
}

func TestGivingUpADiscoveryWhosePushHasJustEndedHarmsNoLaterPush(t *testing.T) {
	behindStuckPush(t, func(t *testing.T, r *testnet.Rig, giveUp func(), result <-chan error) {
		r.Set(testnet.Queues, peer1)
		r.Set(testnet.Answers, peer0)
		whileMonitorIsBusy(t, r, func() {
			r.Set(testnet.Answers, peer1)
			giveUp()
			testnet.WantErr(t, "the discovery", <-result, context.Canceled)
		})
		testnet.Reconfigure(t, r.Node, stopRouting)
		r.Settle()
		testnet.Want(t, "announcements", len(r.Pushes(peer0)), 2)
	})
}

func TestOnlyAnAnnouncementThatFailsIsLogged(t *testing.T) {
	for lines, behaviour := range []testnet.Behaviour{testnet.Answers, testnet.Refuses} {
		testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
			r.Push(peer0, testnet.MultiRail(peer0))
			r.Set(behaviour, peer0)
			testnet.Reconfigure(t, r.Node, testnet.Routing)
			r.Settle()
			testnet.Want(t, "lines in the log", r.Logged("cannot tell a peer"), lines)
		})
	}
}

func TestAPeerThatIsDeletedDuringAPushStaysDeleted(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Push(peer0, testnet.MultiRail(peer0))
		r.Set(testnet.Swallows, peer0)
		testnet.Reconfigure(t, r.Node, testnet.Routing)
		r.Settle()
		testnet.Must(t, r.DeletePeer(peer0))
		r.Break(peer0)
		testnet.WantList(t, "failed pushes, and peers", []int{r.Logged("cannot tell a peer"), len(r.Peers())}, 1, 0)
	}, func(c *lnet.Config) { c.Tunables.Retries = 0 }) // a resend would bring it back
}

func TestANodeAnnouncesNothingToItself(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA, func(t *testing.T, r *testnet.Rig) {
		r.Push(own0, testnet.MultiRail(own0, own1))
		r.Push(peer0, testnet.MultiRail(peer0))
		r.Forget()
		testnet.Reconfigure(t, r.Node, testnet.Routing)
		r.Settle()
		testnet.Want(t, "pushes to the peer", len(r.Pushes(peer0)), 1)
		testnet.Want(t, "PUTs in all", r.Stats().Sent.Put, 1)
	})
}
