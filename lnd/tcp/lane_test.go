package tcp

import (
	"slices"
	"testing"

	"github.com/lnetd/lnetd/internal/wire"
	"github.com/lnetd/lnetd/lnd"
)

type eachInItsOwn struct{}

func (eachInItsOwn) Place(_ lnd.Process, n int) (int, lnd.Way) { return n, nil }

// A kernel sends its requests on the control connection, so all replies to it come from partition 0.
func TestSurplusPairsCarryOthersBulkUntilTheyHaveTheirOwn(t *testing.T) {
	d := &Driver{placer: eachInItsOwn{}}
	d.SetConnsPerPeer(2)
	p := newPeer(d, lnd.Process{})
	for _, kind := range append([]wire.ConnType{wire.ConnControl}, slices.Repeat([]wire.ConnType{wire.ConnBulkOut, wire.ConnBulkIn}, 4)...) {
		c := &connection{kind: kind}
		p.placeLocked(c)
		p.conns = append(p.conns, c)
	}
	p.publishLocked()
	pairsOf := func(partition, messages int) (pairs []int) {
		for range messages {
			m := &lnd.Message{Header: lnd.Header{Length: lnd.MTU}, Partition: partition}
			pairs = append(pairs, p.routeFor(m).pick(m).number)
			if err := p.sendLocked(m); err != nil {
				t.Fatalf("sending gave %v, want no error", err)
			}
		}
		return pairs
	}
	if got, want := pairsOf(0, 3), []int{0, 2, 3}; !slices.Equal(got, want) {
		t.Errorf("partition 0 used the pairs %v, want its own and the surplus ones, %v", got, want)
	}
	if got, want := pairsOf(3, 1), []int{3}; !slices.Equal(got, want) {
		t.Errorf("partition 3 used the pairs %v, want %v", got, want)
	}
	if got, want := pairsOf(0, 6), []int{0, 2, 0, 2, 0, 2}; !slices.Equal(got, want) {
		t.Errorf("partition 0 then used the pairs %v, want %v", got, want)
	}
}
