package bench

import (
	"slices"
	"testing"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/testing/testnet"
	"github.com/lnetd/lnetd/nid"
)

func TestAStockClientIsGivenItsServersPrimaryNID(t *testing.T) {
	node := func(discovers bool, nids ...string) *lnet.PingReply {
		reply := &lnet.PingReply{MultiRail: true, Discovery: discovers}
		for _, id := range testnet.NIDs(nids...) {
			reply.NIs = append(reply.NIs, lnet.PingNI{NID: id})
		}
		return reply
	}
	const primary, second = "192.0.2.2@o2ib", "198.51.100.2@tcp"
	server := node(true, primary, second)
	for name, c := range map[string]struct {
		named  string
		client *lnet.PingReply
		want   []string
	}{
		"the primary NID":            {primary, node(true, "192.0.2.1@o2ib"), []string{primary}},
		"a second NID":               {second, node(true, "192.0.2.1@o2ib", "198.51.100.1@tcp"), []string{primary, second}},
		"the client lacks the net":   {second, node(true, "198.51.100.1@tcp"), []string{primary, second, primary}},
		"the client never discovers": {second, node(false, "192.0.2.1@o2ib", "198.51.100.1@tcp"), []string{second}},
	} {
		if got := namesFor(nid.MustParse(c.named), c.client, server); !slices.Equal(got, testnet.NIDs(c.want...)) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
