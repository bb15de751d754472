package testnet

import (
	"testing"
	"testing/synctest"
	"time"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/rdmasim"
	"github.com/lnetd/lnetd/nid"
)

// Routed is a pair with routers between them.
type Routed struct {
	*Pair
	Routers []*lnet.Node
}

// BehindRouters runs test in virtual time on two nodes with so many routers between them.
func BehindRouters(t *testing.T, count int, test func(*testing.T, Routed), routerChanges ...func(*lnet.Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := Routed{Pair: &Pair{T: t, Site: NewSite(t, 1), To: FarEnd}}
		r.Site.Sim.SetFaults(rdmasim.Faults{Delay: Latency})
		var out, back []nid.NID
		for _, nids := range RouterNIDs[:count] {
			r.Routers = append(r.Routers, r.Site.Start(t, nids, append(routerChanges, Routing)...))
			out, back = append(out, nids[0]), append(back, nids[1])
		}
		r.A, r.B = r.Site.Start(t, []nid.NID{NearEnd}, Via(Far, out...)), r.Site.Start(t, []nid.NID{FarEnd}, Via(Near, back...))
		r.Sink = NewSink(t, r.B)
		r.Settle()
		test(t, r)
	})
}

// WantShares makes 100 PUTs, of which each router must forward so many, with their ACKs.
func (r Routed) WantShares(when string, want ...uint64) {
	r.T.Helper()
	for _, router := range r.Routers {
		router.ResetStats()
	}
	r.Spread()
	time.Sleep(time.Second)
	for i, router := range r.Routers {
		if got := router.Stats().Routed; got != 2*want[i] {
			r.T.Errorf("%s: router %d forwarded %d messages, want %d", when, i, got, 2*want[i])
		}
	}
}

// WantIdle waits until a router holds no message.
func WantIdle(t *testing.T, router *lnet.Node) {
	t.Helper()
	Eventually(t, "the router's buffers are back", func() bool {
		for _, pool := range router.RouterBuffers() {
			if pool.Credits.Available != pool.Credits.Max {
				return false
			}
		}
		return router.Stats().Messages == 0
	})
}

// MultiRailBehindRouter gives B a second NID on the far net.
func MultiRailBehindRouter(t *testing.T, test func(*testing.T, Routed, []nid.NID)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		rails := []nid.NID{FarEnd, nid.MustParse("10.0.1.12@o2ib1")}
		r := Routed{Pair: &Pair{T: t, Site: NewSite(t, 1), To: FarEnd}}
		r.Site.Sim.SetFaults(rdmasim.Faults{Delay: Latency})
		r.Routers = []*lnet.Node{r.Site.Start(t, RouterNIDs[0], Routing)}
		r.A, r.B = r.Site.Start(t, []nid.NID{NearEnd}, Via(Far, RouterNIDs[0][0])), r.Site.Start(t, rails, Via(Near, RouterNIDs[0][1]))
		r.Sink = NewSink(t, r.B)
		r.Settle()
		test(t, r, rails)
	})
}
