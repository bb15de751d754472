package paths

import (
	"errors"
	"fmt"
	"testing"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

var farEnd = nid.MustParse("10.0.1.2@o2ib1")

// withGateways returns a topology with a connected gateway of each priority.
func withGateways(t *testing.T, priorities ...uint32) *Topology {
	t.Helper()
	local := &netstate.Local{NID: nid.MustParse("10.0.0.1@o2ib")}
	local.Configure(netstate.LocalSettings{PeerCredits: 8})
	topology := &Topology{Locals: []*netstate.Local{local}}
	var specs []Route
	for i, priority := range priorities {
		specs = append(specs, Route{Net: farEnd.Net(), Gateway: nid.MustParse(fmt.Sprintf("10.0.0.%d@o2ib", 100+i)), Priority: priority})
	}
	directory := netstate.NewDirectory(1, netstate.Wiring{Locals: topology.Locals, Policy: topology.Rules}, nil)
	var err error
	if topology.Routes, err = NewRoutes(specs, new(Routes), directory, &topology.Tunables); err != nil {
		t.Fatal(err)
	}
	for i, g := range topology.Routes.Gateways {
		l := linkTo(topology, i)
		l.Observe(netstate.Observation{Kind: netstate.Connect}, 0)
		topology.Routes.Judge(g, Report{Ping: &wire.Ping{NIs: []wire.PingNI{{NID: g.Remote.NID, Up: true}}}}, &topology.Tunables)
	}
	return topology
}

func linkTo(t *Topology, gateway int) *netstate.Link {
	return t.Routes.Gateways[gateway].Remote.State.Links()[0]
}

func wantGateway(t *testing.T, topology *Topology, when string, want int) Path {
	t.Helper()
	path, err := topology.choose(Request{To: farEnd}, nil)
	if err != nil {
		t.Fatalf("%s: %v, want gateway %d", when, err, want)
	}
	if path.Link != linkTo(topology, want) {
		t.Errorf("%s: chose %v, want gateway %d", when, path.Link.Remote.NID, want)
	}
	return path
}

func TestChoosingChangesNothing(t *testing.T) {
	topology := withGateways(t, 0, 0)
	wantGateway(t, topology, "at first", 0)
	path := wantGateway(t, topology, "again", 0)
	path.Link.Rotation.Store(path.Rotation)
	wantGateway(t, topology, "once the caller has taken the turn", 1)
}

func TestALaterTierServesOnlyWhileTheEarlierCannot(t *testing.T) {
	topology := withGateways(t, 2, 0, 1)
	wantGateway(t, topology, "with all sound", 1)
	linkTo(topology, 1).Observe(netstate.LossBy(errors.New("lost")), 0)
	wantGateway(t, topology, "with the first tier lost", 2)
	topology.Routes.Judge(topology.Routes.Gateways[2], Report{Ping: &wire.Ping{Features: wire.FeatureNoRouting}}, &topology.Tunables)
	wantGateway(t, topology, "with routing off in the second", 0)
	if got := topology.Alternative(linkTo(topology, 1)); got != linkTo(topology, 0) {
		t.Errorf("the alternative to the lost link is %v, want the third tier's", got)
	}
}

func TestAForcedGatewayIsAddressedOnTheNearNetOnlyForItsOwnFarSide(t *testing.T) {
	const withoutRoute = "10.0.0.4@o2ib"
	f := twoGateways(t, nil, 0)
	f.addPeer(withoutRoute)
	for name, c := range map[string]struct{ gateway, to, addressed string }{
		"its own far side":          {nearA, farA, nearA},
		"another's far side":        {nearA, farB, farB},
		"a gateway without a route": {withoutRoute, beyond, beyond},
	} {
		f.wantPath(name, Request{To: id(c.to), Via: f.link(c.gateway), OnlyVia: true}, c.gateway, c.addressed)
	}
}

func TestAnAnswerReturnsThroughItsRequestsGatewayUnlessAnotherIsBetter(t *testing.T) {
	f := twoGateways(t, nil, 0)
	for _, gateway := range []string{nearA, nearB} {
		f.wantAlways("among equals", Request{To: id(beyond), Via: f.link(gateway)}, gateway, beyond)
	}
	f = twoGateways(t, nil, 1)
	f.wantAlways("from a later tier", Request{To: id(beyond), Via: f.link(nearB)}, nearA, beyond)
}

func TestARouteThatLosesPingsIsTriedLast(t *testing.T) {
	f, r := twoGateways(t, nil, 1), Request{To: id(beyond)}
	f.Routes.All[0].Cut.Store(fmt.Errorf("the gateway: %w", ErrCut))
	f.report(nearA, Report{Ping: answerOf(nearA, farA)})
	f.wantAlways("while another is up", r, nearB, beyond)
	f.report(nearB, Report{Ping: answerOf(farB)})
	f.wantAlways("when the other says that it is down", r, nearA, beyond)
}

func TestAPeersOnlyRoutedNIDIsTriedHoweverBadItLooks(t *testing.T) {
	f := newFixture(t, nil, self)
	f.addPeer(beyondOnTCP, beyond)
	f.setRoutes(via(nearA, beyond, 0)) // the gateway has not connected
	f.remote(beyond).State.ReportedDown.Store(true)
	f.remote(beyond).State.Health.Set(0)
	f.wantAlways("by its NID without a route", Request{To: id(beyondOnTCP)}, nearA, beyond)
}

// All partitions share a turn, so a message should not have to write it.
func TestThereAreNoTurnsWithoutAChoice(t *testing.T) {
	f := twoGateways(t, nil, 0)
	f.addPeer(beyond)
	f.wantAlways("a neighbour with one link", Request{To: id(nearA)}, nearA, nearA)
	want(t, "the link's turn", f.link(nearA).Rotation.Load(), 1)
	f.wantPath("a routed peer with one NID", Request{To: id(beyond)}, nearB, beyond)
	want(t, "the NID's turn", f.remote(beyond).State.Rotation.Load(), 0)
}
