package engine_test

import (
	"errors"
	"testing"

	"go.uber.org/goleak"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/nid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The NIDs of a rig, and of its peers. own0, peer0 and other0 are on one net, and the rest on another.
var (
	own0, own1     = testnet.RailsA[0], testnet.RailsA[1]
	peer0, peer1   = testnet.RailsB[0], testnet.RailsB[1]
	other0, other1 = nid.MustParse("10.0.0.3@o2ib"), nid.MustParse("10.0.1.3@o2ib1")
)

var (
	acked      = lnet.PutOptions{Ack: true}
	repeatable = lnet.PutOptions{Ack: true, Repeatable: true}
)

// onOneRail runs test on a rig that has only own0, and discovers nobody.
func onOneRail(t *testing.T, test func(*testing.T, *testnet.Rig), changes ...func(*lnet.Config)) {
	t.Helper()
	testnet.OnRig(t, testnet.RailsA[:1], test, append(changes, testnet.NoDiscovery)...)
}

// pinned addresses peer0 so that the message has no other path.
func pinned() lnet.Target { return lnet.Target{NID: peer0, Portal: testnet.Portal, Source: own0} }

func user(id nid.NID) wire.Process { return wire.Process{NID: id, PID: wire.UserPID | 1} }

func toUser(id nid.NID) lnet.Target {
	return lnet.Target{NID: id, PID: user(id).PID, Portal: testnet.Portal}
}

func sendSome(r *testnet.Rig, to nid.NID, count int, o lnet.PutOptions) (outcomes []*testnet.Outcome) {
	for range count {
		outcomes = append(outcomes, r.Send(to, o))
	}
	return outcomes
}

func ended(outcomes []*testnet.Outcome) (count int) {
	for _, o := range outcomes {
		if !errors.Is(o.Err(), testnet.ErrPending) {
			count++
		}
	}
	return count
}
