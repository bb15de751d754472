package netstate_test

import (
	"fmt"
	"testing"

	"github.com/lnetd/lnetd/internal/core/netstate"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func TestAPeerThatKnowsUsIsMultiRailOnlyIfItSaysSo(t *testing.T) {
	for _, saysSo := range []bool{false, true} {
		d, link := connected(t)
		d.Learn(link.Remote.NID, []nid.NID{link.Remote.NID}, saysSo)
		link.Remote.State.KnowsUs.Store(true)
		testnet.Want(t, fmt.Sprint("Multi-Rail, when it says ", saysSo), netstate.IsMultiRail(link.Remote), saysSo)
	}
}

func TestADeletedNIDIsItsOwnOnlyRail(t *testing.T) {
	d, link := connected(t)
	testnet.Must(t, d.Delete(link.Remote.NID, nil))
	testnet.WantList(t, "its rails", netstate.Rails(link.Remote), link.Remote)
}

func TestTheRailsOfAPeerWithOneNIDCostNoAllocation(t *testing.T) {
	_, link := connected(t)
	var rails []*netstate.Remote
	testnet.Want(t, "allocations", testing.AllocsPerRun(100, func() { rails = netstate.Rails(link.Remote) }), 0)
	testnet.WantList(t, "its rails", rails, link.Remote)
}
