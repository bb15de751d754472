package paths

import (
	"net/netip"
	"testing"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/nid"
)

const selfOnTCP, nearOnTCP = "10.0.2.1@tcp", "10.0.2.2@tcp"

func TestTheOtherTransportIsAFallbackUnlessRulesRankTheNets(t *testing.T) {
	bySource := Rules{{Source: pattern("o2ib"), Priority: 1}, {Source: pattern("tcp"), Priority: 1}}
	byDestination := Rules{{Destination: pattern("o2ib"), Priority: 1}, {Destination: pattern("tcp"), Priority: 1}}
	for _, rules := range []Rules{nil, bySource, byDestination} {
		f := newFixture(t, rules, self, selfOnTCP)
		f.addPeer(nearA, nearOnTCP)
		if rules == nil {
			f.wantAlways("by its NID on o2ib", Request{To: id(nearA)}, nearA, nearA)
			f.wantAlways("by its NID on tcp", Request{To: id(nearOnTCP)}, nearOnTCP, nearOnTCP)
			continue
		}
		f.wantPath("the first message with equal ranks", Request{To: id(nearA)}, nearA, nearA)
		f.wantPath("the second", Request{To: id(nearA)}, nearOnTCP, nearOnTCP)
	}
}

func TestTheNamedNIDIsPreferredOnlyUntilItIsConnected(t *testing.T) {
	f := newFixture(t, nil, self)
	f.addPeer(nearA, nearA2)
	f.wantPath("the first message", Request{To: id(nearA2)}, nearA, nearA)
	f.wantPath("the second", Request{To: id(nearA2)}, nearA2, nearA2)
	f.link(nearA).Observe(netstate.LossBy(errCut), 0)
	f.link(nearA2).Observe(netstate.LossBy(errCut), 0)
	f.wantAlways("while neither is connected", Request{To: id(nearA2)}, nearA2, nearA2)
}

func TestAPeerWithoutMultiRailKeepsItsSourceWhileThatExists(t *testing.T) {
	f := newFixture(t, nil, self, "10.0.0.11@o2ib")
	peer, err := f.peers.Get(id(nearA))
	want(t, "the error", err, nil)
	first, second := f.Locals[0], f.Locals[1]
	source := func(r Request) *netstate.Local {
		p, _ := f.choose(r, peer)
		return p.Link.Local
	}
	peer.State.Source.Store(second)
	want(t, "the source", source(Request{To: peer.NID}), second)
	want(t, "if the request names another", source(Request{To: peer.NID, Source: first.NID}), first)
	second.Removed.Store(true)
	want(t, "once it is removed", source(Request{To: peer.NID}), first)
}

func TestOnlyAnAnswerWaitsOutAFlapOfAConnectedLink(t *testing.T) {
	for name, spoil := range map[string]func(*netstate.Link){
		"":                     func(*netstate.Link) {},
		"without a connection": func(l *netstate.Link) { l.Observe(netstate.LossBy(errCut), 0) },
		"without the driver":   func(l *netstate.Link) { l.Local.DriverDown.Store(errCut) },
		"without the NI":       func(l *netstate.Link) { l.Local.Removed.Store(true) },
	} {
		f := newFixture(t, nil, self)
		f.addPeer(nearA)
		f.Locals[0].CarrierDown.Store(errCut)
		spoil(f.link(nearA))
		_, err := f.choose(Request{To: id(nearA), Answer: true}, f.remote(nearA))
		want(t, "an answer has a path "+name, err == nil, name == "")
		want(t, "the link works "+name, f.link(nearA).Works(), false)
	}
}

func TestAnInterfaceOffThePeersSubnetIsNoSibling(t *testing.T) {
	f := newFixture(t, nil, "10.0.9.1@o2ib", self)
	f.Locals[0].Subnet, f.Locals[1].Subnet = netip.MustParsePrefix("10.0.9.0/24"), netip.MustParsePrefix("10.0.0.0/24")
	f.addPeer(nearA)
	links := f.remote(nearA).State.Links()
	p, _ := f.choose(Request{To: id(nearA)}, f.remote(nearA))
	want(t, "the source", p.From, id(self))
	want(t, "its link has a sibling", f.HasSibling(links[1]), false)
}

func TestALinkNeedsOneFamilyOfAddresses(t *testing.T) {
	f := newFixture(t, nil, selfOnTCP, "2001:db8::1@tcp")
	f.addPeer(nearOnTCP)
	want(t, "links", len(f.remote(nearOnTCP).State.Links()), 1)
}

func TestAUserProcessDoesNotOwnItsNIDs(t *testing.T) {
	f := newFixture(t, nil, self)
	f.Borrowed = true
	want(t, "its NID means itself", f.IsSelf(id(self)), false)
}

func TestRulesAreEqualOnlyInAllTheirParts(t *testing.T) {
	rule := Rule{Source: pattern("o2ib"), Destination: pattern("o2ib"), Gateway: pattern("o2ib")}
	same := rule
	want(t, "the same", Rules{rule}.Equal(Rules{same}), true)
	for name, change := range map[string]func(*Rule){
		"source":      func(r *Rule) { r.Source = pattern("tcp") },
		"destination": func(r *Rule) { r.Destination = pattern("tcp") },
		"gateway":     func(r *Rule) { r.Gateway = pattern("tcp") },
		"priority":    func(r *Rule) { r.Priority = 1 },
	} {
		other := rule
		change(&other)
		want(t, "with another "+name, Rules{rule}.Equal(Rules{other}), false)
	}
}

