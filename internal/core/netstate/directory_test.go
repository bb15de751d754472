package netstate_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/nid"
)

type noRules struct{}

func (noRules) PeerPriorities(nid.NID) netstate.Priorities {
	return netstate.Priorities{Net: -1, NID: -1}
}
func (noRules) PrefersSource(_, _ nid.NID) bool { return false }

func wiring(locals ...*netstate.Local) netstate.Wiring {
	return netstate.Wiring{Locals: locals, Policy: noRules{}}
}

func newLocal(id string) *netstate.Local {
	local := &netstate.Local{NID: nid.MustParse(id)}
	local.Configure(netstate.LocalSettings{PeerCredits: 8})
	return local
}

func remote(t *testing.T, d *netstate.Directory, host int) *netstate.Remote {
	t.Helper()
	r, err := d.Get(nid.MustParse(fmt.Sprintf("10.0.0.%d@o2ib", host)))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestHomesAreSpreadAndStay(t *testing.T) {
	d := netstate.NewDirectory(3, wiring(), nil)
	var homes []int
	for _, host := range []int{1, 2, 1, 3, 4, 2} {
		homes = append(homes, d.Home(remote(t, d, host)))
	}
	if want := []int{0, 1, 0, 2, 0, 1}; !slices.Equal(homes, want) {
		t.Errorf("the homes are %v, want %v", homes, want)
	}
}

func TestADeletedPeerIsKeptUntilItIsIdle(t *testing.T) {
	d := netstate.NewDirectory(1, wiring(newLocal("10.0.0.100@o2ib")), func(*netstate.Remote) {})
	age := func() bool { return d.Age(func(*netstate.Remote) bool { return false }) }
	r := remote(t, d, 1)
	link := r.State.Links()[0]
	link.Observe(netstate.Observation{Kind: netstate.Connect}, 0)
	if err := d.Delete(r.NID, nil); err != nil {
		t.Fatal(err)
	}
	age()
	if !age() || d.Find(r.NID) != nil || d.Entry(r.NID) != r {
		t.Error("want a deleted NID that is connected to be unlisted, and kept")
	}
	link.Observe(netstate.LossBy(lnd.ErrClosed), 0)
	if age() || d.Entry(r.NID) != nil {
		t.Error("want it dropped once it has disconnected")
	}
}

func TestRewiringKeepsTheLinksOfInterfacesThatStay(t *testing.T) {
	stays, goes, comes := newLocal("10.0.0.100@o2ib"), newLocal("10.0.0.101@o2ib"), newLocal("10.0.0.102@o2ib")
	d := netstate.NewDirectory(1, wiring(stays, goes), nil)
	r := remote(t, d, 1)
	before := r.State.Links()
	goes.Removed.Store(true)
	stays.Configure(netstate.LocalSettings{PeerCredits: 32})
	orphans := d.Rewire(wiring(stays, comes, newLocal("10.0.1.100@o2ib1")))
	links := r.State.Links()
	if len(links) != 2 || links[0] != before[0] || links[1].Local != comes || !slices.Equal(orphans, before[1:]) {
		t.Errorf("%d links and %d orphans, want the first link, one from the new interface on that net, and the second as an orphan", len(links), len(orphans))
	}
	if got := r.State.Credits.Level().Max; got != 32 {
		t.Errorf("the peer has %d credits, want 32", got)
	}
}

func TestAnArrivalAtARemovedInterfaceLeavesNoLink(t *testing.T) {
	gone := newLocal("10.0.0.100@o2ib")
	gone.Removed.Store(true)
	d := netstate.NewDirectory(1, wiring(), nil)
	r := remote(t, d, 1)
	if l := d.Link(r, gone); l.Local != gone || len(r.State.Links()) != 0 {
		t.Errorf("the peer has %d links, want the arrival to get one that no later message can choose", len(r.State.Links()))
	}
}

func TestAnArrivalAtAnInterfaceThatHadNoLinkMakesOneThatLasts(t *testing.T) {
	local := newLocal("10.0.0.100@o2ib")
	d := netstate.NewDirectory(1, wiring(), nil)
	r := remote(t, d, 1)
	first := d.Link(r, local)
	if d.Link(r, local) != first || !slices.Equal(r.State.Links(), []*netstate.Link{first}) {
		t.Errorf("the peer has %d links, want one that both arrivals get", len(r.State.Links()))
	}
}
