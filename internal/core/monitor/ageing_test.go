package monitor_test

import (
	"slices"
	"testing"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

func TestPeersThatHaveGoneLeaveTheTable(t *testing.T) {
	testnet.BehindRouters(t, 1, func(t *testing.T, r testnet.Routed) {
		router, configured := r.Routers[0], nid.MustParse("10.0.0.77@o2ib")
		testnet.Must(t, router.AddPeer(lnet.PeerConfig{Primary: configured}))
		for i := range 50 {
			testnet.SendMany(t, r.A, nid.FromAddr(testnet.NumberedNID(i).Addr(), testnet.Far), 1, 0)
		}
		time.Sleep(time.Second)
		if got := len(router.Peers()); got != 53 {
			t.Errorf("the router has %d peers", got)
		}
		time.Sleep(90 * time.Second)
		if got := len(router.Peers()); got != 3 {
			t.Errorf("the router has %d peers, want none of the destinations that never connected", got)
		}
		if pool := router.RouterBuffers()[1]; pool.Bytes > 0 {
			t.Errorf("an idle pool holds %d bytes", pool.Bytes)
		}
		testnet.Must(t, r.B.Close(t.Context()))
		time.Sleep(2 * time.Hour)
		if got := router.Peers(); len(got) != 2 || got[0].Primary != testnet.NearEnd || got[1].Primary != configured {
			t.Errorf("want the connected peer and the configured one: %+v", got)
		}
		if got := r.A.Peers(); len(got) != 1 || !got[0].NIs[0].Gateway {
			t.Errorf("want only the gateway: %+v", got)
		}
	})
}

func TestAPeerBeyondAGatewayStaysWhileItsMessagesPass(t *testing.T) {
	behindGateway(t, func(t *testing.T, r *testnet.Rig) {
		sender, receiver, idle := nid.MustParse("10.0.1.7@o2ib1"), nid.MustParse("10.0.1.8@o2ib1"), nid.MustParse("10.0.1.9@o2ib1")
		for _, id := range []nid.NID{sender, receiver, idle} {
			r.Send(id, acked)
		}
		r.Set(testnet.Swallows, receiver)
		r.Forget()
		for range 3 {
			testnet.Sleep(30 * time.Minute)
			r.Deliver(other0, testnet.Message(wire.Put, sender, own0, 0))
			r.Send(receiver, lnet.PutOptions{})
		}
		testnet.WantList(t, "the peers that are known", slices.Concat(railsOf(r, sender), railsOf(r, receiver), railsOf(r, idle)), sender, receiver)
		testnet.Want(t, "the receiver has been discovered again", slices.ContainsFunc(r.Pings(other0), func(s testnet.Sent) bool { return s.Dst.NID == receiver }), false)
	})
}

func TestAGatewayStaysInTheTableHoweverLongItIsAway(t *testing.T) {
	testnet.OnRig(t, testnet.RailsA[:1], func(t *testing.T, r *testnet.Rig) {
		r.Set(testnet.Refuses, other0, peer0)
		testnet.Reconfigure(t, r.Node, testnet.Via(testnet.Far, other0))
		r.Send(peer0, acked)
		testnet.Sleep(8000 * time.Second) // its last check, at 4095 s, is over an hour ago
		testnet.WantList(t, "the peers that are known", slices.Concat(railsOf(r, other0), railsOf(r, peer0)), other0)
	}, func(c *lnet.Config) { c.Tunables.RouterCheckInterval = 2 * time.Hour })
}
