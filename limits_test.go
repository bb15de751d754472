package lnet_test

import (
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

func TestALazyPortalHasAShareAndAnAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := testnet.NewSite(t, 1)
		node, greedy, other := site.Start(t, railsA[:1]), site.Start(t, railsB[:1]), site.Start(t, testnet.NIDs("10.0.0.3@o2ib"))
		must(t, node.SetLazy(portal, true))
		sendMany(t, greedy, railsA[0], 70, lnet.MTU)
		time.Sleep(time.Second)
		sendMany(t, other, railsA[0], 5, lnet.MTU)
		time.Sleep(time.Second)
		if got := node.Stats().Dropped.Put; got != 6 || !hasReached(node, "lazy_puts") {
			t.Errorf("%d PUTs were dropped, want the first sender's last 6; %+v", got, node.Limits())
		}
		time.Sleep(time.Minute)
		if got := node.Stats().Dropped.Put; got != 75 {
			t.Errorf("%d of 75 PUTs were dropped after the timeout", got)
		}
	})
}

func TestTheAccessListCoversAdvertisedNIDs(t *testing.T) {
	firstRail, err := nid.ParseRanges("*@o2ib")
	must(t, err)
	allow := func(c *lnet.Config) { c.Allow = firstRail }
	want := map[nid.NID]int{railsB[0]: 100}
	twoRails(t, func(_ *testing.T, p *pair) { p.wantSpread("from the start", want) }, allow)
	twoRails(t, func(t *testing.T, p *pair) {
		reconfigure(t, p.a, allow)
		p.wantSpread("after a change", want)
	})
}

func TestPeersThatHaveGoneLeaveTheTable(t *testing.T) {
	behindRouters(t, 1, func(t *testing.T, r routed) {
		router, configured := r.routers[0], nid.MustParse("10.0.0.77@o2ib")
		must(t, router.AddPeer(lnet.PeerConfig{Primary: configured}))
		for i := range 50 {
			sendMany(t, r.a, nid.FromAddr(numberedNID(i).Addr(), far), 1, 0)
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
		must(t, r.b.Close(t.Context()))
		time.Sleep(2 * time.Hour)
		if got := router.Peers(); len(got) != 2 || got[0].Primary != nearEnd || got[1].Primary != configured {
			t.Errorf("want the connected peer and the configured one: %+v", got)
		}
		if got := r.a.Peers(); len(got) != 1 || !got[0].NIs[0].Gateway {
			t.Errorf("want only the gateway: %+v", got)
		}
	})
}

// deafTo has a node keep the messages of one type that it receives, with their credits, for longer than any test.
func deafTo(t *testing.T, node *lnet.Node, kind lnd.Type, from nid.NID) {
	t.Helper()
	must(t, node.AddFault(lnet.Fault{Source: pattern(from.String()), Types: []lnd.Type{kind}, Rate: 1, Delay: time.Hour}))
}

func TestMalformedPushesCostOnePing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, railsA[:1], railsB[:1])
		p.settle()
		deafTo(t, p.a, lnd.Get, p.to)
		before := p.b.Stats().Sent.Get
		for range 200 {
			must(t, p.a.Push(t.Context(), p.to, make([]byte, 64)))
		}
		time.Sleep(time.Second)
		if pings := p.b.Stats().Sent.Get - before; pings != 1 {
			t.Errorf("200 malformed pushes led to %d pings, want 1", pings)
		}
	})
}

func TestAPeerThatReadsNoAnswersGetsOnlyItsShare(t *testing.T) {
	const share, requests = 65_536, 70_000
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, railsA[:1], railsB[:1])
		other := p.site.Start(t, testnet.NIDs("10.0.0.3@o2ib"))
		p.settle()
		p.site.Sim.SetFaults(rdmasim.Faults{})
		deafTo(t, p.a, lnd.Ack, p.to)
		for range requests / 1000 {
			for range 1000 {
				_, err := p.a.StartPut(target(p.to, 0), nil, lnet.PutOptions{Ack: true}, ignore)
				must(t, err)
			}
			time.Sleep(time.Millisecond)
		}
		if held := p.b.Stats().Messages; held > share+8 || !hasReached(p.b, "answers") {
			t.Errorf("%d answers wait, want at most %d and those in flight; %+v", held, share, p.b.Limits())
		}
		must(t, other.Put(t.Context(), target(p.to, 0), nil, lnet.PutOptions{Ack: true}))
		time.Sleep(2 * time.Minute)
		if held := p.b.Stats().Messages; held != 0 {
			t.Errorf("%d answers still wait after the timeout", held)
		}
	})
}