func TestOnlyRulesWithOnePatternRank(t *testing.T) {
	rules := Rules{
		{Source: pattern(self), Destination: pattern(nearA)}, {Destination: pattern(nearA), Gateway: pattern(nearB)},
		{Destination: pattern("o2ib"), Priority: 3}, {Destination: pattern(nearA), Priority: 4},
	}
	want(t, "a peer's ranks", rules.PeerPriorities(id(nearA)), netstate.Priorities{Net: 3, NID: 4})
	want(t, "the node's", rules.LocalPriorities(id(self)), netstate.Priorities{Net: -1, NID: -1})
	want(t, "the pair's peer prefers the source", rules.PrefersSource(id(nearA), id(self)), true)
	want(t, "another peer does", rules.PrefersSource(id(nearB), id(self)), false)
}

func TestTheLowestPriorityRanksANetLikeAnyOther(t *testing.T) {
	for name, rules := range map[string]Rules{
		"local nets":  {{Source: pattern("o2ib")}, {Source: pattern("tcp")}},
		"peers' nets": {{Destination: pattern("o2ib")}, {Destination: pattern("tcp")}},
	} {
		f := newFixture(t, rules, self, selfOnTCP)
		f.addPeer(nearA, nearOnTCP)
		f.wantPath(name+": the first message", Request{To: id(nearA)}, nearA, nearA)
		f.wantPath(name+": the second", Request{To: id(nearA)}, nearOnTCP, nearOnTCP)
	}
	f := newFixture(t, Rules{{Destination: pattern("o2ib1")}, {Destination: pattern("tcp2")}}, self)
	f.addPeer(beyond, beyondOnTCP)
	f.setRoutes(via(nearA, beyond, 0), via(nearA, beyondOnTCP, 0))
	f.wantPath("remote nets: the first message", Request{To: id(beyond)}, nearA, beyond)
	f.wantPath("remote nets: the second", Request{To: id(beyond)}, nearA, beyondOnTCP)
}

func TestLinksRankByTheirState(t *testing.T) {
	connect, silence := netstate.Observation{Kind: netstate.Connect}, netstate.Observation{Kind: netstate.Silence}
	loss := netstate.LossBy(errCut)
	after := func(history ...netstate.Observation) func(*netstate.Link) {
		return func(l *netstate.Link) {
			for _, o := range history {
				l.Observe(o, 0)
			}
		}
	}
	bestFirst := []struct {
		name  string
		bring func(*netstate.Link)
	}{
		{"up", after(connect)},
		{"on trial", after(loss, connect)},
		{"silent", after(connect, silence)},
		{"new", after()},
		{"unanswered", after(silence)},
		{"lost", after(loss)},
		{"reported down", func(l *netstate.Link) { l.Remote.State.ReportedDown.Store(true) }},
		{"off the subnet", func(l *netstate.Link) { l.OffSubnet.Store(true) }},
		{"without a carrier", func(l *netstate.Link) { l.Local.CarrierDown.Store(errCut) }},
	}
	for i, worse := range bestFirst[1:] {
		better := bestFirst[i]
		f := newFixture(t, nil, self, "10.0.1.1@o2ib1")
		want(t, "adding a peer", f.peers.Add(id(nearA), []nid.NID{id(farA)}, true), nil)
		worse.bring(f.link(nearA))
		better.bring(f.link(farA))
		f.wantAlways(better.name+" before "+worse.name, Request{To: id(nearA)}, farA, farA)
	}
}

// fixedLoad is a lane whose messages never move.
type fixedLoad struct{ sending, awaited int }

func (l fixedLoad) Load() (sending, awaited int) { return l.sending, l.awaited }

func TestTheLessBusyLinkIsChosen(t *testing.T) {
	for name, c := range map[string]struct {
		first, second fixedLoad
		firstsWeight  int32
		chosen        string
	}{
		"a short queue counts like awaited answers": {fixedLoad{longQueue - 1, 0}, fixedLoad{0, 20}, 0, nearA},
		"a long queue counts more":                  {fixedLoad{longQueue, 0}, fixedLoad{0, 20}, 0, nearA2},
		"a slow link waits for the other's queue":   {fixedLoad{}, fixedLoad{2, 0}, 4, nearA2},
		"and serves once that is long enough":       {fixedLoad{}, fixedLoad{4, 0}, 4, nearA},
	} {
		f := newFixture(t, nil, self)
		f.addPeer(nearA, nearA2)
		f.link(nearA).Lanes.Store(&[]netstate.Lane{c.first})
		f.link(nearA2).Lanes.Store(&[]netstate.Lane{c.second})
		if c.firstsWeight != 0 {
			f.link(nearA).Observe(netstate.Observation{Kind: netstate.Lag, Weight: c.firstsWeight}, 0)
		}
		f.wantAlways(name, Request{To: id(nearA)}, c.chosen, c.chosen)
	}
}
