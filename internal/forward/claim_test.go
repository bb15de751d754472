package forward

import (
	"testing"

	"github.com/lnetd/lnetd/lnd"
	"github.com/lnetd/lnetd/peers"
	"github.com/lnetd/lnetd/rdma"
)

type message struct {
	claim  Claim
	parked bool
	data   []byte
}

func (m *message) Park()                             { m.parked = true }
func (m *message) Fill(data []byte, _ bool, _ error) { m.data = data }

func TestOneBufferServesAllPartitionsInTurn(t *testing.T) {
	pools := NewPools(new(rdma.Regions), 3)
	if err := pools.Resize(Limits{1, 1, 1}); err != nil {
		t.Fatal(err)
	}
	var credits peers.TransitCredits
	credits.From.Resize(8)
	credits.Toward[2].Resize(8)
	var messages [3]message
	for i := range messages {
		messages[i].claim.Acquire(pools, Need{Length: lnd.MTU, From: &credits, Toward: &credits, Partition: i}, &messages[i])
	}
	first, dropped, last := &messages[0], &messages[1], &messages[2]
	if first.parked || !last.parked || last.data != nil {
		t.Fatal("want the first message to get the buffer, and the others to wait")
	}
	dropped.claim.Release()
	first.claim.Release()
	if dropped.data != nil || len(last.data) != lnd.MTU || &last.data[0] != &first.data[0] {
		t.Fatal("want the buffer to pass to the message that still waits")
	}
	last.claim.Release()
	if err := pools.Trim(); err != nil {
		t.Fatal(err)
	}
	if _, level, bytes := pools.Describe(2); level.Available != 1 || bytes != 0 || credits.From.Level().Available != 8 {
		t.Errorf("the pool has %+v and %d bytes, and the sender %+v; want all credits back and no memory", level, bytes, credits.From.Level())
	}
}
