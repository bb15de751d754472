package paths

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/lnetd/lnetd/internal/core/netstate"
)

var errCut = errors.New("cut")

func twoGateways(t *testing.T, rules Rules, secondPriority uint32) *fixture {
	f := newFixture(t, rules, self)
	f.addPeer(nearA)
	f.addPeer(nearB)
	f.setRoutes(via(nearA, beyond, 0), via(nearB, beyond, secondPriority))
	f.report(nearA, Report{Ping: answerOf(nearA, farA)})
	f.report(nearB, Report{Ping: answerOf(nearB, farB)})
	return f
}

func TestARoutesVerdictFollowsItsGatewaysAnswer(t *testing.T) {
	withDown := func(i int, names ...string) Report {
		r := Report{Ping: answerOf(names...)}
		r.Ping.NIs[i].Up = false
		return r
	}
	for name, c := range map[string]struct {
		report        Report
		hops          int
		avoidsFailure bool
		isUp          bool
	}{
		"no answer yet":                 {Report{}, 0, true, true},
		"the near side is down":         {withDown(0, nearA, farA), 0, true, false},
		"the far side is down":          {withDown(1, nearA, farA), 0, true, false},
		"that is not to be avoided":     {withDown(1, nearA, farA), 0, false, true},
		"one of two far sides is down":  {withDown(2, nearA, farA, farB), 0, true, true},
		"one hop, and no far side":      {Report{Ping: answerOf(nearA)}, 1, true, false},
		"further hops, and no far side": {Report{Ping: answerOf(nearA)}, 2, true, true},
	} {
		route := via(nearA, beyond, 0)
		route.Hops = c.hops
		want(t, name, c.report.verdict(&RouteState{Route: route}, &Tunables{AvoidAsymmetricRouterFailure: c.avoidsFailure}) == nil, c.isUp)
	}
}

func TestAGatewaysFarSideIsAddressedOnTheNearNetWhileItListsThat(t *testing.T) {
	f := twoGateways(t, nil, 0)
	const sideways = "10.0.5.2@o2ib5"
	f.report(nearB, Report{Ping: answerOf(nearB, farB, sideways)})
	f.wantAlways("a listed far side", Request{To: id(farB)}, nearB, nearB)
	if _, err := f.choose(Request{To: id(sideways)}, nil); err == nil {
		t.Error("a gateway's NID on a net without a route has a path, want none")
	}
	f.wantPath("while its gateway is to be avoided", Request{To: id(farB), Avoid: f.link(nearB)}, nearA, farB)
	f.report(nearB, Report{Ping: answerOf(nearB)})
	f.wantPath("once it is no longer listed", Request{To: id(farB), Avoid: f.link(nearB)}, nearA, farB)
	want(t, "its gateway then", f.Routes.withFarSide(id(farB)), nil)
	f.report(nearA, Report{})
	want(t, "the gateway of a far side after its answer is gone", f.Routes.withFarSide(id(farA)), nil)
}

func TestAGatewayThatWasOnlyUnreachableIsTriedLast(t *testing.T) {
	f, r := twoGateways(t, nil, 1), Request{To: id(beyond)}
	f.wantAlways("at first", r, nearA, beyond)
	f.wantAlways("for a resend", Request{To: r.To, Avoid: f.link(nearA)}, nearB, beyond)
	f.report(nearA, Report{Failure: errCut})
	f.wantAlways("while another is up", r, nearB, beyond)
	f.report(nearB, Report{Ping: answerOf(farB)})
	f.wantAlways("when the other says that it is down", r, nearA, beyond)
}

func TestARulePrefersAGatewayOnlyForItsDestinations(t *testing.T) {
	f := twoGateways(t, Rules{{Destination: pattern(beyond), Gateway: pattern(nearB)}}, 1)
	f.wantAlways("the rule's destination", Request{To: id(beyond)}, nearB, beyond)
	f.wantAlways("another", Request{To: id("10.0.1.8@o2ib1")}, nearA, "10.0.1.8@o2ib1")
}

