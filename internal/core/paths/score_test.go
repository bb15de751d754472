package paths

import (
	"net/netip"
	"testing"

	"github.com/lnetd/lnetd/internal/core/netstate"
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
