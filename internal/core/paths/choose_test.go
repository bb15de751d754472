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