func TestAGatewayIsUsedOnlyOnTheNetThatItsRouteNames(t *testing.T) {
	const sideways = "10.0.5.2@o2ib5"
	f := newFixture(t, nil, self, "10.0.5.1@o2ib5")
	f.addPeer(nearA, nearA2, sideways)
	f.setRoutes(via(nearA, beyond, 0))
	g := f.Routes.Gateway(id(nearA))
	f.wantAlways("for a resend", Request{To: id(beyond), Avoid: f.link(nearA)}, nearA2, beyond)
	want(t, "the gateway of its other NID on that net", f.Routes.GatewayOf(f.remote(nearA2)), g)
	want(t, "of its NID on another net", f.Routes.GatewayOf(f.remote(sideways)), nil)
	f.link(nearA).Observe(netstate.LossBy(errCut), 0)
	f.link(nearA2).Observe(netstate.LossBy(errCut), 0)
	want(t, "it has a link when only the other net works", g.FindLink((*netstate.Link).Works) != nil, false)
	want(t, "it leads to its net", f.Routes.LeadsThrough(id(beyond).Net(), f.remote(sideways)), true)
	want(t, "it leads to another", f.Routes.LeadsThrough(id(beyondOnTCP).Net(), f.remote(nearA)), false)
}

func TestAGatewaysSiblingsAreTheOthersThatAnswer(t *testing.T) {
	f := twoGateways(t, nil, 1)
	siblings := func() int { return len(slices.Collect(f.Siblings(f.link(nearA)))) }
	want(t, "siblings", siblings(), 1)
	want(t, "the first is outranked", f.IsOutranked(f.link(nearA)), false)
	want(t, "the second is outranked", f.IsOutranked(f.link(nearB)), true)
	f.report(nearB, Report{})
	want(t, "siblings while the other has not answered", siblings(), 0)
	want(t, "a gateway that has failed is alive", Report{Ping: answerOf(nearB), Failure: errCut}.IsAlive(), false)

	const nearC = "10.0.0.4@o2ib"
	f.setRoutes(via(nearA, beyond, 0), via(nearB, beyond, 0), via(nearC, beyond, 0))
	f.report(nearB, Report{Ping: answerOf(nearB, farB)})
	f.report(nearC, Report{Ping: answerOf(nearC, "10.0.1.4@o2ib1")})
	want(t, "siblings among three", siblings(), 2)
	want(t, "the alternative", f.Alternative(f.link(nearA)), f.link(nearB))
}

func TestOnlyAGatewayOrAMultiRailPeerHasStandbys(t *testing.T) {
	f := newFixture(t, nil, self, "10.0.0.11@o2ib")
	f.setRoutes(via(nearA, beyond, 0))
	_, err := f.peers.Get(id(nearB))
	want(t, "the error", err, nil)
	want(t, "a gateway's standbys", len(slices.Collect(f.Standbys(f.link(nearA)))), 1)
	want(t, "a plain peer's standbys", len(slices.Collect(f.Standbys(f.link(nearB)))), 0)
	want(t, "a plain peer has a sibling", f.HasSibling(f.link(nearB)), false)
}

func TestAPeerBeyondAGatewayIsReachedOnTheNamedTransportUnlessRulesRankItsNets(t *testing.T) {
	start := func(rules Rules) *fixture {
		f := newFixture(t, rules, self)
		f.addPeer(nearA)
		f.addPeer(beyond, beyondOnTCP, "10.0.7.9@o2ib7")
		f.setRoutes(via(nearA, beyond, 0), via(nearA, beyondOnTCP, 0))
		return f
	}
	f := start(nil)
	f.wantAlways("by its NID on o2ib", Request{To: id(beyond)}, nearA, beyond)
	f.wantAlways("by its NID on tcp", Request{To: id(beyondOnTCP)}, nearA, beyondOnTCP)
	f.remote(beyond).State.ReportedDown.Store(true)
	f.wantAlways("while the first is down", Request{To: id(beyond)}, nearA, beyondOnTCP)
	f.wantAlways("if no other will do", Request{To: id(beyond), Exact: true}, nearA, beyond)
	if _, err := f.choose(Request{To: id(beyond), Avoid: f.link(nearA)}, f.remote(beyond)); err == nil {
		t.Error("there is a path that avoids the only gateway, want none")
	}

	f = start(Rules{{Destination: pattern("o2ib1"), Priority: 1}, {Destination: pattern("tcp2"), Priority: 1}})
	f.wantPath("the first message with equal ranks", Request{To: id(beyond)}, nearA, beyond)
	f.wantPath("the second", Request{To: id(beyond)}, nearA, beyondOnTCP)
}

