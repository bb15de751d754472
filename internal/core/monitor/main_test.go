package monitor_test

import (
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

var acked = lnet.PutOptions{Ack: true}

// withDown returns a description in which one interface is down.
func withDown(p wire.Ping, i int) wire.Ping {
	p.NIs[i].Up = false
	return p
}

// lastPush returns what the node has last told a peer of itself.
func lastPush(t *testing.T, r *testnet.Rig, to nid.NID) wire.Ping {
	t.Helper()
	pushes := r.Pushes(to)
	if len(pushes) == 0 {
		t.Fatalf("%v has had no push", to)
	}
	p, err := wire.ParsePing(pushes[len(pushes)-1].Data)
	testnet.Must(t, err)
	return p
}

// described returns the node's answer to a ping from a neighbour.
func described(t *testing.T, r *testnet.Rig, from nid.NID) wire.Ping {
	t.Helper()
	r.Deliver(from, testnet.PingFrom(from, r.Driver(from).NID))
	replies := r.Sent(from)
	p, err := wire.ParsePing(replies[len(replies)-1].Data)
	testnet.Must(t, err)
	return p
}

func railsOf(r *testnet.Rig, id nid.NID) (nids []nid.NID) {
	p, _ := r.Peer(id)
	for _, ni := range p.NIs {
		nids = append(nids, ni.NID)
	}
	return nids
}

// gaps returns the times between messages, rounded down to whole seconds.
func gaps(sent []testnet.Sent) (seconds []int) {
	for i := 1; i < len(sent); i++ {
		seconds = append(seconds, int(sent[i].At.Sub(sent[i-1].At).Seconds()))
	}
	return seconds
}
