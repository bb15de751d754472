package paths

import (
	"testing"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

// fixture is a topology whose peers and routes a test sets by hand.
type fixture struct {
	*Topology
	t     *testing.T
	peers *netstate.Directory
}

var id = nid.MustParse

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}

func pattern(s string) nid.Pattern {
	p, err := nid.ParsePattern(s)
	if err != nil {
		panic(err)
	}
	return p
}

func newFixture(t *testing.T, rules Rules, locals ...string) *fixture {
	topology := &Topology{Routes: new(Routes), Rules: rules, Tunables: Tunables{AvoidAsymmetricRouterFailure: true}}
	for _, s := range locals {
		local := &netstate.Local{NID: id(s)}
		local.Configure(netstate.LocalSettings{Credits: 8, PeerCredits: 8, Priorities: rules.LocalPriorities(local.NID)})
		topology.Locals = append(topology.Locals, local)
	}
	return &fixture{topology, t, netstate.NewDirectory(1, netstate.Wiring{Locals: topology.Locals, Policy: rules}, nil)}
}

// addPeer configures a Multi-Rail peer, all of whose links are connected.
func (f *fixture) addPeer(names ...string) {
	var nids []nid.NID
	for _, s := range names {
		nids = append(nids, id(s))
	}
	want(f.t, "adding a peer", f.peers.Add(nids[0], nids[1:], true), nil)
	for _, n := range nids {
		for _, l := range f.peers.Find(n).State.Links() {
			l.Observe(netstate.Observation{Kind: netstate.Connect}, 0)
		}
	}
}

func (f *fixture) remote(s string) *netstate.Remote { return f.peers.Find(id(s)) }

func (f *fixture) link(to string) *netstate.Link { return f.remote(to).State.Links()[0] }

// via is a route to the net of a NID.
func via(gateway, to string, priority uint32) Route {
	return Route{Net: id(to).Net(), Gateway: id(gateway), Priority: priority}
}

func (f *fixture) setRoutes(routes ...Route) {
	table, err := NewRoutes(routes, f.Routes, f.peers, &f.Tunables)
	want(f.t, "setting routes", err, nil)
	f.Routes = table
}

// answerOf is the ping reply of a router whose interfaces are all up.
func answerOf(names ...string) *wire.Ping {
	p := new(wire.Ping)
	for _, s := range names {
		p.NIs = append(p.NIs, wire.PingNI{NID: id(s), Up: true})
	}
	return p
}

func (f *fixture) report(gateway string, r Report) {
	f.Routes.Judge(f.Routes.Gateway(id(gateway)), r, &f.Tunables)
}

// wantPath checks a path's next hop and destination, and then counts the path as used.
func (f *fixture) wantPath(when string, r Request, hop, to string) {
	f.t.Helper()
	p, err := f.choose(r, f.peers.Find(r.To))
	if err != nil {
		f.t.Fatalf("%s: %v", when, err)
	}
	want(f.t, when, [2]nid.NID{p.Link.Remote.NID, p.To}, [2]nid.NID{id(hop), id(to)})
	p.Link.Rotation.Store(p.Rotation)
	if p.PeerRotation != 0 {
		p.Peer.State.Rotation.Store(p.PeerRotation)
	}
}

// wantAlways is wantPath for more messages than there are paths.
func (f *fixture) wantAlways(when string, r Request, hop, to string) {
	f.t.Helper()
	for range 4 {
		f.wantPath(when, r, hop, to)
	}
}

// The NIDs of most fixtures: the node, two gateways with their far sides, and a node beyond.
const (
	self                 = "10.0.0.1@o2ib"
	nearA, nearB, nearA2 = "10.0.0.2@o2ib", "10.0.0.3@o2ib", "10.0.0.12@o2ib"
	farA, farB           = "10.0.1.2@o2ib1", "10.0.1.3@o2ib1"
	beyond, beyondOnTCP  = "10.0.1.9@o2ib1", "10.0.2.9@tcp2"
)

func (t *Topology) choose(r Request, named *netstate.Remote) (p Path, err error) {
	err = t.Choose(&p, &r, named)
	return p, err
}