func TestAForcedGatewayHasNoAlternative(t *testing.T) {
	f := twoGateways(t, nil, 0)
	r := Request{To: id(beyond), Via: f.link(nearB), OnlyVia: true}
	f.wantAlways("at first", r, nearB, beyond)
	r.Avoid = r.Via
	if _, err := f.choose(r, nil); err == nil {
		t.Error("a resend has a path, want none")
	}
	if _, err := f.choose(Request{To: id(beyond), Source: id(farA)}, nil); err == nil || !strings.Contains(err.Error(), "the source") {
		t.Errorf("from a NID that is not the node's: got %v, want the source named", err)
	}
}

func TestARouteThatIsCheckedBeforeUseIsDownUntilItsGatewayAnswers(t *testing.T) {
	f := newFixture(t, nil, self)
	f.Tunables.CheckRoutersBeforeUse = true
	f.setRoutes(via(nearA, beyond, 0))
	want(t, "it is up at first", f.Routes.All[0].Down.Load() == nil, false)
	f.report(nearA, Report{Ping: answerOf(nearA, farA)})
	want(t, "why it is down after the answer", f.Routes.All[0].Down.Load(), nil)
}

func TestAGatewayThatLosesItsFarSideLeadsNowhereUnlessTheRouteHasFurtherHops(t *testing.T) {
	for name, c := range map[string]struct {
		hops                              int
		avoidsFailure, isUp, leadsNowhere bool
	}{
		"hops unset":                {0, true, false, true},
		"one hop":                   {1, true, false, true},
		"two hops":                  {2, true, true, false},
		"that is not to be avoided": {0, false, true, true},
	} {
		f := newFixture(t, nil, self)
		f.Tunables.AvoidAsymmetricRouterFailure = c.avoidsFailure
		f.setRoutes(Route{Net: id(beyond).Net(), Gateway: id(nearA), Hops: c.hops})
		route := f.Routes.All[0]
		f.report(nearA, Report{Ping: answerOf(nearA, farA)})
		want(t, name+": it leads nowhere at first", route.LeadsNowhere(), false)
		f.report(nearA, Report{Ping: answerOf(nearA)})
		want(t, name+": it is up", route.Down.Load() == nil, c.isUp)
		want(t, name+": it leads nowhere", route.LeadsNowhere(), c.leadsNowhere)
	}
}

func TestARouteThatLosesPingsLeadsNowhere(t *testing.T) {
	f := twoGateways(t, nil, 0)
	f.Routes.All[0].Cut.Store(ErrCut)
	want(t, "that route", f.Routes.All[0].LeadsNowhere(), true)
	want(t, "the other", f.Routes.All[1].LeadsNowhere(), false)
}

func TestANIDBelongsToTheGatewayThatItNamesOrElseToItsNodes(t *testing.T) {
	f := newFixture(t, nil, self)
	f.addPeer(nearA, nearA2)
	f.setRoutes(via(nearA2, beyond, 0))
	want(t, "a NID that no route names", f.Routes.GatewayOf(f.remote(nearA)), f.Routes.Gateways[0])
	f.setRoutes(via(nearA, beyond, 0), via(nearA2, beyondOnTCP, 0))
	for i, named := range []string{nearA, nearA2} {
		want(t, named, f.Routes.GatewayOf(f.remote(named)), f.Routes.Gateways[i])
	}
}

func TestNoRouteLeadsThroughANIDWithoutAPeer(t *testing.T) {
	f := twoGateways(t, nil, 0)
	removed := &netstate.Remote{NID: id(nearA2)}
	want(t, "a route leads through it", f.Routes.LeadsThrough(id(beyond).Net(), removed), false)
}
