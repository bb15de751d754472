package paths

import "testing"

func TestAGatewaysOwnRailIsItsAlternativeBeforeAnotherGateway(t *testing.T) {
	f := twoGateways(t, nil, 0)
	f.addPeer(nearA, nearA2)
	want(t, "the alternative", f.Alternative(f.link(nearA)), f.link(nearA2))
	f.link(nearA2).OffSubnet.Store(true)
	want(t, "without that rail", f.Alternative(f.link(nearA)), f.link(nearB))
}

func TestAGatewayWithoutMultiRailIsNoSubstituteForItself(t *testing.T) {
	f := newFixture(t, nil, self, "10.0.0.11@o2ib")
	f.setRoutes(via(nearA, beyond, 0))
	f.report(nearA, Report{Ping: answerOf(nearA, farA)})
	want(t, "its link has a sibling", f.HasSibling(f.link(nearA)), false)
}
